"""Make findings of Oclgrind's complaints, or add their lines to what the device has proved."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from ...findings.finding import Location
from .. import pointers
from ..capture import HEADER_NUMBER, Argument, Capture
from ..oclgrind import Complaint
from ..skips import Skip
from ..trial import Trial
from ..variant import Edge
from . import access, atomics, bounds, order

BARRIER = "barrier"

_BUFFER_BITS = 48  # of an address; the rest is the number of its buffer
_INVALID = re.compile(r"Invalid (read|write) of size (\d+) at (\w+) memory address (0x\w+)")
_RACE = re.compile(r"(Read|Write)-write data race at (\w+) memory address (0x\w+)")
_ATOMIC = r"call .*atom(ic)?_"


class Log(NamedTuple):
    complaints: list[Complaint]
    capture: Capture  # as Oclgrind got it
    addresses: dict[int, int]  # by segment
    is_cut: bool  # Oclgrind did not reach the end of the run

    def place(self, space: str, address: str) -> tuple[int, int] | None:
        """Return the segment that an address is nearest to, and its offset from that."""
        for segment, start in self.addresses.items() if space in ("global", "constant") else ():
            if abs(offset := int(address, 16) - start) < 1 << _BUFFER_BITS - 1:
                return segment, offset
        return None


class LogReader:
    def __init__(self, trial: Trial, logs: Sequence[Log]) -> None:
        self._trial, self._capture, self._logs = trial, trial.capture, logs
        self._proved: list[tuple[Complaint, Log]] = []
        # These came after a read beyond the part of a segment that Oclgrind was given, and so may
        # be due to data that the real launch does not have.
        self._doubtful: list[tuple[Complaint, Log]] = []
        self._has_read_beyond = False
        for log in logs:
            pairs = zip(log.capture.segments, self._capture.segments, strict=True)
            is_doubtful = any(given.image != real.image for given, real in pairs)
            for each in log.complaints:
                if kind := self._beyond_start(each, log):
                    is_doubtful |= kind == "read"
                    self._has_read_beyond = True
                else:
                    (self._doubtful if is_doubtful else self._proved).append((each, log))

    def _beyond_start(self, complaint: Complaint, log: Log) -> str:
        """Return "read" or "write" for an access that is invalid only for lack of the rest."""
        match = _INVALID.match(complaint.title)
        if match is None or (place := log.place(match[3], match[4])) is None:
            return ""
        segment, offset = place
        return (
            match[1] if 0 <= offset <= self._capture.segments[segment].size - int(match[2]) else ""
        )

    def report(self, is_whole: bool) -> None:
        titles = "\n".join(each.title for log in self._logs for each in log.complaints)
        found = [self._invalid_access(), self._barrier(), self._race()]
        self._lesser()
        is_cut = any(log.is_cut for log in self._logs)
        if "FATAL ERROR" in titles:
            self._trial.skip(Skip.OCLGRIND)
        elif is_cut and not any(found):  # any other reason for that has been noted, and comes first
            self._trial.skip(Skip.OCLGRIND_START if self._has_read_beyond else Skip.OCLGRIND_LOG)
        elif is_whole and not (is_cut or titles):
            order.retract(self._trial)

    def _lines(self, complaint: Complaint, *roles: str) -> list[Location]:
        found = []
        for role, instruction in zip(roles, complaint.instructions, strict=False):
            header = re.search(HEADER_NUMBER, instruction.file)
            if header or instruction.file == "input.cl":
                number = int(header[1]) if header else None
                found.append(self._capture.source.location(role, number, instruction.line))
        return found

    def _report(
        self,
        rule: str,
        message: str,
        remedy: str,
        lines: Sequence[Location],
        argument: Argument | None = None,
        is_proved: bool = True,
        is_fatal: bool = False,
    ) -> None:
        if not (self._capture.source.builder == "user" or self._trial.has_crashed):
            is_proved, remedy = False, f"{remedy} {order.OF_LIBRARY}"
        self._trial.report(rule, is_proved, message, remedy, argument, lines, is_fatal)

    def _invalid_access(self) -> bool:
        found = [(m, each, log) for each, log in self._proved if (m := _INVALID.match(each.title))]
        if not found:
            return False
        trial, capture = self._trial, self._capture
        match, complaint, log = min(found, key=lambda each: each[0][1] != "write")
        kind, _, space, address = match.groups()
        lines, place = self._lines(complaint, f"the {kind}"), log.place(space, address)
        if known := trial.errors(bounds.RULE, bounds.OVERFLOW):
            first, *others = known[0].locations
            trial.replace(known[0], evolve(known[0], locations=(first, *lines, *others)))
        elif trial.fatal:  # it has followed a bad index, or a bad pointer, whose source is known
            pass
        elif place is not None:
            (segment, offset), size = place, capture.segments[place[0]].size
            edge, offset = (
                Edge(False, segment, offset >= 0),
                max(offset, size) if offset >= 0 else offset,
            )
            argument = bounds.argument_at(capture, edge)
            message = (
                f"{kind}s {bounds.side(edge)} {argument}, at byte {offset - argument.offset:,}"
            )
            is_fatal = kind == "write" and not 0 <= offset < size + capture.segments[segment].room
            remedy = bounds.REMEDIES[edge.is_end]
            self._report(bounds.RULE, message, remedy, lines, argument, True, is_fatal)
        elif space == "global" and pointers.may_be_in(capture):
            trial.skip(Skip.POINTERS)
        else:
            where = {"local": "an array in local memory", "private": "a private array"}
            message = f"{kind}s outside {where.get(space, 'its memory')}"
            remedy = "Check the index on that line against the size of the array."
            is_fatal = kind == "write" and space in where  # a GPU drops one outside an image
            self._report(bounds.RULE, message, remedy, lines, is_fatal=is_fatal)
        return True

    def _barrier(self) -> bool:
        for complaint, _ in self._proved:
            if complaint.title.startswith("Work-group divergence"):
                message = "has a barrier that only some work-items of a group reach"
                remedy = (
                    "Move it out of the condition or the loop, and let no work-item return before "
                    "it. A GPU may hang there."
                )
                self._report(BARRIER, message, remedy, self._lines(complaint, "the barrier"))
                return True
        return False

    def _race(self) -> bool:
        trial, source = self._trial, self._capture.source
        shown = [each for each in trial.findings if each.rule == order.RULE]  # by the device
        # A plain load beside an atomic is how a loop around atomic_cmpxchg begins.
        found = [
            (match, each, log, at < len(self._proved))
            for at, (each, log) in enumerate([*self._proved, *self._doubtful])
            if (match := _RACE.match(each.title))
            if not (_has(each, _ATOMIC) and _has(each, "= load "))
        ]
        if not found:
            return False
        match, complaint, log, is_proved = found[0]
        if not (is_proved or shown):
            trial.skip(Skip.OCLGRIND_START)
            return False
        place, argument = log.place(match[2], match[3]), None
        where = "local memory" if match[2] == "local" else "global memory"
        if place is not None:
            argument = self._capture.argument_for(place[0])
            where = f"{argument}, at byte {place[1] - argument.offset:,}"
        items = " and ".join(f"({item})" for item, _ in complaint.items) or "of one launch"
        what = "both write" if match[1] == "Write" else "write and read"
        message = f"has a race in {where}: the work-items {items} {what} it, in no fixed order"
        remedy = self._race_remedy(complaint, match[2])
        # Oclgrind does not know that atomics can make a lock.
        if may_lock := source.mentions("mem_fence|xchg") and atomics.may_be_executed(trial):
            remedy += " All is well if atomics order the two."
        roles = ["the read" if " load " in i.text else "the write" for i in complaint.instructions]
        is_proved = (is_proved and not may_lock) or any(each.is_error for each in shown)
        trial.findings[:] = [each for each in trial.findings if each.rule != order.RULE]
        trial.skips[:] = [each for each in trial.skips if each.reason is not Skip.ATOMICS]
        self._report(
            order.RULE, message, remedy, self._lines(complaint, *roles), argument, is_proved
        )
        return True

    def _race_remedy(self, complaint: Complaint, space: str) -> str:
        sizes, first_ids = self._capture.global_size, {i.split(",")[0] for i, _ in complaint.items}
        if space == "local":
            return "Put barrier(CLK_LOCAL_MEM_FENCE) between the two, or use an atomic function."
        remedy = "Write to other memory than is read, or use an atomic function or a second launch."
        if len(first_ids) == 1 and len(sizes) > 1:
            return (
                f"{remedy} If the kernel has one index, its grid {sizes} has too many dimensions."
            )
        return (
            f"{remedy} A barrier orders one work-group only, and here needs CLK_GLOBAL_MEM_FENCE."
        )

    def _lesser(self) -> None:
        known = {each.rule for each in self._trial.findings}
        for complaint, _ in self._proved:
            title, lines = complaint.title, self._lines(complaint, "the access")
            # A store to one component of a vector is compiled to a load and a store of it all.
            if "from write-only" in title and not (
                _has(complaint, "load <") or access.RULE in known
            ):
                given = [each for each in self._capture.arguments if each.is_write_only]
                names = " or ".join(map(str if len(given) == 1 else _name, given))
                message = f"reads {names}, which was made WRITE_ONLY"
                self._report(access.RULE, message, access.WRITE_ONLY_REMEDY, lines, given[0])
            elif "not aligned" in title:
                message = "uses a pointer that is not aligned to its type"
                remedy = "Use vloadn and vstoren, or align the offset. A GPU may fault there."
                self._report(access.RULE, message, remedy, lines)
            elif "exceeds static array size" in title and not known:
                message = "indexes an array beyond its declared size"
                remedy = "Check that index. All is well if it is meant to run on into the next row."
                self._report(bounds.RULE, message, remedy, lines, is_proved=False)
            else:
                continue
            return


def _name(argument: Argument) -> str:
    return repr(argument.name)


def _has(complaint: Complaint, pattern: str) -> bool:
    return any(re.search(pattern, each.text) for each in complaint.instructions)
