"""The listener, which lets one thread at a time into the checks.

Only the thread that has the turn reads or changes the order. A call that cannot get it, as from a
finalizer in the middle of a check, leaves its news in the inbox, and its command goes unwatched.
The turn is not held while a command waits for a gate, which another thread may be about to open.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from ..boundary.driver import typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.maps import MemoryMap
from ..boundary.objects.memory import Memory
from ..boundary.wrapper import Wrapper
from ..registry import lifecycle
from ..registry.journal import journal
from ..registry.listeners import Command, CommandListener, ObjectListener, W
from ..registry.locks import holding, new_lock
from ..registry.pools import Lease
from ..registry.records import Account, Record, View, Wrapped
from ..registry.sites import capture
from ..registry.timelines import Timeline
from . import findings, maps, newborns, order, probes
from .judge import Judge, Proceed
from .operations import Call, Deed, Operation, Shadow
from .rules import layout
from .signatures import signature_of

T = TypeVar("T")

_PATIENCE = 1.5 * probes.LONGEST_WAIT  # seconds; the thread whose turn it is may be waiting for us


class Checker(CommandListener, ObjectListener):
    wants_guards = True

    def __init__(self) -> None:
        self._epoch = object()
        self._lock = new_lock()
        self._inbox: deque[Callable[[], object]] = deque()
        self._judge = Judge(self._epoch, self._has_news)

    def _in_turn(self, step: Callable[[], T], warns: bool = True) -> tuple[T] | None:
        """Run a step, unless this thread cannot get the turn. Then issue what has been found."""
        if self._lock._is_owned() or lifecycle.is_catching_up():
            return None
        judge = self._judge
        with holding(self._lock, _PATIENCE) as has_turn:
            if not has_turn:
                return None
            forgotten = order.forgotten[0]
            self._catch_up()
            result = step()
            found, judge.found = judge.found, []
            findings.count(unwatched=order.forgotten[0] - forgotten)
        (findings.issue if warns else findings.record)(found)
        return (result,)

    def _has_news(self) -> bool:
        if journal:
            lifecycle.catch_up(1.0)
        return bool(self._inbox)

    def _catch_up(self) -> None:
        judge, inbox = self._judge, self._inbox
        self._has_news()
        while inbox:  # removed only afterwards, in case a signal handler raises
            inbox[0]()
            inbox.popleft()
        judge.sequencer.open_gates()
        judge.uploads.forget()
        judge.settle()

    def _tell(self, news: Callable[[], object]) -> None:
        """The host has passed something, just now."""

        def hear() -> None:
            news()
            self._judge.found += self._judge.uploads.after_wait()

        if self._in_turn(hear) is None:
            self._inbox.append(news)

    def conclude(self, warns: bool = True) -> None:
        """Judge what is still open."""
        self._in_turn(lambda: self._judge.found.extend(self._judge.uploads.end_all()), warns)

    def allocated(self, memory: Wrapped, account: Account, host: object) -> None:
        allocation, backlog = memory._mb_record.allocation, self._judge.backlog
        if isinstance(allocation, Lease):  # to fill it would spoil what is running on its block
            if backlog.add_shared():
                self._in_turn(tuple)
            if backlog.hides_work() or not newborns.is_free(allocation):
                return
        newborns.prepare(typed(memory, Memory), account, host, self._epoch)

    def setting(
        self, kernel: Wrapped, arguments: Mapping[int, object], proceed: Callable[[], None]
    ) -> None:
        own = typed(kernel, KernelBase)
        deed = Call("launch", own._mb_state.name, capture())
        signature_of(own, self._epoch).set(deed, arguments, proceed, is_launch=False)

    def submit(self, command: Command, proceed: Callable[[], W]) -> W:
        run: Proceed = proceed  # type: ignore[assignment]
        if command.kind != "launch":
            return self._submit(Operation(command, self._epoch, ()), run)  # type: ignore[return-value]
        signature = signature_of(typed(command.operands[0], KernelBase), self._epoch)
        operation = Operation(command, self._epoch, signature.parameters)
        if len(operation.arrays) > 1:
            findings.issue(list(layout.check_operands(operation)))
        launch = partial(self._submit, operation, run)
        return signature.set(operation.deed, command.arguments, launch, is_launch=True)  # type: ignore[return-value]

    def _submit(self, operation: Operation, proceed: Proceed) -> Wrapper | None:
        deed, judge = operation.deed, self._judge
        if deed.kind == "unmap" and operation.uses:
            operation.map_key = maps.describe_unmap(operation.uses[0])
        proceed = partial(_name_event, deed, proceed)
        judge.backlog.add_shared()
        outcome = self._in_turn(partial(self._begin, operation, proceed))
        if outcome is None:
            self._inbox.append(partial(judge.sequencer.place, deed, operation.waits))
            self._inbox.append(judge.uploads.forget_all)
        elif outcome[0]:
            return outcome[0][0]
        return self._run_unwatched(operation, proceed)

    def _begin(self, operation: Operation, proceed: Proceed) -> list[Wrapper | None]:
        """Return its event in a list if it could be watched, and else an empty list."""
        deed, judge = operation.deed, self._judge
        judge.sequencer.place(deed, operation.waits)
        judge.found += judge.uploads.before(operation)
        if judge.backlog.is_in_the_way(operation) or (
            deed.kind == "launch" and judge.habit(deed).is_slow
        ):
            return []
        event = judge.watch(operation, proceed)
        if operation.command.blocks:
            judge.sequencer.wait(deed)
            judge.found += judge.uploads.after_wait()
        return [event]

    def _run_unwatched(self, operation: Operation, proceed: Proceed) -> Wrapper | None:
        deed, judge, event = operation.deed, self._judge, None
        failures = judge.sequencer.failures
        with judge.backlog.entering(operation) as arrears:
            arrears.is_slow |= deed.kind == "launch" and judge.habit(deed).is_slow
            try:
                event = proceed()
            finally:
                touches = judge.note_effects(operation, event)
        self._inbox.append(partial(judge.check_order, deed, touches, failures))
        if operation.command.blocks:
            self._tell(partial(judge.sequencer.wait, deed))
        elif not self._lock._is_owned() and not arrears.is_slow:
            self._in_turn(tuple)
        return event

    def waited(self, event: Record) -> None:
        deed = self._judge.sequencer.deed_of(event)
        if deed is not None and not (hasattr(deed, "step") and deed.step.is_passed):
            self._tell(partial(self._judge.sequencer.wait, deed))

    def finished(self, timeline: Timeline, tick: int) -> None:
        self._tell(partial(self._judge.sequencer.finish, timeline))

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        if created and type(wrapper) is MemoryMap:
            maps.adopt(record)

    def died(self, record: Record) -> None:
        if isinstance(record, View) and record.shadow is not None:
            if isinstance(record.shadow, Shadow):
                self._inbox.append(partial(self._judge.unmap_dropped, record, record.shadow))
            elif (deed := self._judge.sequencer.deed_of(record)) is not None:
                # The event of a copy waits for it when it goes, and programs rely on that.
                self._inbox.append(partial(self._judge.sequencer.wait, deed))


def _name_event(deed: Deed, proceed: Proceed) -> Wrapper | None:
    event = proceed()
    if event is not None:
        event._mb_record.shadow = deed
    return event
