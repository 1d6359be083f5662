"""Deferred tasks, and the thread that does the upkeep while the program makes no call.

The thread runs only while membrane holds something back that the program cannot be relied on to
free by a later call, or while a listener wants the byte counts to be current.
"""

from __future__ import annotations

import _thread
import signal
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial

_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGCHLD"
_FROM_OUTSIDE = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_PAUSE = 0.02
_LONGEST_START = 1.0  # seconds
_IDLE_ROUNDS = 25  # it lingers, so that a loop of short commands does not start a thread for each

# Each returns whether it has more to do. They are registered by modules above this one.
jobs: list[Callable[[], bool]] = []
wanted_by: list[object] = []  # the listeners that want current byte counts

# It is called, from any thread and perhaps twice at once, until it returns True.
DeferredTask = Callable[[], bool]
tasks: set[DeferredTask] = set()

_running = _thread.allocate_lock()
_awake = False
_forbidden = False


def both(first: DeferredTask | None, second: DeferredTask) -> DeferredTask:
    return second if first is None else lambda: first() & second()


def start_task(task: DeferredTask) -> None:
    tasks.add(task)
    run_tasks([task])


def run_tasks(some: Iterable[DeferredTask]) -> None:
    for task in some:
        if task():
            tasks.discard(task)
    if tasks:
        wake()


def wake() -> None:
    """See to it that the jobs run soon."""
    global _awake
    if _awake or _forbidden:
        return
    try:
        _awake = True
        if not start_thread(_run):  # the program's own calls still do the upkeep
            _awake = False
    except BaseException:
        _awake = False
        raise


def start_thread(function: Callable[..., object], *args: object) -> bool:
    """Start a thread that the program does not see among its own. Return False if there is none."""
    try:
        _with_signals_blocked(partial(_start_and_wait, partial(function, *args)))
    except RuntimeError as error:
        if "thread" not in str(error):  # a signal handler's
            raise
        return False
    return True


def _start_and_wait(function: Callable[[], object]) -> None:
    """Wait until the thread runs: before that, Python 3.15 prints no stack if the program crashes.

    This may run in a finalizer, so it avoids threading.Thread, whose start() takes shared locks.
    """

    def run() -> None:
        starting.release()
        function()

    starting = _thread.allocate_lock()
    starting.acquire()
    _thread.start_new_thread(run, ())
    starting.acquire(timeout=_LONGEST_START)


def _with_signals_blocked(start: Callable[[], object]) -> None:
    """A new thread inherits the mask. If it took a signal, a waiting main thread would not wake."""
    if sys.platform == "win32":
        start()
        return
    restore = partial(
        signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, ())
    )
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_OUTSIDE)
        start()
        restore()
    except BaseException:  # not `finally`, which a signal could cut short
        restore()
        raise


def forbid(timeout: float = 0.0) -> None:
    """Stop the thread for good, and wait up to `timeout` seconds for it to end."""
    global _forbidden
    _forbidden = True
    if _running.acquire(timeout=timeout):
        _running.release()


def is_forbidden() -> bool:
    return _forbidden


def _has_work() -> bool:
    return not _forbidden and any([job() for job in jobs])  # noqa: C419 (every job must run)


def _run() -> None:
    global _awake
    with _running:
        idle = 0
        try:
            while idle < _IDLE_ROUNDS and not _forbidden:
                time.sleep(_PAUSE)
                idle = 0 if _has_work() else idle + 1
        finally:
            _awake = False
        if _has_work():  # work that came just before `_awake` was cleared
            wake()
