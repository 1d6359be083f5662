"""The native pools behind one pool: the program's own, and an annex for blocks with a guard.

A compiled pool cannot be told to add a guard, and larger requests would merge its bins. So the
annex has a bin for every size, and is asked for the program's block and the guard together. Blocks
are then reused just as they would have been, and the figures can be put right.
"""

from __future__ import annotations

from ...registry.records import Account
from .. import driver, guards
from ..driver import native

_BITS = 25  # of a size that tell its bin in the annex
_LARGEST = 1 << _BITS  # a larger block seldom lacks room behind the request


class Stock:
    def __init__(self, pool: object, calls: driver.PoolCalls, allocator: object) -> None:
        self._own, self._calls = pool, calls
        # A second pool of a deferred allocator would repeat pyopencl's warning.
        self._allocator = None if isinstance(allocator, native.DeferredAllocator) else allocator
        self._annex: object = None
        self.guarded: set[int] = set()  # the sizes of block that come from the annex

    def block_size(self, count: int) -> int:
        return self._calls.alloc_size(self._own, self._calls.bin_number(self._own, count))

    def choose(self, block_size: int, account: Account | None) -> None:
        """Decide for a size of which there is no block now. Without an account it gets no guard."""
        is_possible = self._allocator is not None and block_size < _LARGEST
        if is_possible and account is not None and guards.size_for(block_size, account):
            self._annex = self._annex or self._calls.cls(self._allocator, _BITS)
            self.guarded.add(block_size)
        else:
            self.guarded.discard(block_size)

    def allocate(self, size: object, block_size: int) -> tuple[object, int]:
        """Return a native block, and its guard."""
        if block_size not in self.guarded:
            return self._calls.allocate(self._own, size), 0
        return self._calls.allocate(self._annex, block_size + guards.SMALLEST), guards.SMALLEST

    @property
    def has_annex(self) -> bool:
        return self._annex is not None

    def _pools(self) -> tuple[object, ...]:
        return (self._own,) if self._annex is None else (self._own, self._annex)

    def held_blocks(self) -> int:
        return sum(map(self._calls.held_blocks, self._pools()))

    def active_blocks(self) -> int:
        return sum(map(self._calls.active_blocks, self._pools()))

    def managed_bytes(self) -> int:
        calls, annex = self._calls, self._annex
        if annex is None:
            return calls.managed_bytes(self._own)
        blocks = calls.held_blocks(annex) + calls.active_blocks(annex)
        return sum(map(calls.managed_bytes, self._pools())) - blocks * guards.SMALLEST

    def own_active_bytes(self) -> int:
        return self._calls.active_bytes(self._own)

    def free_held(self, for_good: bool) -> None:
        for pool in self._pools():
            (self._calls.stop_holding if for_good else self._calls.free_held)(pool)
