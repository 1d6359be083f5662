"""Pooled blocks: what a pool holds, and the work that a block's next owner inherits.

A block goes back to its pool the moment its wrapper does, as in pyopencl. Its next lease knows
the work that is still running on it, and `submit` makes a command that could overtake that work
wait for it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from . import accounting, allocations, gates, lifecycle, listeners
from .allocations import Allocation, Counters, Gauge
from .journal import Table
from .records import ContextTotal, Kind, Record
from .timelines import NativeEvent, Stamp, Timeline, is_over

# Blocks that are kept out of their pools because their work is behind a gate.
set_aside = Gauge()
MOST_SET_ASIDE = 32 << 20


class Lease(Allocation):
    """A pooled block, from when it is handed out until it is handed out again."""

    __slots__ = ("earlier", "is_ordered", "is_touched", "requested")

    previous: Lease | None = None  # the block's last lease, if a listener has state on that
    moved_from: Lease | None = None  # the lease that pyopencl would have left its owner with
    is_size_known = False  # the program has read the size of its block, while somebody listened
    is_freed = False  # the pool has given its block back to the driver

    def __init__(
        self, size: int, counters: Counters, earlier: tuple[Stamp, ...], requested: int
    ) -> None:
        Allocation.__init__(self, size, counters)
        self.earlier, self.requested = earlier, requested
        self.is_touched = False  # its address or its contents may be relied on
        self.is_ordered = not earlier  # one of its commands comes after all of `earlier`

    def update_gauges(self) -> None:
        was_counted = self.counted
        Allocation.update_gauges(self)
        if was_counted and not self.counted:  # only this makes the unused bytes grow
            unused = allocations.managed.now - allocations.leased.now
            if unused > allocations.peak_unused:
                allocations.peak_unused = unused

    def unfinished_work(self) -> tuple[Stamp, ...]:
        """Return the work that the block's next owner must not overtake."""
        stamps = self.unfinished()
        if not (self.is_ordered and self.last):
            inherited = [stamp for stamp in self.earlier if not is_over(stamp)]
            stamps = list({stamp[0]: stamp for stamp in (*inherited, *stamps)}.values())
        return tuple(stamps)

    def is_blocked(self, timeline: Timeline | None) -> bool:
        """Tell whether the earlier work is behind a gate, on a timeline other than this one."""
        for other, _, fence in self.earlier:
            if other is not timeline and fence is not None and fence.event is not None:
                if gates.may_fail(fence.gated_at):
                    return True
        return False

    def events_to_await(self, timeline: Timeline) -> list[NativeEvent]:
        """Return the events of the earlier work that a command on `timeline` could overtake."""
        events, self.is_ordered = [], True
        for other, _, fence in self.earlier:
            if other is not timeline and fence is not None and (event := fence.event) is not None:
                if gates.may_fail(fence.gated_at):
                    self.is_ordered = False
                else:
                    events.append(event)
        return events

    def put_aside(self, native: object) -> None:
        """Keep the block out of its pool until the earlier work is over."""
        for stamp in self.earlier:
            keep_alives = None if stamp[2] is None else stamp[2].keep_alives
            if keep_alives is not None:
                keep_alives.append(native)
                self.use(stamp)
        still_leased = self.counters.in_use[2:]  # all but the device's and the kind's
        self.counters = Counters(
            self.counters.in_use, (allocations.pending, set_aside, *still_leased)
        )
        accounting.changes.append(self)


class _Bin:
    """A pool's blocks of one size."""

    def __init__(self, pool: Pool) -> None:
        self.leased = Gauge()
        self.counters = Counters(
            (allocations.device, pool.kind.bytes, allocations.leased, pool.leased, self.leased)
        )
        self.latest: dict[int, Lease] = {}  # by address


class Pool(ABC):
    """What is known of one pool. Its wrapper, its leases and their commands keep it alive."""

    record: Record  # of its newest wrapper

    def __init__(self, kind: Kind, context_total: ContextTotal) -> None:
        self.kind, self.context_total = kind, context_total
        self.leased = Gauge()
        self.is_holding = True
        self.known_sizes: set[int] = set()  # those of the leases whose size is known
        self._bins: dict[int, _Bin] = {}
        self.view = lifecycle.add_view(self, None)

    @property
    def managed(self) -> int:
        allocation = self.view.allocation
        return 0 if allocation is None else allocation.size

    @property
    def unused(self) -> int:
        return max(self.managed - self.leased.now, 0)

    def recount(self) -> None:
        size, counted = self.managed_bytes(), self.view.allocation
        if counted is None or size != counted.size:
            lifecycle.repoint(self.view, Allocation(size, self.context_total.of_pools))

    def has_blocks(self, size: int) -> bool:
        return size in self._bins and bool(self._bins[size].latest)

    def latest(self) -> list[Lease]:
        """Return the latest lease of each block."""
        return [
            lease for each in self._bins.copy().values() for lease in each.latest.copy().values()
        ]

    def has_idle(self, size: int) -> bool:
        found = self._bins.get(size)
        return found is not None and len(found.latest) * size > found.leased.now

    def lease(self, address: int, size: int, requested: int) -> Lease:
        found = self._bins.get(size) or self._bins.setdefault(size, _Bin(self))
        last = found.latest.get(address)
        lease = Lease(
            size, found.counters, () if last is None else last.unfinished_work(), requested
        )
        if last is not None and last.states:
            lease.previous, last.previous, last.moved_from = last, None, None
        if self.is_holding:
            found.latest[address] = lease
        return lease

    def is_busy(self) -> bool:
        return any(lease.unfinished_work() for lease in self.latest())

    @abstractmethod
    def managed_bytes(self) -> int: ...

    @abstractmethod
    def free_held(self) -> None: ...

    def forget_idle(self) -> None:
        """Note that the unused blocks have been freed."""
        for each in self._bins.copy().values():
            for address, lease in each.latest.copy().items():
                if not lease.counted:
                    each.latest.pop(address, None)
                    lease.is_freed = True
        self.recount()
        accounting.catch_up()
        listeners.counted()


by_native: Table[Pool] = Table()  # by the id of the native pool, which a Pool keeps alive
all_pools = by_native.living
