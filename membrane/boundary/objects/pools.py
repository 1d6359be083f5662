"""Pools, and the blocks that they lease."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import pyopencl as cl

from ...registry import accounting, lifecycle, pools, records, upkeep
from ...registry.allocations import Allocation
from ...registry.journal import journal
from ...registry.listeners import allocated, allocating, of_commands, of_limits
from ...registry.locks import completely
from ...registry.pools import Lease
from ...registry.records import UNKNOWN_CONTEXT, View
from ...registry.timelines import Timeline
from .. import driver
from ..callers import is_called_by_pyopencl
from ..crossing import as_size
from ..driver import native, typed
from ..redzones import size_of
from ..wrapper import native_of, new, record_type, refuse, wraps_native
from .allocators import MemorySource, source_constructor
from .backing_pools import BackingPool
from .memory import Memory, MemoryObjectHolder
from .svm import OwnedSVM


class _Leased(Memory):
    __slots__ = ()

    def _mb_attach(self, block: Any, created: bool) -> None:
        """Attach a block from before the import. Its pool is unknown, so fences hold it."""
        address, kind = self._mb_address(block), self._mb_type.kind
        size = address and (size_of if kind is records.POOLED_BUFFER else driver.svm_size)(block)
        self._mb_hold(block, address, size, Allocation(size, UNKNOWN_CONTEXT.of_kind[kind]), block)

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
        pool, block, address = self._mb_keep_alive, self._mb_native, self._mb_record.address
        upkeep.settle()
        room = pools.MOST_SET_ASIDE - pools.set_aside.now
        while isinstance(pool, BackingPool) and block is not None and room > 0:
            if not lease.is_blocked(timeline):
                break
            with allocating(0 if pool.has_idle(lease.size) else lease.size, pool.context_total):
                lease.put_aside(block)
                room -= lease.size
                first = lease.moved_from or lease
                block, address, lease = pool.take(lease.requested)
                lease.is_touched, lease.moved_from = True, first
                completely(partial(self._mb_move, block, address, lease))
                pool.recount()
                accounting.catch_up()

    def _mb_move(self, block: object, address: int, lease: Lease) -> None:
        self._mb_native = block
        lifecycle.move(self, self._mb_record, address, lease)

    def _mb_end_aliases_too(self) -> None:
        """Note that a Buffer was made from its address, and must not outlive the lease."""
        record = self._mb_record
        cause = f"It was made from {record.brief()}, whose block went back to its pool."
        record.on_end = partial(_release_alias, record.address, record.allocation, cause)


def _release_alias(address: int, lease: Allocation | None, cause: str) -> bool:
    alias = records.BUFFER.table.find(address)
    if alias is not None and alias._mb_record.allocation is lease:
        lifecycle.release_all(alias, cause)
    return True


@wraps_native(native.PooledBuffer, releasable=True)
class PooledBuffer(_Leased, MemoryObjectHolder):
    __slots__ = ()
    _mb_type = record_type("PooledBuffer", records.POOLED_BUFFER, View)

    def _mb_note_size_read(self) -> None:
        lease, pool = self._mb_record.allocation, self._mb_keep_alive
        if isinstance(lease, Lease) and not is_called_by_pyopencl():
            lease.is_size_known = True
            if isinstance(pool, BackingPool):
                pool.known_sizes.add(lease.size)


@wraps_native(native.PooledSVM, releasable=True)
class PooledSVM(_Leased, OwnedSVM):
    __slots__ = ()
    _mb_queue_binding = driver.pooled_svm_binding
    _mb_type = record_type("PooledSVM", records.POOLED_SVM, View)

    def _mb_size(self) -> int:
        """Unlike a pooled buffer, it has the size that was asked for."""
        lease = self._mb_record.allocation
        return as_size(lease.requested) if isinstance(lease, Lease) else self._mb_record.size

    def _mb_flags(self) -> int:
        pool = self._mb_keep_alive
        return pool.svm_flags if isinstance(pool, BackingPool) else super()._mb_flags()

    def enqueue_release(self) -> None:
        self._mb_release()


class _PoolWrapper(MemorySource):
    __slots__ = ("_mb_pool",)
    _mb_calls: ClassVar[driver.PoolCalls]
    _mb_leases: ClassVar[type[_Leased]]

    def _mb_attach(self, pool: object, created: bool) -> None:
        super()._mb_attach(pool, created)
        found = pools.by_native.find(id(pool)) or pools.by_native.claim(
            id(pool), BackingPool(pool, self._mb_calls, self, self._mb_leases)
        )
        found.record = self._mb_record
        self._mb_pool = typed(found, BackingPool)

    def _mb_backing(self, figure: str) -> BackingPool:
        native_of(self, f"{type(self).__name__}.{figure}")
        return self._mb_pool

    @property
    def held_blocks(self) -> int:
        return self._mb_backing("held_blocks").held_blocks()

    @property
    def active_blocks(self) -> int:
        return self._mb_backing("active_blocks").active_blocks()

    @property
    def managed_bytes(self) -> int:
        return self._mb_backing("managed_bytes").managed_bytes()

    @property
    def active_bytes(self) -> int:
        return self._mb_backing("active_bytes").active_bytes()

    def __call__(self, size: object) -> _Leased:
        if self._mb_native is None:
            refuse(self, "MemoryPool.allocate")
        if journal:
            accounting.catch_up()
        pool = self._mb_pool
        if not of_limits:
            return self._mb_lease(pool, *pool.take(size))
        upkeep.settle()
        block_size = pool.block_size(size)
        is_idle = pool.has_idle(block_size)
        with allocating(0 if is_idle else block_size, pool.context_total) as admitted:
            before = pool.managed_bytes()
            taken = pool.take(size)
            if is_idle and pool.managed_bytes() > before:  # another thread got that block
                admitted.enter_context(allocating(block_size, pool.context_total))
            return self._mb_lease(pool, *taken)

    def _mb_lease(self, pool: BackingPool, block: object, address: int, lease: Lease) -> _Leased:
        wrapper = new(self._mb_leases)
        wrapper._mb_hold(block, address, lease.size, lease, pool if pool.is_holding else block)
        pool.recount()
        lifecycle.adopt_with_allocation(wrapper, wrapper._mb_record, lease)
        if of_commands and address:
            allocated(wrapper, pool.context_total)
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
            if block._mb_keep_alive is pool:
                block._mb_keep_alive = block._mb_native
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
