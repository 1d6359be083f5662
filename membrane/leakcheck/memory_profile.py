"""Memory over time: OpenCL's bytes by site, for the peak and the chart, and the process's own."""

from __future__ import annotations

import mmap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from time import monotonic

from ..findings.finding import SiteReader
from ..findings.summary import OTHER, POOLS, QUEUED, Series
from ..registry import allocations
from ..registry.frames import ignoring
from .site_history import SiteHistory

Layer = SiteHistory | str  # or the name of a total that has no site
Layers = dict[Layer, tuple[int, int]]  # the count and the bytes of each
Sample = tuple[float, Layers]  # it holds from these seconds until the next sample

_MOST_SAMPLES = 400
_PERIODS = 100  # that thinning divides the run into
_SITES_PER_SAMPLE = 40


class MemoryProfile:
    def __init__(self, level: int) -> None:
        self.peak, self.peak_seconds = level, 0.0
        self._at_peak: Layers | None = {}  # None while the peak is now
        self._totals_at_peak = 0, 0
        self._holding: set[SiteHistory] = set()  # those with bytes
        self._samples: list[Sample] = []
        self._start = self._changed_at = self._next_sample = monotonic()
        self._interval = 0.001

    def seconds(self) -> float:
        return monotonic() - self._start

    def change(self, history: SiteHistory, size: int, level: int = 0) -> None:
        """Add bytes to a site. `level` is the sum of all layers, if this has raised it."""
        if level > self.peak:
            self.peak, self.peak_seconds, self._at_peak = level, self.seconds(), None
            self._totals_at_peak = _totals()  # these change without notice
        elif self._at_peak is None:
            self._at_peak = self.at_peak()
        now = monotonic()
        if now >= self._next_sample:
            self._sample(now)
        self._changed_at = now
        history.bytes += size
        if history.bytes:
            self._holding.add(history)
        else:
            self._holding.discard(history)

    def _layers(self, totals: tuple[int, int]) -> Layers:
        found: Layers = {
            history: (len(history.members), history.bytes) for history in self._holding.copy()
        }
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
        layers = _largest(self._layers(_totals()))
        ends = [(self._changed_at - self._start, layers), (self.seconds(), layers)]
        peak = self.peak_seconds, _largest(self.at_peak())
        return sorted([(0.0, {}), *self._samples, peak, *ends], key=lambda sample: sample[0])


def _totals() -> tuple[int, int]:
    return allocations.unused(), allocations.pending.now


def _largest(layers: Layers) -> Layers:
    if len(layers) <= _SITES_PER_SAMPLE:
        return layers
    ranked = sorted(layers, key=lambda key: -layers[key][1])
    rest = sum(layers[key][1] for key in ranked[_SITES_PER_SAMPLE:])
    return {key: layers[key] for key in ranked[:_SITES_PER_SAMPLE]} | {OTHER: (0, rest)}


def thinned(samples: list[Sample], periods: int) -> list[Sample]:
    """Keep each period's lowest, highest and last. The last is what holds through a pause."""
    length = samples[-1][0] / periods or 1
    kept = []
    for _, group in groupby(samples, key=lambda sample: sample[0] // length):
        some = list(group)
        totals = [sum(size for _, size in layers.values()) for _, layers in some]
        chosen = {totals.index(min(totals)), totals.index(max(totals)), len(some) - 1}
        kept += [some[at] for at in sorted(chosen)]
    return kept


_SLACK = 128 << 20  # a driver's threads, and the compiler that it runs at a first launch
_PER_OBJECT = 4096  # the most that the driver, pyopencl and membrane need for one, beside its bytes


def _resident() -> int:
    with ignoring(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE
    return 0


class ResidentMemory:
    """How much of the process's growth OpenCL does not explain, from the first context on.

    Only Linux gives the figure.
    """

    def __init__(self) -> None:
        self._base = self._latest = 0

    def start(self) -> None:
        self._base = self._base or _resident()

    def sample(self) -> None:
        """Take a reading while the program works: by its end, its functions have returned."""
        self._latest = _resident() - self._base if self._base else 0

    @contextmanager
    def ignored(self) -> Iterator[None]:
        before = _resident()
        try:
            yield
        finally:
            if self._base:
                self._base += max(_resident() - before, 0)

    def unexplained(self, peak: int, objects: int) -> int:
        """Return the growth beyond OpenCL's `peak` if it is much more than that, and else 0."""
        grown = max(self._latest, _resident() - self._base) if self._base else 0
        grown -= _PER_OBJECT * objects
        return grown - peak if grown > 2 * peak + _SLACK else 0


_MOST_SERIES = 60


def series_of(samples: list[Layers]) -> tuple[Series, ...]:
    highest: Counter[Layer] = Counter()
    for layers in samples:
        for key, (_, size) in layers.items():
            highest[key] = max(highest[key], size)
    del highest[OTHER]
    shown, sites = dict(highest.most_common(_MOST_SERIES)), SiteReader()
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
