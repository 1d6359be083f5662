"""Events. Waiting for one is how membrane learns, at no cost, that work has finished."""

from __future__ import annotations

from sys import getrefcount
from typing import Any

import pyopencl as cl
from numpy import ndarray

from ..registry import lanes, ledger, lifecycle, process
from ..registry.debug import tracing
from ..registry.hooks import observers
from ..registry.lanes import Stamp, busy
from ..registry.lifecycle import Interrupt, dropped, notify_born
from ..registry.records import EVENT, Record
from ..registry.sites import Site, capture
from .crossing import Call
from .mirror import constructor, info_getter, mirror
from .native import raw
from .queues import Marker
from .wrapper import Wrapper, native_of, new, record_type

_Error = cl.Error
_wait, _wait_for_events = raw.Event.wait, raw.wait_for_events
_NativeNanny, _get_ward = raw.NannyEvent.cls, raw.NannyEvent.get_ward
_get_status = info_getter(
    raw.Event.get_info, cl.event_info.COMMAND_EXECUTION_STATUS, "Event.command_execution_status"
)


def completed(serial: int, stamp: Stamp | None) -> None:
    """Note that the command of an event has finished, and with it those before it."""
    if stamp is not None:
        lane, after = stamp
        if lane.in_order and after > lane.done:
            # The serial number was taken before the enqueue. If the clock ticked in between,
            # another thread's command may have a lower stamp and yet be later in the queue.
            tick = after if after == serial + 1 else serial
            if tick > lane.done: lane.done = tick
            if lane.loose or lane.waiting:
                lane.advance(tick)
    if busy:
        lanes.poll()


@mirror(raw.Event, info=(raw.Event.get_info, cl.event_info), releasable=True)
class Event(Wrapper):
    # The record is made on first use: see EventKind.
    __slots__ = ("_mb_made", "_mb_serial", "_mb_stamp", "_mb_token")
    _mb_type = record_type("Event", EVENT)
    _mb_made: Record | Site | None  # until the record is made, the site that it is to have
    _mb_serial: int
    _mb_stamp: Stamp | None
    _mb_token: object

    @property
    def _mb_record(self) -> Record:
        made = self._mb_made
        if not isinstance(made, Record):
            record = self._mb_type(self, dropped)
            record.serial = self._mb_serial
            if made is not None:
                record.site = made
            if self._mb_made is made: self._mb_made = record; EVENT.roll.add(record)
        return self._mb_made  # type: ignore[return-value]

    @_mb_record.setter
    def _mb_record(self, record: Record) -> None:
        self._mb_made, self._mb_serial = record, record.serial

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_stamp = None
        super()._mb_attach(native, created)
        self._mb_token = EVENT.token
        if created:
            lifecycle.publish(self, self._mb_address(native))

    def _mb_expose(self) -> None:
        native = self._mb_native
        if self._mb_record.key is None and native is not None:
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
        self._mb_token = None
        return super()._mb_detach()

    def __hash__(self) -> int:
        self._mb_expose()
        return self._mb_record.address

    def wait(self) -> None:
        _wait(self._mb_native or native_of(self, "Event.wait"))
        self._mb_unpin()
        completed(self._mb_serial, self._mb_stamp)

    def _mb_is_finished(self) -> bool:
        native = self._mb_native
        return native is None or Marker(native).finished()

    def _mb_unpin(self) -> None:
        """Note that the native event has let go of its host array."""

    @property
    def command_execution_status(self) -> Any:
        status = _get_status(self)
        if status == 0:
            completed(self._mb_serial, self._mb_stamp)
        return status


def _wait_for_copy(native: Any, serial: int, stamp: Stamp | None) -> None:
    """Wait here, where other threads can run, because the native destructor waits with the GIL."""
    if process.forked:
        process.keep_forever(native)
    elif lanes.patience.may_wait or Marker(native).finished():
        try:
            _wait(native)
        except _Error:  # a failed copy is over too
            return
        completed(serial, stamp)
    else:
        lanes.hold_until(Marker(native), native, stamp is None or stamp[0].runs_alone)


class _RunningCopy:
    """What remains of a released event whose copy may still be running."""

    def __init__(self, *copy: Any) -> None:
        self.copy = copy

    def __del__(self) -> Interrupt | None:
        try:
            _wait_for_copy(*self.copy)
        except KeyboardInterrupt:
            return Interrupt()
        return None


@mirror(raw.NannyEvent)
class NannyEvent(Event):
    __slots__ = ("_mb_pin", "_mb_running")
    _mb_type = record_type("NannyEvent", EVENT)
    _mb_running: bool

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_running = False  # the user holds this native object, so it is not ours to end
        self._mb_pin = None
        super()._mb_attach(native, created)

    def _mb_unpin(self) -> None:
        pin = self._mb_pin; self._mb_pin = None; self._mb_running = False
        if pin is not None:
            ledger.unpin(pin)
            for observer in observers[:]:
                observer.unpinned(self._mb_record)

    def _mb_detach(self) -> object:
        remains = self._mb_native
        if self._mb_running and remains is not None:
            remains = _RunningCopy(remains, self._mb_serial, self._mb_stamp)
        super()._mb_detach()
        self._mb_unpin()
        return remains

    def __del__(self) -> Interrupt | None:
        try:
            pin = self._mb_pin; self._mb_pin = None
            if pin is not None:
                ledger.unpin(pin)
            if self._mb_running:
                _wait_for_copy(self._mb_native, self._mb_serial, self._mb_stamp)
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


def of_command(
    native: Any, serial: int, stamp: Stamp | None, blocking: bool = False, host: Any = None
) -> Event:
    """Adopt the event of a command. `serial` is a tick from before it was enqueued."""
    is_copy = type(native) is _NativeNanny
    event: Any = new(NannyEvent if is_copy else Event)
    event._mb_native = native
    event._mb_serial = serial
    event._mb_stamp = stamp
    event._mb_made = capture(2) if tracing else None
    pinned = 0
    if is_copy:
        event._mb_pin = None; event._mb_running = not blocking
        host = _get_ward(native) if host is None else host
        is_whole = type(host) is ndarray and host.base is None
        pin = (id(host), host.nbytes) if is_whole else ledger.pin_of(host)
        event._mb_pin = pin; pinned = ledger.pin(pin) and pin[1]
    event._mb_token = EVENT.token
    if getrefcount(EVENT.token) > EVENT.ceiling:
        EVENT.raise_peak()
    if observers:
        record = event._mb_record
        if pinned:
            record.size = pinned
        notify_born(event, record, True)
    if blocking:
        completed(serial, stamp)
    return event  # type: ignore[no-any-return]


def wait_for_events(events: Any, /) -> None:
    waited = None
    if type(events) is list:
        try:
            waited = events[:]  # another thread may add to the list meanwhile
            _wait_for_events([event._mb_native for event in waited])
        except Exception:  # tried again below, where the error is explained
            waited = None
    if waited is None:
        call = Call("wait_for_events")
        call.invoke(_wait_for_events, (events,), {}, {"events": 0})
        waited = call.operands
    for event in reversed(waited):
        completed(event._mb_serial, event._mb_stamp)
