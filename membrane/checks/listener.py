"""The listener, which lets one thread at a time into the checks.

Only the thread that has the turn reads or changes the order. A call that cannot get it, as from a
finalizer in the middle of a check, leaves its news in the inbox, and its command goes unwatched.
The turn is not held while a command waits for a gate, which another thread may be about to open.

A signal handler's exception can leave what is known half changed. It is then all forgotten, so that
everything counts as made before the checks began.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import pyopencl as cl

from ..boundary.driver import typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.maps import MemoryMap
from ..boundary.objects.memory import Memory
from ..boundary.wrapper import Wrapper
from ..registry import lifecycle
from ..registry.journal import journal
from ..registry.listeners import Command, CommandListener, ObjectListener
from ..registry.locks import new_lock
from ..registry.pools import Lease
from ..registry.records import Account, Record, View, Wrapped
from ..registry.sites import capture
from ..registry.timelines import Timeline
from . import findings, maps, newborns, order, probes
from .findings import Finding
from .judge import Judge, Proceed
from .operations import Call, Deed, Operation, Shadow
from .rules import layout
from .signatures import signature_of

T = TypeVar("T")
News = Callable[[Judge], object]

_PATIENCE = 1.5 * probes.LONGEST_WAIT  # seconds; the thread whose turn it is may be waiting for us


class Checker(CommandListener, ObjectListener):
    wants_guards = True

    def __init__(self) -> None:
        self._lock = new_lock()
        self._inbox: deque[News] = deque()
        self._judge = Judge(self._has_news)

    def _start_afresh(self, error: BaseException) -> None:
        if not isinstance(error, cl.Error):  # that is the driver's refusal, and tears nothing
            earlier, self._judge = self._judge, Judge(self._has_news)
            self._judge.found += earlier.found
            findings.count(unwatched=1)

    def _in_turn(self, step: Callable[[Judge], T], warns: bool = True) -> tuple[T] | None:
        """Run a step, unless this thread cannot get the turn. Then issue what has been found."""
        if self._lock._is_owned() or lifecycle.is_catching_up():
            return None
        try:
            result, found = self._take_turn(step)
        except BaseException as error:
            self._start_afresh(error)
            if self._lock._is_owned():
                self._lock.release()
            raise
        if found:
            (findings.issue if warns else findings.record)(found)
        return result

    def _take_turn(self, step: Callable[[Judge], T]) -> tuple[tuple[T] | None, list[Finding]]:
        if not self._lock.acquire(True, _PATIENCE):
            return None, []
        judge, forgotten = self._judge, order.forgotten[0]
        self._has_news()
        while self._inbox:
            self._inbox.popleft()(judge)
        judge.catch_up()
        result = step(judge)
        found, judge.found = judge.found, []
        if order.forgotten[0] > forgotten:
            findings.count(unwatched=1)
        self._lock.release()
        return (result,), found

    def _has_news(self) -> bool:
        if journal:
            lifecycle.catch_up(1.0)
        return bool(self._inbox)

    def _tell(self, news: News) -> None:
        """The host has passed something, just now."""
        if self._in_turn(lambda judge: judge.hear(news)) is None:
            self._inbox.append(news)

    def conclude(self, warns: bool) -> None:
        """Judge what is still open."""
        self._in_turn(Judge.conclude, warns)

    def allocated(self, memory: Wrapped, account: Account, host: object) -> None:
        allocation = memory._mb_record.allocation
        if isinstance(allocation, Lease):  # to fill it would spoil what is running on its block
            if self._judge.backlog.add_shared():
                self._in_turn(id)
            if self._judge.backlog.hides_work() or not newborns.is_free(allocation):
                return
        newborns.prepare(typed(memory, Memory), account, host, self._judge.epoch)

    def setting(
        self, kernel: Wrapped, arguments: Mapping[int, object], proceed: Callable[[], None]
    ) -> None:
        own = typed(kernel, KernelBase)
        call = Call("launch", own._mb_state.name, capture())
        signature_of(own, self._judge.epoch).set(call, arguments, proceed, is_launch=False)

    def submit(self, command: Command, proceed: Callable[[], Any]) -> Any:
        epoch = self._judge.epoch
        if command.kind != "launch":
            return self._submit(Operation(command, epoch, ()), proceed)
        signature = signature_of(typed(command.operands[0], KernelBase), epoch)
        operation = Operation(command, epoch, signature.parameters)
        if len(operation.arrays) > 1:
            findings.issue(list(layout.check_operands(operation)))
        launch = partial(self._submit, operation, proceed)
        return signature.set(operation.deed, command.arguments, launch, is_launch=True)

    def _submit(self, operation: Operation, proceed: Proceed) -> Wrapper | None:
        deed, waits = operation.deed, operation.waits
        if deed.kind == "unmap" and operation.uses:
            operation.map_key = maps.describe_unmap(operation.uses[0])
        proceed = partial(_name_event, deed, proceed)
        self._judge.backlog.add_shared()
        outcome = self._in_turn(lambda judge: judge.run_if_clear(operation, proceed))
        if outcome is None:
            self._inbox.append(lambda judge: judge.place_late(deed, waits))
        elif outcome[0]:
            return outcome[0][0]
        try:
            event, news = self._judge.run_unwatched(operation, proceed)
        except BaseException as error:
            self._start_afresh(error)
            raise
        self._inbox.append(news)
        if operation.command.blocks:
            self._tell(lambda judge: judge.sequencer.wait(deed))
        elif outcome is not None:
            self._in_turn(id)
        return event

    def waited(self, event: Record) -> None:
        deed = event.shadow
        if isinstance(deed, Deed) and not deed.step.is_passed:
            self._tell(lambda judge: judge.sequencer.wait(deed))

    def finished(self, timeline: Timeline, tick: int) -> None:
        self._tell(lambda judge: judge.sequencer.finish(timeline))

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        if created and type(wrapper) is MemoryMap:
            maps.adopt(record)

    def died(self, record: Record) -> None:
        known = record.shadow
        if isinstance(known, Shadow):
            self._inbox.append(lambda judge: judge.unmap_dropped(record, known))
        elif isinstance(known, Deed) and isinstance(record, View):
            # The event of a copy waits for it when it goes, and programs rely on that.
            self._inbox.append(lambda judge: judge.sequencer.wait(known))


def _name_event(deed: Deed, proceed: Proceed) -> Wrapper | None:
    event = proceed()
    if event is not None:
        event._mb_record.shadow = deed
    return event
