"""Run each command between the probes that the rules need, and gather their findings."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import pyopencl as cl

from ..boundary import driver
from ..boundary.callers import dtype_of_new_array
from ..boundary.driver import typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.memory import Memory
from ..boundary.objects.queues import CommandQueue
from ..boundary.objects.svm import SVMPointer
from ..boundary.wrapper import Wrapper
from ..findings.finding import Finding
from ..registry import records
from ..registry.allocations import Allocation
from ..registry.frames import ignoring
from ..registry.listeners import Access, Command
from ..registry.records import IMAGE, ContextTotal, Record
from ..registry.state import StateKey
from ..registry.timelines import Timeline
from . import contents, probes, reporting, rules
from .command_order import CommandOrder
from .comparison import Comparison, LaunchHistory
from .parameters import Parameters, parameters_of
from .pending import MOST_LAUNCHES, PendingWork
from .reporting import Gap
from .rule import Rule
from .shadow import EMPTY, Accesses, ObservedAccess, Shadow, ShadowMemory, Unprepared, read_probes

_MOST_HISTORIES = 4096

T = TypeVar("T")
Proceed = Callable[[], Wrapper | None]


class Sanitizer:
    """All that is known since the checks began, or since an exception last interrupted them.

    A method needs the lock of `switch.py`, unless it says otherwise.
    """

    def __init__(self, has_unheard_waits: Callable[[], bool]) -> None:
        self.found: deque[Finding] = deque()
        self.order = CommandOrder(has_unheard_waits)
        self.pending = PendingWork(self.order)
        self.shadows, self.maps = ShadowMemory(), contents.Maps()
        self._parameters = StateKey[Parameters]()  # on each kernel
        self.settled: Command | None = None  # the latest whose call raised, and left all in order
        self._histories: dict[object, LaunchHistory] = {}
        made = [cls(self.order) for cls in rules.RULES]
        # By hook, the rules that override it.
        self._rules = {
            hook: [rule for rule in made if getattr(type(rule), hook) is not default]
            for hook, default in vars(Rule).items()
            if not hook.startswith("_")
        }

    def prepare(self, memory: Memory, context_total: ContextTotal, host: object) -> None:
        """Show new memory to the rules. It needs no lock, since nothing else knows that memory."""
        record = memory._mb_record
        if record.allocation is None or not record.size:
            return
        access = self.shadows.observe_whole(memory, record.allocation)
        access.host, shadow = host, access.shadow
        if not access.flags & cl.mem_flags.USE_HOST_PTR:
            shadow.declared = dtype_of_new_array()
            if self.pending.may_write(record.allocation) or self.pending.may_fill_device():
                shadow.gap = Gap.NO_POISON if host is None else None
            else:
                with ignoring(cl.Error):
                    _open_first_reader(access, context_total)
        if shadow.unprepared is None:
            self._tell_allocated(access)
        if record.kind is not IMAGE and not (access.is_on_host and host is None):
            content = EMPTY if host is None else contents.of_host(host, record.site or ())
            contents.put(self.shadows.of(record.allocation), access.span, content)

    def _tell_allocated(self, access: ObservedAccess) -> None:
        with ignoring(cl.Error):  # if there is no room for it, the program's own use will say so
            try:
                for rule in self._rules["allocated"]:
                    rule.allocated(access)
            finally:
                if access.reader is not None:
                    access.reader.finish()
            return
        self.shadows.renew(access.allocation).gap = Gap.NO_POISON  # the fills cannot be trusted

    def _prepare_late(self, command: Command, accesses: Accesses) -> None:
        """Fill new memory on the device of its first command."""
        for access in accesses:
            unprepared, access.shadow.unprepared = access.shadow.unprepared, None
            if unprepared is None or access.operand is None:
                continue
            is_exposed = any(record.exposed for record in unprepared.routes)
            if is_exposed or self.pending.has_shared_queue() or self.pending.may_fill_device():
                access.shadow.gap = Gap.NO_POISON
                continue
            whole = self.shadows.observe_whole(access.operand, access.allocation)
            whole.flags = unprepared.flags
            with ignoring(cl.Error):
                _open_readers([whole], command.timeline)
            self._tell_allocated(whole)

    def note_route(self, allocation: Allocation | None, record: Record) -> None:
        """Note an object that leads to some memory. It needs no lock."""
        shadow = allocation and self.shadows.get(allocation)
        if shadow and (unprepared := shadow.unprepared) and record not in unprepared.routes:
            unprepared.routes.append(record)

    def parameters_of(self, command: Command) -> Parameters:
        """Return those of a command's kernel. It needs no lock."""
        kernel = typed(command.operands[0], KernelBase)
        state = kernel._mb_state
        if (known := self._parameters.get(state)) is None:
            known = self._parameters.set(state, parameters_of(kernel))
            constant = (at for at, each in enumerate(known) if each.is_in_constant_memory)
            state.constant_parameters = {*state.constant_parameters, *constant}
        return known

    def set_arguments(
        self, command: Command, parameters: Parameters, accesses: Accesses, proceed: Callable[[], T]
    ) -> T:
        """Run `proceed`, which gives a kernel arguments and may launch it. It needs no lock."""
        found: list[Finding] = []
        for rule in self._rules["setting"]:
            found += rule.setting(command, parameters, accesses)
        reporting.issue(found)
        try:
            return proceed()
        except cl.LogicError as error:
            for rule in self._rules["refused"]:
                rule.refused(command, parameters, error)
            raise

    def catch_up(self) -> None:
        """Take in what has happened while nobody had the lock."""
        self.order.notice_gates()
        for timeline, shadow, (record, launches) in self.pending.wait() if self.pending else ():
            self._after_pending(timeline, shadow, record, launches)
        self._tell_waited(is_late=True)

    def note_wait(self, wait: Callable[[Sanitizer], object]) -> None:
        """Apply a wait from which the program has yet to return."""
        wait(self)
        self._tell_waited(is_late=False)

    def _tell_waited(self, is_late: bool) -> None:
        for rule in self._rules["waited"]:
            self.found += rule.waited(is_late)

    def conclude(self) -> None:
        for rule in self._rules["concluded"]:
            self.found += rule.concluded()

    def add_late(self, command: Command, waits: Sequence[Record]) -> None:
        """Order a command that has run without the lock."""
        self.order.add(command, waits)
        self.order.late_commands += 1

    def run_if_clear(
        self, command: Command, accesses: Accesses, proceed: Proceed
    ) -> list[Wrapper | None]:
        """Order a command. Return its event in a list, if it could be run to its end and probed."""
        self.order.add(command, command.waits)
        for rule in self._rules["submitting"]:
            self.found += rule.submitting(command, accesses)
        self._prepare_late(command, accesses)
        history = self._history_of(command)
        if self.pending.is_in_the_way(command, accesses) or _may_wait_for_host(history, accesses):
            return []
        event = self._run_probed(command, accesses, history, proceed)
        if command.blocks:
            self.order.wait(command)
            self._tell_waited(is_late=False)
        return [event]

    def run_unprobed(
        self, command: Command, accesses: Accesses, proceed: Proceed
    ) -> tuple[Wrapper | None, Callable[[Sanitizer], object]]:
        """Return its event, and what remains to be done under the lock. It needs no lock."""
        failures, history = self.order.failures, self._history_of(command)
        with self.pending.entering(command, accesses) as pending:
            for access in accesses:
                access.shadow.unprepared = None
            event = proceed()
            if _may_wait_for_host(history, accesses):
                pending.note_slow(command)
            accesses = self._note_effects(command, accesses, history, is_probed=False)
        return event, lambda now: now is self and self._tell_ordered(command, accesses, failures)

    def _history_of(self, command: Command) -> LaunchHistory | None:
        if command.kind != "launch":
            return None
        key = command.name, command.site
        if (history := self._histories.get(key)) is None:
            if len(self._histories) >= _MOST_HISTORIES:
                self._histories.clear()
            history = self._histories.setdefault(key, LaunchHistory(command))
        return history

    def _run_probed(
        self, command: Command, accesses: Accesses, history: LaunchHistory | None, proceed: Proceed
    ) -> Wrapper | None:
        is_ready, comparison, found = False, None, None
        with ignoring(cl.Error):
            comparison = self._before(command, accesses, history)
            is_ready = True
        run = partial(_run_to_end, command, proceed)
        try:
            event, status = run() if history is None else history.run(run)
        except BaseException:
            # A signal handler has ended the wait for it.
            if command.event is not None and self.order.commands.get(command.event._mb_record):
                self.pending.add(command, accesses).note_slow(command)
                accesses = self._note_effects(command, accesses, history, is_probed=False)
                self._tell_ordered(command, accesses, self.order.failures)
                self.settled = command
            raise
        if status > 0:
            self.pending.add(command, accesses).note_slow(command)
            if history is not None:
                history.is_slow = True
        elif status == 0 and is_ready:
            with ignoring(cl.Error):
                found = self._after(command, accesses, comparison)
            if self.pending.is_in_the_way(command, accesses):  # another command has run meanwhile
                found = None
        self.found += found or ()
        accesses = self._note_effects(command, accesses, history, is_probed=found is not None)
        if status >= 0:
            self._tell_ordered(command, accesses, self.order.failures)
        return event

    def _before(
        self, command: Command, accesses: Accesses, history: LaunchHistory | None
    ) -> Comparison | None:
        if command.kind != "unmap":
            _open_readers(accesses, command.timeline)
        if history is not None:
            history.begin(accesses)
        for rule in self._rules["before"]:
            rule.before(command, accesses)
        return Comparison(accesses, history) if history else None

    def _after(
        self, command: Command, accesses: Accesses, comparison: Comparison | None
    ) -> list[Finding]:
        read_probes(accesses)
        if comparison is not None:
            comparison.finish()
        found: list[Finding] = []
        for rule in self._rules["after"]:
            found += rule.after(command, accesses)
        return found

    def _note_effects(
        self, command: Command, accesses: Accesses, history: LaunchHistory | None, is_probed: bool
    ) -> Accesses:
        """Update the shadows. Return all the accesses, which no longer hold any object."""
        gap = None
        for access in accesses:
            gap, access.shadow.gap = gap or access.gap or access.shadow.gap, None
            if not is_probed:
                gap, access.change, access.is_compared = Gap.PENDING, None, False
        reporting.count(1, gap)
        contents.note_command(command, accesses, is_probed)
        for rule in self._rules["enqueued"]:
            self.found += rule.enqueued(command, accesses)
        for access in accesses:
            if command.kind == "map":
                self.maps.note_map(command, access)
            elif command.kind == "unmap":
                contents.note_unmap(access)
            access.is_usually_written = history is not None and access.index in history.changed
            access.drop_objects()
        return accesses if history else [*accesses, *self.shadows.observe_hosts(command)]

    def _tell_ordered(self, command: Command, accesses: Accesses, failures: int) -> None:
        """`failures` is the order's number of failed gates when the command was enqueued."""
        node = self.order.nodes.get(command)
        if node is not None and node.lane is None:
            node.on_placed = partial(self._tell_ordered, command, accesses, failures)
        elif node is not None and failures == self.order.failures:
            for rule in self._rules["ordered"]:
                self.found += rule.ordered(command, accesses)

    def unmap_dropped(self, record: Record) -> None:
        """pyopencl's destructor has enqueued the unmap of a dropped map, on the map's queue."""
        shadow = self.maps.shadows.get(record)
        if shadow is None or record not in shadow.maps or record.allocation is None:
            return
        mapped, command = shadow.maps[record], Command("unmap", "MemoryMap.release")
        command.site, command.timeline = mapped.command.site, mapped.command.timeline
        unmap = Access(mapped.extent.spans, False, mapped.writes)
        access = ObservedAccess(unmap, record.allocation, shadow)
        access.map_key = record
        self.order.add(command, ())
        self.pending.add_queue(command.timeline).shadows.add(shadow)
        contents.note_unmap(access)
        self._tell_ordered(command, [access], self.order.failures)

    def _after_pending(
        self, timeline: Timeline, shadow: Shadow, record: Record, launches: list[Command]
    ) -> None:
        """Tell the rules of launches that have ended: with their memory, if that can be read."""
        memory = record()
        is_clear = not (self.pending.may_use(shadow) or self.pending.may_fill_device())
        is_complete = len(launches) <= MOST_LAUNCHES  # or the wrong ones might be blamed
        if isinstance(memory, Memory) and record.allocation and is_clear and is_complete:
            with ignoring(cl.Error):
                access = self.shadows.observe_whole(memory, record.allocation)
                _open_readers([access], timeline)
                for rule in self._rules["caught_up"]:
                    self.found += list(rule.caught_up(launches, shadow, access))
                return
        for rule in self._rules["caught_up"]:
            self.found += rule.caught_up(launches, shadow, None)


def _run_to_end(command: Command, proceed: Proceed) -> tuple[Wrapper | None, int]:
    """Return a command's event, and its status. One that uses no memory is not waited for."""
    event = proceed()
    handle = None if event is None else typed(event._mb_native, driver.native.Event)
    if handle is None or not (command.accesses or command.kind == "launch"):
        return event, 0
    return event, probes.wait(command.timeline.handle, handle, probes.LONGEST_WAIT)


def _may_wait_for_host(history: LaunchHistory | None, accesses: Accesses) -> bool:
    return history is not None and (history.is_slow or any(a.may_be_polled for a in accesses))


def _open_first_reader(access: ObservedAccess, context_total: ContextTotal) -> None:
    """Give new memory a reader, or else leave it to be prepared for its first command."""
    memory, record = typed(access.operand, Memory), typed(access.record, Record)
    queue = probes.only_queue(context_total, memory)
    if queue is None and isinstance(memory, SVMPointer):  # the host may write it before any command
        queues = records.wrappers([records.QUEUE])
        own = [each for each in queues if each._mb_context_total is context_total]
        queue = probes.queue_beside(own[-1]) if own else None
        access.shadow.gap = None if queue else Gap.NO_POISON
    elif queue is None:
        access.shadow.unprepared = Unprepared(access.flags, [record])
    access.reader = probes.reader_for(memory, access.flags, queue) if queue else None


def _open_readers(accesses: Accesses, timeline: Timeline) -> None:
    queue = timeline.handle.record()
    if accesses and isinstance(queue, CommandQueue):
        own = probes.queue_beside(queue)
        for access in accesses:
            if own is not None and access.operand is not None:
                access.reader = probes.reader_for(access.operand, access.flags, own)
