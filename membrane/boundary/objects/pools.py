"""Pools, and the blocks that they lease."""

from __future__ import annotations

import weakref
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import pyopencl as cl

from ...registry import chores, gates, lifecycle, pools, records, upkeep
from ...registry.allocations import Allocation
from ...registry.journal import journal
from ...registry.listeners import admission, allocated, limits, of_commands
from ...registry.locks import completely
from ...registry.pools import Lease
from ...registry.records import NO_ACCOUNT, View
from ...registry.timelines import Timeline
from .. import driver
from ..crossing import as_size, explain
from ..driver import native, typed
from ..guards import size_of
from ..wrapper import native_of, new, record_type, refuse, wraps_native
from .allocators import Source, source_constructor
from .memory import Memory, MemoryObjectHolder
from .stock import Stock
from .svm import SVMPointer

_LONGEST_WAIT = 1.0  # seconds, for the work on an SVM pool's blocks before they are freed


class Pool(pools.Pool):
    """A native pool with its books. It is the keep of its blocks: with it they would be freed."""

    def __init__(self, pool: object, wrapper: _PoolWrapper) -> None:
        self.stock, self.leases = (
            Stock(pool, wrapper._mb_calls, wrapper._mb_allocator),
            wrapper._mb_leases,
        )
        self.svm_flags = wrapper._mb_svm_flags
        super().__init__(self.leases._mb_type.kind, wrapper._mb_account)

    def managed_bytes(self) -> int:
        return self.stock.managed_bytes()

    def block_size(self, size: object) -> int:
        """Return the size of the block for a request, or 0 if pyopencl is going to refuse it."""
        count = size if type(size) is int else as_size(size)
        return self.stock.block_size(count) if 0 <= count < 1 << 62 else 0

    def take(self, size: Any) -> tuple[object, int, Lease]:
        """Return a native block, its address and its lease."""
        stock, block_size = self.stock, self.block_size(size)
        if (of_commands or stock.guarded) and not (self.is_holding and self.has_blocks(block_size)):
            stock.choose(block_size, self.account if self.is_holding else None)
        try:
            block, guard = stock.allocate(size, block_size)
        except cl.Error as error:
            explain(error)
            raise
        address = self.leases._mb_address(block)
        lease = self.lease(address, block_size if address else 0, size)
        if guard:  # pooled SVM has the size that was asked for, and a buffer that of its block
            lease.guard = guard
            vars(block)["_mb_size"] = int(size) if self.leases is PooledSVM else block_size
        return block, address, lease

    def free_held(self) -> None:
        if self.leases is PooledSVM and self.is_busy():  # freed SVM is gone at once
            upkeep.drain(lambda: bool(gates.closed) or not self.is_busy(), _LONGEST_WAIT)
        chores.start(partial(_free_when_idle, weakref.ref(self)))


def _free_when_idle(ref: weakref.ref[Pool]) -> bool:
    pool = ref()
    if pool is not None:
        if pool.leases is PooledSVM and pool.is_busy():
            return False
        pool.stock.free_held(for_good=not pool.is_holding)
        pool.forget_idle()
    return True


class _Leased(Memory):
    __slots__ = ()

    def _mb_attach(self, block: Any, created: bool) -> None:
        """For a block from before the import, whose pool is unknown. It is never reused early."""
        address, kind = self._mb_address(block), self._mb_type.kind
        size = address and (size_of if kind is records.POOLED_BUFFER else driver.svm_size)(block)
        self._mb_hold(block, address, size, Allocation(size, NO_ACCOUNT.books(kind)), block)

    def __hash__(self) -> int:
        self._mb_prepare(None)
        return self._mb_record.key or 0

    def _mb_expose(self) -> None:
        self._mb_record.exposed = True
        self._mb_prepare(None)

    def _mb_prepare(self, timeline: Timeline | None) -> None:
        lease = self._mb_record.allocation
        if isinstance(lease, Lease) and not lease.is_touched:
            lease.is_touched = True
            if lease.earlier and lease.is_blocked(timeline):
                with suppress(cl.MemoryError):
                    self._mb_exchange(lease, timeline)

    def _mb_exchange(self, lease: Lease, timeline: Timeline | None) -> None:
        """Move to another block, since the work on this one is behind a gate.

        Waiting for that work could hang. Past the cap the block is used as pyopencl would use it.
        """
        pool, block, address = self._mb_keep, self._mb_native, self._mb_record.address
        upkeep.settle()
        room = pools.MOST_SET_ASIDE - pools.set_aside.now
        while isinstance(pool, Pool) and block is not None and room > 0:
            if not lease.is_blocked(timeline):
                break
            with admission(0 if pool.has_idle(lease.size) else lease.size, pool.account):
                lease.put_aside(block)
                room -= lease.size
                block, address, lease = pool.take(lease.requested)
                lease.is_touched = True
                completely(partial(self._mb_move, block, address, lease))
                pool.recount()
                lifecycle.catch_up()

    def _mb_move(self, block: object, address: int, lease: Lease) -> None:
        self._mb_native = block
        lifecycle.move(self, self._mb_record, address, lease)

    def _mb_end_aliases_too(self) -> None:
        """Note that a Buffer was made from its address, and must not outlive the lease."""
        record = self._mb_record
        cause = f"It was made from {record.brief()}, whose block went back to its pool."
        record.sequel = partial(_release_alias, record.address, record.allocation, cause)


def _release_alias(address: int, lease: Allocation | None, cause: str) -> bool:
    alias = records.BUFFER.table.find(address)
    if alias is not None and alias._mb_record.allocation is lease:
        lifecycle.release_all(alias, cause)
    return True


@wraps_native(native.PooledBuffer, releasable=True)
class PooledBuffer(_Leased, MemoryObjectHolder):
    __slots__ = ()
    _mb_type = record_type("PooledBuffer", records.POOLED_BUFFER, View)


@wraps_native(native.PooledSVM, releasable=True)
class PooledSVM(_Leased, SVMPointer):
    __slots__ = ()
    _mb_type = record_type("PooledSVM", records.POOLED_SVM, View)

    def _mb_size(self) -> int:
        """Unlike a pooled buffer, it has the size that was asked for."""
        lease = self._mb_record.allocation
        return as_size(lease.requested) if isinstance(lease, Lease) else self._mb_record.size

    def _mb_flags(self) -> int:
        pool = self._mb_keep
        return pool.svm_flags if isinstance(pool, Pool) else super()._mb_flags()

    def enqueue_release(self) -> None:
        self._mb_release()


class _PoolWrapper(Source):
    __slots__ = ("_mb_pool",)
    _mb_calls: ClassVar[driver.PoolCalls]
    _mb_leases: ClassVar[type[_Leased]]

    def _mb_attach(self, pool: object, created: bool) -> None:
        super()._mb_attach(pool, created)
        found = pools.by_native.find(id(pool)) or pools.by_native.claim(id(pool), Pool(pool, self))
        found.record = self._mb_record
        self._mb_pool = typed(found, Pool)

    def _mb_stock(self, figure: str) -> Stock:
        native_of(self, f"{type(self).__name__}.{figure}")
        return self._mb_pool.stock

    @property
    def held_blocks(self) -> int:
        return self._mb_stock("held_blocks").held_blocks()

    @property
    def active_blocks(self) -> int:
        return self._mb_stock("active_blocks").active_blocks()

    @property
    def managed_bytes(self) -> int:
        return self._mb_stock("managed_bytes").managed_bytes()

    @property
    def active_bytes(self) -> int:
        stock = self._mb_stock("active_bytes")
        if not stock.has_annex:
            return stock.own_active_bytes()
        lifecycle.catch_up(lifecycle.BRIEFLY)
        leases = (each for each in self._mb_pool.latest() if each.guard and each.views)
        return stock.own_active_bytes() + sum(int(each.requested) for each in leases)

    def __call__(self, size: object) -> _Leased:
        if self._mb_native is None:
            refuse(self, "MemoryPool.allocate")
        if journal:
            lifecycle.catch_up()
        pool = self._mb_pool
        if not limits:
            return self._mb_lease(pool, *pool.take(size))
        upkeep.settle()
        block_size = pool.block_size(size)
        is_idle = pool.has_idle(block_size)
        with admission(0 if is_idle else block_size, pool.account) as admitted:
            before = pool.managed_bytes()
            taken = pool.take(size)
            if is_idle and pool.managed_bytes() > before:  # another thread got that block
                admitted.enter_context(admission(block_size, pool.account))
            return self._mb_lease(pool, *taken)

    def _mb_lease(self, pool: Pool, block: object, address: int, lease: Lease) -> _Leased:
        wrapper = new(self._mb_leases)
        wrapper._mb_hold(block, address, lease.size, lease, pool if pool.is_holding else block)
        pool.recount()
        lifecycle.adopt(wrapper)
        if of_commands and address:
            allocated(wrapper, pool.account)
        return wrapper

    def free_held(self) -> None:
        if self._mb_native is None:
            refuse(self, "MemoryPool.free_held")
        upkeep.settle()
        self._mb_pool.free_held()

    def stop_holding(self) -> None:
        pool = self._mb_pool
        pool.is_holding = False
        for block in records.wrappers([pool.kind]):  # from now on a block is freed with its lease
            if block._mb_keep is pool:
                block._mb_keep = block._mb_native
        self.free_held()


@wraps_native(native.MemoryPool)
class MemoryPool(_PoolWrapper):
    __slots__ = ()
    _mb_type = record_type("MemoryPool", records.HELPER)
    _mb_calls, _mb_leases = driver.buffer_pool, PooledBuffer

    __init__ = source_constructor(native.MemoryPool)

    def allocate(self, size: object) -> _Leased:
        return _PoolWrapper.__call__(self, size)


@wraps_native(native.SVMPool)
class SVMPool(_PoolWrapper):
    __slots__ = ()
    _mb_type = record_type("SVMPool", records.HELPER)
    _mb_calls, _mb_leases = driver.svm_pool, PooledSVM

    __init__ = source_constructor(native.SVMPool)
