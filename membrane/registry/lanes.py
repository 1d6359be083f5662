"""Which queued commands are known to have finished, and what has to wait for the rest.

A command is stamped with a tick of the clock taken after it was enqueued. Each queue has a lane
whose `done` tick rises whenever the program itself waits: on ``finish()``, on an event of an
in-order queue, in a blocking copy. Memory whose stamp is below that is free to go, at no cost.
Otherwise a marker is enqueued behind the work, and polled. The program's own events are never
held, and ``set_callback`` is not used because it starts a thread for every event.
"""

from __future__ import annotations

import _thread
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import Any, Protocol
from weakref import WeakValueDictionary

from . import ledger, process
from .ledger import Gauge, pending
from .records import Record, clock

# Dropped buffers that the driver itself keeps safe share one marker for about this many bytes.
_BYTES_PER_MARKER = 1 << 20


class Fence(Protocol):
    """An event that finishes after all that was enqueued before it."""

    native: Any

    def finished(self) -> bool: ...

    def push(self) -> None:
        """Run the work before it, on a driver that does not do so by itself."""


Fencer = Callable[[], "Fence | None"]
Stamp = tuple["Lane", int]


class Pending:
    """Bytes, and whatever keeps them valid, held by each lane that still uses them."""

    # Defaults, for one whose construction was interrupted.
    size = 0
    account = ledger.nowhere
    then: Callable[[], None] | None = None

    def __init__(
        self, size: int, account: Gauge, keep: object, then: Callable[[], None] | None = None
    ) -> None:
        self.account, self.keep, self.then = account, keep, then
        self.size = size; ledger.add(size, pending, account)

    def __del__(self) -> None:
        self.keep = None
        ledger.add(-self.size, pending, self.account)
        if self.then is not None:
            self.then()


class Lane:
    """The progress of one command queue."""

    __slots__ = (
        "__weakref__", "account", "done", "fencers", "fences", "guarded", "in_order", "loose",
        "loose_until", "runs_alone", "waiting",
    )  # fmt: skip

    def __init__(self) -> None:
        self.account = ledger.nowhere
        self.in_order = True
        self.runs_alone = True  # False if the driver makes progress only inside blocking calls
        self.fencers: dict[int, Fencer] = {}  # one for each live wrapper of the queue
        self.done = 0
        self.guarded = 0  # the last use of memory that the driver does not keep safe
        self.fences: deque[tuple[int, Fence]] = deque()
        self.waiting: list[tuple[int, int, object]] = []  # a heap
        self.loose = 0  # pending bytes that no marker covers yet
        self.loose_until = 0

    def advance(self, tick: int) -> None:
        """Note that every command stamped `tick` or earlier has finished."""
        if tick > self.done: self.done = tick
        if self.loose:
            size = self.loose * (self.loose_until <= self.done); self.loose -= size
            ledger.add(-size, pending, self.account)
        waiting, fences = self.waiting, self.fences
        while waiting:
            if not waiting or waiting[0][0] > self.done: break
            if waiting and waiting[0][0] <= self.done: heappop(waiting)
        while fences:
            if not fences or fences[0][0] > self.done: break
            if fences and fences[0][0] <= self.done: fences.popleft()

    def cover(self, tick: int, fencer: Fencer | None = None) -> Fence | None:
        """Return a fence behind the command stamped `tick`, or None if none is needed or had."""
        newest = None
        if self.fences: newest = self.fences[-1]
        if tick <= self.done or process.forked:
            return None
        if newest is not None and newest[0] >= tick:
            return newest[1]
        fencer = fencer or next(iter(self.fencers.copy().values()), None)
        before = next(clock)
        fence = fencer and fencer()
        if fence is not None:
            self.fences.append((before, fence))
            busy.add(self)
        return fence

    def hold(self, tick: int, item: object) -> None:
        """Keep `item` until the command stamped `tick` has finished."""
        if self.cover(tick) is None and not self.fencers:
            # The queue is gone. If it left unsafe work behind, its last fence covers that.
            tick = self.fences[-1][0] if self.fences else 0
        heappush(self.waiting, (tick, next(clock), item))
        self.poll()

    def count(self, tick: int, size: int) -> None:
        """Count a dropped buffer that the driver frees by itself once its last use is over."""
        if tick > self.loose_until: self.loose_until = tick
        self.loose += size; pending.now += size; self.account.now += size
        if pending.now > pending.peak: pending.peak = pending.now
        if self.loose >= _BYTES_PER_MARKER or not self.fencers:
            self.cover_loose()

    def cover_loose(self) -> None:
        size = self.loose; self.loose = 0
        if size:
            item = Pending(0, self.account, None)
            item.size = size  # counted already
            self.hold(self.loose_until, item)

    def poll(self) -> None:
        self.advance(0)
        while True:
            oldest = None
            if self.fences: oldest = self.fences[0]
            if oldest is None or process.forked or not oldest[1].finished():
                break
            self.advance(oldest[0])
        if not self.fences: busy.discard(self)

    def close(self, serial: int) -> None:
        """Let go of the queue, leaving a fence behind any work that memory may outlive."""
        fencer = self.fencers.get(serial)
        if fencer is not None:
            self.cover_loose()
            if self.guarded > self.done:
                self.cover(next(clock), fencer)
            self.fencers.pop(serial, None)
            self.cover(self.guarded, fencer)  # another thread may just have added to it
            self.watch()

    def watch(self) -> None:
        """See to it that this lane is polled even if the program never calls pyopencl again."""
        if self.fences and self.runs_alone:
            _start_poller()


busy: set[Lane] = set()  # lanes with fences
gates: set[Record] = set()  # user events that have not been set
_lanes: WeakValueDictionary[int, Lane] = WeakValueDictionary()


def lane_of(queue_address: int) -> Lane:
    # By address, so that a queue's next wrapper carries on. The driver keeps a queue, and so its
    # address, until its commands have finished.
    return _lanes.setdefault(queue_address, Lane())


def all_lanes() -> list[Lane]:
    return [lane for ref in _lanes.valuerefs() if (lane := ref()) is not None]


def hold_until(fence: Fence, item: object, runs_alone: bool) -> None:
    """Keep `item` until one particular event has finished."""
    lane = Lane()
    lane.runs_alone = runs_alone
    lane.fences.append((1, fence))
    lane.waiting.append((1, 0, item))
    busy.add(lane)
    lane.watch()


def poll() -> None:
    """Free whatever is no longer needed. Never waits."""
    for lane in busy.copy():
        lane.poll()


def settle() -> None:
    """Like `poll`, but first put a marker behind the pending bytes that have none."""
    if pending.now:
        for lane in all_lanes():
            lane.cover_loose()
    poll()


def drain(stop: Callable[[], bool]) -> None:
    """Wait for the work that pending bytes are waiting for, until `stop` says otherwise."""
    settle()
    while pending.now and busy and not stop():
        for lane in busy.copy():
            if not lane.runs_alone and not gates:
                for _, fence in list(lane.fences.copy())[:1]:
                    fence.push()
        time.sleep(0.0005)
        poll()


class Patience(threading.local):
    """Whether dropping an unfinished copy may wait for it. Not when membrane does the dropping."""

    may_wait = True


patience = Patience()


@contextmanager
def never_waiting() -> Iterator[None]:
    before, patience.may_wait = patience.may_wait, False
    try:
        yield
    finally:
        patience.may_wait = before


_poller_running = _thread.allocate_lock()  # never waited for


def _start_poller() -> None:
    if not _poller_running.locked():
        try:
            # Not threading.Thread: its start() takes locks, and this may run in a finalizer.
            _thread.start_new_thread(_poll_in_background, ())
        except RuntimeError:  # out of threads, or exiting: the program's next wait polls instead
            pass


def _poll_in_background() -> None:
    while _needs_poller() and _poller_running.acquire(blocking=False):
        try:
            pause = 0.001
            while _needs_poller():
                time.sleep(pause)
                pause = min(2 * pause, 0.02)
                for lane in busy.copy():
                    if lane.runs_alone and not process.exiting:
                        lane.poll()
        finally:
            _poller_running.release()


def _needs_poller() -> bool:
    return not process.exiting and any(lane.runs_alone for lane in busy.copy())
