"""The order of each queue's commands, and how far they are known to have finished.

Safety rests on fences alone. A command that uses memory which the driver does not protect gets
one, and it holds that memory until the command's own event is over. No other evidence will do: a
blocking write can return before earlier commands end, and once a user event has failed, drivers
report later commands and markers as over while earlier ones still run.

`done` frees nothing: it serves the byte counts, and ends a timeline's being gated. It rises
with the program's own waits, and with fences.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, Protocol

from . import background, gates
from .journal import clock
from .locks import completely

NativeEvent = Any  # the registry only hands these back to the port


class Port(Protocol):
    """What a timeline needs of the driver. It does not keep the queue alive."""

    is_shared: bool  # its address was given out, or an event's, so C code may enqueue or wait

    @property
    def record(self) -> Callable[[], object]:
        """A weak reference to the queue's wrapper."""

    def status(self, event: NativeEvent) -> int: ...

    def mark(self) -> NativeEvent | None:
        """Enqueue a marker, unless the queue is gone."""

    def push(self, event: NativeEvent, may_wait: bool) -> None:
        """See to it that a command runs, on a driver that does not start it unasked."""


class Fence:
    """An unfinished command's event, and what has to stay valid until it is over."""

    __slots__ = ("event", "gated_at", "keeps", "tick")

    def __init__(self, tick: int, event: NativeEvent, keeps: list[object], gated_at: int) -> None:
        self.tick, self.gated_at = tick, gated_at
        self.event: NativeEvent | None = event  # None once it is over
        self.keeps: list[object] | None = keeps


class Timeline:
    """Commands that run one after another: those of an in-order queue, or a single one."""

    __slots__ = (
        "__weakref__",
        "done",
        "fences",
        "gated_at",
        "in_order",
        "port",
        "shadow",
        "waiting",
    )

    def __init__(self, port: Port, in_order: bool = True) -> None:
        self.port, self.in_order = port, in_order
        self.done = 0
        self.shadow: object = None  # what a listener knows of it
        self.gated_at = 0  # the last tick at which a command was put behind a gate
        self.fences: deque[Fence] = deque()
        # A heap: the tick of a command, a tie-breaker, its stamp, and an allocation that it uses.
        self.waiting: list[tuple[int, int, Stamp, Any]] = []

    def is_gated(self) -> bool:
        return self.gated_at > self.done and gates.may_block(self.gated_at)

    def add_fence(self, tick: int, event: NativeEvent, keeps: list[object], gated_at: int) -> Fence:
        fence = Fence(tick, event, keeps, gated_at)
        self.fences.append(fence)
        busy.add(self)
        background.wake()
        return fence

    # The methods below are called only by `lifecycle.catch_up`, so by one thread at a time.

    def await_passing(self, stamp: Stamp, allocation: object) -> None:
        busy.add(self)
        heappush(self.waiting, (stamp[1], next(clock), stamp, allocation))
        background.wake()

    def poll(self, passed: deque[Any], litter: list[object]) -> None:
        """Move the allocations that need wait no longer to `passed`, and keeps to `litter`."""
        fences, waiting, status = self.fences, self.waiting, self.port.status
        while fences:
            fence = fences[0]
            if fence.event is not None and status(fence.event) > 0:
                break
            litter.append((fence.event, fence.keeps))
            fence.event = fence.keeps = None
            if fence.tick > self.done:
                self.done = fence.tick
            fences.popleft()
        while waiting and is_over(waiting[0][2]):
            passed.append(waiting[0][3])
            heappop(waiting)
        if not fences and not waiting:
            completely(self._retire)

    def _retire(self) -> None:
        busy.discard(self)
        if self.fences:  # another thread has just added one
            busy.add(self)

    def hasten(self, may_wait: bool) -> None:
        """Make sure that polling will get somewhere: mark the waiting work, and start it."""
        if self.waiting and not self.fences:
            tick, marker = next(clock), self.port.mark()
            if marker is not None:
                self.add_fence(tick, marker, [], self.gated_at)
            elif not self.is_gated():  # the queue is gone, and the driver frees the rest unseen
                self.done = tick
        if self.fences and (event := self.fences[0].event) is not None:
            self.port.push(event, may_wait and not gates.closed)


# A command's place: its timeline, its tick, and its fence if it has one.
Stamp = tuple[Timeline, int, Fence | None]

busy: set[Timeline] = set()  # those with a fence or a waiting allocation; this keeps them alive


def is_over(stamp: Stamp) -> bool:
    timeline, tick, fence = stamp
    return fence.event is None if fence is not None else tick <= timeline.done
