"""The rules for growth: of a number of objects, of one object, and of a pool.

docs/leaks.md gives them to users. Work is measured in ticks, so a verdict does not depend on the
speed of the machine.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from ..registry.pools import Pool

FEWEST = 3  # steps that make a trend
FEW = 4  # steps that make a leak of something heavy
SEVERAL = 8  # steps that make a leak of anything
MANY = 32  # objects under one holder that are heavy by their number
LARGE = 32 << 20  # bytes that are heavy
_SET_UP = 64  # ticks that may go on making a context and kernels, which is no work


def keeps_growing(steps: Sequence[int], start: int, end: int) -> bool:
    """Tell whether steps, in order, fall in each third of a period, and do not peter out."""
    third = (end - start) / 3
    first = bisect_right(steps, start + third)
    second = bisect_right(steps, start + 2 * third) - first
    last = len(steps) - first - second
    if not (8 * first > len(steps) and second and last):
        return False
    if last > second:  # among a few steps, one that is just over the line would decide the verdict
        second, last = second + 1, last - 1
    # The pace is even over the first two thirds, or over the last two after an early load.
    return 2 * second >= first or (2 * last >= second and min(second, last) >= FEW)


def peters_out(sizes: Sequence[int]) -> bool:
    """Tell whether objects, oldest first, shrink toward nothing, as the levels of a pyramid do."""
    third = len(sizes) // 3
    if not third or max(sizes[-third:]) >= min(sizes[:third]):
        return False
    first, second, last = sum(sizes[:third]), sum(sizes[-2 * third : -third]), sum(sizes[-third:])
    return 2 * last < second < first


def grows_by_leaps(steps: Sequence[int], end: int) -> bool:
    """Tell whether the last steps came ever further apart, as when a full buffer is doubled."""
    gaps = [later - earlier for earlier, later in pairwise(steps[-FEW - 1 :])]
    is_slowing = len(gaps) == FEW and all(4 * b > 5 * a for a, b in pairwise(gaps))
    return is_slowing and end - steps[-1] < 3 * gaps[-1]


def onset(steps: Sequence[int]) -> int:
    """Return when growth began in earnest: the first few may be much older than the rest."""
    return steps[len(steps) // 8]


def is_enough(steps: int, is_heavy: bool) -> bool:
    return steps >= (FEW if is_heavy else SEVERAL)


class StepTicks:
    """The ticks at which something happened. Thinned evenly, which keeps their pace."""

    __slots__ = ("count", "stride", "ticks")

    _MOST = 256

    def __init__(self) -> None:
        self.count, self.stride = 0, 1
        self.ticks: list[int] = []

    def add(self, tick: int) -> None:
        self.count += 1
        if self.count % self.stride == 0:
            self.ticks.append(tick)
            if len(self.ticks) >= self._MOST:
                self.ticks, self.stride = self.ticks[1::2], 2 * self.stride


class RunTicks:
    """The ticks that a run has lasted so far."""

    def __init__(self, start: int, now: int) -> None:
        self.start, self.now = start, now

    def shows_growth(
        self, steps: Sequence[int], start: int | None = None, freed_at: int | None = None
    ) -> bool:
        """Judge steps from `start` on, or from their onset.

        They have to span a tenth of the run, or half of it if more work came after they were freed.
        """
        if len(steps) < FEWEST:
            return False
        start = onset(steps) if start is None else start
        end = self.now if freed_at is None else freed_at
        interval = end - steps[0]
        share = 0.1 if 4 * (self.now - end) <= interval else 0.5
        return interval > share * (self.now - self.start) and keeps_growing(steps, start, end)

    def is_mostly_since(self, tick: int) -> bool:
        return 2 * (self.now - tick) > self.now - self.start - _SET_UP


FEWEST_COPIES = 6


class ReallocationGrowth:
    """One object that grows by being copied into a larger one, again and again."""

    def __init__(self) -> None:
        self.steps, self.size, self.holder = StepTicks(), 0, ""
        self._has_doubled = False

    def note(self, old_size: int, size: int, tick: int) -> None:
        if size > self.size:
            self.size, self._has_doubled = size, size == 2 * old_size
            self.steps.add(tick)

    def is_leak(self, run: RunTicks, freed_at: int | None) -> bool:
        count, ticks = self.steps.count, self.steps.ticks
        if count >= FEWEST_COPIES and grows_by_leaps(ticks, run.now):
            return True
        # Doubling at an even pace is a pyramid, or a grid that is refined.
        return (
            count >= SEVERAL and not self._has_doubled and run.shows_growth(ticks, None, freed_at)
        )


_SMALLEST = 1 << 20


class PoolGrowth:
    """The growth of a pool's unused blocks. It does not keep the pool alive, and outlasts it."""

    def __init__(self, pool: Pool) -> None:
        self.record, self.leased = pool.record, pool.leased
        self._view, self._managed = pool.view, 0
        self.grown = StepTicks()
        self.holder = ""
        self.freed_at: int | None = None

    def note(self, pool: Pool, tick: int) -> None:
        if pool.managed < self._managed:  # emptied
            self.grown = StepTicks()
        if pool.managed != self._managed:
            self.grown.add(tick)
        self._managed = pool.managed

    @property
    def unused(self) -> int:
        managed = self._view.allocation
        return 0 if managed is None else managed.size - self.leased.now

    def is_leak(self, run: RunTicks) -> bool:
        # Up to what was in use at once, unused blocks are what a pool is for.
        return (
            self.unused >= max(2 * self.leased.peak, _SMALLEST)
            and is_enough(self.grown.count, self.unused >= LARGE)
            and run.shows_growth(self.grown.ticks, freed_at=self.freed_at)
        )
