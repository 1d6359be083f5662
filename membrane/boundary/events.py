"""Events. Waiting for one is how membrane learns, at no cost, that work has finished."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyopencl as cl

from ..registry import lanes, ledger, lifecycle, process
from ..registry.hooks import observers
from ..registry.lanes import Stamp
from ..registry.lifecycle import Interrupt, dropped, notify_born
from ..registry.records import EVENT, Record
from .crossing import Call
from .mirror import constructor, info_getter, mirror
from .native import raw
from .queues import Marker
from .wrapper import Wrapper, native_of, new, record_type

_Error = cl.Error
_roll = EVENT.roll
forget = _roll.discard  # a callback in C, for records that need nothing else at their end

_get_status = info_getter(
    raw.Event.get_info, cl.event_info.COMMAND_EXECUTION_STATUS, "Event.command_execution_status"
)


def completed(record: Record) -> None:
    """Note that the command of an event has finished, and with it those before it."""
    if record.stamp is not None:
        lane, after = record.stamp
        if lane.in_order:
            # The serial number was taken before the enqueue. If the clock ticked in between,
            # another thread's command may have a lower stamp and yet be later in the queue.
            lane.advance(after if after == record.serial + 1 else record.serial)
    if lanes.busy:
        lanes.poll()


@mirror(raw.Event, info=(raw.Event.get_info, cl.event_info), releasable=True)
class Event(Wrapper):
    __slots__ = ()
    _mb_type = record_type("Event", EVENT)

    def _mb_expose(self) -> None:
        native = self._mb_native
        if self._mb_record.key is None and native is not None:
            lifecycle.publish(self, self._mb_address(native))

    def _mb_attach(self, native: Any, created: bool) -> None:
        super()._mb_attach(native, created)
        if created:
            lifecycle.publish(self, self._mb_address(native))

    def _mb_described(self) -> Record | None:
        record = super()._mb_described()
        if record is not None:
            self._mb_expose()
        return record

    def _mb_detach(self) -> object:
        native = self._mb_native
        if self._mb_record.key is None and native is not None:
            self._mb_record.key = self._mb_address(native)
        return super()._mb_detach()

    def __hash__(self) -> int:
        self._mb_expose()
        return self._mb_record.address

    def wait(self) -> None:
        _wait(self._mb_native or native_of(self, "Event.wait"))
        self._mb_waited()

    def _mb_waited(self) -> None:
        completed(self._mb_record)

    @property
    def command_execution_status(self) -> Any:
        status = _get_status(self)
        if status == 0:
            completed(self._mb_record)
        return status


_wait = raw.Event.wait


def _unpin(record: Record) -> bool:
    pin, record.pin = record.pin, None
    if pin is not None:
        ledger.unpin(pin)
    return pin is not None


def _wait_for_copy(native: Any, record: Record) -> None:
    """Wait here, where other threads can run, because the native destructor waits with the GIL."""
    marker = Marker(native)
    if process.forked:
        process.keep_forever(native)
    elif lanes.patience.may_wait or marker.finished():
        try:
            _wait(native)
        except _Error:  # a failed copy is over too
            return
        completed(record)
    else:
        lanes.hold_until(marker, native, record.stamp is None or record.stamp[0].runs_alone)


class _RunningCopy:
    """What remains of a released event whose copy may still be running."""

    def __init__(self, native: Any, record: Record) -> None:
        self.native, self.record = native, record

    def __del__(self) -> Interrupt | None:
        try:
            _wait_for_copy(self.native, self.record)
        except KeyboardInterrupt:
            return Interrupt()
        return None


class _CopyRecord(Record):
    __slots__ = ("pin",)


@mirror(raw.NannyEvent)
class NannyEvent(Event):
    __slots__ = ("_mb_running",)
    _mb_running: bool

    _mb_type = record_type("NannyEvent", EVENT, _CopyRecord)

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_running = False  # the user holds this native object, so it is not ours to end
        super()._mb_attach(native, created)
        self._mb_record.pin = None

    def _mb_waited(self) -> None:
        self._mb_running = False
        record = self._mb_record
        if _unpin(record):
            for observer in observers[:]:
                observer.unpinned(record)
        completed(record)

    def _mb_detach(self) -> object:
        native = super()._mb_detach()
        _unpin(self._mb_record)
        running, self._mb_running = self._mb_running, False
        return _RunningCopy(native, self._mb_record) if running and native else native

    def __del__(self) -> Interrupt | None:
        try:
            _unpin(self._mb_record)
            if self._mb_running:
                self._mb_running = False
                _wait_for_copy(self._mb_native, self._mb_record)
        except AttributeError:  # never initialized
            pass
        except KeyboardInterrupt:
            return Interrupt()
        return None


class _UserEventRecord(Record):
    __slots__ = ()

    def vacate(self) -> None:
        lanes.gates.discard(self)


@mirror(raw.UserEvent)
class UserEvent(Event):
    __slots__ = ()
    _mb_type = record_type("UserEvent", EVENT, _UserEventRecord)

    __init__ = constructor(raw.UserEvent)

    def _mb_attach(self, native: Any, created: bool) -> None:
        super()._mb_attach(native, created)
        if not Marker(native).finished():
            lanes.gates.add(self._mb_record)

    def set_status(self, *args: Any, **kwargs: Any) -> None:
        Call("UserEvent.set_status").invoke(raw.UserEvent.set_status, (self, *args), kwargs)
        lanes.gates.discard(self._mb_record)


EventRecord, _NannyRecord = Event._mb_type, NannyEvent._mb_type
_NativeNanny, _get_ward = raw.NannyEvent.cls, raw.NannyEvent.get_ward


def of_command(native: Any, serial: int, stamp: Stamp | None, blocking: bool = False) -> Event:
    """Adopt the event of a command. `serial` is a tick from before it was enqueued."""
    event: Any
    callback: Callable[[Any], object] = dropped if observers else forget
    if type(native) is _NativeNanny:
        pin = ledger.pin_of(_get_ward(native))
        event = new(NannyEvent)
        record = _NannyRecord(event, callback); record.pin = None
        event._mb_record = record; event._mb_native = native; event._mb_running = not blocking
        record.pin = pin; is_new = ledger.pin(pin)
        if observers and is_new:
            record.size = pin[1]
    else:
        event = new(Event)
        record = event._mb_record = EventRecord(event, callback)
        event._mb_native = native
    record.serial = serial
    record.stamp = stamp
    _roll.add(record)
    if len(_roll) > EVENT.peak:
        EVENT.peak = len(_roll)
    if observers:
        notify_born(event, record, True)
    if blocking:
        completed(record)
    return event  # type: ignore[no-any-return]


def wait_for_events(events: Any, /) -> None:
    if type(events) is list and all([type(e) in _OURS and e._mb_native for e in events]):
        waited = events[:]  # another thread may add to the list meanwhile
        try:
            _wait_for_events([event._mb_native for event in waited])
        except Exception:  # tried again below, where the error is explained
            pass
        else:
            for event in waited:
                completed(event._mb_record)
            return
    call = Call("wait_for_events")
    call.invoke(_wait_for_events, (events,), {}, {"events": 0})
    for event in call.operands:
        completed(event._mb_record)


_OURS = frozenset({Event, NannyEvent, UserEvent})
_wait_for_events = raw.wait_for_events
