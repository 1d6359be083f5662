"""Steps that other threads, finalizers and signal handlers must not break.

Nobody waits for a lock without bound, since its holder may be in a finalizer that waits in turn.
A ``try`` whose handler has to run has only plain calls as its body: from Python 3.12 on, the jump
that closes a loop can lie outside the ``try`` around it, and signals are handled there.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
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
        _give_back(lock, had_it)
    except BaseException:  # not `finally`, which a signal could cut short
        _give_back(lock, had_it)
        raise


def _give_back(lock: Lock, had_it: bool) -> None:
    if not had_it and lock._is_owned():
        lock.release()


def completely(step: Callable[[], object]) -> None:
    """Run a step that is safe to repeat, to its end, even if a signal handler raises in it."""
    try:
        step()
    except BaseException:
        step()
        raise
