"""Other bytes before and behind each argument show a read outside it. Changed ones show a write."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..capture import Argument, Capture, Edge, Outcome, Variant
from ..messages import NotReplayedError, Skip, WorkerLostError
from ..trial import Trial, large_byte
from ..worker_memory import redzone_for

RULE, OVERFLOW = "out-of-bounds", "overflow"
REMEDIES = {
    True: "Make the memory larger, or let the work-items past its end return at once.",
    False: "An index is negative. Test it, or clamp it, at the edge of the data.",
}
_LOCAL_REMEDY = "LocalMemory takes bytes: multiply the number of elements by the size of one."
_NAN = 0xFF  # also -1


def of_global_memory(trial: Trial) -> None:
    segments = enumerate(trial.capture.segments)
    edges = [
        Edge(False, at, end)
        for at, segment in segments
        if not segment.image
        for end in (True, False)
    ]
    if edges and trial.control is not None:
        _vary(trial, edges, Variant(trial.capture), trial.control)


def of_local_memory(trial: Trial) -> None:
    """This comes before the control, which a write past local memory could crash."""
    indices = [index for index, _ in trial.capture.of_kind("local")]
    if not indices:
        return
    variant = Variant(trial.capture, local_fill=0)
    try:
        result = trial.run(variant)
    except NotReplayedError as error:
        if error.reason is Skip.VARIABLES:
            raise
        result = WorkerLostError(Skip.LOCAL)
    if isinstance(result, Outcome):
        trial.has_local_redzones = True
        edges = [Edge(True, index, end) for index in indices for end in (True, False)]
        _vary(trial, edges, variant, result)
    elif result.has_hung:
        raise result.copy()
    elif trial.control is not None:
        raise NotReplayedError(Skip.LOCAL)


def _vary(trial: Trial, edges: Sequence[Edge], base: Variant, outcome: Outcome) -> None:
    fills = dict.fromkeys(edges, _NAN), {edge: large_byte(at) for at, edge in enumerate(edges)}
    variants = [base._replace(redzones=each) for each in fills]
    runs = [(each, trial.run(each)) for each in variants]
    reaches: dict[Edge, int] = {}
    for each in (outcome, *(result for _, result in runs if isinstance(result, Outcome))):
        for edge, reach in each.stray_writes.items():
            if edge in edges:
                reaches[edge] = max(reach, reaches.get(edge, 0))
    for edge, reach in reaches.items():
        _report_write(trial, edge, reach)
    for variant, result in () if reaches else runs:
        if trial.differ((base, outcome), (variant, result)):
            _narrow(trial, (base, outcome), variant)
            return


def _narrow(trial: Trial, base: tuple[Variant, Outcome], changed: Variant) -> None:
    """Find the first redzone that matters by itself. Others are likely to have the same cause."""
    for edge, fill in changed.redzones.items():
        variant = changed._replace(redzones={edge: fill})
        result = trial.run(variant)
        if trial.differ(base, (variant, result)):
            argument = argument_at(trial.capture, edge)
            if not argument.is_mistyped:
                is_fatal = isinstance(result, WorkerLostError)
                effect = "can crash or hang on" if is_fatal else "has a result that depends on"
                message = f"reads {side(edge)} {argument}, and {effect} what lies there"
                trial.report(RULE, True, message, _remedy(edge), argument, is_fatal=is_fatal)
            return
    message = "reads outside its arguments, and has a result that depends on what lies there"
    trial.report(RULE, True, message, REMEDIES[True])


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
