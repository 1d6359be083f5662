"""Bytes by site over time: the peak, and a bounded number of samples for the chart."""

from __future__ import annotations

import heapq
from time import monotonic

from ..registry import allocations
from .tallies import Tally

Layer = Tally | str  # or the name of a total that has no site
Sample = tuple[float, dict[Layer, int]]  # seconds, and bytes

POOLS, QUEUED, OTHER = "unused in pools", "waiting for queued work", "other sites"
_MOST_SAMPLES = 400
_SITES_PER_SAMPLE = 12


class Levels:
    def __init__(self, level: int) -> None:
        self.peak, self.peak_seconds = level, 0.0
        self._at_peak: dict[Layer, tuple[int, int]] | None = {}  # None while the peak is now
        self._totals_at_peak = 0, 0
        self._holding: set[Tally] = set()  # those with bytes
        self._samples: list[Sample] = []
        self._start = self._changed_at = self._next_sample = monotonic()
        self._interval = 0.001

    def seconds(self) -> float:
        return monotonic() - self._start

    def change(self, tally: Tally, size: int, level: int = 0) -> None:
        """`level` is the sum of all layers, if this change has raised it."""
        if level > self.peak:
            self.peak, self.peak_seconds, self._at_peak = level, self.seconds(), None
            self._totals_at_peak = _totals()  # these change without notice
        elif self._at_peak is None:
            self._at_peak = self.at_peak()
        now = monotonic()
        if now >= self._next_sample:
            self._sample(now)
        self._changed_at = now
        tally.bytes += size
        if tally.bytes:
            self._holding.add(tally)
        else:
            self._holding.discard(tally)

    def _layers(self, totals: tuple[int, int]) -> dict[Layer, tuple[int, int]]:
        """Return the count and the bytes of each layer."""
        found: dict[Layer, tuple[int, int]] = {
            tally: (len(tally.members), tally.bytes) for tally in self._holding.copy()
        }
        for name, size in zip((POOLS, QUEUED), totals, strict=True):
            if size > 0:
                found[name] = 0, size
        return found

    def at_peak(self) -> dict[Layer, tuple[int, int]]:
        return self._layers(self._totals_at_peak) if self._at_peak is None else self._at_peak

    def _sample(self, now: float) -> None:
        self._next_sample = now + self._interval
        levels = _largest(self._layers(_totals()))
        # These levels have held since the last change, which may be long ago.
        self._samples += [(at - self._start, levels) for at in (self._changed_at, now)]
        if len(self._samples) > _MOST_SAMPLES:
            old, self._interval = self._samples, max(self._interval, (now - self._start) / 100)
            self._samples = [max(old[at : at + 2], key=_total) for at in range(0, len(old), 2)]

    def samples(self) -> list[Sample]:
        levels = _largest(self._layers(_totals()))
        ends = [(self._changed_at - self._start, levels), (self.seconds(), levels)]
        peak = self.peak_seconds, _largest(self.at_peak())
        return sorted([(0.0, {}), *self._samples, peak, *ends], key=lambda sample: sample[0])


def _totals() -> tuple[int, int]:
    return allocations.unused(), allocations.pending.now


def _largest(levels: dict[Layer, tuple[int, int]]) -> dict[Layer, int]:
    sizes = {key: size for key, (_, size) in levels.items()}
    kept = {key: sizes[key] for key in heapq.nlargest(_SITES_PER_SAMPLE, sizes, sizes.__getitem__)}
    kept[OTHER] = sum(sizes.values()) - sum(kept.values())
    return kept


def _total(sample: Sample) -> int:
    return sum(sample[1].values())
