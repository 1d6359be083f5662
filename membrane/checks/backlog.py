"""Work that may be unfinished: it is behind a gate, took too long, or was not seen at all.

Every other command has run to its end. A probe must neither wait behind such work, nor take its
writes for those of another command, so whatever it touches goes unwatched until a marker shows
that its queue has caught up.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..registry import gates, records
from ..registry.timelines import NativeEvent, Timeline
from . import probes
from .operations import Deed, Operation, Shadow

Suspects = tuple[records.Record, list[Deed]]  # some memory, and the launches that it was given to


class Arrears:
    """Those of one queue."""

    def __init__(self) -> None:
        self.shadows: set[Shadow] = set()
        self.launches: dict[Shadow, Suspects] = {}
        self.marker: NativeEvent | None = None
        self.is_slow = False  # it has been waited for in vain


class Backlog:
    def __init__(self) -> None:
        self._queues: dict[Timeline, Arrears] = {}
        self._entering: dict[Deed, Timeline] = {}
        for queue in records.wrappers([records.QUEUE]):
            self.add(queue._mb_timeline)

    def add(self, timeline: Timeline) -> Arrears:
        arrears = self._queues.setdefault(timeline, Arrears())
        arrears.marker = None
        return arrears

    def add_operation(self, operation: Operation) -> Arrears:
        deed = operation.deed
        arrears = self.add(deed.timeline)
        for use in operation.uses:
            arrears.shadows.add(use.shadow)
            if use.index is not None and use.writes and use.record is not None:
                _, launches = arrears.launches.setdefault(use.shadow, (use.record, []))
                if len(launches) < 4 and all(each.site != deed.site for each in launches):
                    launches.append(deed)
        return arrears

    @contextmanager
    def entering(self, operation: Operation) -> Iterator[Arrears]:
        """Add a command that the driver is given inside the block, which no marker may overtake."""
        self._entering[operation.deed] = operation.deed.timeline
        try:
            yield self.add_operation(operation)
        finally:
            del self._entering[operation.deed]

    def add_shared(self) -> bool:
        """Add the queues on which C code may have enqueued anything. Tell if there is one."""
        for record in records.QUEUE.members.copy():
            timeline = getattr(record(), "_mb_timeline", None)
            if timeline is not None and timeline.port.is_shared and timeline not in self._queues:
                self.add(timeline)
        return self.hides_work()

    def hides_work(self) -> bool:
        return any(timeline.port.is_shared for timeline in self._queues.copy())

    def holds(self, shadow: Shadow) -> bool:
        everything = self._queues.copy().values()
        return shadow.is_lost or any(shadow in arrears.shadows for arrears in everything)

    def is_in_the_way(self, operation: Operation) -> bool:
        """Tell whether waiting for a command, or probing its memory, could hang or mislead."""
        timeline, queues = operation.deed.timeline, self._queues
        if timeline.is_gated() or any(use.shadow.is_lost for use in operation.uses):
            return True
        if not queues:
            return False
        waits = (getattr(event.shadow, "timeline", None) for event in operation.waits)
        if timeline in queues or any(each in queues for each in waits):
            return True
        for use in operation.uses:
            # The second is for gated work from before the checks began.
            stamps = use.allocation.unfinished() if gates.closed else ()
            if self.holds(use.shadow) or any(stamp[0].is_gated() for stamp in stamps):
                return True
        return False

    def settle(self) -> Iterator[tuple[Timeline, Shadow, Suspects]]:
        """Wait where that is safe. Yield the memory that unwatched launches are done with."""
        for timeline, arrears in self._queues.copy().items():
            if timeline in self._entering.copy().values() or timeline.is_gated():
                continue
            marker = arrears.marker = arrears.marker or timeline.port.mark()
            if marker is None:  # the queue is gone
                for shadow in arrears.shadows:
                    shadow.is_lost = True
            elif (
                probes.wait(timeline.port, marker, 0 if arrears.is_slow else probes.LONGEST_WAIT)
                > 0
            ):
                arrears.is_slow = True
                continue
            if arrears.marker is marker:  # or more has come meanwhile
                del self._queues[timeline]
                for shadow, suspects in arrears.launches.items():
                    yield timeline, shadow, suspects
