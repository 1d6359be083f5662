"""Watch a run: the listener that keeps the tallies. It is on the path of every birth and death."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..registry import allocations, lifecycle, listeners, records
from ..registry.allocations import Allocation, device, host, managed, pending
from ..registry.journal import clock
from ..registry.pools import Pool
from ..registry.records import Record
from .builds import Builds
from .growth import FEWEST, Run
from .hoards import Hoard
from .levels import Levels
from .regrowth import Regrowth
from .resident import ResidentMemory
from .tallies import Key, Tally, last_use

_IGNORED = frozenset({records.PLATFORM, records.DEVICE, records.PROGRAM_HANDLE})
_MOST_SITES = 50_000
_NEVER = 1 << 62


def all_bytes() -> int:
    return device.now + pending.now + host.now + (managed.now and allocations.unused())


class History(listeners.ObjectListener):
    """Needs debug mode. The peak is that of `measure`."""

    def __init__(self, measure: Callable[[], int] = all_bytes) -> None:
        lifecycle.catch_up()
        self.tallies: dict[Key, Tally] = {}
        self.hoards: dict[Record, Hoard] = {}
        self.levels, self.builds, self.resident = Levels(measure()), Builds(), ResidentMemory()
        self.first_tick = self.now = next(clock)
        # `on_alarm` is called inside a birth, at this tick or above a tally's `look_above`.
        self.alarm = _NEVER
        self.on_alarm: Callable[[object, Tally], None] | None = None
        self._measure = measure
        self._managed = managed.now
        self._tally_of: dict[Record, Tally] = {}
        self._lingering: dict[Allocation, Record] = {}  # the memory of members that have ended

    def start(self) -> None:
        listeners.of_objects.append(self)

    def stop(self) -> None:
        lifecycle.catch_up()
        listeners.of_objects.remove(self)

    def members(self) -> int:
        return len(self._tally_of)

    def run(self) -> Run:
        return Run(self.first_tick, self.now)

    def born(self, wrapper: Any, record: Record, created: bool) -> None:
        tally = self.tallies.get((record.kind, record.site))
        if tally is None:
            if record.kind in _IGNORED:
                return
            tally = self._new_tally(record)
        self._tally_of[record] = tally
        members, allocation = tally.members, record.allocation
        count, tick = len(members) + 1, record.serial
        self.now = tick
        tally.made += 1
        if count > tally.high:
            tally.longest_wait = max(tally.longest_wait, tally.made - tally.made_at_high)
            tally.high, tally.made_at_high = count, tally.made
        elif tally.high - count > tally.fall:
            tally.note_fall(tally.high - count)
        tally.steps[count - 1 :] = (tick,)
        if allocation is None or allocation.views > 1 or record.kind is records.HELPER:
            members[record] = None
        else:
            size = tally.latest_size = allocation.size
            sized: list[Any] = [size]
            if self.on_alarm is not None:
                # The collector skips the callback of a weak reference that is garbage itself. So
                # this fires only on a plain drop, and no Python code runs in a collection.
                wrapper.__dict__["_mb_canary"] = weakref.ref(wrapper, sized.append)
            tally.made_bytes += size
            self.levels.change(tally, size, self._measure())
            members[record] = sized
            tally.top_bytes = tally.bytes
            if managed.now != self._managed:
                self._pool_changed(getattr(wrapper, "_mb_keep", None), tally)
        if (count > tally.look_above or tick >= self.alarm) and self.on_alarm is not None:
            self.on_alarm(wrapper, tally)

    def _new_tally(self, record: Record) -> Tally:
        if record.kind is records.CONTEXT:
            self.resident.start()
        if len(self.tallies) > _MOST_SITES:  # generated code
            self.tallies = {k: t for k, t in self.tallies.copy().items() if t.members or t.sighting}
        return self.tallies.setdefault((record.kind, record.site), Tally(record))

    def _pool_changed(self, pool: object, tally: Tally) -> None:
        self._managed = managed.now
        if isinstance(pool, Pool) and pool.record() is not None:
            hoard = self.hoards.get(pool.record) or self.hoards.setdefault(pool.record, Hoard(pool))
            hoard.note(pool, self.now)
            if not hoard.holder:
                tally.look_above = 0

    def unpinned(self, record: Record, allocation: Allocation) -> None:
        tally = self._tally_of.get(record)
        if tally is not None and (size := tally.size_of(record)):
            tally.members[record] = None
            self.levels.change(tally, -size)
        self._check_lingering(allocation)

    def died(self, record: Record) -> None:
        tally = self._tally_of.get(record)
        if tally is not None:
            sized = tally.members.get(record)
            if sized is not None and len(sized) == 1 and record.owners and self.on_alarm:
                tally.collected.add(record.serial)
                tally.collected_bytes += sized[0]
                if not tally.cycle:
                    tally.look_above = 1
            allocation = record.allocation
            if sized and allocation is not None and allocation.views and record.kind.is_memory:
                self._lingering[allocation] = record
                if record.exposed and not tally.orphaned_at:
                    tally.orphaned_at = self.now
                return
            self._leave(tally, record, sized)
        if self._lingering:
            self._check_lingering(record.allocation)
        if self.hoards and (hoard := self.hoards.get(record)) is not None:
            hoard.freed_at = self.now
            if not hoard.is_leak(self.run()):
                del self.hoards[record]

    def _check_lingering(self, allocation: Allocation | None) -> None:
        if allocation is not None and not allocation.views:
            record = self._lingering.pop(allocation, None)
            if record is not None:
                tally = self._tally_of[record]
                self._leave(tally, record, tally.members.get(record))

    def _leave(self, tally: Tally, record: Record, sized: list[int] | None) -> None:
        tally.fell_at, steps = self.now, tally.steps
        if sized is not None:
            size = sized[0]
            self.levels.change(tally, -size)
            if len(steps) >= FEWEST and record.serial < steps[len(steps) // 2]:
                tally.used_at = max(tally.used_at, last_use(record))
            if size < tally.latest_size <= 2 * size and last_use(record) > steps[-1]:
                regrowth = tally.regrowth = tally.regrowth or Regrowth()
                regrowth.note(size, tally.latest_size, steps[-1])
                if not regrowth.holder:
                    tally.look_above = 0
        tally.members.pop(record, None)
        self._tally_of.pop(record, None)

    @contextmanager
    def building(self, record: Record, recipe: int) -> Iterator[None]:
        start = time.perf_counter()
        with self.resident.excused():
            yield
        self.builds.add(recipe, record.site, time.perf_counter() - start)
