"""Locks that nobody waits for without bound, since the holder may be in a finalizer that waits."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, cast


class Lock(Protocol):
    """A re-entrant lock, with the methods that the standard library's stubs leave out."""

    def acquire(self, blocking: bool = ..., timeout: float = ...) -> bool: ...

    def release(self) -> None: ...

    def _is_owned(self) -> bool: ...

    def _at_fork_reinit(self) -> None: ...


def new_lock() -> Lock:
    return cast("Lock", threading.RLock())


@contextmanager
def holding(lock: Lock, seconds: float) -> Iterator[bool]:
    """Yield whether this thread has the lock. An exception just after it is taken frees it too."""
    had_it = lock._is_owned()
    try:
        yield had_it or lock.acquire(True, seconds)
    finally:
        if not had_it and lock._is_owned():
            lock.release()


# Held by a walk of the heap. Until that ends, nothing that the program drops can be freed.
heap_walk = new_lock()
