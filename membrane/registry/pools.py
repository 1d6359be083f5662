"""Pooled blocks: what a pool holds, and when a block may go to its next owner.

A block whose work is all on one in-order queue goes back at once, since later commands on that
queue cannot overtake it. Its stamp goes with it, and the next lease deals with it if that is used
on another queue. Any other block with unfinished work stays out of the pool until the work ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from . import lanes, ledger
from .lanes import Lane, Pending, Stamp
from .ledger import Gauge
from .records import Record
from .storage import Storage, hold, kept

_in_flight: dict[int, Stamp] = {}  # the unfinished work of blocks that went back, by address
_prune_at = 64

_pools: WeakValueDictionary[int, Pool] = WeakValueDictionary()


def pools() -> list[Pool]:
    return [pool for ref in _pools.valuerefs() if (pool := ref()) is not None]


def pool_of(native: object) -> Pool | None:
    # A Pool holds its native pool, so the id is safe.
    return _pools.get(id(native))


class Pool:
    """The books of one memory pool. Lives as long as its wrapper or any of its leases."""

    record: Record  # of its newest wrapper
    unused = leased = peak_leased = 0
    account = ledger.nowhere

    def __init__(
        self,
        native: object,
        account: Gauge,
        home: Lane | None,
        *,
        allocate: Callable[[int], object],
        block_size: Callable[[int], int],
        managed_bytes: Callable[[], int],
        free_held: Callable[[], None],
        frees_at_once: bool,
    ) -> None:
        self.account = account
        self.allocate, self.block_size = allocate, block_size
        self.home = home  # the allocator's queue
        self.holding = True
        self.idle: defaultdict[int, int] = defaultdict(int)  # blocks by size
        self._managed_bytes = managed_bytes
        self._free_held = free_held
        # Freed SVM is gone at once, so the pool itself has to wait for the work on its blocks.
        self._blocks = Storage(keep=free_held) if frees_at_once else None
        _pools[id(native)] = self

    def recount(self) -> None:
        now = self._managed_bytes() - self.leased
        if now < 0 or not self.holding:
            now = 0
        change = now - self.unused; self.unused = now
        ledger.add(change, ledger.pooled, self.account)

    def claim_idle(self, size: int) -> bool:
        """Tell whether the next block of this size will be an old one."""
        found = self.idle[size] > 0; self.idle[size] -= found
        return found

    def free_held(self, how: Callable[[], None] | None = None) -> None:
        stamps = self._blocks.unfinished() if self._blocks else []
        if stamps:
            hold(stamps, Pending(0, self.account, None, partial(self.free_held, how)))
            return
        (how or self._free_held)()
        self.idle.clear()
        self.recount()

    def take_back(self, size: int, stamp: Stamp | None = None) -> None:
        if stamp is not None and self._blocks is not None:
            uses, (lane, tick) = self._blocks.uses, stamp
            uses.setdefault(lane, tick)
            if tick > uses[lane]: uses[lane] = tick
        self.leased -= size
        self.idle[size] += self.holding
        self.recount()

    def __del__(self) -> None:
        ledger.add(-self.unused, ledger.pooled, self.account)


class Lease(Storage):
    """One tenancy of a pooled block."""

    __slots__ = ("address", "hold_back", "pool", "requested")

    def __init__(
        self, native: object, pool: Pool, address: int, size: int, requested: int, gauge: Gauge
    ) -> None:
        self.pool, self.address, self.requested = pool, address, requested
        self.hold_back = False
        Storage.__init__(self, native)
        earlier = self.earlier = _in_flight.pop(address, None)
        if earlier is not None:
            self.uses[earlier[0]] = earlier[1]
        pool.leased += size
        if pool.leased > pool.peak_leased: pool.peak_leased = pool.leased
        pool.recount()
        self.charge(size, pool.account, gauge)

    def retire(self, stamps: list[Stamp], size: int) -> None:
        if not stamps:
            self.pool.take_back(size)
        elif len(stamps) == 1 and self._may_reuse_on(stamps[0][0]):
            _remember(self.address, stamps[0])
            self.pool.take_back(size, stamps[0])
        else:
            back = partial(self.pool.take_back, size)
            hold(stamps, Pending(size, self.account, kept.get(self.token), back))

    def _may_reuse_on(self, lane: Lane) -> bool:
        # With a user event unset, the work may be waiting for the very thread that would next
        # wait for it. That is likely when it is not on the queue the pool was made for.
        stray = bool(lanes.gates) and self.pool.home not in (None, lane)
        return lane.in_order and self.pool.holding and not self.hold_back and not stray


def _remember(address: int, stamp: Stamp) -> None:
    global _prune_at
    _in_flight[address] = stamp
    if len(_in_flight) > _prune_at:  # blocks that were freed never come to collect their stamp
        for key, old in _in_flight.copy().items():
            if old[1] <= old[0].done:
                if key in _in_flight and _in_flight[key] is old: del _in_flight[key]
        _prune_at = 64 + 2 * len(_in_flight)
