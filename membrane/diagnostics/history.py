"""Watch a run: how each site's objects came and went, the peak, and a bounded timeline."""

from __future__ import annotations

import heapq
import time
import weakref
from collections.abc import Callable
from typing import Any

from ..registry import allocations, lifecycle, listeners, sites
from ..registry.journal import clock
from ..registry.records import LISTED, Kind, Record

Key = tuple[Kind, "sites.Site | None"]
Sample = tuple[float, dict[Any, int]]  # seconds, and bytes by Key or by the name of a total

POOLS, QUEUED, OTHER = "unused in pools", "waiting for queued work", "other sites"
_LISTED = frozenset(LISTED)
_MOST_SAMPLES = 400
_SITES_PER_SAMPLE = 12
_MOST_SITES = 50_000


class Tally:
    """The objects of one kind from one site."""

    __slots__ = (
        "bytes", "collected", "collected_bytes", "count", "cycle", "first", "high", "high_at",
        "looked_at", "made_bytes", "since_high", "tries",
    )  # fmt: skip

    def __init__(self, first: int) -> None:
        self.count = self.bytes = self.made_bytes = 0
        self.first = self.high_at = first  # ticks of the first birth, and of the highest count
        self.high = self.since_high = 0  # that count, and the births since
        self.collected = self.collected_bytes = 0
        self.cycle = ""
        self.looked_at = self.tries = 0  # the count at the last look, and the looks for a cycle


def all_bytes() -> int:
    return allocations.allocated() + allocations.host.now


class History(listeners.ObjectListener):
    """Needs debug mode. The peak is that of `measure`."""

    def __init__(self, measure: Callable[[], int] = all_bytes) -> None:
        self.tallies: dict[Key, Tally] = {}
        self.samples: list[Sample] = []
        self.first_tick = next(clock)
        lifecycle.catch_up()
        self.peak, self.peak_seconds = measure(), 0.0
        self._measure = measure
        self._at_peak: dict[Any, tuple[int, int]] | None = {}  # None while the peak is now
        self._holding: dict[Key, Tally] = {}  # the tallies with bytes
        self._start = self._changed_at = self._next_sample = time.monotonic()
        self._interval = 0.001
        # For each object with bytes: their number, and then its canary, if that has fired.
        self._sized: dict[Record, list[Any]] = {}
        self._notes_cycles = False

    def start(self, note_cycles: bool = False) -> None:
        self._notes_cycles = note_cycles
        listeners.of_objects.append(self)

    def stop(self) -> None:
        lifecycle.catch_up()
        listeners.of_objects.remove(self)

    def seconds(self) -> float:
        return time.monotonic() - self._start

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        if record.kind not in _LISTED:
            return
        key = record.kind, record.site
        tally = self.tallies.get(key)
        if tally is None:
            if len(self.tallies) > _MOST_SITES:  # generated code
                self.tallies = {k: t for k, t in self.tallies.copy().items() if t.count}
            tally = self.tallies.setdefault(key, Tally(record.serial))
        tally.count += 1
        tally.since_high += 1
        if tally.count > tally.high:
            tally.high, tally.high_at, tally.since_high = tally.count, record.serial, 0
        allocation = record.allocation
        if allocation is not None and allocation.size and allocation.views <= 1:  # not shared
            sized = self._sized[record] = [allocation.size]
            if self._notes_cycles:
                # The collector skips the callback of a weak reference that is garbage itself. So
                # this fires only on a plain drop, and no Python code runs in a collection.
                vars(wrapper)["_mb_canary"] = weakref.ref(wrapper, sized.append)
            tally.made_bytes += allocation.size
            level = self._measure()
            if level > self.peak:
                self.peak, self.peak_seconds, self._at_peak = level, self.seconds(), None
            self._change(key, tally, allocation.size)

    def unpinned(self, record: Record) -> None:
        tally, sized = self._tally_of(record), self._sized.pop(record, None)
        if tally is not None and sized is not None:
            self._change((record.kind, record.site), tally, -sized[0])

    def died(self, record: Record) -> None:
        tally, sized = self._tally_of(record), self._sized.pop(record, None)
        if tally is None:
            return
        if sized is not None:
            self._change((record.kind, record.site), tally, -sized[0])
            if self._notes_cycles and record.owners and len(sized) == 1:
                tally.collected += 1
                tally.collected_bytes += sized[0]
        tally.count -= 1

    def _tally_of(self, record: Record) -> Tally | None:
        if record.serial < self.first_tick:
            return None
        return self.tallies.get((record.kind, record.site))

    def _change(self, key: Key, tally: Tally, size: int) -> None:
        if size < 0 and self._at_peak is None:
            self._at_peak = self._now()
        now = time.monotonic()
        if now >= self._next_sample:
            self._sample(now)
        self._changed_at = now
        tally.bytes += size
        if tally.bytes:
            self._holding[key] = tally
        else:
            self._holding.pop(key, None)

    def _now(self) -> dict[Any, tuple[int, int]]:
        """Return the count and the bytes of each site, and of the totals that have no site."""
        found: dict[Any, tuple[int, int]] = {
            key: (tally.count, tally.bytes) for key, tally in self._holding.copy().items()
        }
        for name, size in ((POOLS, allocations.unused()), (QUEUED, allocations.pending.now)):
            if size > 0:
                found[name] = 0, size
        return found

    def at_peak(self) -> dict[Any, tuple[int, int]]:
        return self._now() if self._at_peak is None else self._at_peak

    def _sample(self, now: float) -> None:
        self._next_sample = now + self._interval
        levels = _largest(self._now())
        # These levels have held since the last change, which may be long ago.
        self.samples += [(at - self._start, levels) for at in (self._changed_at, now)]
        if len(self.samples) > _MOST_SAMPLES:
            old, self._interval = self.samples, max(self._interval, (now - self._start) / 100)
            self.samples = [max(old[at : at + 2], key=_total) for at in range(0, len(old), 2)]

    def timeline(self) -> list[Sample]:
        levels = _largest(self._now())
        ends = [(self._changed_at - self._start, levels), (self.seconds(), levels)]
        peak = self.peak_seconds, _largest(self.at_peak())
        return sorted([(0.0, {}), *self.samples, peak, *ends], key=lambda sample: sample[0])


def _largest(levels: dict[Any, tuple[int, int]]) -> dict[Any, int]:
    sizes = {key: size for key, (_, size) in levels.items()}
    kept = {key: sizes[key] for key in heapq.nlargest(_SITES_PER_SAMPLE, sizes, sizes.__getitem__)}
    kept[OTHER] = sum(sizes.values()) - sum(kept.values())
    return kept


def _total(sample: Sample) -> int:
    return sum(sample[1].values())
