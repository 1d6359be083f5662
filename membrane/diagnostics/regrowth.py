"""One object that grows, by being copied into a larger one from the same site again and again."""

from __future__ import annotations

from .growth import SEVERAL, Run, Steps, grows_by_leaps

FEWEST_COPIES = 6


class Regrowth:
    def __init__(self) -> None:
        self.steps, self.size, self.holder = Steps(), 0, ""
        self._has_doubled = False

    def note(self, old_size: int, size: int, tick: int) -> None:
        if size > self.size:
            self.size, self._has_doubled = size, size == 2 * old_size
            self.steps.add(tick)

    def is_leak(self, run: Run, freed_at: int | None) -> bool:
        count, ticks = self.steps.count, self.steps.ticks
        if count >= FEWEST_COPIES and grows_by_leaps(ticks, run.now):
            return True
        # Doubling at an even pace is a pyramid, or a grid that is refined.
        return (
            count >= SEVERAL and not self._has_doubled and run.shows_growth(ticks, None, freed_at)
        )
