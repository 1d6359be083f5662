"""The same launch on another device shows where the two part, beyond rounding."""

from __future__ import annotations

from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from ..capture import Argument, Bytes, Capture, Outcome, Variant
from ..messages import NotReplayedError, Skip
from ..trial import Trial, differing, run_on
from ..workers import Worker

RULE = "device-difference"
_REMEDY = (
    "Look for what OpenCL leaves to the device: the size of a work-group, an order without a "
    "barrier, a native_ function, a conversion that is out of range, or a division by zero."
)
_NUDGE = 4  # units in the last place, by which inputs are changed to see what rounding can do
_MARGIN = 8  # times that effect is still rounding
_NUDGED_RUNS = 3

Numbers = NDArray[Any]


def compare(trial: Trial, other: Worker) -> None:
    if trial.control is None:
        return
    # What comes of poison differs from device to device, and another rule reports its use.
    segments = enumerate(trial.capture.segments)
    zeroed = {at: b.data * ~b.unwritten for at, b in segments if b.unwritten is not None}
    capture = trial.capture.with_data(zeroed)
    variant = Variant(capture, local_fill=None)
    own = trial.run(variant) if zeroed else trial.control
    try:
        theirs, name = run_on(other, variant), other.device().name.strip()
    except NotReplayedError as error:
        raise NotReplayedError(Skip.OTHER_DEVICE, error.detail) from None
    if not (isinstance(own, Outcome) and isinstance(theirs, Outcome)):
        raise NotReplayedError(Skip.OTHER_DEVICE)
    if not differing(own, theirs):
        return
    nudged = [trial.run(Variant(_nudged(capture, seed))) for seed in range(_NUDGED_RUNS)]
    near = [each for each in nudged if isinstance(each, Outcome)]
    has_repeated = False
    for _, argument in capture.of_kind("memory"):
        first, second, *others = (_numbers(argument, each) for each in (own, theirs, *near))
        excess = _excess(capture, first, second, others)
        if (count := np.count_nonzero(excess)) and not has_repeated:
            has_repeated = trial.repeat([(variant, own)])
        # Atomics may fill slots in any order, while their sums only round differently.
        if count and (argument.segment not in trial.varying or first.dtype.kind == "f"):
            worst = int(excess.argmax())
            unit = "elements" if argument.number else "bytes"
            message = (
                f"gives other results on {name} in {argument}: {count:,} of {len(first):,} {unit} "
                f"differ, and the worst, at index {worst:,}, is {second[worst]!s} there "
                f"and {first[worst]!s} here"
            )
            # Each device may have an order of atomics of its own, and keep to it on every run.
            may_vary = argument.segment in trial.varying or capture.source.has_atomics()
            is_proved = argument.number and not may_vary
            unless = (
                "" if is_proved else " All is well if this is rounding, or the order of atomics."
            )
            trial.report(RULE, is_proved, message, _REMEDY + unless, argument)
            return


def _view(argument: Argument, segment: Bytes) -> Numbers:
    dtype = np.dtype(argument.number or np.uint8)
    size = argument.size - argument.size % dtype.itemsize
    return segment[argument.offset : argument.offset + size].view(dtype)


def _numbers(argument: Argument, outcome: Outcome) -> Numbers:
    return _view(argument, outcome.segments[argument.segment])


def _nudged(capture: Capture, seed: int) -> Capture:
    """Return it with a rounding error in each floating-point input."""
    generator = np.random.default_rng(seed)

    def nudge(values: Numbers) -> None:
        if values.dtype.kind == "f":
            signs = generator.choice([-_NUDGE, _NUDGE], len(values))
            with np.errstate(all="ignore"):
                values *= 1 + signs * np.finfo(values.dtype).eps

    data = {at: segment.data.copy() for at, segment in enumerate(capture.segments)}
    arguments = list(capture.arguments)
    for index, argument in enumerate(arguments):
        if argument.kind == "memory":
            nudge(_view(argument, data[argument.segment]))
        elif argument.kind == "value" and argument.number.startswith("float"):
            value = np.frombuffer(argument.value, np.uint8).copy()
            nudge(_view(evolve(argument, size=len(value)), value))
            arguments[index] = evolve(argument, value=value.tobytes())
    return evolve(capture.with_data(data), arguments=tuple(arguments))


def _excess(capture: Capture, own: Numbers, theirs: Numbers, nudged: list[Numbers]) -> Numbers:
    """Return by how much each element differs beyond what rounding explains."""
    has_floats = capture.source.mentions("float") or capture.source.mentions("double")
    with np.errstate(all="ignore"):
        first, second = own.astype(float), theirs.astype(float)
        effects = (np.abs(each.astype(float) - first) for each in nudged)
        noise = max((each[np.isfinite(each)].max(initial=0) for each in effects), default=0)
        distance = np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf)
        if own.dtype.kind == "f":
            coarsest = np.float32 if capture.source.mentions("float") else own.dtype
            precision = np.sqrt(max(np.finfo(own.dtype).eps, np.finfo(coarsest).eps))
            sizes = np.where(np.isfinite(first), np.abs(first), 0)
            typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
            allowed = precision * (sizes + typical) + np.finfo(own.dtype).tiny  # a GPU may flush
            is_equal = (first == second) | (np.isnan(first) & np.isnan(second))
        else:
            allowed, is_equal = float(has_floats), own == theirs
            distance = np.maximum(distance, 1)  # large integers are equal as floats
        return np.where(is_equal, 0, np.maximum(distance - allowed - _MARGIN * noise, 0))
