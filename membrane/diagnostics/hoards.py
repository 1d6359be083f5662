"""Pools whose unused blocks keep growing."""

from __future__ import annotations

from ..registry.pools import Pool
from .growth import LARGE, Run, Steps, is_enough

_SMALLEST = 1 << 20


class Hoard:
    """One pool's growth. It does not keep the pool alive, and outlasts it."""

    def __init__(self, pool: Pool) -> None:
        self.record, self.leased = pool.record, pool.leased
        self._view, self._managed = pool.view, 0
        self.grown = Steps()
        self.holder = ""
        self.freed_at: int | None = None

    def note(self, pool: Pool, tick: int) -> None:
        if pool.managed < self._managed:  # emptied
            self.grown = Steps()
        if pool.managed != self._managed:
            self.grown.add(tick)
        self._managed = pool.managed

    @property
    def unused(self) -> int:
        managed = self._view.allocation
        return 0 if managed is None else managed.size - self.leased.now

    def is_leak(self, run: Run) -> bool:
        # Up to what was in use at once, unused blocks are what a pool is for.
        return (
            self.unused >= max(2 * self.leased.peak, _SMALLEST)
            and is_enough(self.grown.count, self.unused >= LARGE)
            and run.shows_growth(self.grown.ticks, freed_at=self.freed_at)
        )
