"""The rule for growth, on plain numbers. docs/leaks.md gives it to users.

Work is measured in ticks, so a verdict does not depend on the speed of the machine.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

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
    # An even pace up to some closing work, or else an even pace on top of an early load.
    return 2 * second >= first or (2 * last >= second and min(second, last) >= FEW)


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


class Steps:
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


class Run:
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
        span = end - steps[0]
        share = 0.1 if 4 * (self.now - end) <= span else 0.5
        return span > share * (self.now - self.start) and keeps_growing(steps, start, end)

    def is_mostly_since(self, tick: int) -> bool:
        return 2 * (self.now - tick) > self.now - self.start - _SET_UP
