"""Run each command between the probes that the rules need, and gather their findings."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.memory import Memory
from ..boundary.objects.programs import build_inputs_of, native_of_program
from ..boundary.parameters import Parameters, ask_early, parameters_of
from ..boundary.wrapper import Wrapper
from ..findings.finding import Finding
from ..registry.frames import ignoring
from ..registry.listeners import Access, Command
from ..registry.records import Record
from ..registry.state import StateKey
from ..registry.timelines import Timeline
from . import contents, probes, reporting, rules
from .command_order import CommandOrder
from .comparison import Comparison, LaunchHistory
from .new_memory import NewMemory
from .pending import MOST_LAUNCHES, PendingWork
from .reporting import Gap
from .rule import Stage, expected_seconds, shown_by
from .shadow import Accesses, ObservedAccess, Shadow, ShadowMemory, open_readers, read_probes

_MOST_HISTORIES = 4096

T = TypeVar("T")
Proceed = Callable[[], Wrapper | None]
Stages = Sequence[type[Stage]]  # those that come after the rules


class Sanitizer:
    """All that is known since the checks began, or since an exception last interrupted them.

    A method needs the lock of `switch.py`, unless it says otherwise.
    """

    def __init__(self, stages: Stages, has_unheard_waits: Callable[[], bool]) -> None:
        self.found: deque[Finding] = deque()
        self.order = CommandOrder(has_unheard_waits)
        self.pending = PendingWork(self.order)
        self.shadows, self.maps = ShadowMemory(), contents.Maps()
        self._parameters = StateKey[Parameters]()  # on each kernel
        # The latest command whose call has raised, without harm to this state.
        self.settled: Command | None = None
        self._histories: dict[object, LaunchHistory] = {}
        made = [cls(self.order) for cls in (*rules.RULES, *stages)]
        # By hook, the stages that override it.
        self._stages = {
            hook: [each for each in made if getattr(type(each), hook) is not default]
            for hook, default in vars(Stage).items()
            if not hook.startswith("_")
        }
        self.new_memory = NewMemory(self.shadows, self.pending, self._stages["allocated"])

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
        for stage in self._stages["setting"]:
            found += stage.setting(command, parameters, accesses)
        reporting.issue(found)
        try:
            return proceed()
        except cl.LogicError as error:
            for stage in self._stages["refused"]:
                stage.refused(command, parameters, error)
            raise
        finally:
            if command.kind == "launch":
                for stage in self._stages["launched"]:
                    stage.launched(command)

    def note_build(self, record: Record) -> None:
        """Read what a program's headers decide, before they can change. It needs no lock."""
        program = native_of_program(record())
        if program is not None and (inputs := build_inputs_of(program)) is not None:
            ask_early(record, program, inputs)
            for stage in self._stages["built"]:
                stage.built(inputs)

    def catch_up(self) -> None:
        """Take in the user events that were set, and the work that ended, since the last call."""
        self.order.notice_gates()
        if self.pending:
            for timeline, shadow, (record, launches) in self.pending.wait():
                self._after_pending(timeline, shadow, record, launches)
        self._tell_waited(is_late=True)

    def note_wait(self, wait: Callable[[Sanitizer], object]) -> None:
        """Apply a wait, while the program is still inside that call and so has changed nothing."""
        wait(self)
        self._tell_waited(is_late=False)

    def _tell_waited(self, is_late: bool) -> None:
        for stage in self._stages["waited"]:
            self.found += stage.waited(is_late)

    def conclude(self) -> None:
        for stage in self._stages["concluded"]:
            self.found += stage.concluded()

    def note_exit(self) -> None:
        for stage in self._stages["exited"]:
            self.found += stage.exited()

    def add_late(self, command: Command, waits: Sequence[Record]) -> None:
        """Order a command that has run without the lock."""
        self.order.add(command, waits)
        self.order.late_commands += 1

    def run_if_clear(
        self, command: Command, accesses: Accesses, proceed: Proceed
    ) -> list[Wrapper | None]:
        """Order a command, and run it between probes. Return ``[event]``, or else ``[]``.

        With pending work in its way it is not run, and the caller has to use `run_unprobed`.
        """
        self.order.add(command, command.waits)
        for stage in self._stages["submitting"]:
            self.found += stage.submitting(command, accesses)
        self.new_memory.prepare_late(command, accesses)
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
        """Return the command's event, and an update to apply under the lock. This needs no lock."""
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
        if is_ready and history is not None:
            self._tell_launching(command, accesses)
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
            open_readers(accesses, command.timeline)
        if history is not None:
            history.begin(accesses)
        for stage in self._stages["before"]:
            stage.before(command, accesses)
        return Comparison(accesses, history) if history else None

    def _tell_launching(self, command: Command, accesses: Accesses) -> None:
        try:
            for stage in self._stages["launching"]:
                reporting.issue(shown_by(command, stage.launching(command, accesses)))
        except BaseException:
            command.is_refused = True
            raise

    def _after(
        self, command: Command, accesses: Accesses, comparison: Comparison | None
    ) -> list[Finding]:
        read_probes(accesses)
        if comparison is not None:
            comparison.finish()
        found: list[Finding] = []
        for stage in self._stages["after"]:
            found += stage.after(command, accesses)
        found.sort(key=lambda each: not each.kernel)  # a cause comes before what it may explain
        return shown_by(command, found)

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
        for stage in self._stages["enqueued"]:
            self.found += stage.enqueued(command, accesses)
        for access in accesses:
            if command.kind == "map":
                self.maps.note_map(command, access)
            elif command.kind == "unmap":
                contents.note_unmap(access)
            access.is_usually_written = history is not None and access.index in history.changed
            access.drop_objects()
        return accesses if history else [*accesses, *self.shadows.observe_hosts(command)]

    def _tell_ordered(self, command: Command, accesses: Accesses, failures: int) -> None:
        """Tell the stages, unless a user event has failed since the count of `failures` was taken.

        Work behind a failed event never runs.
        """
        node = self.order.nodes.get(command)
        if node is not None and node.lane is None:
            node.on_placed = partial(self._tell_ordered, command, accesses, failures)
        elif node is not None and failures == self.order.failures:
            for stage in self._stages["ordered"]:
                self.found += stage.ordered(command, accesses)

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
        is_complete = len(launches) <= MOST_LAUNCHES  # else the culprit may be missing
        if isinstance(memory, Memory) and record.allocation and is_clear and is_complete:
            with ignoring(cl.Error):
                access = self.shadows.observe_whole(memory, record.allocation)
                open_readers([access], timeline)
                for stage in self._stages["caught_up"]:
                    self.found += list(stage.caught_up(launches, shadow, access))
                return
        for stage in self._stages["caught_up"]:
            self.found += stage.caught_up(launches, shadow, None)


def _run_to_end(command: Command, proceed: Proceed) -> tuple[Wrapper | None, int]:
    """Return a command's event and its status. A command that uses no memory is not waited for."""
    event = proceed()
    handle = None if event is None else typed(event._mb_native, driver.native.Event)
    if handle is None or not (command.accesses or command.kind == "launch"):
        return event, 0
    seconds = probes.LONGEST_WAIT + 3 * (expected_seconds.get(command) or 0)
    return event, probes.wait(command.timeline.handle, handle, seconds)


def _may_wait_for_host(history: LaunchHistory | None, accesses: Accesses) -> bool:
    return history is not None and (history.is_slow or any(a.may_be_polled for a in accesses))
