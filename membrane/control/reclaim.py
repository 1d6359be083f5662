"""Get back memory that the program no longer uses, cheapest first."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable

from ..registry import lanes, ledger
from ..registry.ledger import Gauge
from ..registry.pools import pools

_LONGEST_WAIT = 5.0  # seconds
_LONGEST_GATED_WAIT = 0.2  # the work may be waiting for a user event that this thread is to set


def reclaim(is_enough: Callable[[], bool], account: Gauge | None) -> bool:
    """Free memory, of one context or of all, until `is_enough`. Return whether it came to that."""
    deadline = time.monotonic() + (_LONGEST_GATED_WAIT if lanes.gates else _LONGEST_WAIT)

    def empty_pools() -> None:
        for pool in pools():
            if pool.unused and account in (None, pool.account) and not is_enough():
                pool.free_held()

    def wait() -> None:
        lanes.drain(lambda: is_enough() or time.monotonic() > deadline)
        if ledger.pooled.now:  # blocks that were waiting have gone back to their pools
            empty_pools()

    # What the full collection frees may in turn sit in a pool, or wait for queued work.
    steps = (lanes.settle, lambda: gc.collect(1), empty_pools, wait, gc.collect, empty_pools, wait)
    with lanes.never_waiting():
        for step in steps:
            step()
            if is_enough():
                return True
    return False
