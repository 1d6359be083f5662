"""The native pools behind one pool: the program's own, and a second for blocks with a redzone.

A compiled pool cannot be told to add a redzone, and larger requests would merge its bins. So the
second has a bin for every size, and is asked for the program's block and the redzone together.
Blocks are then reused just as they would have been, and the figures can be put right.
"""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

import pyopencl as cl

from ...registry import accounting, background, gates, upkeep
from ...registry.listeners import of_commands
from ...registry.pools import Lease, Pool
from ...registry.records import POOLED_SVM
from .. import driver, redzones
from ..crossing import as_size
from ..driver import native
from ..refused import on_error
from .allocators import MemorySource
from .memory import Memory

_BITS = 25  # of a size that tell its bin in the second pool
_LARGEST = 1 << _BITS  # a larger block seldom lacks room behind the request
_LONGEST_WAIT = 1.0  # seconds, for the work on an SVM pool's blocks before they are freed


class BackingPool(Pool):
    """A pool with its native pools. It is the keep-alive of its blocks, which go with it."""

    def __init__(
        self, pool: object, calls: driver.PoolCalls, source: MemorySource, leases: type[Memory]
    ) -> None:
        self._own, self._calls, self._address_of = pool, calls, leases._mb_address
        allocator = source._mb_allocator
        # A second pool of a deferred allocator would repeat pyopencl's warning.
        self._allocator = None if isinstance(allocator, native.DeferredAllocator) else allocator
        self._second: object = None
        self._with_redzone: set[int] = set()  # the sizes of block that come from the second pool
        self.svm_flags = source._mb_svm_flags
        super().__init__(leases._mb_type.kind, source._mb_context_total)

    def block_size(self, size: object) -> int:
        """Return the size of the block for a request, or 0 if pyopencl is going to refuse it."""
        count, calls = size if type(size) is int else as_size(size), self._calls
        if not 0 <= count < 1 << 62:
            return 0
        return calls.alloc_size(self._own, calls.bin_number(self._own, count))

    def take(self, size: Any) -> tuple[object, int, Lease]:
        """Return a native block, its address and its lease."""
        block_size = self.block_size(size)
        has_redzone = (of_commands or self._with_redzone) and self._gets_redzone(block_size)
        try:
            if has_redzone:
                block = self._calls.allocate(self._second, block_size + redzones.SMALLEST)
            else:
                block = self._calls.allocate(self._own, size)
        except cl.Error as error:
            origin = self.context_total.origin
            given = {"context": origin and origin(), "size": block_size}
            on_error(error, "pool", lambda: {**given, "noun": "the pool's block for that size"})
            raise
        address = self._address_of(block)
        lease = self.lease(address, block_size if address else 0, size)
        if has_redzone:  # pooled SVM has the size that was asked for, a buffer that of its block
            lease.redzone = redzones.SMALLEST
            vars(block)["_mb_size"] = int(size) if self.kind is POOLED_SVM else block_size
        return block, address, lease

    def _gets_redzone(self, block_size: int) -> bool:
        """Tell whether blocks of a size have one. That is decided afresh while there is none."""
        if not (self.is_holding and self.has_blocks(block_size)):
            is_possible = self.is_holding and self._allocator is not None and block_size < _LARGEST
            if is_possible and redzones.size_for(block_size, self.context_total):
                self._second = self._second or self._calls.cls(self._allocator, _BITS)
                self._with_redzone.add(block_size)
            else:
                self._with_redzone.discard(block_size)
        return block_size in self._with_redzone

    def _natives(self) -> tuple[object, ...]:
        return (self._own,) if self._second is None else (self._own, self._second)

    def held_blocks(self) -> int:
        return sum(map(self._calls.held_blocks, self._natives()))

    def active_blocks(self) -> int:
        return sum(map(self._calls.active_blocks, self._natives()))

    def managed_bytes(self) -> int:
        calls, second = self._calls, self._second
        if second is None:
            return calls.managed_bytes(self._own)
        blocks = calls.held_blocks(second) + calls.active_blocks(second)
        return sum(map(calls.managed_bytes, self._natives())) - blocks * redzones.SMALLEST

    def active_bytes(self) -> int:
        size = self._calls.active_bytes(self._own)
        if self._second is not None:
            accounting.catch_up(accounting.BRIEFLY)
            size += sum(
                int(each.requested) for each in self.latest() if each.redzone and each.views
            )
        return size

    def free_held(self) -> None:
        if self.kind is POOLED_SVM and self.is_busy():  # freed SVM is gone at once
            upkeep.drain(lambda: bool(gates.closed) or not self.is_busy(), _LONGEST_WAIT)
        background.start_task(partial(_free_when_idle, weakref.ref(self)))


def _free_when_idle(ref: weakref.ref[BackingPool]) -> bool:
    pool = ref()
    if pool is not None:
        if pool.kind is POOLED_SVM and pool.is_busy():
            return False
        for each in pool._natives():
            (pool._calls.free_held if pool.is_holding else pool._calls.stop_holding)(each)
        pool.forget_idle()
    return True
