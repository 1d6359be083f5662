"""The order of each queue's commands, and how far they are known to have finished.

Safety rests on fences alone. A command that uses memory which the driver does not protect gets
one, and it holds that memory until the command's own event is over. No other evidence will do: a
blocking write can return before earlier commands end, and once a user event has failed, drivers
report later commands and markers as over while earlier ones still run.

`done` frees nothing: it serves the byte counts, and ends a timeline's being gated. It rises with
the program's own waits, with fences, and with checkpoints. A checkpoint is the one event that a
queue's wrapper may hold for that purpose: that of a command now and then, or a marker when the
counts are asked for.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, Protocol

from . import background, gates
from .frames import ignoring
from .journal import clock
from .locks import completely
from .state import Stateful

NativeEvent = Any  # the registry only hands these back to the boundary
Checkpoint = tuple[int, NativeEvent]  # with its tick

# A timeline that nobody waits for takes a checkpoint whenever this many more bytes are waiting
# for it, so that the peak of pending bytes stays near the truth and the list stays short.
CHECKPOINT_BYTES = 1 << 20
_BYTES_PER_ENTRY = 4096  # so that small allocations add up too


class QueueHandle(Protocol):
    """What a timeline needs of its queue. It does not keep the queue alive."""

    is_shared: bool  # its address was given out, or an event's, so C code may enqueue or wait
    checkpoint: Checkpoint | None
    is_timed: bool  # its events have times
    given_properties: object  # the program's own, if membrane has added profiling to them

    @property
    def record(self) -> Callable[[], object]:
        """A weak reference to the queue's wrapper."""

    def status(self, event: NativeEvent, /) -> int:
        """Return a positive number until an event is over."""

    def status_without_gil(self, event: NativeEvent, /) -> int:
        """Return `status` while other threads run: rusticl waits for a running command."""

    def status_politely(self, event: NativeEvent, /) -> int:
        """Return `status`, and let other threads run only if this driver may wait."""

    def is_gone(self) -> bool: ...

    def marker(self) -> NativeEvent | None:
        """Enqueue a marker, unless the queue is gone."""

    def flush_for(self, event: NativeEvent, may_wait: bool) -> None:
        """See to it that a command runs, on a driver that does not start it unasked."""


class Fence:
    """An unfinished command's event, and what has to stay valid until it is over."""

    __slots__ = ("event", "gated_at", "has_ended", "keep_alives", "tick")

    def __init__(
        self, tick: int, event: NativeEvent, keep_alives: list[object], gated_at: int
    ) -> None:
        self.tick, self.gated_at = tick, gated_at
        self.has_ended = False  # the driver has said so
        self.event: NativeEvent | None = event  # None once the fence has been cleared
        self.keep_alives: list[object] | None = keep_alives


class Timeline(Stateful):
    """Commands that run one after another: those of an in-order queue, or a single one."""

    unfinished: deque[Any]  # the backlog of a whole queue: see `backlog.py`

    def __init__(self, handle: QueueHandle, is_whole_queue: bool = True) -> None:
        self.handle, self.in_order = handle, True
        self.is_whole_queue = is_whole_queue  # only then is the queue's checkpoint its own
        if is_whole_queue:
            self.unfinished = deque()
        self.done = 0  # the tick up to which its commands are known to be over
        self.gated_at = 0  # the last tick at which a command was put behind a gate
        self.fences: deque[Fence] = deque()
        # A heap of the allocations that only its commands still need: tick, tie-breaker, stamp.
        self.waiting: list[tuple[int, int, Stamp, Any]] = []
        # A heap of the ordinary memory that they still need, as its last tick and its bytes.
        self.dropped: list[tuple[int, int]] = []
        self.bytes_to_checkpoint = CHECKPOINT_BYTES

    def is_gated(self) -> bool:
        return self.gated_at > self.done and gates.may_block(self.gated_at)

    def has_pending_bytes(self) -> bool:
        return bool(self.waiting or self.dropped)

    def pass_to(self, tick: int) -> None:
        if tick > self.done:
            self.done = tick

    def add_fence(self, fence: Fence) -> None:
        self.fences.append(fence)
        busy.add(self)
        if fence.keep_alives or background.wanted_by:
            background.wake()

    # These two ask the driver, which can block. So no lock is held, and any thread may call them.

    def observe(self, releases_gil: bool) -> None:
        """Find out how far its commands have got."""
        handle = self.handle
        status = handle.status_without_gil if releases_gil else handle.status
        # The first is asked about alone, since copying a long list would be the main cost.
        if (event := self._first_fenced_event()) is None or status(event) <= 0:
            for fence in self.fences.copy():
                if (event := fence.event) is not None and status(event) > 0:
                    break
                fence.has_ended = True
        if self.is_whole_queue and (checkpoint := handle.checkpoint) is not None:
            if checkpoint[0] <= self.done or status(checkpoint[1]) <= 0:
                self.pass_to(checkpoint[0])
                handle.checkpoint = None

    def _first_fenced_event(self) -> NativeEvent | None:
        if self.fences:
            with ignoring(IndexError):  # another thread has just cleared the last
                return self.fences[0].event
        return None

    def ensure_progress(self, may_wait: bool) -> None:
        """See to it that `observe` has an event to ask about, and that the driver is running."""
        # On rusticl a marker or a flush waits for another thread's finish, and so for the gate.
        if self.is_gated():
            return
        event = self._first_fenced_event()
        if event is None and self.is_whole_queue and self.has_pending_bytes():
            checkpoint = self.handle.checkpoint or self._take_marker()
            event = checkpoint and checkpoint[1]
        if event is not None:
            self.handle.flush_for(event, may_wait and not gates.closed)

    def _take_marker(self) -> Checkpoint | None:
        # Ticks measure the program's work, so a poll that enqueues nothing must take none.
        tick, marker = next(clock), self.handle.marker()
        if marker is None:
            self.abandon()
            return None
        self.handle.checkpoint = tick, marker
        return tick, marker

    def abandon(self) -> None:
        """Stop counting for a queue that is gone: the driver frees the rest unseen."""
        if not self.is_gated():
            self.pass_to(next(clock))

    # The methods below are called only by `accounting.catch_up`, so by one thread at a time.

    def add_waiting(self, stamp: Stamp, allocation: Any) -> None:
        busy.add(self)
        heappush(self.waiting, (stamp[1], id(allocation), stamp, allocation))
        self.bytes_to_checkpoint -= allocation.size + _BYTES_PER_ENTRY
        if background.wanted_by:
            background.wake()

    def add_dropped(self, tick: int, size: int) -> None:
        busy.add(self)
        heappush(self.dropped, (tick, size))
        self.bytes_to_checkpoint -= size + _BYTES_PER_ENTRY
        if background.wanted_by:
            background.wake()

    def clear_ended(self, passed: deque[Any], to_drop: list[object]) -> int:
        """Move the allocations that need wait no longer to `passed`, and keep-alives to `to_drop`.

        Return the dropped bytes that are no longer pending.
        """
        fences, waiting, dropped, freed = self.fences, self.waiting, self.dropped, 0
        while fences and fences[0].has_ended:
            fence = fences[0]
            to_drop.append((fence.event, fence.keep_alives))
            fence.event = fence.keep_alives = None
            self.pass_to(fence.tick)
            fences.popleft()
        while waiting and is_over(waiting[0][2]):
            passed.append(waiting[0][3])
            heappop(waiting)
        while dropped and dropped[0][0] <= self.done:
            freed += heappop(dropped)[1]
        if not (fences or waiting or dropped):
            completely(self._retire)
        return freed

    def _retire(self) -> None:
        self.bytes_to_checkpoint = CHECKPOINT_BYTES
        busy.discard(self)
        if self.fences:  # another thread has just added one
            busy.add(self)


# A command's place: its timeline, its tick, and its fence if it has one.
Stamp = tuple[Timeline, int, Fence | None]

busy: set[Timeline] = set()  # those with a fence or a waiting allocation; this keeps them alive


def is_over(stamp: Stamp) -> bool:
    timeline, tick, fence = stamp
    return tick <= timeline.done if fence is None else fence.event is None
