"""The same launch on another device shows where the two part, beyond rounding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import macros, rounding
from ..rounding import Numbers, Tolerance, numbers_in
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
_MOST_BATCHES = 4  # of blocks of one argument that are tested for rounding, each with seven runs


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
    capture = trial.capture
    # Other inputs can make a correct kernel hang, so only a CPU gets them.
    cpu = next((each for each in (trial, other) if each.runner.opened().is_cpu), None)
    # First all are read, while each worker still has its result. Nudged runs overwrite that.
    suspects = {at: _Suspects(trial, other, at, blocks) for at in blocks}
    found = []
    for at, each in suspects.items():
        if text := each.difference(cpu, run[0]):
            found.append((capture.argument_for(at), text))
        elif each.has_more:
            trial.skip(Skip.DIFFERENCES)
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
            is_untested = cpu is None and capture.source.mentions("float|double")
            if is_untested or suspects[argument.segment].is_slight:
                is_proved = False
            unless = " All is well if this is rounding, or the order of atomics."
            trial.report(
                RULE, is_proved, message, _REMEDY + ("" if is_proved else unless), argument
            )
            return


class _DifferingBlock(NamedTuple):
    number: int
    own: Numbers
    theirs: Numbers
    worst: float  # the largest excess over the tolerance


class _Suspects:
    """The blocks of one segment that differ by more than the tolerance, or the worst of those."""

    def __init__(self, trial: Trial, other: Trial, at: int, blocks: Blocks) -> None:
        self._at, self._argument = at, trial.capture.argument_for(at)
        self._per_block = BLOCK // np.dtype(self._argument.number or np.uint8).itemsize
        sample = self._latest(trial, sample_of(blocks)[at])
        self._tolerance = Tolerance.of(trial.capture.source, sample, 0.0, _DIGITS)
        self._blocks: list[_DifferingBlock] = []
        self.has_more = False
        self.is_slight = False  # a typical element would be allowed the worst `difference`
        for start in range(0, len(blocks[at]), MOST_BLOCKS):
            numbers = blocks[at][start : start + MOST_BLOCKS]
            own, theirs = self._latest(trial, numbers), self._latest(other, numbers)
            for index, number in enumerate(numbers.tolist()):
                part = slice(index * self._per_block, (index + 1) * self._per_block)
                if worst := self._tolerance.excess(own[part], theirs[part]).max(initial=0):
                    self._blocks.append(
                        _DifferingBlock(number, own[part].copy(), theirs[part].copy(), worst)
                    )
            self._blocks.sort(key=lambda each: -each.worst)
            self.has_more |= len(self._blocks) > _MOST_BATCHES * MOST_BLOCKS
            del self._blocks[_MOST_BATCHES * MOST_BLOCKS :]

    def _latest(self, trial: Trial, numbers: NDArray[np.int64]) -> Numbers:
        data = trial.runner.call(LONGEST_BUILD, "read", {self._at: numbers})
        return numbers_in(data[self._at], self._argument.number)

    def difference(self, cpu: Trial | None, variant: Variant) -> str:
        """Describe how they differ beyond the effects of rounding, if they do."""
        for start in range(0, len(self._blocks), MOST_BLOCKS):
            batch = sorted(self._blocks[start : start + MOST_BLOCKS], key=lambda each: each.number)
            numbers = np.array([each.number for each in batch])
            own = np.concatenate([each.own for each in batch])
            theirs = np.concatenate([each.theirs for each in batch])
            excess = self._tolerance.excess(own, theirs)
            effects = self._effects(cpu, variant, numbers) if cpu else np.zeros(len(own))
            if (is_beyond := rounding.beyond_rounding(own, excess, effects)).any():
                worst = int(np.where(is_beyond, excess, 0).argmax())
                self.is_slight = excess[worst] < self._tolerance.of_typical
                block, index = divmod(worst, self._per_block)
                index += numbers[block] * self._per_block - self._argument.offset // own.itemsize
                least = "at least " if len(self._blocks) > start + MOST_BLOCKS else ""
                noun = "elements" if self._argument.number else "bytes"
                return (
                    f"{least}{int(is_beyond.sum()):,} of {self._argument.size // own.itemsize:,} "
                    f"{noun} differ, and the worst, at index {index:,}, is {theirs[worst]!s} there "
                    f"and {own[worst]!s} here"
                )
        return ""

    def _effects(self, cpu: Trial, variant: Variant, numbers: NDArray[np.int64]) -> Numbers:
        plain = variant._replace(capture=cpu.capture)
        nudges = *rounding.SMALL_NUDGES, *rounding.LARGE_NUDGES
        own, *near, up, down = (
            numbers_in(cpu.read(each, {self._at: numbers})[self._at], self._argument.number)
            for each in (plain, *(rounding.nudged(plain, how) for how in nudges))
        )
        return np.asarray(
            np.maximum(rounding.effects(own, near), rounding.roughness(own, up, down))
        )
