"""Run a command between the probes that the rules need, and gather their findings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import pyopencl as cl

from ..boundary.driver import native, typed
from ..boundary.objects.memory import Memory
from ..boundary.objects.queues import CommandQueue
from ..boundary.wrapper import Wrapper
from ..registry import records
from ..registry.listeners import Access
from ..registry.records import Record
from ..registry.sites import ignoring
from ..registry.timelines import Timeline
from . import contents, findings, maps, probes
from .backlog import Backlog
from .extents import Extent
from .findings import Finding
from .launches import Habit, Watch
from .operations import Deed, Operation, Shadow, Touch, Use, shadow_of
from .rules import access, argument_type, host_memory, layout, overflow, race, uninitialized
from .sequence import Sequencer

_MOST_HABITS = 4096

Proceed = Callable[[], Wrapper | None]
Touches = list[tuple[Use, Touch]]


class Judge:
    """All that is known in one epoch. Only `run_unwatched` may be called without the turn."""

    def __init__(self, may_have_waited: Callable[[], bool]) -> None:
        self.epoch = object()
        self.found: list[Finding] = []
        self.sequencer, self.backlog = Sequencer(self.epoch), Backlog()
        self._uploads, self._races = host_memory.Uploads(may_have_waited), race.Races()
        self._habits: dict[object, Habit] = {}

    def catch_up(self) -> None:
        self.sequencer.notice_gates()
        self._uploads.forget()
        self._settle()

    def hear(self, wait: Callable[[Judge], object]) -> None:
        """Apply a wait that has only just ended, so that the program has changed nothing since."""
        wait(self)
        self.found += self._uploads.after_wait()

    def conclude(self) -> None:
        self.found += self._uploads.end_all()

    def place_late(self, deed: Deed, waits: list[Record]) -> None:
        """For a command that did not get the turn. It may have changed the source of an upload."""
        self.sequencer.place(deed, waits)
        self._uploads.forget_all()

    def run_if_clear(self, operation: Operation, proceed: Proceed) -> list[Wrapper | None]:
        """Give a command its place. Return its event in a list, if it could be run and watched."""
        deed = operation.deed
        self.sequencer.place(deed, operation.waits)
        if self._uploads.pending:
            self.found += self._uploads.before(operation)
        if self.backlog.is_in_the_way(operation) or self._is_slow(deed):
            return []
        event = self._watch(operation, proceed)
        if operation.command.blocks:
            self.sequencer.wait(deed)
            self.found += self._uploads.after_wait()
        return [event]

    def run_unwatched(
        self, operation: Operation, proceed: Proceed
    ) -> tuple[Wrapper | None, Callable[[Judge], object]]:
        """Return its event, and what remains to be done with the turn."""
        deed, failures = operation.deed, self.sequencer.failures
        with self.backlog.entering(operation) as arrears:
            arrears.is_slow |= self._is_slow(deed)
            event = proceed()
            touches = self._note_effects(operation, is_watched=False)
        return (
            event,
            lambda judge: self._check_order(deed, touches, failures) if judge is self else None,
        )

    def _is_slow(self, deed: Deed) -> bool:
        return deed.kind == "launch" and self._habit(deed).is_slow

    def _habit(self, deed: Deed) -> Habit:
        key = deed.name, deed.site
        if key not in self._habits and len(self._habits) >= _MOST_HABITS:
            self._habits.clear()
        return self._habits.get(key) or self._habits.setdefault(key, Habit(deed))

    def _watch(self, operation: Operation, proceed: Proceed) -> Wrapper | None:
        """Run a command to its end, and judge it."""
        deed, after = operation.deed, None
        with ignoring(cl.Error):
            after = self._before(operation)
        run = partial(self._run, operation, proceed)
        event, status = self._habit(deed).run(run) if deed.kind == "launch" else run()
        found = None
        if status > 0:
            self.backlog.add_operation(operation).is_slow = self._habit(deed).is_slow = True
        elif status == 0 and after is not None:
            with ignoring(cl.Error):
                found = [*after(), *self._after(operation)]
            if self.backlog.is_in_the_way(operation):  # another command has run meanwhile
                found = None
        self.found += found or ()
        if found is not None and event is not None and not operation.command.blocks:
            self.found += self._uploads.add(operation, event)
        touches = self._note_effects(operation, is_watched=found is not None)
        if status >= 0:
            self._check_order(deed, touches, self.sequencer.failures)
        return event

    def _run(self, operation: Operation, proceed: Proceed) -> tuple[Wrapper | None, int]:
        event = proceed()
        handle = None if event is None else typed(event._mb_native, native.Event)
        if handle is None or not (
            operation.uses or operation.hosts or operation.deed.kind == "launch"
        ):
            return event, 0
        return event, probes.wait(operation.deed.timeline.port, handle, probes.LONGEST_WAIT)

    def _before(self, operation: Operation) -> Callable[[], Iterator[Finding]]:
        """Return what gives the findings, once the command has succeeded."""
        deed, early = operation.deed, list[Finding]()
        queue = typed(deed.timeline.port.record(), CommandQueue)
        is_probed = deed.kind in ("launch", "download", "map") or any(
            use.is_on_host for use in operation.uses
        )
        if is_probed and deed.kind != "unmap" and queue is not None:
            _open_windows(operation.uses, queue)
        if deed.kind == "launch":
            is_concurrent = (
                not deed.timeline.in_order or _has_sibling(queue) or _has_company(operation)
            )
            return Watch(operation, self._habit(deed), is_concurrent).after
        for use in operation.uses if deed.kind in ("download", "map") else ():
            early += uninitialized.check_read(deed, use)
            for host, _ in operation.hosts:
                early += layout.check_download(operation, use, host)
                early += argument_type.check_download(deed, use, host)
        return early.__iter__

    def _after(self, operation: Operation) -> Iterator[Finding]:
        for use in operation.uses:
            yield from access.check(operation.deed, use)
            if use.is_on_host:
                yield from host_memory.check_aliases(operation, use)

    def _note_effects(self, operation: Operation, is_watched: bool) -> Touches:
        """Bring the shadows up to date, and return touches that hold no object of the program's."""
        deed, uses = operation.deed, operation.uses
        findings.count(1, not is_watched and bool(uses))
        if not is_watched:
            for use in uses:
                use.change, use.is_compared = None, False
        contents.note_command(operation, is_watched)
        uninitialized.note_writes(operation)
        for use in uses:
            overflow.note_copy(use)
            if deed.kind == "map":
                maps.note_map(operation, use)
            elif deed.kind == "unmap":
                maps.note_unmap(use, operation.map_key)
        for operand in operation.command.operands if deed.kind == "other" else ():
            if (allocation := operand._mb_record.allocation) is not None:  # a migration may wipe it
                overflow.disarm(shadow_of(allocation, self.epoch))
        changes = self._habit(deed).changes if deed.kind == "launch" else ()
        touches = []
        for use in (*uses, *operation.uses_of_hosts()):
            use.wrapper = use.window = use.array = None
            if touch := race.touch_of(deed, use, use.index in changes):
                touches.append((use, touch))
        return touches

    def _check_order(self, deed: Deed, touches: Touches, failures: int) -> None:
        """`failures` is the sequencer's number when the command was given."""
        if deed.step.lane is None:
            deed.step.on_placed = partial(self._check_order, deed, touches, failures)
        elif failures == self.sequencer.failures:
            self.found += self._races.check(touches)

    def unmap_dropped(self, record: Record, shadow: Shadow) -> None:
        """pyopencl's destructor has enqueued an unmap, on the queue of the map."""
        mapped = shadow.maps.get(record)
        if mapped is not None and record.allocation is not None and shadow.epoch is self.epoch:
            first = mapped.deed
            deed = Deed("unmap", "MemoryMap.release", first.site, first.timeline)
            use = Use(
                record.allocation,
                shadow,
                mapped.extent,
                Access(None, (), False, mapped.writes, True),
            )
            self.sequencer.place(deed, ())
            self.backlog.add(deed.timeline).shadows.add(shadow)
            maps.note_unmap(use, record)
            if touch := race.touch_of(deed, use, False):
                self._check_order(deed, [(use, touch)], self.sequencer.failures)

    def _settle(self) -> None:
        """Wait for the backlog, and look behind the arguments of the launches in it."""
        for timeline, shadow, (record, launches) in self.backlog.settle():
            is_seen = False
            if not self.backlog.holds(shadow):
                with ignoring(cl.Error):
                    is_seen = self._check_late(timeline, shadow, record, launches)
            if not is_seen:  # so that a later launch is not blamed
                overflow.disarm(shadow)

    def _check_late(
        self, timeline: Timeline, shadow: Shadow, record: Record, launches: list[Deed]
    ) -> bool:
        memory, queue = record(), timeline.port.record()
        if not (
            isinstance(memory, Memory) and isinstance(queue, CommandQueue) and record.allocation
        ):
            return False
        span = range(record.offset, record.offset + record.size)
        use = Use(
            record.allocation, shadow, Extent([span]), Access(None, (), True, True, False, memory)
        )
        _open_windows([use], queue)
        found = overflow.check_late(use, launches)
        self.found += found or ()
        return found is not None


def _open_windows(uses: list[Use], queue: CommandQueue) -> None:
    own = probes.queue_for(queue._mb_account, queue._mb_native) if uses else None
    for use in uses:
        if own is not None and use.wrapper is not None:
            use.window = probes.window_on(use.wrapper, use.flags, own)
            if use.is_on_host:
                host_memory.add_alias(use.shadow, use.wrapper)


def _has_sibling(queue: CommandQueue | None) -> bool:
    members = records.QUEUE.members
    others = (record() for record in members.copy()) if len(members) > 1 else ()
    account = queue and queue._mb_account
    return any(
        each is not None and each is not queue and each._mb_account is account for each in others
    )


def _has_company(operation: Operation) -> bool:
    """Tell whether its memory was used on a queue that has no wrapper now."""
    lane = operation.deed.step.lane
    return any(each is not lane for use in operation.uses for each in use.shadow.touches)
