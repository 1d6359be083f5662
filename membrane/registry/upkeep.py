"""When the registry looks at the driver: after waits, before figures, and in the background."""

from __future__ import annotations

import time
from collections.abc import Callable

from . import allocations, background, chores, gates, lifecycle, listeners, pools
from .journal import journal
from .lifecycle import BRIEFLY, catch_up
from .records import Record
from .timelines import Stamp, Timeline, busy

_LONG = 5.0  # seconds
_FEW = 16  # with more busy timelines than this, polling them all after each wait is quadratic
_MOST_HELD_BACK = 256 << 20


def event_completed(event: Record, stamp: Stamp | None) -> None:
    """Note that the program has seen a command finish, and with it those before it."""
    timeline = None
    if stamp is not None:
        timeline, tick, _ = stamp
        if tick > timeline.done and timeline.in_order:
            timeline.done = tick
    if busy:
        poll(timeline)
    if listeners.of_commands:
        for listener in listeners.of_commands[:]:
            listener.waited(event)


def queue_finished(timeline: Timeline, tick: int) -> None:
    if tick > timeline.done:
        timeline.done = tick
    if busy or chores.waiting:
        catch_up(BRIEFLY, busy.copy())
        chores.do(chores.waiting.copy())
    for listener in listeners.of_commands[:]:
        listener.finished(timeline, tick)


def poll(first: Timeline | None = None) -> None:
    """Let go of what finished commands were holding."""
    if len(busy) <= _FEW:
        catch_up(BRIEFLY, busy.copy())
    elif first is not None:
        catch_up(BRIEFLY, (first,))


def settle(may_wait: bool = False) -> None:
    """Bring every figure up to date. Only Oclgrind makes that wait, and only if it `may_wait`."""
    for pool in pools.all_pools():
        pool.recount()
    _tend(_LONG, may_wait)


def _tend(patience: float, may_wait: bool = False) -> None:
    gates.check_all()
    catch_up(patience)  # may find more that waits for a timeline
    if busy:
        catch_up(patience, busy.copy(), lambda timeline: timeline.hasten(may_wait))
        catch_up(patience, busy.copy())
    if chores.waiting:
        chores.do(chores.waiting.copy())
    if journal:  # what has just been let go of
        catch_up(patience)


def drain(is_enough: Callable[[], bool], seconds: float) -> None:
    """Wait for queued work until `is_enough`, or there is none, or the time is up."""
    deadline = time.monotonic() + seconds
    settle()
    while busy and not is_enough() and time.monotonic() < deadline:
        if lifecycle.is_catching_up():
            return
        time.sleep(0.0005)
        settle(may_wait=True)


def make_room() -> None:
    """Before more memory is made that membrane may have to hold back, keep that within bounds."""

    def is_within_bounds() -> bool:
        return allocations.held_back.now <= _MOST_HELD_BACK or bool(gates.closed)

    if busy or journal:
        poll()
        if not is_within_bounds():
            drain(is_within_bounds, _LONG)


def _in_background() -> bool:
    _tend(0)
    return bool(busy or gates.closed or chores.waiting)


background.jobs.append(_in_background)
