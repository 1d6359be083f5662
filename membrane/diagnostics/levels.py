"""Bytes by site over time: the peak, and a bounded number of samples for the chart."""

from __future__ import annotations

from itertools import groupby
from time import monotonic

from ..registry import allocations
from .tallies import Tally

Layer = Tally | str  # or the name of a total that has no site
Layers = dict[Layer, tuple[int, int]]  # the count and the bytes of each
Sample = tuple[float, Layers]  # it holds from these seconds until the next sample

POOLS, QUEUED, OTHER = "unused in pools", "waiting for queued work", "other sites"
_MOST_SAMPLES = 400
_PERIODS = 100  # that thinning divides the run into
_SITES_PER_SAMPLE = 40


class Levels:
    def __init__(self, level: int) -> None:
        self.peak, self.peak_seconds = level, 0.0
        self._at_peak: Layers | None = {}  # None while the peak is now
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

    def _layers(self, totals: tuple[int, int]) -> Layers:
        found: Layers = {tally: (len(tally.members), tally.bytes) for tally in self._holding.copy()}
        for name, size in zip((POOLS, QUEUED), totals, strict=True):
            if size > 0:
                found[name] = 0, size
        return found

    def at_peak(self) -> Layers:
        return self._layers(self._totals_at_peak) if self._at_peak is None else self._at_peak

    def _sample(self, now: float) -> None:
        self._next_sample = now + self._interval
        # These levels have held since the last change, which may be long ago.
        self._samples.append((self._changed_at - self._start, _largest(self._layers(_totals()))))
        if len(self._samples) > _MOST_SAMPLES:
            self._interval = max(self._interval, (now - self._start) / _MOST_SAMPLES)
            self._samples = thinned(self._samples, _PERIODS)

    def samples(self) -> list[Sample]:
        levels = _largest(self._layers(_totals()))
        ends = [(self._changed_at - self._start, levels), (self.seconds(), levels)]
        peak = self.peak_seconds, _largest(self.at_peak())
        return sorted([(0.0, {}), *self._samples, peak, *ends], key=lambda sample: sample[0])


def _totals() -> tuple[int, int]:
    return allocations.unused(), allocations.pending.now


def _largest(levels: Layers) -> Layers:
    if len(levels) <= _SITES_PER_SAMPLE:
        return levels
    ranked = sorted(levels, key=lambda key: -levels[key][1])
    rest = sum(levels[key][1] for key in ranked[_SITES_PER_SAMPLE:])
    return {key: levels[key] for key in ranked[:_SITES_PER_SAMPLE]} | {OTHER: (0, rest)}


def thinned(samples: list[Sample], periods: int) -> list[Sample]:
    """Keep each period's lowest, highest and last. The last is what holds through a pause."""
    length = samples[-1][0] / periods or 1
    kept = []
    for _, group in groupby(samples, key=lambda sample: sample[0] // length):
        some = list(group)
        totals = [sum(size for _, size in levels.values()) for _, levels in some]
        chosen = {totals.index(min(totals)), totals.index(max(totals)), len(some) - 1}
        kept += [some[at] for at in sorted(chosen)]
    return kept
