"""Other bytes before and behind each argument show a read outside it. Changed ones show a write."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...sanitizer import overruns
from ...sanitizer.overruns import Overrun
from ...workers.messages import Lost
from ..capture import Argument, Capture, Sizes
from ..skips import NotReplayedError, Skip
from ..trial import Result, Run, Trial
from ..variant import NAN, Edge, Outcome, Variant, differing, large_in_redzone
from ..worker_memory import LARGEST_REDZONE, redzone_for

RULE, OVERFLOW = "out-of-bounds", "overflow"
_LOCAL_REMEDY = (
    "Check the index against the size. LocalMemory takes bytes: multiply the number of elements by "
    "the size of one."
)
_OF_BARRIER = "Keep each barrier outside that test, or a driver may run the branch for all."
# Smaller memory lies among other memory on a heap. Larger memory has pages of its own, so a read
# outside it can be a page fault. Only PoCL is known to leave some bytes of those pages around it.
MAPPED_ALONE = 128 << 10  # bytes
_MARGINS = {"Portable Computing Language": 64}


def edges_of(capture: Capture, has_local_redzones: bool) -> list[Edge]:
    local = [at for at, _ in capture.of_kind("local")] if has_local_redzones else []
    buffers = [at for at, segment in enumerate(capture.segments) if not segment.image]
    owners = [(True, at) for at in local] + [(False, at) for at in buffers]
    return [Edge(*owner, is_end) for owner in owners for is_end in (True, False)]


def fills(edges: Sequence[Edge], is_large: bool) -> dict[Edge, int]:
    return {edge: large_in_redzone(at) if is_large else NAN for at, edge in enumerate(edges)}


def add_local_redzones(trial: Trial) -> None:
    """Give local arguments redzones in later runs, if a copy with those agrees with the kernel."""
    capture = trial.capture
    if trial.control is None or not any(capture.of_kind("local")):
        return
    with suppress(NotReplayedError):
        result = trial.run(Variant(capture, local_fill=0))
        if isinstance(result, Outcome) and _agree(trial.control, result):
            # A stray write of zeros shows only in a redzone that is filled.
            filled = Variant(capture, redzones=fills(edges_of(capture, False), True))
            real = trial.run(filled)
            if isinstance(real, Lost) or _agree(real, trial.run(filled._replace(local_fill=0))):
                trial.control, trial.has_local_redzones = result, True
                return
        if isinstance(result, Outcome):
            filled = Variant(capture, {}, fills(edges_of(capture, True), True), local_fill=0)
            _note_local_write(trial, trial.run(filled))
    trial.skip(Skip.LOCAL)


def _agree(real: Outcome, copy: Result) -> bool:
    if isinstance(copy, Lost) or differing(real, copy):
        return False
    return real.stray_writes == {e: n for e, n in copy.stray_writes.items() if not e.is_local}


def _note_local_write(trial: Trial, result: Result) -> None:
    if isinstance(result, Lost):
        return
    for edge in result.stray_writes:
        if edge.is_local:
            argument = argument_at(trial.capture, edge)
            remedy = remedy_at(trial.capture, edge)
            remedy += " All is well if membrane's copy was compiled wrongly."
            trial.report(RULE, False, f"may write {side(edge)} {argument}", remedy, argument)


def of_redzones(trial: Trial) -> None:
    edges = edges_of(trial.capture, trial.has_local_redzones)
    if (control := trial.control) is None or not edges:
        return
    variants = [Variant(trial.capture, redzones=fills(edges, each)) for each in (False, True)]
    runs = [(each, trial.run(each)) for each in variants]
    reaches = {edge: _reach_of_write(trial, control, edge, runs) for edge in edges}
    for edge, reach in reaches.items():
        if reach:
            _report_write(trial, edge, reach)
    if any(reaches.values()):  # stray reads would have the same cause
        return
    for run in sorted(runs, key=lambda run: not _is_harmful(run[1])):
        if _has_effect(trial, control, run[1]) and _report_read(trial, control, run):
            return


def _is_harmful(result: Result) -> bool:
    return isinstance(result, Lost) or bool(result.stray_writes)


def _has_effect(trial: Trial, control: Outcome, result: Result) -> bool:
    """Tell whether filled redzones have done harm, or changed results that are otherwise steady."""
    if isinstance(result, Outcome) and trial.is_steady(differing(control, result)):
        return True
    return _is_harmful(result)


def _reach_of_write(trial: Trial, control: Outcome, edge: Edge, filled: list[Run]) -> int:
    """Return how many bytes beyond an edge the kernel writes.

    A write of zeros shows only in a run with filled redzones. But such a run may also take a bad
    index from another redzone, so the write has to show with only its own redzone filled.
    """
    reach = control.stray_writes.get(edge, 0)
    for variant, result in filled:
        if not reach and isinstance(result, Outcome) and edge in result.stray_writes:
            result = trial.run(variant._replace(redzones={edge: variant.redzones[edge]}))
        if isinstance(result, Outcome):
            reach = max(reach, result.stray_writes.get(edge, 0))
    return reach


def _report_read(trial: Trial, control: Outcome, filled: Run) -> bool:
    """Name the first redzone that matters by itself. Others are likely to have the same cause."""
    base = Variant(trial.capture), control
    for edge, fill in filled[0].redzones.items():
        variant = filled[0]._replace(redzones={edge: fill})
        result = trial.run(variant)
        leads_astray = isinstance(result, Outcome) and bool(result.stray_writes)
        if leads_astray or trial.differ(base, (variant, result)):
            argument, is_fatal = argument_at(trial.capture, edge), _is_harmful(result)
            effect = "can crash or hang on" if is_fatal else "has a result that depends on"
            message = f"reads {side(edge)} {argument}, and {effect} what lies there"
            with trial.noting_skips():  # the read is proved, whatever becomes of this further run
                if not is_fatal and _reaches_far_end(trial, control, variant, edge):
                    trial.reads_beyond_redzones = True
                if not is_fatal and _may_fault(trial, control, variant, edge):
                    message, is_fatal = f"{message}, in a place where the read can crash", True
            trial.report(
                RULE, True, message, remedy_at(trial.capture, edge), argument, is_fatal=is_fatal
            )
            return True
    if differs := trial.differ(base, filled):
        message = "reads outside its arguments, and has a result that depends on what lies there"
        trial.report(RULE, True, message, "Test each index, or clamp it, at the edge of the data.")
    return differs


def _reaches_far_end(trial: Trial, control: Outcome, variant: Variant, edge: Edge) -> bool:
    """Tell whether a stray read uses all of a redzone that is smaller than its argument."""
    if edge.is_local or trial.capture.segments[edge.number].size <= LARGEST_REDZONE:
        return False
    return _has_effect(trial, control, trial.run(variant._replace(gap=LARGEST_REDZONE - 4096)))


def _may_fault(trial: Trial, control: Outcome, variant: Variant, edge: Edge) -> bool:
    """Tell whether a stray read reaches where the program's own launch may have no memory."""
    if edge.is_local or (segment := trial.capture.segments[edge.number]).size < MAPPED_ALONE:
        return False
    room = segment.room if edge.is_end else segment.room_before
    room += _MARGINS.get(trial.runner.device().platform, 0)
    return _has_effect(trial, control, trial.run(variant._replace(gap=room)))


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


def overrun_at(
    capture: Capture, edge: Edge, offset: int | None = None, item: Sizes | None = None
) -> Overrun:
    argument = argument_at(capture, edge)
    return Overrun(argument.size, argument.element, capture.global_size, offset, item)


def remedy_at(capture: Capture, edge: Edge, overrun: Overrun | None = None) -> str:
    if not edge.is_end:
        return overruns.NEGATIVE
    if edge.is_local:
        return _LOCAL_REMEDY
    remedy = (overrun or overrun_at(capture, edge)).remedy()
    has_barrier = overruns.GUARD in remedy and capture.source.mentions(r"barrier\s*\(")
    return f"{remedy} {_OF_BARRIER}" if has_barrier else remedy


def _report_write(trial: Trial, edge: Edge, reach: int) -> None:
    capture, argument = trial.capture, argument_at(trial.capture, edge)
    element = np.dtype(argument.number).itemsize if argument.number else 4
    reach = -(-reach // element) * element
    segment = None if edge.is_local else capture.segments[edge.number]
    amount, overrun = f"at least {reach:,}", overrun_at(capture, edge)
    if segment is not None and reach < redzone_for(segment):
        furthest = argument.size + reach - 1 if edge.is_end else -reach
        amount, overrun = f"{reach:,}", overrun_at(capture, edge, furthest)
    where = f"{amount} bytes {side(edge)} {argument}{overrun.access('writes')}"
    remedy = remedy_at(capture, edge, overrun)
    is_absorbed = segment is not None and edge.is_end and reach <= segment.room  # by its redzone
    if is_absorbed:
        trial.report(OVERFLOW, True, f"wrote {where}", remedy, argument)
    else:
        trial.report(RULE, True, f"writes {where}", remedy, argument, is_fatal=True)
