"""The commands that have not finished, and the calls in which threads wait for them.

It is kept only while a listener wants it. It holds no wrapper and no memory, but it holds native
events, which can keep a queue and its context alive. So a command leaves as soon as the program
has waited for it, and the others are asked about now and then.
"""

from __future__ import annotations

import time
from collections import deque
from itertools import count
from threading import get_ident
from time import perf_counter_ns as now
from typing import Any

from . import background
from .listeners import DriverCall, observers, timers
from .locks import holding, new_lock
from .records import Record
from .sites import capture
from .timelines import Timeline

# The kinds of call that enqueue nothing. A check is a listener's work around a command.
WAIT, BUILD, NEW_KERNEL, NEW_MEMORY, CHECK = "wait", "build", "new kernel", "new memory", "check"
DROP = "dropping an event"  # the name of a wait

RUNNING, QUEUED = 1, 3  # statuses in OpenCL. A command is over at 0 or less
LONGEST_POLL = 2 * 10**9  # nanoseconds between two queries of a thread that is waiting
_SWEEP_EVERY = 256  # commands
# With more queues, or more commands on an out-of-order one, a look at all after each wait is slow.
_FEW = 64


class DroppedCopy:
    """The wait for a copy whose event the program drops. It is written by compiled code alone."""

    def __init__(self, event: Record) -> None:
        self.event, self.site = event, capture() if timers else ()
        # In turn: None, the thread, the start of the wait, its result, and its end.
        self.marks: list[Any] = []

    def as_call(self) -> DriverCall:
        _, thread, began, *rest = self.marks
        call = DriverCall(WAIT, DROP, self.site, began)
        call.thread, call.waits = thread, [self.event]
        call.returned = call.ended = rest[1] if len(rest) > 1 else began
        return call


backlogs: set[Timeline] = set()  # those with unfinished commands
waiting: dict[int, DriverCall] = {}  # by thread, the call that blocks it
checking: dict[int, DriverCall] = {}  # the same for a check, which has such calls inside it
polling: dict[int, DriverCall] = {}  # by thread; it has `returned` at its latest query
dropped: deque[DroppedCopy] = deque()  # those whose waits have begun
interrupted: list[DriverCall] = []  # the latest check that Ctrl-C has ended
progress = [0]  # when a command was last found to be over

_lock = new_lock()  # for taking commands out. Nobody waits for it, or asks the driver slowly
_commands = count(1)


class Blocking:
    """The block in which a call takes its time.

    An exception can leave its entry behind, until the thread's next such call replaces that.
    """

    def __init__(self, call: DriverCall) -> None:
        self._call, self._entries = call, checking if call.kind == CHECK else waiting

    def __enter__(self) -> None:
        call = self._call
        if call.kind not in (BUILD, NEW_KERNEL):
            self._entries[call.thread] = call
        call.called = now()

    def __exit__(self, *error: object) -> None:
        call = self._call
        self._entries.pop(call.thread, None)
        if call.kind in (WAIT, BUILD, NEW_KERNEL, CHECK):  # a command's call has more to do first
            call.returned = now()
            if call.kind != CHECK:
                end(call)
            elif error[0] is KeyboardInterrupt:
                interrupted[:] = [call]


def end(call: DriverCall) -> None:
    """Tell the listeners of a call, add its command, and let go of those that it has waited for."""
    call.ended = now()
    for listener in timers[:]:
        listener.called(call)
    call.subject = None
    if call.event is not None and call.timeline is not None:
        _add(call, call.timeline)
    if call.blocks and backlogs:
        for timeline in backlogs.copy() if len(backlogs) < _FEW else [call.timeline]:
            if timeline is not None:
                _retire(timeline)
    call.ended = now()


def _add(call: DriverCall, timeline: Timeline) -> None:
    timeline.unfinished.append(call)
    backlogs.add(timeline)
    # Less often for a long backlog, which a sweep copies.
    if next(_commands) % (_SWEEP_EVERY << (len(timeline.unfinished) >> 12).bit_length()) == 0:
        sweep()


def note_poll(event: Record) -> None:
    """The program has asked about an unfinished event. One that goes on asking is waiting."""
    thread, moment = get_ident(), now()
    call = polling.get(thread)
    if call is None or moment - call.returned > LONGEST_POLL:
        call = polling[thread] = DriverCall(WAIT, "polling", (), moment)
    call.waits, call.returned = [event], moment


def current_waits() -> list[DriverCall]:
    found = {}
    for thread, call in polling.copy().items():
        if now() - call.returned <= LONGEST_POLL:
            found[thread] = call
        else:
            polling.pop(thread, None)
    for each in dropped.copy():
        if len(each.marks) == 3:
            found[each.marks[1]] = each.as_call()
    return [*(found | waiting.copy() | checking.copy()).values()]


def unfinished() -> list[DriverCall]:
    """Return the commands that were not over when they were last asked about, oldest first."""
    calls = (call for timeline in backlogs.copy() for call in timeline.unfinished.copy())
    return sorted((call for call in calls if call.status > 0), key=lambda call: call.tick)


def _ask(timeline: Timeline) -> None:
    """Find out how far a queue has got. That can block, so no lock is held."""
    for call in timeline.unfinished.copy():
        if call.status > 0 and (event := call.event) is not None:
            call.since = call.since or now()
            if (status := timeline.handle.status_politely(event)) != call.status:
                call.status, call.since = status, now()
            if status <= 0:
                progress[0] = call.since
            elif timeline.in_order:
                return


def _retire(timeline: Timeline, has_asked: bool = False) -> None:
    """Take out the commands that are known to be over."""
    calls = timeline.unfinished
    if not (has_asked or timeline.in_order) and len(calls) <= _FEW:
        _ask(timeline)
        has_asked = True
    if _lock._is_owned():  # a finalizer or a signal handler has interrupted this
        return
    with holding(_lock, 0) as has_lock:
        if not has_lock:
            return
        for _ in range(len(calls)):
            call = calls[0]
            if call.status > 0 and call.tick <= timeline.done:
                call.status = timeline.handle.status(call.event)
            if call.status <= 0:
                calls.popleft()
                for listener in timers[:]:
                    listener.retired(call)
                call.event, call.waits = None, ()
            elif has_asked and not timeline.in_order:
                calls.rotate(-1)
            else:
                break
        if not calls:
            backlogs.discard(timeline)
            if calls:  # another thread has just added one
                backlogs.add(timeline)


def sweep(is_in_background: bool = False) -> None:
    """Ask about every queue, and let go of what is over."""
    for timeline in backlogs.copy():
        _ask(timeline)
        if not (is_in_background and background.is_forbidden()):
            _retire(timeline, has_asked=True)
    for each in dropped.copy():
        if len(each.marks) > 4 and _has_taken(each):
            for listener in timers[:]:
                listener.called(each.as_call())


def _has_taken(copy: DroppedCopy) -> bool:
    try:
        dropped.remove(copy)
    except ValueError:  # another thread was quicker
        return False
    return True


def drain(tick: int, seconds: float) -> bool:
    """Wait for the commands up to a tick, unless a gate is in their way. Tell if all are over."""
    start = time.monotonic()
    while True:
        sweep()
        left = [call for call in unfinished() if call.tick <= tick]
        latest = {call.timeline: call.event for call in left if call.timeline is not None}
        free = [timeline for timeline in latest if not timeline.is_gated()]
        if not free or (spent := time.monotonic() - start) > seconds:
            return not left
        for timeline in free:
            if (event := latest[timeline]) is not None:
                timeline.handle.flush_for(event, True)
        time.sleep(min(spent / 16, 0.01))


def forget_unless_wanted() -> None:
    if not observers:
        with holding(_lock, 1.0):
            for timeline in backlogs.copy():
                timeline.unfinished.clear()
            start_afresh()


def start_afresh() -> None:
    for collection in (backlogs, polling, dropped):
        collection.clear()


def abandon() -> object:
    """Forget it all in a forked child. Return what must never be freed there."""
    remains = backlogs.copy()
    start_afresh()
    _lock._at_fork_reinit()
    return remains
