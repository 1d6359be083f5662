"""Memory over time: OpenCL's bytes by site, for the peak and the chart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container
from heapq import nlargest
from itertools import groupby
from operator import itemgetter
from time import monotonic
from typing import NamedTuple

from ..findings.finding import Site, SiteReader
from ..registry import allocations
from .section import OTHER, POOLS, QUEUED, Series
from .site_history import SiteHistory

Layer = SiteHistory | str  # or the name of a total that has no site
Layers = dict[Layer, tuple[int, int]]  # the count and the bytes of each
Sample = tuple[float, Layers]  # it holds from these seconds until the next sample

_MOST_SAMPLES = 400
_PERIODS = 100  # that thinning divides the run into
_SITES_PER_SAMPLE = 40


class Reading(NamedTuple):
    """A profile at one moment. No sample is above the peak, and the last is the end."""

    peak_bytes: int
    peak_seconds: float
    at_peak: Layers
    at_end: Layers
    samples: list[Sample]


class MemoryProfile:
    """The level is what `measure` gives. The layers of any moment add up to its level."""

    def __init__(self, measure: Callable[[], int]) -> None:
        self._measure = measure
        self._holding: set[SiteHistory] = set()  # those with bytes
        self._start = self._changed_at = self._next_sample = monotonic()
        # As of the last change. By the time that a site hears of the next, the gauges have moved.
        self._level, self._totals = measure(), _totals()
        self.peak, self._peak_seconds = self._level, 0.0
        self._at_peak: Layers | None = None  # None while the peak is now
        self._samples: list[Sample] = []
        self._interval = 0.001
        self._low = self._high = self._level  # since the last sample
        self._extremes: dict[bool, Sample] = {}  # by whether it is the high

    def seconds(self) -> float:
        return monotonic() - self._start

    def change(self, history: SiteHistory, size: int) -> None:
        """Add bytes to a site. The gauges have them already."""
        self._move_to(self._measure(), size > 0)
        history.bytes += size
        if history.bytes:
            self._holding.add(history)
        else:
            self._holding.discard(history)

    def note_fall(self) -> None:
        """Take in the bytes that have been freed without a site's hearing of it."""
        if (level := self._measure()) < self._level:
            self._move_to(level, False)

    def _move_to(self, level: int, is_birth: bool) -> None:
        """End the present moment, and keep it if it was the peak, a high or a low, or it is due."""
        now, old = monotonic(), self._level
        is_peak = level > self.peak or (is_birth and level == self.peak and self._at_peak is None)
        is_high, is_low = level < old > self._high, level > old < self._low
        ends_peak = self._at_peak is None and not is_peak
        if is_high or is_low or ends_peak or now >= self._next_sample:
            self._keep(now, is_high, is_low)
        if is_peak:
            self.peak, self._peak_seconds, self._at_peak = level, now - self._start, None
        self._level, self._totals, self._changed_at = level, _totals(), now

    def _keep(self, now: float, is_high: bool, is_low: bool) -> None:
        # These levels have held since the last change, which may be long ago.
        sample = self._changed_at - self._start, self._layers(self._level, self._totals)
        if self._at_peak is None:
            self._at_peak = sample[1]
        if now >= self._next_sample:
            kept = [*sorted(self._extremes.values(), key=itemgetter(0)), sample]
            self._samples += [(seconds, _largest(layers)) for seconds, layers in kept]
            self._extremes, self._next_sample = {}, now + self._interval
            self._low = self._high = self._level
            if len(self._samples) > _MOST_SAMPLES:
                self._interval = max(self._interval, (now - self._start) / _MOST_SAMPLES)
                self._samples = thinned(self._samples, _PERIODS)
        elif is_high or is_low:
            self._extremes[is_high] = sample
            self._low, self._high = min(self._low, self._level), max(self._high, self._level)

    def _layers(self, level: int, totals: tuple[int, int]) -> Layers:
        found: Layers = {each: (len(each.members), each.bytes) for each in self._holding.copy()}
        rest = level - sum(size for _, size in found.values())
        # The last is memory from before the profile began, or whose first owner has gone.
        for name, most in zip((POOLS, QUEUED, OTHER), (*totals, rest), strict=True):
            if (size := min(most, rest)) > 0:
                found[name], rest = (0, size), rest - size
        return found

    def read(self) -> Reading:
        """Any thread may call this."""
        peak_seconds, at_peak, seconds = self._peak_seconds, self._at_peak, self.seconds()
        last = self._changed_at - self._start, self._layers(self._level, self._totals)
        end = self._layers(self._measure(), _totals())
        moments = [(peak_seconds, last[1] if at_peak is None else at_peak)]
        moments += [*self._extremes.copy().values(), last, (seconds, end)]
        samples = [*self._samples, *((at, _largest(layers)) for at, layers in moments)]
        # It is the first, unless another thread has changed something meanwhile.
        peak = max([*moments, *samples], key=lambda sample: _total(sample[1]))
        samples = sorted([(0.0, {}), *samples], key=itemgetter(0))
        return Reading(_total(peak[1]), *peak, end, samples)


def _totals() -> tuple[int, int]:
    return allocations.unused(), allocations.pending.now


def _total(layers: Layers) -> int:
    return sum(size for _, size in layers.values())


def _largest(layers: Layers) -> Layers:
    """Keep those with the most bytes, and those with the most objects, as a small leak has."""
    if len(layers) <= _SITES_PER_SAMPLE:
        return layers
    others = layers.keys() - {OTHER}
    kept = nlargest(_SITES_PER_SAMPLE, others, key=lambda key: layers[key][1])
    several = (key for key in others if layers[key][0] > 1)
    kept += nlargest(_SITES_PER_SAMPLE, several, key=lambda key: layers[key][0])
    largest = {key: layers[key] for key in kept}
    return largest | {OTHER: (0, _total(layers) - _total(largest))}


def thinned(samples: list[Sample], periods: int) -> list[Sample]:
    """Keep each period's lowest, highest and last. The last is what holds through a pause."""
    length = samples[-1][0] / periods or 1
    kept = []
    for _, group in groupby(samples, key=lambda sample: sample[0] // length):
        some = list(group)
        totals = [_total(layers) for _, layers in some]
        chosen = {totals.index(min(totals)), totals.index(max(totals)), len(some) - 1}
        kept += [some[at] for at in sorted(chosen)]
    return kept


_MOST_SERIES = 60


def series_of(samples: list[Layers], found: Container[tuple[str, Site]]) -> tuple[Series, ...]:
    """Return the largest layers, and those whose kind and site are among the `found`."""
    highest: Counter[Layer] = Counter()
    for layers in samples:
        for key, (_, size) in layers.items():
            highest[key] = max(highest[key], size)
    del highest[OTHER]
    shown, sites = dict(highest.most_common(_MOST_SERIES)), SiteReader()
    for key, size in highest.items():
        if not isinstance(key, str) and (key.noun, sites[key.site]) in found:
            shown[key] = size
    series = []
    for key in shown:
        name, site = (key, ()) if isinstance(key, str) else (key.noun, sites[key.site])
        counts, sizes = zip(*(layers.get(key, (0, 0)) for layers in samples), strict=True)
        series.append(Series(name, site, tuple(max(size, 0) for size in sizes), counts))
    rest = tuple(
        max(sum(size for key, (_, size) in layers.items() if key not in shown), 0)
        for layers in samples
    )
    return (*series, Series(OTHER, (), rest)) if any(rest) else tuple(series)
