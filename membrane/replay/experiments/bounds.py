"""Other bytes before and behind each argument show a read outside it. Changed ones show a write."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...workers.messages import Lost
from ..capture import Argument, Capture
from ..trial import Result, Run, Trial
from ..variant import NAN, Edge, Outcome, Variant, differing, large_in_redzone
from ..worker_memory import redzone_for

RULE, OVERFLOW = "out-of-bounds", "overflow"
REMEDIES = {
    True: "Make the memory larger, or let the work-items past its end return at once.",
    False: "An index is negative. Test it, or clamp it, at the edge of the data.",
}
_LOCAL_REMEDY = "LocalMemory takes bytes: multiply the number of elements by the size of one."
# Smaller memory lies among other memory on a heap. Larger memory has pages of its own, so a read
# that is not near it can be a page fault.
_MAPPED_ALONE, _NEAR = 128 << 10, 64  # bytes


def edges_of(trial: Trial) -> list[Edge]:
    capture = trial.capture
    local = [at for at, _ in capture.of_kind("local")] if trial.has_local_redzones else []
    buffers = [at for at, segment in enumerate(capture.segments) if not segment.image]
    owners = [(True, at) for at in local] + [(False, at) for at in buffers]
    return [Edge(*owner, is_end) for owner in owners for is_end in (True, False)]


def fills(edges: Sequence[Edge], is_large: bool) -> dict[Edge, int]:
    return {edge: large_in_redzone(at) if is_large else NAN for at, edge in enumerate(edges)}


def of_redzones(trial: Trial) -> None:
    if trial.control is None or not (edges := edges_of(trial)):
        return
    base = Variant(trial.capture), trial.control
    variants = [Variant(trial.capture, redzones=fills(edges, each)) for each in (False, True)]
    runs = [(each, trial.run(each)) for each in variants]
    reaches = {edge: _reach_of_write(trial, edge, [base, *runs]) for edge in edges}
    for edge, reach in reaches.items():
        if reach:
            _report_write(trial, edge, reach)
    if any(reaches.values()):  # stray reads would have the same cause
        return
    for variant, result in sorted(runs, key=lambda run: not _is_harmful(run[1])):
        is_steady = isinstance(result, Outcome) and trial.is_steady(
            differing(trial.control, result)
        )
        if (is_steady or _is_harmful(result)) and _report_read(trial, base, (variant, result)):
            return


def _is_harmful(result: Result) -> bool:
    return isinstance(result, Lost) or bool(result.stray_writes)


def _reach_of_write(trial: Trial, edge: Edge, runs: list[Run]) -> int:
    """A write does not count if it comes of an index that was read from another redzone."""
    reach = 0
    for variant, result in runs:
        if isinstance(result, Outcome) and result.stray_writes.get(edge, 0) > reach:
            if variant.redzones and not reach:
                result = trial.run(variant._replace(redzones={edge: variant.redzones[edge]}))
            reach = result.stray_writes.get(edge, 0) if isinstance(result, Outcome) else 0
    return reach


def _report_read(trial: Trial, base: Run, changed: Run) -> bool:
    """Name the first redzone that matters by itself. Others are likely to have the same cause."""
    for edge, fill in changed[0].redzones.items():
        variant = changed[0]._replace(redzones={edge: fill})
        result = trial.run(variant)
        leads_astray = isinstance(result, Outcome) and bool(result.stray_writes)
        if leads_astray or trial.differ(base, (variant, result)):
            argument, is_fatal = argument_at(trial.capture, edge), _is_harmful(result)
            effect = "can crash or hang on" if is_fatal else "has a result that depends on"
            message = f"reads {side(edge)} {argument}, and {effect} what lies there"
            if not is_fatal and _may_fault(trial, variant, edge):
                message, is_fatal = f"{message}, so far out that the read can crash", True
            trial.report(RULE, True, message, _remedy(edge), argument, is_fatal=is_fatal)
            return True
    if differs := trial.differ(base, changed):
        message = "reads outside its arguments, and has a result that depends on what lies there"
        trial.report(RULE, True, message, REMEDIES[True])
    return differs


def _may_fault(trial: Trial, variant: Variant, edge: Edge) -> bool:
    """Tell whether a stray read reaches where the program's own launch may have no memory."""
    if edge.is_local or (segment := trial.capture.segments[edge.number]).size < _MAPPED_ALONE:
        return False
    room = segment.room if edge.is_end else segment.room_before
    result = trial.run(variant._replace(gap=room + _NEAR))
    assert trial.control is not None
    return isinstance(result, Lost) or trial.is_steady(differing(trial.control, result))


def argument_at(capture: Capture, edge: Edge) -> Argument:
    """Return the argument that reaches an edge. Of several, it is one that can be written."""
    if edge.is_local:
        return capture.arguments[edge.number]
    return min(
        capture.in_segment(edge.number),
        key=lambda each: (-each.offset - each.size if edge.is_end else each.offset, each.is_const),
    )


def side(edge: Edge) -> str:
    return "past the end of" if edge.is_end else "before the start of"


def _remedy(edge: Edge) -> str:
    return _LOCAL_REMEDY if edge.is_local and edge.is_end else REMEDIES[edge.is_end]


def _report_write(trial: Trial, edge: Edge, reach: int) -> None:
    argument = argument_at(trial.capture, edge)
    element = np.dtype(argument.number).itemsize if argument.number else 4
    reach = -(-reach // element) * element
    amount = f"at least {reach:,}"
    if not edge.is_local:
        segment = trial.capture.segments[edge.number]
        amount = amount if reach >= redzone_for(segment) else f"{reach:,}"
        if edge.is_end and reach <= segment.room:  # the program's own redzone takes it
            message = f"wrote {amount} bytes {side(edge)} {argument}"
            trial.report(OVERFLOW, True, message, _remedy(edge), argument)
            return
    message = f"writes {amount} bytes {side(edge)} {argument}"
    trial.report(RULE, True, message, _remedy(edge), argument, is_fatal=True)
