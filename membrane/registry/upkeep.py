"""When the registry asks the driver: after waits, before figures, and in the background."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from . import accounting, allocations, background, gates, listeners, pools
from .accounting import BRIEFLY, catch_up
from .journal import journal
from .records import Record
from .timelines import CHECKPOINT_BYTES, NativeEvent, Stamp, Timeline, busy

_LONG = 5.0  # seconds
_FEW = 16  # with more busy timelines than this, polling them all after each wait is quadratic
_MOST_HELD_BACK = 256 << 20
_MARKER_TIME = 0.002  # seconds in which an idle queue gets through a marker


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
    timeline.pass_to(tick)
    if gates.closed:
        gates.check_all()
    if busy or background.tasks:
        _poll_each(busy.copy(), BRIEFLY)
        background.run_tasks(background.tasks.copy())
    for listener in listeners.of_commands[:]:
        listener.finished(timeline)


def queue_ended(timeline: Timeline) -> bool:
    """The deferred task of a queue's record: nobody can wait for that queue any more."""
    if timeline.handle.is_gone():  # or the queue has had a new wrapper since
        timeline.abandon()
        _poll_each([each for each in busy.copy() if each.handle is timeline.handle])
    return True


def _poll_each(
    timelines: Collection[Timeline], timeout: float = 0, releases_gil: bool = False
) -> None:
    for timeline in timelines:
        timeline.observe(releases_gil)
    catch_up(timeout, timelines)


def poll(first: Timeline | None = None) -> None:
    """Let go of what finished commands were holding."""
    if len(busy) <= _FEW:
        _poll_each(busy.copy(), BRIEFLY)
    elif first is not None:
        _poll_each((first,), BRIEFLY)


def take_checkpoint(timeline: Timeline, tick: int, event: NativeEvent) -> None:
    """Ask about the last checkpoint, and if that is over, let this command be the next."""
    timeline.bytes_to_checkpoint = CHECKPOINT_BYTES
    _poll_each((timeline,), releases_gil=True)
    if timeline.handle.checkpoint is None and timeline.has_pending_bytes():
        timeline.handle.checkpoint = tick, event


def thin_out() -> None:
    """Keep the timelines of single commands from accumulating, with one poll at each doubling."""
    if len(busy) > _FEW and len(busy).bit_count() == 1:
        _poll_each(busy.copy(), releases_gil=True)


def settle(may_wait: bool = False) -> None:
    """Bring every figure up to date. Only Oclgrind makes that wait, and only if it `may_wait`."""
    for pool in pools.all_pools():
        pool.recount()
    _tend(_LONG, may_wait)


def settle_pending() -> None:
    """Settle for a caller that shows the pending bytes, and give a new marker time to pass."""
    catch_up(_LONG)
    earlier = [timeline.handle.checkpoint for timeline in busy.copy()]
    settle()
    deadline = time.monotonic() + _MARKER_TIME
    for timeline in () if background.wanted_by else busy.copy():
        while timeline.has_pending_bytes() and time.monotonic() < deadline:
            checkpoint = timeline.handle.checkpoint
            if checkpoint is None or timeline.is_gated() or any(c is checkpoint for c in earlier):
                break
            time.sleep(0.0001)
            _poll_each((timeline,), _LONG)


def _tend(timeout: float, may_wait: bool = False, releases_gil: bool = False) -> None:
    gates.check_all()
    catch_up(timeout)  # may find more that waits for a timeline
    if busy:
        _poll_each(busy.copy(), timeout, releases_gil)
        for timeline in busy.copy():
            timeline.ensure_progress(may_wait)
        _poll_each(busy.copy(), timeout, releases_gil)
    if background.tasks:
        background.run_tasks(background.tasks.copy())
    if journal:  # what has just been let go of
        catch_up(timeout)


def drain(is_enough: Callable[[], bool], seconds: float) -> None:
    """Wait for queued work until `is_enough`, or there is none, or the time is up."""
    deadline = time.monotonic() + seconds
    settle()
    while busy and not is_enough() and time.monotonic() < deadline:
        if accounting.is_catching_up():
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
    _tend(0, releases_gil=True)
    # The program may drop memory at any time, and then make no call for long.
    may_fall = background.wanted_by and (allocations.device.now or allocations.host.now)
    return bool(busy or gates.closed or background.tasks or may_fall)


background.jobs.append(_in_background)
