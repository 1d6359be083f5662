"""Command queues, and the markers that membrane enqueues on them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyopencl as cl

from ..registry import lanes, records
from ..registry.lanes import Fencer, Lane, Stamp
from ..registry.records import Record, clock
from ..registry.storage import Storage, finish
from .contexts import account_of
from .crossing import Call
from .mirror import constructor, info_getter, mirror
from .native import raw
from .wrapper import Wrapper, native_of, record_type

_Queue = raw.CommandQueue
_INFO = cl.command_queue_info
_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
_Error = cl.Error

_get_context = info_getter(_Queue.get_info, _INFO.CONTEXT, "CommandQueue.context")
_get_device = info_getter(_Queue.get_info, _INFO.DEVICE, "CommandQueue.device")


class Marker:
    """A native event that is only polled."""

    __slots__ = ("native",)

    def __init__(self, native: Any) -> None:
        self.native = native

    def finished(self) -> bool:
        return bool(raw.Event.get_info(self.native, _STATUS) <= 0)  # negative: it failed

    def push(self) -> None:
        try:
            raw.Event.wait(self.native)
        except _Error:
            pass


def _enqueue_marker(native: Any, address: int, enqueue: Any, flush: bool) -> Marker | None:
    try:
        if "_mb_finalized" in vars(native):  # using this one would warn
            native = _Queue.from_int_ptr(address)
        marker = Marker(enqueue(native))
        if flush:
            _Queue.flush(native)
    except _Error:  # what waits for it then stays until the program next waits on this queue
        return None
    return marker


class _QueueRecord(Record):
    __slots__ = ()

    lane: Lane | None = None

    def vacate(self) -> None:
        if self.lane is not None:
            self.lane.close(self.serial)


@mirror(_Queue, info=(_Queue.get_info, _INFO), releasable=True)
class CommandQueue(Wrapper):
    __slots__ = ("_mb_context", "_mb_device", "_mb_lane", "_mb_marker", "_mb_open")
    _mb_type = record_type("CommandQueue", records.QUEUE, _QueueRecord)
    _mb_lane: Lane
    _mb_open: Any  # the native queue, or None if it was released or its `with` block has ended
    _mb_context: Record | None
    _mb_device: Any
    _mb_marker: Any

    __init__ = constructor(_Queue)

    def _mb_attach(self, native: Any, created: bool) -> None:
        device = _Queue.get_info(native, _INFO.DEVICE)
        platform = raw.Device.get_info(device, cl.device_info.PLATFORM)
        version = raw.Device.get_info(device, cl.device_info.VERSION)
        is_old = version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
        self._mb_marker = raw._enqueue_marker if is_old else raw._enqueue_marker_with_wait_list
        self._mb_open = None if "_mb_finalized" in vars(native) else native
        self._mb_context = self._mb_device = None
        lane = self._mb_lane = lanes.lane_of(self._mb_address(native))
        lane.account = account_of(_Queue.get_info(native, _INFO.CONTEXT))
        lane.in_order = not _Queue.get_info(native, _INFO.PROPERTIES) & _OUT_OF_ORDER
        # Oclgrind runs a queue inside clFlush, which spins for ever on an unset user event.
        lane.runs_alone = raw.Platform.get_info(platform, cl.platform_info.NAME) != "Oclgrind"
        super()._mb_attach(native, created)
        record: Any = self._mb_record
        record.lane = lane
        lane.fencers[record.serial] = self._mb_fencer(native)

    def _mb_fencer(self, native: Any) -> Fencer:
        address, flush = self._mb_record.address, self._mb_lane.runs_alone
        return partial(_enqueue_marker, native, address, self._mb_marker, flush)

    def _mb_guard(self, storages: Iterable[Storage], stamp: Stamp, native: Any) -> None:
        """Stamp the memory that a command just enqueued on `native` uses."""
        finish(storages, stamp)
        lane, tick = stamp
        if not lane.fencers:  # another thread released this queue meanwhile
            lane.cover(tick, self._mb_fencer(native))
            lane.watch()

    def _mb_detach(self) -> object:
        self._mb_open = self._mb_device = None
        return super()._mb_detach()

    def _finalize(self) -> None:
        native = native_of(self, "CommandQueue.__exit__")
        native._mb_finalized = True
        self._mb_open = None
        _Queue._finalize(native)

    def finish(self) -> None:
        native, tick = self._mb_open, next(clock)
        if native is None:  # pyopencl does not wait after the `with` block, so nothing is learnt
            _Queue.finish(native_of(self, "CommandQueue.finish"))
            return
        _Queue.finish(native)
        self._mb_lane.advance(tick)
        if lanes.busy:
            lanes.poll()

    @property
    def int_ptr(self) -> Any:
        return Call("CommandQueue.int_ptr").invoke(_Queue.int_ptr, (self,), {})

    @property
    def context(self) -> Any:
        record = self._mb_context
        if record is not None and record.owners and self._mb_native is not None:
            context = record()
            if context is not None:
                return context
        context = _get_context(self)
        self._mb_context = context._mb_record
        return context

    @property
    def device(self) -> Any:
        device = self._mb_device
        if device is None:
            # Arrays ask for this in every operation, and often nobody else holds the wrapper.
            # A root device is never freed, so holding it prolongs nothing.
            device = _get_device(self)
            if device._mb_root and not vars(device) and self._mb_native is not None:
                self._mb_device = device
        return device
