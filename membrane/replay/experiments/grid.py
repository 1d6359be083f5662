"""Other work sizes show a grid that does not fit its kernel.

A correct kernel may hang or crash on a grid that it was not written for, so no GPU gets one.
"""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np
from attrs import evolve

from .. import macros, oclgrind, runners
from ..capture import Capture, Sizes
from ..skips import NotReplayedError
from ..trial import Trial
from ..variant import BLOCK, Outcome, Variant, differing
from ..worker_memory import LARGEST_REDZONE

RULE = "grid"
# Oclgrind takes a GPU's place for a launch with no more work-items, bytes and seconds than these.
_MOST_ITEMS, _LARGEST, _LONGEST_RUN = 4096, 256 << 10, 2.0
_COUNTS = {
    "get_global_id": "get_global_size",
    "get_local_id": "get_local_size",
    "get_group_id": "get_num_groups",
}


def _replaced(sizes: Sizes, dimension: int, value: int) -> Sizes:
    return (*sizes[:dimension], value, *sizes[dimension + 1 :])


def _slice_of(capture: Capture, dimension: int, at: int) -> Capture:
    """Return it with one work-item in a dimension, which may be a new one. Its id there is `at`."""
    offset = capture.global_offset or (0,) * len(capture.global_size)
    return evolve(
        capture,
        global_size=_replaced(capture.global_size, dimension, 1),
        local_size=capture.local_size and _replaced(capture.local_size, dimension, 1),
        global_offset=_replaced(offset, dimension, at),
    )


def _with_last_ids(capture: Capture, dimension: int) -> Capture:
    """Return it with every work-item taking itself for the last one in a dimension."""
    macros = "".join(
        f"#define {name}(d) ((d) == {dimension} ? {count}(d) - 1 : {name}(d))\n"
        for name, count in _COUNTS.items()
    )
    return evolve(capture, source=evolve(capture.source, text=macros + capture.source.text))


def _try(trial: Trial, capture: Capture) -> Outcome | None:
    try:
        result = trial.run(Variant(capture))
    except NotReplayedError:
        return None
    if isinstance(result, Outcome) and result.stray_writes:
        trial.runner.stop()  # they may have gone beyond its redzones too
        return None
    return result if isinstance(result, Outcome) else None


def of_dimensions(trial: Trial) -> None:
    capture, control = trial.capture, trial.control
    if control is None or trial.varying or control.stray_writes or not control.changed:
        return
    is_small = math.prod(capture.global_size) <= _MOST_ITEMS and capture.size <= _LARGEST
    if trial.runner.opened().is_cpu:
        _of_dimensions(trial, control)
    elif is_small and oclgrind.library():
        _on_oclgrind(trial)


def _on_oclgrind(trial: Trial) -> None:
    with suppress(NotReplayedError):
        capture = macros.as_compiled_by(trial.runner, trial.capture)
        simulated = Trial(capture, trial.lines, runners.on_device("oclgrind"), {})
        if isinstance(control := simulated.run(Variant(capture), _LONGEST_RUN), Outcome):
            simulated.control = control
            _of_dimensions(simulated, control)
        trial.findings += simulated.findings
        simulated.runner.release()


def _of_dimensions(trial: Trial, control: Outcome) -> None:
    capture, sizes = trial.capture, trial.capture.global_size
    long_dimensions = [(at, length) for at, length in enumerate(sizes) if length > 1]
    for dimension, length in long_dimensions:
        # A correct kernel that strides by the grid's size also gets all done with one slice. But it
        # does not if every work-item takes itself for the last.
        variants = _slice_of(capture, dimension, 0), _with_last_ids(capture, dimension)
        outcomes = (_try(trial, each) for each in variants)
        if len(long_dimensions) > 1 and all(e and not differing(e, control) for e in outcomes):
            message = f"ignores dimension {dimension} of its grid {sizes}"
            remedy = (
                f"Each work-item there repeats the work of {length - 1:,} others. If the grid is "
                "an array's shape and the kernel has one index, pass (array.size,) instead."
            )
            trial.report(RULE, False, message, remedy)
            return
    # With a further dimension a correct kernel may go out of bounds, so redzones have to take that.
    if len(sizes) < 3 and all(each.size <= LARGEST_REDZONE for each in capture.segments):
        _of_further_dimension(trial, control)


def _of_further_dimension(trial: Trial, control: Outcome) -> None:
    capture, sizes = trial.capture, trial.capture.global_size
    first, second = (_slice_of(capture, len(sizes), at) for at in (0, 1))
    further = _try(trial, second)
    if further is None or not (segments := differing(control, further).keys() & further.changed):
        return
    blocks = {at: np.arange(-(-capture.segments[at].size // BLOCK)) for at in segments}
    with_it, without = (trial.read(Variant(each), blocks) for each in (second, capture))
    reached = set()
    for at in segments:
        ((_, before),) = capture.segments[at].chunks()  # it is small enough to be one
        if ((with_it[at] != before) & (without[at] == before)).any():
            reached.add(at)
    # The order of atomics varies by itself, and with the number of dimensions too.
    base = _try(trial, first) if reached else None
    if base is None or not trial.differ((Variant(first), base), (Variant(second), further)):
        return
    if reached := reached - trial.varying.keys():
        argument = capture.argument_for(min(reached))
        message = (
            f"asks for dimension {len(sizes)}, which its grid {sizes} lacks, "
            f"and so leaves out a part of {argument}"
        )
        remedy = "Give the grid that dimension. All is well if the rest is not wanted."
        trial.report(RULE, False, message, remedy, argument)
