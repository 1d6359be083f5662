"""Events. The program's own waits are how membrane learns, at no cost, that work has finished."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter, methodcaller
from time import perf_counter_ns
from typing import Any

import pyopencl as cl

from ...registry import backlog, gates, lifecycle, records, upkeep
from ...registry.backlog import WAIT, DroppedCopy
from ...registry.journal import clock
from ...registry.listeners import observers, of_commands, tracing
from ...registry.records import EVENT, Record, View
from ...registry.sites import capture
from ...registry.timelines import Stamp, Timeline
from .. import driver
from ..crossing import Call, constructor, info_getter, wrap_callable
from ..driver import native
from ..observing import observed
from ..wrapper import Wrapper, WrapperType, native_of, new, record_type, refuse, wraps_native
from . import hosts

_get_status = info_getter(driver.event_info, driver.STATUS, "Event.command_execution_status")
_get_info = wrap_callable(driver.event_info, "Event.get_info")
_get_profiling_info = wrap_callable(driver.profiling_info, "Event.get_profiling_info")
_set_callback = wrap_callable(driver.set_callback, "Event.set_callback")


@wraps_native(native.Event, info=(driver.event_info, cl.event_info), releasable=True)
class Event(Wrapper, metaclass=WrapperType):
    __slots__ = ("_mb_stamp",)
    _mb_type = record_type("Event", EVENT)
    _mb_native: native.Event | None
    _mb_stamp: Stamp | None  # None unless it is that of a command which membrane saw

    @classmethod
    def _mb_of_command(cls, event: native.Event, stamp: Stamp, blocks: bool) -> Event:
        self = new(cls)
        self._mb_native = event
        self._mb_stamp = stamp
        lifecycle.adopt_event(self, cls._mb_type, stamp[1])
        return self

    def _mb_attach(self, event: native.Event, created: bool) -> None:
        self._mb_stamp = None
        super()._mb_attach(event, created)
        if created:
            lifecycle.publish(self, self._mb_record.address)

    def _mb_expose(self) -> None:
        event = self._mb_native
        if self._mb_record.key is None and event is not None:
            lifecycle.publish(self, driver.event_address(event))

    def _mb_lend(self, event: object) -> None:
        self._mb_expose()
        super()._mb_lend(event)

    def _mb_described(self) -> Record | None:
        record = super()._mb_described()
        if record is not None:
            self._mb_expose()
        return record

    def _mb_detach(self) -> object:
        event = self._mb_native
        if self._mb_record.key is None and event is not None:
            self._mb_record.key = driver.event_address(event)
        return super()._mb_detach()

    def _mb_precede(self, timeline: Timeline) -> None:
        stamp, event = self._mb_stamp, self._mb_native
        if stamp is not None:
            if stamp[0].is_gated():
                timeline.gated_at = next(clock)
        elif event is not None and driver.status(event) != 0:
            # A user event, or one from elsewhere. The gate gets a native object of its own.
            address = driver.event_address(event)
            gates.add(address, partial(driver.status_without_gil, driver.event_at(address)))
            timeline.gated_at = next(clock)

    def _mb_completed(self) -> None:
        upkeep.event_completed(self._mb_record, self._mb_stamp)

    def __hash__(self) -> int:
        self._mb_expose()
        return self._mb_record.address

    @property
    def int_ptr(self) -> int:
        native_of(self, "Event.int_ptr")
        self._mb_expose()
        if self._mb_stamp is not None:
            self._mb_stamp[0].handle.is_shared = True
        return self._mb_record.address

    def wait(self) -> None:
        event = self._mb_native or refuse(self, "Event.wait")
        with observed(WAIT, "Event.wait", events=[self]):
            driver.wait(event)
            self._mb_unpin()
            self._mb_completed()

    def _mb_unpin(self) -> None:
        """Note that the native event has let go of its host array."""

    @property
    def command_execution_status(self) -> int:
        status: int = _get_status(self)
        self._mb_polled(status)
        return status

    def _mb_polled(self, status: int) -> None:
        if status == 0:
            self._mb_completed()
        elif status > 0 and observers:
            backlog.note_poll(self._mb_record)

    def get_info(self, param: int, /) -> object:
        value = _get_info(self, param)
        if param == driver.STATUS:
            self._mb_polled(driver.typed(value, int))
        return value

    def get_profiling_info(self, param: int, /) -> object:
        value = _get_profiling_info(self, param)
        if self._mb_stamp is not None and self._mb_stamp[0].handle.given_properties is not None:
            _ask_plain_queue(native_of(self, "Event.get_profiling_info"), param)
        if of_commands and _get_status(self) == 0:  # a driver should refuse until then
            self._mb_completed()
        return value

    def set_callback(self, status: int, callback: Callable[[int], object], /) -> None:
        if of_commands and status == 0:
            callback = partial(_call_back, self._mb_record, callback)
        _set_callback(self, status, callback)


def _ask_plain_queue(event: native.Event, param: int) -> None:
    """Raise what the driver would, had membrane not turned profiling on. Some never refuse."""
    queue = driver.typed(driver.event_info(event, cl.event_info.COMMAND_QUEUE), native.CommandQueue)
    marker = native._enqueue_marker(driver.new_queue_like(queue))
    driver.wait(marker)
    _get_profiling_info(marker, param)


def _call_back(event: Record, callback: Callable[[int], object], status: int) -> None:
    try:
        for listener in of_commands[:] if status == 0 else ():
            listener.waited(event)
    finally:
        callback(status)


class _WaitPolicy(threading.local):
    """How this thread waits for a copy whose event it drops."""

    wait: Callable[[native.Event], object] = staticmethod(driver.wait)


_wait_policy = _WaitPolicy()


@contextmanager
def never_waiting() -> Iterator[None]:
    """Do not wait for the gated copies that membrane drops here: this thread may open the gate."""
    before, _wait_policy.wait = _wait_policy.wait, id
    try:
        yield
    finally:
        _wait_policy.wait = before


def stop_waiting() -> None:
    """Never wait for a gated copy again, in any thread."""
    _WaitPolicy.wait = _wait_policy.wait = staticmethod(id)


class _Waiter:
    """Waits for a copy when it is dropped, as pyopencl does, but lets other threads run.

    One of those may have to open a gate, or to report the wait. The finalizer is a chain of
    compiled callables. Python code there would swallow the exception of a signal handler.
    """

    __slots__ = ("__del__",)

    def __init__(self, event: native.Event, record: Record) -> None:
        wait: Callable[[], object] = partial(methodcaller("wait", event), _wait_policy)
        if observers:
            copy = DroppedCopy(record)
            note = partial(backlog.dropped.append, copy)
            steps = note, threading.get_ident, perf_counter_ns, wait, perf_counter_ns
            wait = partial(copy.marks.extend, map(methodcaller("__call__"), steps))
        self.__del__ = wait


@wraps_native(native.NannyEvent)
class NannyEvent(Event):
    """The event of a copy, which pins its host array until it is waited for or dropped."""

    __slots__ = ("_mb_host_part", "_mb_waiter")
    _mb_type = record_type("NannyEvent", EVENT, View)
    _mb_host_part: hosts.HostPart | None  # what it has copied, if sites were being recorded
    _mb_record: View
    _mb_waiter: _Waiter | None

    @classmethod
    def _mb_of_command(cls, event: native.NannyEvent, stamp: Stamp, blocks: bool) -> Event:  # type: ignore[override]
        self = new(cls)
        self._mb_waiter = None
        self._mb_native = event
        self._mb_stamp = stamp
        pinned = hosts.allocation_of(array := driver.get_ward(event))
        self._mb_host_part = hosts.part_of(array) if tracing else None
        self._mb_record = view = lifecycle.new_view(cls._mb_type, self, 0, 0, pinned)
        view.serial, view.key = stamp[1], None
        if not blocks and (observers or (stamp[2] is not None and stamp[2].gated_at)):
            self._mb_waiter = _Waiter(event, view)
        lifecycle.adopt(self)
        return self

    def _mb_attach(self, event: native.Event, created: bool) -> None:
        self._mb_stamp = self._mb_waiter = None  # the user holds this native object
        self._mb_host_part = None
        address = driver.event_address(event)
        self._mb_record = lifecycle.new_view(self._mb_type, self, address, 0, None)
        self._mb_native = event

    def _mb_pinned(self) -> object:
        """Return what owns the host array that it pins, or None."""
        event: Any = self._mb_native
        return None if event is None else hosts.root_of(driver.get_ward(event))

    def _mb_unpin(self) -> None:
        if (waiter := self._mb_waiter) is not None:
            waiter.__del__, self._mb_waiter = tuple, None
        if self._mb_record.allocation is not None:
            lifecycle.unpin(self._mb_record)

    def _mb_detach(self) -> object:
        remains = super()._mb_detach(), self._mb_waiter
        self._mb_waiter = None
        return remains


def copies() -> list[NannyEvent]:
    """Return the live events of copies."""
    found = [record() for record in EVENT.members.copy() if isinstance(record, View)]
    return [event for event in found if event is not None and event._mb_native is not None]


def is_running(event: Event) -> bool:
    native_event = event._mb_native
    return native_event is not None and driver.status(native_event) > 0


def is_unset(record: Record) -> bool:
    """Tell whether an event is a user event that has not been set."""
    if record.title != "UserEvent":
        return False
    if (status := gates.closed.get(record.address)) is not None:  # its wrapper may be gone
        return status() > 0
    event = record()
    return event is not None and is_running(event)


@wraps_native(native.UserEvent)
class UserEvent(Event):
    __slots__ = ()
    _mb_type = record_type("UserEvent", records.EVENT)

    __init__ = constructor(native.UserEvent)

    def _mb_attach(self, event: native.Event, created: bool) -> None:
        super()._mb_attach(event, created)
        if observers:  # work that waits for it in vain is reported with this line
            self._mb_record.site = capture()

    def set_status(self, status: int, /) -> None:
        event = native_of(self, "UserEvent.set_status")
        driver.set_status(event, status)
        gates.check(self._mb_record.address)
        if status < 0:
            for copy in copies():  # waiting for a cancelled one would raise, in a finalizer
                if copy._mb_waiter is not None and not is_running(copy):
                    copy._mb_waiter.__del__ = tuple


_OF_COMMANDS = frozenset({Event, NannyEvent})
_native_of, _stamp_of = attrgetter("_mb_native"), attrgetter("_mb_stamp")


def unwrap_waits(wait_for: Any, timeline: Timeline, operation: str) -> tuple[object, list[Any]]:
    """Return the native form of a launch's wait list, and the wrappers of its events."""
    # An Array passes a dozen events of earlier commands, which matter only if a gate is closed.
    if type(wait_for) is list and not gates.closed:
        events = wait_for[:]
        if _OF_COMMANDS.issuperset(map(type, events)) and all(map(_stamp_of, events)):
            if all(natives := [*map(_native_of, events)]):
                return natives, events
    call = Call(operation)
    crossed = call.take_each(wait_for)
    for operand in call.operands:
        operand._mb_precede(timeline)
    return crossed, call.operands


def wait_for_events(events: object, /) -> None:
    call = Call("wait_for_events")
    natives = call.take_each(events)
    with observed(WAIT, "wait_for_events", events=call.operands):
        call.run(native.wait_for_events, (natives,), {})
        for event in reversed(call.operands):
            if isinstance(event, Event):
                event._mb_completed()
