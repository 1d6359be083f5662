"""The same launch on another device shows where the two part, beyond rounding."""

from __future__ import annotations

import numpy as np

from .. import macros, rounding
from ..capture import Bytes
from ..rounding import Tolerance, numbers_in
from ..runners import RemoteRunner
from ..skips import NotReplayedError, Skip
from ..trial import LONGEST_BUILD, LONGEST_FIRST_RUN, Trial
from ..variant import BLOCK, MOST_BLOCKS, Blocks, Edit, Outcome, Variant, differing, sample_of
from . import atomics

RULE = "device-difference"
_REMEDY = (
    "Look for what OpenCL leaves to the device: the size of a work-group, an order without a "
    "barrier, a native_ function, a conversion that is out of range, or a division by zero."
)
_DIGITS = 0.5


def compare(trial: Trial, runner: RemoteRunner) -> None:
    if trial.control is None or trial.control.stray_writes:
        return
    # What comes of poison differs from device to device, and another rule reports its use.
    segments = enumerate(trial.capture.segments)
    variant = Variant(trial.capture, {at: Edit(unwritten=0) for at, s in segments if s.unwritten})
    own = trial.run(variant) if variant.edits else trial.control
    other = Trial(macros.with_extensions_of(trial.runner, trial.capture), trial.lines, runner, {})
    try:
        theirs = other.run(variant._replace(capture=other.capture), LONGEST_FIRST_RUN)
    except NotReplayedError as error:
        raise NotReplayedError(Skip.OTHER_DEVICE, error.detail) from None
    try:
        if not (isinstance(own, Outcome) and isinstance(theirs, Outcome)) or theirs.stray_writes:
            raise NotReplayedError(Skip.OTHER_DEVICE)
        if blocks := differing(own, theirs):
            other.control = theirs
            _compare_blocks(trial, other, (variant, own), blocks)
    finally:
        runner.release()


def _compare_blocks(
    trial: Trial, other: Trial, run: tuple[Variant, Outcome], blocks: Blocks
) -> None:
    capture, sample = trial.capture, sample_of(blocks)
    # Other inputs can make a correct kernel hang, so only a CPU gets them.
    cpu = next((each for each in (trial, other) if each.runner.opened().is_cpu), None)
    variant = run[0]._replace(capture=(cpu or trial).capture)
    near = [cpu.read(each, sample) for each in rounding.nudged(variant)] if cpu else []
    own = (cpu or trial).read(variant, sample)  # last, so that its worker has this result again
    found = []
    for at in blocks:
        number = capture.argument_for(at).number
        first, *others = (numbers_in(each[at], number) for each in (own, *near))
        noise = rounding.effects(first, others).max(initial=0)
        tolerance = Tolerance.of(capture.source, first, noise, _DIGITS)
        if text := _difference(trial, other.runner, at, blocks, tolerance):
            found.append((capture.argument_for(at), text))
    if found:
        trial.repeat([run])
    for argument, text in found:
        # Atomics may fill slots in any order, while their sums only round differently.
        is_varying = argument.segment in trial.varying
        if not is_varying or argument.number.startswith("float"):
            name = other.runner.device().name.strip()
            message = f"gives other results on {name} in {argument}: {text}"
            # Each device may have an order of atomics of its own, and keep to it on every run.
            is_proved = argument.number and not (is_varying or atomics.may_be_executed(trial))
            if cpu is None and capture.source.mentions("float|double"):
                is_proved = False
            unless = " All is well if this is rounding, or the order of atomics."
            trial.report(
                RULE, is_proved, message, _REMEDY + ("" if is_proved else unless), argument
            )
            return


def _difference(
    trial: Trial, other: RemoteRunner, at: int, blocks: Blocks, tolerance: Tolerance
) -> str:
    """Describe how one segment differs beyond the tolerance, if it does."""
    argument, count, worst = trial.capture.argument_for(at), 0, (0.0, "")
    size = np.dtype(argument.number or np.uint8).itemsize
    for start in range(0, len(blocks[at]), MOST_BLOCKS):
        some = blocks[at][start : start + MOST_BLOCKS]
        data: list[Bytes] = [
            r.call(LONGEST_BUILD, "read", {at: some})[at] for r in (trial.runner, other)
        ]
        first, second = (numbers_in(each, argument.number) for each in data)
        excess = tolerance.excess(first, second)
        count += int(np.count_nonzero(excess))
        if excess.max(initial=0) > worst[0]:
            block, byte = divmod((index := int(excess.argmax())) * size, BLOCK)
            place = (int(some[block]) * BLOCK + byte - argument.offset) // size
            text = f"at index {place:,}, is {second[index]!s} there and {first[index]!s} here"
            worst = excess[index], text
    total = f"{argument.size // size:,} {'elements' if argument.number else 'bytes'}"
    return f"{count:,} of {total} differ, and the worst, {worst[1]}" if count else ""
