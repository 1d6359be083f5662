"""Get back memory that the program no longer uses, cheapest first."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from functools import partial

from ..boundary.objects.events import never_waiting
from ..registry import allocations, gates, upkeep
from ..registry.locks import heap_walk, holding
from ..registry.pools import all_pools
from ..registry.records import Account

_LONGEST_WAIT = 5.0  # seconds
_SHORT_WAIT = 0.2  # for what may be waiting for this thread, as on a user event


def reclaim(is_enough: Callable[[], bool], account: Account | None) -> bool:
    """Free memory, of one context or of all, until `is_enough`. Return whether it came to that."""

    def empty_pools() -> None:
        for pool in all_pools():
            if pool.unused and account in (None, pool.account) and not is_enough():
                pool.free_held()
                upkeep.settle()

    def wait() -> None:
        upkeep.drain(
            lambda: is_enough() or not allocations.pending.now, deadline - time.monotonic()
        )
        if allocations.unused():  # blocks that were waiting have gone back to their pools
            empty_pools()

    # What the full collection frees may in turn sit in a pool, or wait for queued work.
    young, full = partial(_collect, 1), partial(_collect, 2)
    with holding(heap_walk, _LONGEST_WAIT), never_waiting():
        deadline = time.monotonic() + (_SHORT_WAIT if gates.closed else _LONGEST_WAIT)
        for step in (upkeep.settle, young, empty_pools, wait, full, empty_pools, wait):
            step()
            upkeep.settle()
            if is_enough():
                return True
    return False


def _collect(generation: int) -> None:
    def collections() -> int:
        return sum(counts["collections"] for counts in gc.get_stats())

    # While a collection runs, in another thread or in this one, gc.collect does nothing.
    deadline = time.monotonic() + _SHORT_WAIT
    while time.monotonic() < deadline:
        before = collections()
        if gc.collect(generation) or collections() > before:
            return
        time.sleep(0.001)
