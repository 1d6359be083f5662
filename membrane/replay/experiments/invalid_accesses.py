"""Make a finding of Oclgrind's first invalid access, or add it to what the device has proved."""

from __future__ import annotations

import re
from typing import NamedTuple

from attrs import evolve

from ...findings.finding import Finding, Location
from ...sanitizer.overruns import Overrun, work_item
from .. import pointers
from ..capture import Argument, Capture, Sizes
from ..oclgrind import Complaint
from ..skips import Skip
from ..variant import Edge
from . import bounds
from .evidence import INVALID, Evidence, Log, offset_in_buffer, position_of


class _InvalidAccess(NamedTuple):
    kind: str  # read or write
    space: str
    address: int
    complaint: Complaint
    edge: Edge | None  # that it has passed, if it is known to be of an argument
    offset: int  # from the start of its argument, or else of its array

    @property
    def item(self) -> Sizes | None:
        """The work-item's id. An asynchronous copy has none, since a whole group makes it."""
        return next((tuple(map(int, ids.split(","))) for ids, _ in self.complaint.items), None)


def _read(capture: Capture, match: re.Match[str], complaint: Complaint, log: Log) -> _InvalidAccess:
    kind, _, space, address = match.groups()
    edge, offset = None, offset_in_buffer(int(address, 16))
    if (place := log.place(space, address)) is not None:
        segment, offset = place
        edge = Edge(False, segment, offset >= 0)
        # Of an access that straddles the end, the first byte beyond that is named.
        offset = max(offset, capture.segments[segment].size) if edge.is_end else offset
        offset -= bounds.argument_at(capture, edge).offset
    return _InvalidAccess(kind, space, int(address, 16), complaint, edge, offset)


def report(evidence: Evidence) -> None:
    trial, capture = evidence.trial, evidence.capture
    matches = ((INVALID.match(each.title), each, log) for each, log in evidence.proved)
    found = [_read(capture, match, each, log) for match, each, log in matches if match]
    if not found:
        return
    found.sort(key=lambda each: each.kind != "write")
    if known := trial.errors(bounds.RULE, bounds.OVERFLOW):
        for finding in known:
            _add_to(evidence, finding, found)
    elif trial.fatal:  # another finding already says where the bad index or pointer came from
        return
    elif (edge := found[0].edge) is not None:
        _report_at_edge(evidence, found[0], edge)
    else:
        _report_elsewhere(evidence, found[0])


def _lines(evidence: Evidence, access: _InvalidAccess, argument: Argument) -> list[Location]:
    lines = evidence.lines(access.complaint, f"the {access.kind}")
    return [evidence.trial.lines.in_macro(each, argument.name) for each in lines]


def _edge_of(capture: Capture, access: _InvalidAccess, name: str) -> Edge | None:
    """Return the edge of the argument `name` that an access has passed, if it has passed one."""
    if access.edge is not None:
        return access.edge if bounds.argument_at(capture, access.edge).name == name else None
    if access.space != "local":
        return None
    for index, each in capture.of_kind("local"):
        if each.name == name and not 0 <= access.offset < each.size:
            return Edge(True, index, access.offset >= 0)
    return None


def _add_to(evidence: Evidence, known: Finding, found: list[_InvalidAccess]) -> None:
    trial, capture = evidence.trial, evidence.capture
    for access in found:
        edge = _edge_of(capture, access, known.parameter)
        if edge is not None and bounds.side(edge) in known.message:
            overrun = bounds.overrun_at(capture, edge, access.offset, access.item)
            message = known.message.partition("; ")[0] + overrun.access(f"{access.kind}s")
            better = evolve(known, message=message, remedy=bounds.remedy_at(capture, edge, overrun))
            trial.replace(known, better)
            trial.add_lines(better, _lines(evidence, access, bounds.argument_at(capture, edge)))
            return
    # An image has no address, and the line of another argument would mislead.
    if others := [each for each in found if each.edge is None or not known.parameter]:
        trial.add_lines(known, evidence.lines(others[0].complaint, f"the {others[0].kind}"))


def _report_at_edge(evidence: Evidence, access: _InvalidAccess, edge: Edge) -> None:
    capture, kind = evidence.capture, access.kind
    argument, segment = bounds.argument_at(capture, edge), capture.segments[edge.number]
    overrun = bounds.overrun_at(capture, edge, access.offset, access.item)
    message = f"{kind}s {bounds.side(edge)} {argument}, at byte {access.offset:,}"
    message += overrun.access(f"{kind}s")
    is_absorbed = 0 <= access.offset + argument.offset < segment.size + segment.room
    remedy, lines = bounds.remedy_at(capture, edge, overrun), _lines(evidence, access, argument)
    is_fatal = kind == "write" and not is_absorbed
    evidence.report(bounds.RULE, message, remedy, lines, argument, True, is_fatal)


def _nulls_behind(capture: Capture, access: _InvalidAccess) -> list[Argument]:
    """Return the arguments that are None, and that an access may have gone through."""
    if access.space not in ("global", "constant") or access.address != access.offset % (1 << 64):
        return []
    nulls = [each for _, each in capture.of_kind("null")]
    places = filter(None, map(position_of, access.complaint.instructions))
    text = " ".join(capture.source.line(*each) for each in places)
    return [each for each in nulls if each.name in re.findall(r"\w+", text)] or nulls


def _report_elsewhere(evidence: Evidence, access: _InvalidAccess) -> None:
    capture, kind, space = evidence.capture, access.kind, access.space
    lines = evidence.lines(access.complaint, f"the {kind}")
    if nulls := _nulls_behind(capture, access):
        names = " or ".join(repr(each.name) for each in nulls)
        message = f"{kind}s through {names}, which is a null pointer because it was given None"
        remedy = "Pass a buffer, or let the kernel test the pointer before it uses that."
        evidence.report(bounds.RULE, message, remedy, lines)
    elif space == "global" and pointers.may_be_in(capture):
        evidence.trial.skip(Skip.POINTERS)
    else:
        where = {"local": "an array in local memory", "private": "a private array"}
        message = f"{kind}s outside {where.get(space, 'its memory')}"
        if access.item and space in where:
            message += Overrun(0, 0, capture.global_size, access.offset, access.item).access(
                f"{kind}s"
            )
        elif access.item:
            message += f"; {work_item(access.item, capture.global_size)} does that"
        remedy = "Check the index on that line against the size of the array."
        is_fatal = kind == "write" and space in where  # a GPU drops one outside an image
        evidence.report(bounds.RULE, message, remedy, lines, is_fatal=is_fatal)
