"""The listener that keeps the history of each site. It is on the path of every birth and death."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..registry import accounting, allocations, background, gates, records
from ..registry.allocations import Allocation, device, host, managed, pending
from ..registry.journal import clock
from ..registry.listeners import Listener
from ..registry.pools import Pool
from ..registry.records import Record
from ..registry.sites import capture
from .gated import GatedMemory
from .growth import FEWEST, PoolGrowth, ReallocationGrowth, RunTicks
from .memory_profile import MemoryProfile
from .rebuilds import BuildCounter
from .resident import ResidentMemory
from .site_history import SiteHistory, SiteKey, last_use

_IGNORED = frozenset({records.PLATFORM, records.DEVICE, records.PROGRAM_HANDLE})
_MOST_SITES = 50_000
_NEVER = 1 << 62


def all_bytes() -> int:
    return device.now + pending.now + host.now + (managed.now and allocations.unused())


class Tracker(Listener):
    """Keeps the site histories, which needs sites to be recorded. `measure` gives the peak."""

    wants_current_counts = True

    def __init__(self, measure: Callable[[], int] = all_bytes) -> None:
        accounting.catch_up()
        self.histories: dict[SiteKey, SiteHistory] = {}
        self.pool_growths: dict[Record, PoolGrowth] = {}
        self.profile = MemoryProfile(measure)
        self.builds, self.resident = BuildCounter(), ResidentMemory()
        self.gated = GatedMemory()
        self.first_tick = self.now = next(clock)
        # A birth calls `on_threshold` from this tick on, or above its site's `scan_above`.
        self.next_progress = _NEVER
        self.on_threshold: Callable[[object, SiteHistory], None] | None = None
        self._managed = managed.now
        self._history_of: dict[Record, SiteHistory] = {}
        self._lingering: dict[Allocation, Record] = {}  # the memory of members that have ended

    def members(self) -> int:
        return len(self._history_of)

    def run(self) -> RunTicks:
        return RunTicks(self.first_tick, self.now)

    def born(self, wrapper: Any, record: Record, created: bool) -> None:
        history = self.histories.get((record.kind, record.site))
        if history is None:
            if record.kind in _IGNORED:
                return
            history = self._new_history(record)
        self._history_of[record] = history
        members, allocation = history.members, record.allocation
        count, tick = len(members) + 1, record.serial
        self.now = tick
        history.made += 1
        if count > history.high:
            history.longest_wait = max(history.longest_wait, history.made - history.made_at_high)
            history.high, history.made_at_high = count, history.made
        elif history.high - count > history.fall:
            history.note_fall(history.high - count)
        history.steps[count - 1 :] = (tick,)
        if allocation is None or allocation.views > 1 or record.kind is records.HELPER:
            members[record] = None
        else:
            size = history.latest_size = allocation.size
            sized: list[Any] = [size]
            if self.on_threshold is not None:
                # The collector skips the callback of a weak reference that is garbage itself. So
                # this fires only on a plain drop, and no Python code runs in a collection.
                wrapper.__dict__["_mb_canary"] = weakref.ref(wrapper, sized.append)
            history.made_bytes += size
            self.profile.change(history, size)
            members[record] = sized
            background.wake()  # to notice when it is dropped
            history.top_bytes = history.bytes
            if managed.now != self._managed:
                self._pool_changed(getattr(wrapper, "_mb_keep_alive", None), history)
        if (
            count > history.scan_above or tick >= self.next_progress
        ) and self.on_threshold is not None:
            self.on_threshold(wrapper, history)

    def _new_history(self, record: Record) -> SiteHistory:
        if record.kind is records.CONTEXT:
            self.resident.start()
        if len(self.histories) > _MOST_SITES:  # generated code
            self.histories = {
                k: t for k, t in self.histories.copy().items() if t.members or t.scan_result
            }
        return self.histories.setdefault((record.kind, record.site), SiteHistory(record))

    def _pool_changed(self, pool: object, history: SiteHistory) -> None:
        self._managed = managed.now
        if isinstance(pool, Pool) and pool.record() is not None:
            pool_growth = self.pool_growths.get(pool.record) or self.pool_growths.setdefault(
                pool.record, PoolGrowth(pool)
            )
            pool_growth.note(pool, self.now)
            if not pool_growth.holder:
                history.scan_above = 0

    def unpinned(self, record: Record, allocation: Allocation) -> None:
        history = self._history_of.get(record)
        if history is not None and (size := history.size_of(record)):
            history.members[record] = None
            self.profile.change(history, -size)
        self._check_lingering(allocation)

    def counted(self) -> None:
        self.profile.note_fall()

    def died(self, record: Record) -> None:
        if gates.closed:
            self.gated.died(record)
        history = self._history_of.get(record)
        if history is not None:
            sized = history.members.get(record)
            if sized is not None and len(sized) == 1 and record.owners and self.on_threshold:
                history.collected.add(record.serial)
                history.collected_bytes += sized[0]
                if not history.cycle:
                    history.scan_above = 1
            allocation = record.allocation
            if sized and allocation is not None and allocation.views and record.kind.is_memory:
                self._lingering[allocation] = record
                if record.exposed and not history.orphaned_at:
                    history.orphaned_at = self.now
                return
            self._leave(history, record, sized)
        if self._lingering:
            self._check_lingering(record.allocation)
        if self.pool_growths and (pool_growth := self.pool_growths.get(record)) is not None:
            pool_growth.freed_at = self.now
            if not pool_growth.is_leak(self.run()):
                del self.pool_growths[record]

    def _check_lingering(self, allocation: Allocation | None) -> None:
        if allocation is not None and not allocation.views:
            record = self._lingering.pop(allocation, None)
            if record is not None:
                history = self._history_of[record]
                self._leave(history, record, history.members.get(record))

    def _leave(self, history: SiteHistory, record: Record, sized: list[int] | None) -> None:
        history.fell_at, steps = self.now, history.steps
        if sized is not None:
            size = sized[0]
            self.profile.change(history, -size)
            if len(steps) >= FEWEST and record.serial < steps[len(steps) // 2]:
                history.used_at = max(history.used_at, last_use(record))
            if size < history.latest_size <= 2 * size and last_use(record) > steps[-1]:
                reallocation = history.reallocation = history.reallocation or ReallocationGrowth()
                reallocation.note(size, history.latest_size, steps[-1])
                if not reallocation.holder:
                    history.scan_above = 0
        history.members.pop(record, None)
        self._history_of.pop(record, None)

    @contextmanager
    def building(self, record: Record, build_inputs: int | None) -> Iterator[None]:
        start = time.perf_counter()
        with self.resident.ignored():
            yield
        if build_inputs is not None:
            self.builds.add(build_inputs, record(), capture(), time.perf_counter() - start)
