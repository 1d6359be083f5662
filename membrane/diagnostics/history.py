"""Watch a run: how each site's objects came and went, the peak, and a bounded timeline."""

from __future__ import annotations

import gc
import heapq
import threading
import time
from collections.abc import Callable
from typing import Any

from ..registry import ledger, process, records, sites
from ..registry.hooks import Observer, observers
from ..registry.records import Kind, Record, clock
from .heap import Heap, Held

Key = tuple[Kind, "sites.Site | None"]
Sample = tuple[float, dict[Any, int]]  # seconds, and bytes by Key or by the name of a total

POOLS, QUEUED, OTHER = "unused in pools", "waiting for queued work", "other sites"
_MOST_SAMPLES = 400
_SITES_PER_SAMPLE = 12
_MOST_SITES = 50_000


class Tally:
    """The objects of one kind from one site."""

    __slots__ = (
        "bytes", "collected", "collected_bytes", "count", "cycle", "first", "high", "high_at",
        "made_bytes", "since_high", "walks",
    )  # fmt: skip

    def __init__(self, first: int) -> None:
        self.count = self.bytes = self.made_bytes = 0
        self.first = self.high_at = first  # ticks of the first birth, and of the highest count
        self.high = self.since_high = 0  # that count, and the births since
        self.collected = self.collected_bytes = self.walks = 0
        self.cycle = ""


def all_bytes() -> int:
    return ledger.allocated() + ledger.host.now


class History(Observer):
    """Needs debug mode. The peak is that of `measure`."""

    def __init__(self, measure: Callable[[], int] = all_bytes) -> None:
        self.tallies: dict[Key, Tally] = {}
        self.samples: list[Sample] = []
        self.first_tick = next(clock)
        self.peak, self.peak_seconds = measure(), 0.0
        self._measure = measure
        self._at_peak: dict[Any, tuple[int, int]] | None = {}  # None while the peak is now
        self._holding: dict[Key, Tally] = {}  # the tallies with bytes
        self._start = self._changed_at = self._next_sample = time.monotonic()
        self._interval = 0.001
        self._collector: int | None = None  # the thread that is collecting
        self._next_walk = 0.0
        self._unexplained: dict[Key, Tally] = {}

    def start(self, explain_cycles: bool = False) -> None:
        observers.append(self)
        if explain_cycles:
            gc.callbacks.append(self._on_collection)

    def stop(self) -> None:
        observers.remove(self)
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)

    def seconds(self) -> float:
        return time.monotonic() - self._start

    def born(self, wrapper: Any, record: Record, created: bool) -> None:
        if not record.kind.is_listed:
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
        if record.size and not record.borrowed:
            tally.made_bytes += record.size
            level = self._measure()
            if level > self.peak:
                self.peak, self.peak_seconds, self._at_peak = level, self.seconds(), None
            self._change(key, tally, record.size)

    def unpinned(self, record: Record) -> None:
        tally = self._tally_of(record)
        if tally is not None and record.size and record.owners and record() is not None:
            size, record.size = record.size, 0
            self._change((record.kind, record.site), tally, -size)

    def died(self, record: Record) -> None:
        tally = self._tally_of(record)
        if tally is None:
            return
        if record.size and not record.borrowed:
            key = record.kind, record.site
            self._change(key, tally, -record.size)
            if record.owners and self._collector == threading.get_ident():
                tally.collected += 1
                tally.collected_bytes += record.size
                if not tally.cycle and tally.walks < 3:
                    self._unexplained[key] = tally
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
        for name, gauge in ((POOLS, ledger.pooled), (QUEUED, ledger.pending)):
            if gauge.now > 0:
                found[name] = 0, gauge.now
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

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        self._collector = None
        if phase == "stop" or process.forked or process.exiting:
            return
        # A cycle can be seen only before it is collected. Look when a site is known to need it,
        # and before full collections, but for no more than a twentieth of the time.
        start = time.monotonic()
        suspected = [tally for tally in self._unexplained.copy().values() if tally.count]
        if suspected or (info["generation"] == 2 and self._holding and start > self._next_walk):
            for tally in suspected:
                tally.walks += 1
            self._explain_cycles()
            self._next_walk = start + 20 * (time.monotonic() - start)
        self._collector = threading.get_ident()

    def _explain_cycles(self) -> None:
        wanted = {key: tally for key, tally in self._holding.copy().items() if not tally.cycle}
        live = records.wrappers({kind for kind, _ in wanted})
        heap = Heap(live)
        for wrapper in live:
            tally = wanted.get((wrapper._mb_record.kind, wrapper._mb_record.site))
            if tally is not None and not tally.cycle and heap.held(wrapper) is Held.CYCLE:
                tally.cycle = heap.chain(wrapper)
        self._unexplained = {
            key: t for key, t in self._unexplained.copy().items() if not t.cycle and t.walks < 3
        }


def _largest(levels: dict[Any, tuple[int, int]]) -> dict[Any, int]:
    sizes = {key: size for key, (_, size) in levels.items()}
    kept = {key: sizes[key] for key in heapq.nlargest(_SITES_PER_SAMPLE, sizes, sizes.__getitem__)}
    kept[OTHER] = sum(sizes.values()) - sum(kept.values())
    return kept


def _total(sample: Sample) -> int:
    return sum(sample[1].values())
