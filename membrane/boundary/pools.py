"""Allocators, pools and the blocks they lease."""

from __future__ import annotations

import weakref
from functools import lru_cache, partial
from typing import Any

import pyopencl as cl

from ..registry import lanes, ledger, lifecycle, records
from ..registry.hooks import admission, limits
from ..registry.lanes import Lane
from ..registry.ledger import Gauge
from ..registry.pools import Lease, Pool, pool_of
from ..registry.records import Record
from ..registry.storage import MemoryRecord, Storage
from .buffers import Buffer
from .crossing import Call
from .memory import MemoryObjectHolder, Stored, as_size
from .mirror import mirror
from .native import raw
from .queues import CommandQueue
from .svm import SVMAllocation, SVMPointer
from .wrapper import Wrapper, native_of, new, record_type


class _Helper(Wrapper):
    """An allocator or a pool. One from before the import has no known context or queue."""

    __slots__ = ("_mb_account", "_mb_home")
    _mb_address = staticmethod(id)  # type: ignore[assignment]
    _mb_account: Gauge
    _mb_home: Lane | None

    def _mb_construct(self, args: Any, kwargs: dict[str, Any]) -> None:
        call = Call(self._mb_original.title)
        call.may_warn = True  # a pool warns of a deferred allocator
        native = call.invoke(self._mb_original.cls, args, kwargs)
        self._mb_account, self._mb_home = ledger.nowhere, None
        for operand in call.operands:
            if isinstance(operand, CommandQueue):
                self._mb_account, self._mb_home = operand._mb_lane.account, operand._mb_lane
            elif isinstance(operand, _Helper):
                self._mb_account, self._mb_home = operand._mb_account, operand._mb_home
            else:
                self._mb_account = operand._mb_account
        self._mb_attach(native, True)
        lifecycle.adopt(self)

    def _mb_attach(self, native: Any, created: bool) -> None:
        if not created:
            self._mb_account, self._mb_home = ledger.nowhere, None
        super()._mb_attach(native, created)

    def _mb_check_releasable(self, operation: str) -> None:
        raise TypeError(f"{operation}: {self!r} has no reference in the driver to release")


def _constructor() -> Any:
    def __init__(self: _Helper, *args: Any, **kwargs: Any) -> None:
        self._mb_construct(args, kwargs)

    return __init__


def _allocator_call(cls: Any, function: Any) -> Any:
    def __call__(self: _Helper, size: Any) -> Any:
        with admission(as_size(size), self._mb_account):
            native = Call(f"{self._mb_original.title}.__call__").invoke(function, (self, size), {})
            if native is None:
                return None
            wrapper = new(cls)
            extra = (self._mb_account,) if cls is SVMAllocation else ()
            wrapper._mb_attach(native, True, *extra)
        lifecycle.adopt(wrapper)
        return wrapper

    return __call__


@mirror(raw.AllocatorBase)
class AllocatorBase(_Helper):
    __slots__ = ()
    _mb_type = record_type("Allocator", records.HELPER)

    __call__ = _allocator_call(Buffer, raw.AllocatorBase.method("__call__"))


@mirror(raw.DeferredAllocator)
class DeferredAllocator(AllocatorBase):
    __slots__ = ()
    __init__ = _constructor()


@mirror(raw.ImmediateAllocator)
class ImmediateAllocator(AllocatorBase):
    __slots__ = ()
    __init__ = _constructor()


@mirror(raw.SVMAllocator)
class SVMAllocator(_Helper):
    __slots__ = ()
    _mb_type = record_type("SVMAllocator", records.HELPER)

    __init__ = _constructor()
    __call__ = _allocator_call(SVMAllocation, raw.SVMAllocator.method("__call__"))


class _LeaseRecord(MemoryRecord):
    __slots__ = ()

    aliases: tuple[Record, ...] = ()  # Buffers made from its int_ptr

    def vacate(self) -> None:
        for record in self.aliases:
            alias = record()
            if alias is not None:
                cause = f"It was made from {self.brief()}, whose block went back to its pool."
                lifecycle.release_if_live(alias, cause, every_owner=True)


class _Leased(Stored):
    __slots__ = ()

    def _mb_attach(self, native: Any, created: bool) -> None:
        """For a block from before the import, whose pool is unknown. It is never reused early."""
        super()._mb_attach(native, created)
        record, owned = self._mb_record, Storage(keep=native)
        if record.address:
            is_svm = record.kind is records.POOLED_SVM
            size = raw.SVMPointer.size if is_svm else _size_of_buffer
            record.size = size(native)
        owned.charge(record.size, ledger.nowhere, record.kind.bytes)
        self._mb_own(owned)

    def _mb_expose(self) -> None:
        lease = self._mb_storage
        if lease is not None:
            lease.fixed = True

    def _mb_claim(self, lane: Lane) -> None:
        """Move to another block if this one, still untouched, is in use on another queue.

        Waiting for that queue is the alternative, and it may be waiting for a user event.
        """
        old: Any = self._mb_storage
        if type(old) is not Lease or old.fixed or not old.conflicts_with(lane):
            return
        record, lease = self._mb_record, old
        while lease.conflicts_with(lane):
            lease.hold_back = True
            native, lease = _lease(type(self), old.pool, old.requested)
        table = record.kind.table.data
        moved = record.owners and not old.fixed; old.fixed = True
        if moved and record.owners: self._mb_storage = lease; self._mb_native = native
        if moved:
            table.pop(old.address, None)
            record.key, record.survivors = lease.address, (weakref.ref(lease),)
            table[lease.address] = record
            if not record.owners:  # released meanwhile
                lifecycle.end(record)


def _size_of_buffer(native: Any) -> Any:
    return raw.PooledBuffer.get_info(native, cl.mem_info.SIZE)


def _fixed_hash() -> Any:
    def __hash__(self: _Leased) -> int:
        self._mb_expose()
        return self._mb_record.key or 0

    return __hash__


@mirror(raw.PooledBuffer, releasable=True)
class PooledBuffer(_Leased, MemoryObjectHolder):
    __slots__ = ()
    _mb_type = record_type("PooledBuffer", records.POOLED_BUFFER, _LeaseRecord)

    __hash__ = _fixed_hash()


@mirror(raw.PooledSVM, releasable=True)
class PooledSVM(_Leased, SVMPointer):
    __slots__ = ()
    _mb_type = record_type("PooledSVM", records.POOLED_SVM, _LeaseRecord)

    __hash__ = _fixed_hash()

    def enqueue_release(self) -> None:
        lifecycle.release(self)


def _lease(cls: Any, pool: Pool, size: Any) -> tuple[Any, Lease]:
    block = pool.block_size(size)
    if lanes.busy and not pool.idle[block]:
        lanes.poll()  # a block that was held back may be ready
    if pool.claim_idle(block) or not limits:
        return _take(cls, pool, size, block)
    with admission(block, pool.account):
        return _take(cls, pool, size, block)


def _take(cls: Any, pool: Pool, size: Any, block: int) -> tuple[Any, Lease]:
    try:
        native = pool.allocate(size)
    except cl.Error:
        native = None
    if native is None:  # again, where the error is explained
        native = Call("MemoryPool.allocate").run(pool.allocate, (size,), {})
    address = cls._mb_address(native)
    gauge = cls._mb_type.kind.bytes
    return native, Lease(native, pool, address, block if address else 0, size, gauge)


class _Pool(_Helper):
    __slots__ = ("_mb_pool",)
    _mb_leased: Any
    _mb_pool: Pool

    def _mb_attach(self, native: Any, created: bool) -> None:
        super()._mb_attach(native, created)
        original, pool = self._mb_original, pool_of(native)
        if pool is None:
            pool = Pool(
                native,
                self._mb_account,
                self._mb_home,
                allocate=partial(original.method("__call__"), native),
                block_size=lru_cache(256, typed=True)(partial(_block_size, original, native)),
                managed_bytes=partial(original.managed_bytes, native),
                free_held=partial(original.free_held, native),
                frees_at_once=self._mb_leased is PooledSVM,
            )
        pool.record = self._mb_record
        self._mb_pool = pool


def _block_size(original: Any, native: Any, size: Any) -> int:
    try:
        return int(original.alloc_size(native, original.bin_number(native, size)))
    except TypeError:  # pyopencl is about to refuse it
        return 0


def _pool_methods() -> dict[str, Any]:
    def allocate(self: _Pool, size: Any) -> Any:
        if self._mb_native is None:
            native_of(self, "MemoryPool.allocate")
        cls = self._mb_leased
        native, lease = _lease(cls, self._mb_pool, size)
        wrapper = new(cls)
        wrapper._mb_storage = None
        lifecycle.prepare(wrapper, native, cls._mb_type, lease.address).size = lease.size
        wrapper._mb_own(lease)
        lifecycle.adopt(wrapper)
        return wrapper

    def free_held(self: _Pool) -> None:
        native_of(self, "MemoryPool.free_held")
        lanes.poll()
        self._mb_pool.free_held()

    def stop_holding(self: _Pool) -> None:
        native = native_of(self, "MemoryPool.stop_holding")
        self._mb_pool.holding = False
        self._mb_pool.free_held(partial(self._mb_original.stop_holding, native))

    return {"allocate": allocate, "free_held": free_held, "stop_holding": stop_holding}


@mirror(raw.MemoryPool)
class MemoryPool(_Pool):
    __slots__ = ()
    _mb_type = record_type("MemoryPool", records.HELPER)
    _mb_leased = PooledBuffer

    __init__ = _constructor()
    allocate, free_held, stop_holding = _pool_methods().values()
    __call__ = _pool_methods()["allocate"]


@mirror(raw.SVMPool)
class SVMPool(_Pool):
    __slots__ = ()
    _mb_type = record_type("SVMPool", records.HELPER)
    _mb_leased = PooledSVM

    __init__ = _constructor()
    __call__, free_held, stop_holding = _pool_methods().values()
