"""Connect the sanitizer to the core for as long as anybody wants it, one thread at a time.

Only the thread that has the lock reads or changes the order. A call that cannot get it, as from a
finalizer in the middle of a check, leaves its update in the inbox, and its command goes unprobed.
The lock is not held while a command waits for a gate, which another thread may be about to open.

An exception that refuses a command, or that ends the wait for one, leaves the state valid. Others
can leave it half changed. It is then all forgotten, so that everything counts as made
before the checks began. A signal handler's exception goes on to the program. A failure of the
checks themselves does not: it is counted as a gap, and the program's call is made all the same.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from _membrane_settings import Settings

from ..boundary.arrays import mark_views_of_arrays
from ..boundary.driver import typed
from ..boundary.objects.maps import MemoryMap
from ..boundary.objects.memory import Memory
from ..boundary.objects.queues import CommandQueue
from ..boundary.observing import checking
from ..boundary.wrapper import Wrapper
from ..findings.finding import Finding
from ..findings.stacks import print_stack_on_crash, renew_crash_stream
from ..findings.streams import standard_error
from ..registry import accounting
from ..registry.frames import is_own_failure
from ..registry.journal import journal
from ..registry.listeners import Command, Listener
from ..registry.locks import holding, new_lock
from ..registry.records import ContextTotal, Record, View, Wrapped
from ..registry.timelines import Timeline
from . import contents, order, probes, reporting
from .reporting import Gap, Period
from .sanitizer import Proceed, Sanitizer, Stages
from .section import HazardSection
from .shadow import Accesses

T = TypeVar("T")
Update = Callable[[Sanitizer], object]

_LOCK_TIMEOUT = 1.5 * probes.LONGEST_WAIT  # seconds; its holder may be waiting for this thread


class SanitizerListener(Listener):
    wants_sites = wants_redzones = True
    wants_current_counts = True  # the background thread also notices a gate that C code opens

    def __init__(self, stages: Stages) -> None:
        self._lock, self._stages = new_lock(), stages
        self._inbox: deque[Update] = deque()
        self._sanitizer = Sanitizer(stages, self._has_updates)

    def _forget(self, gap: Gap) -> None:
        earlier, self._sanitizer = self._sanitizer, Sanitizer(self._stages, self._has_updates)
        self._sanitizer.found += earlier.found
        reporting.count(0, gap)

    def _guarded(self, check: Callable[[Callable[[], Any]], object], call: Callable[[], T]) -> T:
        """Run a `check`, and make the program's `call` exactly once, even if the check fails."""
        sanitizer, results, has_begun = self._sanitizer, [], False

        def proceed() -> T:
            nonlocal has_begun
            has_begun = True
            results.append(call())
            return results[0]

        try:
            check(proceed)
        except Exception as error:
            if (has_begun and not results) or not reporting.is_failure(error):
                raise
            if self._sanitizer is sanitizer:
                self._forget(Gap.FAILED)
        return results.pop() if results else call()

    def _tell(self, step: Callable[[], object]) -> None:
        self._guarded(lambda _: step(), lambda: None)

    def _recover(self, command: Command | None, error: BaseException) -> None:
        """Go on after an exception, which has come in the call of `command` if that is given."""
        if command is not None and command.is_refused:
            self._inbox.append(lambda each: each.order.withdraw(command))
        elif command is None or command is not self._sanitizer.settled:
            self._forget(Gap.FAILED if is_own_failure(error) else Gap.INTERRUPTED)

    def _locked(
        self, step: Callable[[Sanitizer], T], warns: bool = True, command: Command | None = None
    ) -> tuple[T] | None:
        """Run a step, unless this thread cannot get the lock. Then issue what has been found."""
        if self._lock._is_owned() or accounting.is_catching_up():
            return None
        try:
            result, found = self._run_locked(step)
        except BaseException as error:
            self._recover(command, error)
            if self._lock._is_owned():
                self._lock.release()
            raise
        # A call in another thread can outlast the checks, which have then missed the latest waits.
        if found and self is _switch.listener:
            (reporting.issue if warns else reporting.record)(found)
        return result

    def _run_locked(self, step: Callable[[Sanitizer], T]) -> tuple[tuple[T] | None, list[Finding]]:
        if not self._lock.acquire(True, _LOCK_TIMEOUT):
            return None, []
        sanitizer, forgotten = self._sanitizer, order.forgotten[0]
        self._has_updates()
        while self._inbox:
            self._inbox.popleft()(sanitizer)
        sanitizer.catch_up()
        result, found = step(sanitizer), []
        while sanitizer.found:
            found.append(sanitizer.found.popleft())
        if order.forgotten[0] > forgotten:
            reporting.count(0, Gap.BOUND)
        self._lock.release()
        return (result,), found

    def _catch_up(self) -> None:
        self._locked(lambda _: None)

    def _has_updates(self) -> bool:
        if journal:  # the death of a copy's event is a wait
            accounting.catch_up(1.0)
        return bool(self._inbox)

    def _note_wait(self, wait: Update) -> None:
        """Called as the program returns from a wait, so that it has changed nothing since."""
        if self._locked(lambda each: each.note_wait(wait)) is None:
            self._inbox.append(wait)

    def conclude(self, warns: bool) -> None:
        self._tell(lambda: self._locked(Sanitizer.conclude, warns))

    def note_exit(self) -> None:
        self._tell(lambda: self._locked(Sanitizer.note_exit, warns=False))

    def allocated(self, memory: Wrapped, context_total: ContextTotal, host: object) -> None:
        self._tell(lambda: self._prepare(typed(memory, Memory), context_total, host))

    def _prepare(self, memory: Memory, context_total: ContextTotal, host: object) -> None:
        if self._sanitizer.pending.add_shared_queues() or self._sanitizer.pending:
            self._catch_up()  # to find out whether a fill would have to wait
        self._sanitizer.new_memory.prepare(memory, context_total, host)

    def setting(self, command: Command, proceed: Callable[[], None]) -> None:
        self._guarded(partial(self._check_setting, command), proceed)

    def _check_setting(self, command: Command, proceed: Callable[[], None]) -> None:
        sanitizer = self._sanitizer
        for value in command.arguments.values():
            if isinstance(value, Memory):
                sanitizer.new_memory.note_route(
                    value._mb_record.allocation, command.operands[0]._mb_record
                )
        sanitizer.set_arguments(command, sanitizer.parameters_of(command), (), proceed)

    def submit(self, command: Command, proceed: Callable[[], Any]) -> Any:
        with checking(command):
            return self._guarded(partial(self._check, command), proceed)

    def _check(self, command: Command, proceed: Proceed) -> Wrapper | None:
        sanitizer = self._sanitizer
        if command.kind != "launch":
            return self._submit(command, sanitizer.shadows.observe(command, ()), proceed)
        renew_crash_stream()
        known = sanitizer.parameters_of(command)
        accesses = sanitizer.shadows.observe(command, known)
        launch = partial(self._submit, command, accesses, proceed)
        return sanitizer.set_arguments(command, known, accesses, launch)

    def _submit(self, command: Command, accesses: Accesses, proceed: Proceed) -> Wrapper | None:
        if command.kind == "unmap" and accesses:
            contents.match_unmap(accesses[0])
        proceed = partial(self._link_event, command, proceed)
        self._sanitizer.pending.add_shared_queues()
        outcome = self._locked(lambda s: s.run_if_clear(command, accesses, proceed), True, command)
        if outcome is None:
            self._inbox.append(partial(Sanitizer.add_late, command=command, waits=command.waits))
        elif outcome[0]:
            return outcome[0][0]
        try:
            event, update = self._sanitizer.run_unprobed(command, accesses, proceed)
        except BaseException as error:
            self._recover(command, error)
            raise
        self._inbox.append(update)
        if command.blocks:
            self._note_wait(lambda each: each.order.wait(command))
        elif outcome is not None:
            self._catch_up()
        return event

    def _link_event(self, command: Command, proceed: Proceed) -> Wrapper | None:
        event = proceed()
        if event is not None:
            self._sanitizer.order.commands.set(event._mb_record, command)
        return event

    def waited(self, event: Record) -> None:
        known = self._sanitizer.order
        if (command := known.commands.get(event)) and not known.is_waited_for(command):
            self._tell(lambda: self._note_wait(lambda each: each.order.wait(command)))

    def finished(self, timeline: Timeline) -> None:
        self._tell(lambda: self._note_wait(lambda each: each.order.finish(timeline)))

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        if created and type(wrapper) is MemoryMap:
            self._sanitizer.maps.adopt(record)
        elif isinstance(wrapper, Memory):
            self._sanitizer.new_memory.note_route(record.allocation, record)
        elif isinstance(wrapper, CommandQueue):
            probes.put_behind_overdue(wrapper)

    @contextmanager
    def building(self, record: Record, inputs: int | None) -> Iterator[None]:
        yield
        if inputs is not None:
            self._tell(lambda: self._sanitizer.note_build(record))

    def died(self, record: Record) -> None:
        if not (record.states and isinstance(record, View)):
            return
        if self._sanitizer.maps.shadows.get(record) is not None:
            self._inbox.append(lambda each: each.unmap_dropped(record))
        elif command := self._sanitizer.order.commands.get(record):
            # The event of a copy waits for it when it goes, and programs rely on that.
            self._inbox.append(lambda each: each.order.wait(command))


class _Switch:
    def __init__(self) -> None:
        self.listener: SanitizerListener | None = None
        self.users = 0
        self.was_ever_on = False
        self.lock = new_lock()


_switch = _Switch()


def start(stages: Stages) -> None:
    with holding(_switch.lock, 1.0):
        _switch.users += 1
        if _switch.listener is None:
            _switch.listener, _switch.was_ever_on = SanitizerListener(stages), True
            _switch.listener.subscribe()
            mark_views_of_arrays()
            standard_error()  # before the program can replace it
            print_stack_on_crash()  # it names the kernel


def stop(forgets: bool = False) -> None:
    """If it `forgets`, reports are as if the sanitizer had never been on."""
    with holding(_switch.lock, 1.0):
        _switch.users -= 1
        if not _switch.users and (listener := _switch.listener) is not None:
            # This comes first, since a listener that misses waits must issue no more findings.
            _switch.listener, _switch.was_ever_on = None, not forgets
            listener.unsubscribe()


def conclude(warns: bool) -> None:
    """Judge what is still open, such as an upload that was never waited for."""
    if (listener := _switch.listener) is not None:
        listener.conclude(warns)


def note_exit() -> None:
    """Judge what any later code could still have changed, such as a result that is never read."""
    if (listener := _switch.listener) is not None:
        listener.note_exit()


@contextmanager
def period(stages: Stages, patterns: Sequence[str], options: Settings) -> Iterator[Period]:
    """Check a block, whose findings count afresh."""
    opened = Period(patterns, options)
    start(stages)
    reporting.periods.append(opened)
    try:
        yield opened
        conclude(warns=True)
    finally:
        reporting.periods.remove(opened)
        stop()


def so_far() -> Period | None:
    """Return the period of the whole process, or None if the sanitizer was never on."""
    return reporting.of_process if _switch.was_ever_on else None


def section() -> HazardSection | None:
    """Return what has been found in this process so far."""
    return None if (whole := so_far()) is None else whole.section()
