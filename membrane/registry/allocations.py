"""Allocations, and the running totals of their bytes.

An allocation is only bookkeeping: wrappers and fences hold what keeps its memory valid. The totals
are changed only by `accounting.catch_up`.
"""

from __future__ import annotations

from .state import Stateful
from .timelines import Stamp, Timeline, is_over


class Gauge:
    """A number of bytes, and the highest it has been."""

    __slots__ = ("now", "peak")

    def __init__(self) -> None:
        self.now = self.peak = 0


device = Gauge()  # in use
pending = Gauge()  # released or dropped by the program, still needed by queued work
held_back = Gauge()  # the part of `pending` that membrane holds, and not the driver
host = Gauge()  # host arrays pinned by events and USE_HOST_PTR
managed = Gauge()  # in pools, leased or not
leased = Gauge()
peak_unused = 0


def unused() -> int:
    """Return the bytes that pools hold unused."""
    return max(managed.now - leased.now, 0)


def allocated() -> int:
    """Return the bytes that the driver has handed out, in all contexts."""
    return device.now + unused() + pending.now


class Counters:
    """The gauges that count an allocation while it has a view, and after, until its work ends."""

    __slots__ = ("in_use", "pending")

    def __init__(self, in_use: tuple[Gauge, ...], pending: tuple[Gauge, ...] = ()) -> None:
        self.in_use, self.pending = in_use, pending


ONLY_PENDING = (pending,)  # for memory that the driver protects, and that no context's total has
UNCOUNTED = Counters(())
HOST = Counters((host,), (pending, held_back))


class Allocation(Stateful):
    """One piece of memory, however many objects share it."""

    __slots__ = ("__dict__", "counted", "counters", "last", "size", "views")

    # Defaults, since few allocations need their own.
    others: dict[Timeline, Stamp] | None = None  # last uses on other timelines
    earlier: tuple[Stamp, ...] = ()  # the unfinished work of a pooled block's last owner
    redzone = 0  # spare bytes behind it, which the driver has and the program does not see

    def __init__(self, size: int, counters: Counters) -> None:
        self.size = size
        self.counters = counters
        self.views = 0
        self.counted: tuple[Gauge, ...] = ()  # the gauges that include it now
        self.last: Stamp | None = None

    def use(self, stamp: Stamp) -> None:
        last = self.last
        if last is not None and last[0] is not stamp[0] and not is_over(last):
            others = self.others
            if others is None:
                others = self.others = {}
            others[last[0]] = last
            if len(others).bit_count() == 1:  # at each doubling, or short-lived ones accumulate
                for timeline, old in others.copy().items():
                    if is_over(old):
                        others.pop(timeline, None)
        self.last = stamp

    def unfinished(self) -> list[Stamp]:
        """Return its last use on each timeline that has not passed it."""
        last, others = self.last, self.others
        found = [] if last is None or is_over(last) else [last]
        if others:
            stale = last and last[0]
            found += [s for s in others.copy().values() if s[0] is not stale and not is_over(s)]
        return found

    def update_gauges(self) -> None:
        """Move its bytes to the gauges that its state calls for."""
        wanted: tuple[Gauge, ...] = ()
        if self.views:
            wanted = self.counters.in_use
        elif stamp := (next(iter(self.unfinished()), None) if self.others else self.last):
            if not is_over(stamp) and (wanted := self.counters.pending):
                stamp[0].add_waiting(stamp, self)
        if wanted is not self.counted:
            size = self.size
            # Added first: a listener that reads in between must not see too little.
            for gauge in wanted:
                gauge.now = now = gauge.now + size
                if now > gauge.peak:
                    gauge.peak = now
            for gauge in self.counted:
                gauge.now -= size
            self.counted = wanted

    def discard(self) -> bool:
        """Uncount ordinary memory whose last view has ended for good. Return False for any other.

        Every temporary array ends here, so the timeline gets only a size to wait with.
        """
        stamp = self.last
        if self.counters.pending is not ONLY_PENDING or self.others or (stamp and stamp[2]):
            return False
        size = self.size
        if stamp and stamp[1] > stamp[0].done:
            stamp[0].add_dropped(stamp[1], size)
            pending.now = now = pending.now + size
            if now > pending.peak:
                pending.peak = now
        for gauge in self.counted:
            gauge.now -= size
        self.counted = ()
        return True


class HostAllocation(Allocation):
    """A host array, which counts once and whole however often it is pinned."""

    __slots__ = ("key",)

    key: tuple[int, int]

    def update_gauges(self) -> None:
        Allocation.update_gauges(self)
        if self.counted:
            _pinned.setdefault(self.key, self)
        elif _pinned.get(self.key) is self:
            del _pinned[self.key]


_pinned: dict[tuple[int, int], HostAllocation] = {}


def of_host(identity: int, size: int) -> HostAllocation:
    key = identity, size
    allocation = _pinned.get(key)
    if allocation is None:
        allocation = HostAllocation(size, HOST)
        allocation.key = key
    return allocation
