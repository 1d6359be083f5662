"""Pending work: commands that may be unfinished, being behind a gate, too slow, or enqueued by C.

Every other command has run to its end. A probe must neither wait behind pending work, nor take its
writes for those of another command. So whatever that work touches goes unprobed, until a marker
shows that its queue has caught up. A kernel that may be waiting for the host may also fill its
device, so while one may be running nothing is probed or waited for.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..boundary import driver
from ..registry import gates, records
from ..registry.allocations import Allocation
from ..registry.listeners import Command
from ..registry.pools import Lease
from ..registry.timelines import NativeEvent, Timeline
from . import probes
from .command_order import CommandOrder
from .shadow import Accesses, Shadow

MOST_LAUNCHES = 16  # that are kept for one allocation. A longer list is known to be incomplete

Launches = tuple[records.Record, list[Command]]  # some memory, and the launches that may write it


class PendingQueue:
    """The pending work of one queue."""

    def __init__(self) -> None:
        self.shadows: set[Shadow] = set()
        self.launches: dict[Shadow, Launches] = {}
        self.marker: NativeEvent | None = None
        self.is_slow = False  # it may be waiting for the host
        self.slow_command: Command | None = None  # the latest to blame for that, if one is known

    def note_slow(self, command: Command | None) -> None:
        self.is_slow, self.slow_command = True, command


class PendingWork:
    def __init__(self, order: CommandOrder) -> None:
        self._order = order
        self._queues: dict[Timeline, PendingQueue] = {}
        self._entering: set[Command] = set()
        for queue in records.wrappers([records.QUEUE]):  # older queues may have any work
            self.add_queue(queue._mb_timeline)

    def add_queue(self, timeline: Timeline) -> PendingQueue:
        pending = self._queues.setdefault(timeline, PendingQueue())
        pending.marker = None
        return pending

    def add(self, command: Command, accesses: Accesses) -> PendingQueue:
        pending = self.add_queue(command.timeline)
        for access in accesses:
            pending.shadows.add(access.shadow)
            if access.index is not None and access.writes and access.record is not None:
                _, launches = pending.launches.setdefault(access.shadow, (access.record, []))
                if len(launches) <= MOST_LAUNCHES and all(e.site != command.site for e in launches):
                    launches.append(command)
        return pending

    @contextmanager
    def entering(self, command: Command, accesses: Accesses) -> Iterator[PendingQueue]:
        """Add a command that is enqueued inside the block. An earlier marker would miss it."""
        self._entering.add(command)
        try:
            yield self.add(command, accesses)
        finally:
            self._entering.discard(command)

    def add_shared_queues(self) -> bool:
        """Add the queues on which C code may have enqueued anything. Tell if there is one."""
        for record in records.QUEUE.members.copy():
            timeline = getattr(record(), "_mb_timeline", None)
            if timeline is not None and timeline.handle.is_shared and timeline not in self._queues:
                self.add_queue(timeline)
        return self.has_shared_queue()

    def has_shared_queue(self) -> bool:
        return bool(self._queues) and any(each.handle.is_shared for each in self._queues.copy())

    def may_fill_device(self) -> bool:
        return probes.is_overdue() or any(each.is_slow for each in self._queues.copy().values())

    def may_write(self, new: Allocation) -> bool:
        """Tell whether the last owner of a pooled block may have left work running on it."""
        if not isinstance(new, Lease):
            return False
        for _, _, fence in new.earlier:
            event = None if fence is None else fence.event
            if fence is None or (event is not None and driver.status(event) != 0):
                return True
        return self.has_shared_queue()

    def may_use(self, shadow: Shadow) -> bool:
        return shadow.is_lost or any(shadow in q.shadows for q in self._queues.copy().values())

    def is_in_the_way(self, command: Command, accesses: Accesses) -> bool:
        """Tell whether waiting for a command, or probing its memory, could hang or mislead."""
        timeline, queues = command.timeline, self._queues
        if timeline.is_gated() or self.may_fill_device():
            return True
        if not queues:
            return any(access.shadow.is_lost for access in accesses)
        earlier = filter(None, map(self._order.commands.get, command.waits))
        if timeline in queues or any(each.timeline in queues for each in earlier):
            return True
        for access in accesses:
            # The stamps are for gated work from before the sanitizer began.
            stamps = access.allocation.unfinished() if gates.closed else ()
            if self.may_use(access.shadow) or any(stamp[0].is_gated() for stamp in stamps):
                return True
        return False

    def wait(self) -> Iterator[tuple[Timeline, Shadow, Launches]]:
        """Wait where that is safe. Yield the memory that unprobed launches have finished with."""
        for pending in self._queues.copy().values():
            if pending.slow_command and self._order.is_waited_for(pending.slow_command):
                pending.is_slow, pending.slow_command = False, None
        for timeline, pending in self._queues.copy().items():
            if timeline.is_gated() or any(c.timeline is timeline for c in self._entering.copy()):
                continue
            marker = pending.marker = pending.marker or timeline.handle.marker()
            seconds = 0 if self.may_fill_device() else probes.LONGEST_WAIT
            if marker is None:  # the queue is gone
                for shadow in pending.shadows.copy():
                    shadow.is_lost = True
            elif probes.wait(timeline.handle, marker, seconds) > 0:
                if seconds:
                    pending.note_slow(None)
                continue
            if pending.marker is marker:  # else more work has been added meanwhile
                del self._queues[timeline]
                for shadow, launches in pending.launches.copy().items():
                    yield timeline, shadow, launches

    def __bool__(self) -> bool:
        return bool(self._queues)
