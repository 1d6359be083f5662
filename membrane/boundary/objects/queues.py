"""Command queues, and what their timelines ask of the driver."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from ...registry import accounting, background, backlog, lifecycle, records, upkeep
from ...registry.backlog import WAIT
from ...registry.journal import Table, clock, journal
from ...registry.listeners import observers, timing_queues
from ...registry.records import UNKNOWN_CONTEXT, Record
from ...registry.timelines import Checkpoint, Timeline
from .. import driver
from ..commands import SPECS
from ..crossing import Call, info_getter, wrap_callable
from ..driver import native, typed
from ..enqueue import EnqueueCall
from ..observing import observed
from ..wrapper import Wrapper, WrapperType, native_of, record_type, wraps_native
from .contexts import Context, Device, total_of

_INFO = cl.command_queue_info
_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_PROPERTIES_ARRAY = 0x1098  # pyopencl has a name for it only if it was built for OpenCL 3
_QUEUED = cl.command_execution_status.QUEUED

_get_context = info_getter(driver.queue_info, _INFO.CONTEXT, "CommandQueue.context")
_get_device = info_getter(driver.queue_info, _INFO.DEVICE, "CommandQueue.device")

# By address, so that a queue's next wrapper carries on.
_timelines: Table[Timeline] = Table()


class WeakQueue:
    """The `QueueHandle` of a timeline."""

    status = staticmethod(driver.status)
    status_without_gil = staticmethod(driver.status_without_gil)

    def __init__(self, queue: native.CommandQueue, record: Record) -> None:
        device = typed(driver.queue_info(queue, _INFO.DEVICE), native.Device)
        self.record, self.is_shared = record, False
        self.given_properties: object = None
        self.is_timed = bool(typed(driver.queue_info(queue, _INFO.PROPERTIES), int) & _PROFILING)
        # Giving up the GIL is slow while other threads are busy.
        self._query_may_wait = driver.platform_name(device) == "rusticl"
        self._marker: Callable[[native.CommandQueue], native.Event] = (
            native._enqueue_marker
            if driver.version_of(device) < (1, 2)
            else native._enqueue_marker_with_wait_list
        )
        # Oclgrind is not thread-safe, and runs a queue only inside blocking calls and clFlush,
        # which spins for ever on an unset user event.
        self._runs_alone = not driver.is_oclgrind(device)
        if not self._runs_alone:
            background.forbid()

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The wrapper holds it, since an event can keep its queue and its context alive."""
        return getattr(self.record(), "_mb_checkpoint", None)

    @checkpoint.setter
    def checkpoint(self, checkpoint: Checkpoint | None) -> None:
        wrapper = self.record()
        if wrapper is not None and wrapper._mb_native is not None:
            wrapper._mb_checkpoint = checkpoint

    def status_politely(self, event: native.Event, /) -> int:
        return driver.status_without_gil(event) if self._query_may_wait else driver.status(event)

    def is_gone(self) -> bool:
        return getattr(self.record(), "_mb_native", None) is None

    def native_queue(self) -> native.CommandQueue | None:
        """Return a native object of its own, since the wrapper's may warn when it is used."""
        wrapper = self.record()
        held = None if wrapper is None else wrapper._mb_native
        return None if held is None else driver.queue_at(self.record.address)

    def marker(self, queue: native.CommandQueue | None = None) -> native.Event | None:
        queue = queue or self.native_queue()
        with suppress(cl.Error):
            return None if queue is None else self._marker(queue)
        return None

    def flush_for(self, event: native.Event, may_wait: bool) -> None:
        status = driver.status if may_wait else driver.status_without_gil
        is_needed = status(event) == _QUEUED if self._runs_alone else may_wait
        # If the queue is gone, its release has flushed it.
        queue = self.native_queue() if is_needed else None
        if queue is not None:
            with suppress(cl.Error):
                driver.flush(queue)


def _with_profiling(properties: Any) -> Any:
    """Return a queue's properties with profiling on, or None if it is on or they are not valid."""
    if isinstance(properties, int | np.integer):
        return None if properties & _PROFILING else int(properties) | _PROFILING
    if not isinstance(properties, list | tuple) or not all(isinstance(x, int) for x in properties):
        return None
    keys = [*properties[::2]]
    if _INFO.PROPERTIES not in keys:
        return [_INFO.PROPERTIES, _PROFILING, *properties]
    at = 2 * keys.index(_INFO.PROPERTIES) + 1
    bits = _with_profiling(properties[at]) if at < len(properties) else None
    return None if bits is None else [*properties[:at], bits, *properties[at + 1 :]]


def _get_info(queue: native.CommandQueue, param: Any) -> object:
    """Answer as if membrane had not turned profiling on."""
    value = driver.queue_info(queue, param)
    timeline = timeline_of(queue) if param in (_INFO.PROPERTIES, _PROPERTIES_ARRAY) else None
    if timeline is None or (given := timeline.handle.given_properties) is None:
        return value
    if param == _INFO.PROPERTIES:
        return typed(value, int) & ~_PROFILING
    return driver.queue_info(driver.new_queue_like(queue, given), param)


@wraps_native(native.CommandQueue, info=(_get_info, _INFO), releasable=True)
class CommandQueue(Wrapper, metaclass=WrapperType):
    __slots__ = (
        "_mb_checkpoint", "_mb_context", "_mb_context_total", "_mb_device", "_mb_has_ended",
        "_mb_parents", "_mb_timeline",
    )  # fmt: skip
    _mb_type = record_type("CommandQueue", records.QUEUE)
    _mb_native: native.CommandQueue | None
    _mb_timeline: Timeline
    _mb_parents: tuple[object, ...]

    get_info = wrap_callable(_get_info, "CommandQueue.get_info")

    def __init__(self, *args: object, **kwargs: object) -> None:
        call = Call("CommandQueue")
        given = args[2] if len(args) > 2 else kwargs.get("properties", 0)
        if observers:
            backlog.sweep()  # its events may be keeping an earlier context alive
        timed = _with_profiling(given) if timing_queues else None
        if timed is not None and len(args) > 2:
            args = *args[:2], timed, *args[3:]
        elif timed is not None:
            kwargs["properties"] = timed
        self._mb_attach(call.invoke(native.CommandQueue, args, kwargs), True)
        if timed is not None:
            self._mb_timeline.handle.given_properties = copy(given)
        # Some drivers cannot give a context or sub-device back once the program's last reference
        # is gone. pyopencl's queue keeps them too, from their first use on.
        self._mb_parents = tuple(call.natives)
        lifecycle.adopt(self)

    def _mb_attach(self, queue: native.CommandQueue, created: bool) -> None:
        self._mb_has_ended = "_mb_has_ended" in vars(queue)
        self._mb_context: Record | None = None
        self._mb_device: Device | None = None
        self._mb_parents = ()
        self._mb_checkpoint: Checkpoint | None = None
        self._mb_context_total = UNKNOWN_CONTEXT
        with suppress(cl.Error):
            self._mb_context_total = total_of(driver.queue_info(queue, _INFO.CONTEXT))
        super()._mb_attach(queue, created)
        handle, address = WeakQueue(queue, self._mb_record), self._mb_record.address
        if created:
            _timelines.data.pop(address, None)
        timeline = self._mb_timeline = _timelines.claim(address, Timeline(handle))
        handle.given_properties = timeline.handle.given_properties
        handle.is_shared, timeline.handle = timeline.handle.is_shared, handle
        self._mb_record.on_end = partial(upkeep.queue_ended, timeline)
        timeline.in_order = (
            not typed(driver.queue_info(queue, _INFO.PROPERTIES), int) & _OUT_OF_ORDER
        )

    def _mb_detach(self) -> object:
        remains = super()._mb_detach(), self._mb_parents, self._mb_checkpoint
        self._mb_device, self._mb_checkpoint, self._mb_parents = None, None, ()
        return remains

    def _mb_borrow(self, queue: native.CommandQueue) -> None:
        super()._mb_borrow(queue)
        vars(queue)["_mb_order"] = self._mb_timeline  # to outlast passing wrappers

    def _mb_expose(self) -> None:
        self._mb_timeline.handle.is_shared = True

    def _finalize(self) -> None:
        queue = native_of(self, "CommandQueue.__exit__")
        self._mb_has_ended = vars(queue)["_mb_has_ended"] = True
        driver.finalize_queue(queue)

    def finish(self) -> None:
        queue = native_of(self, "CommandQueue.finish")
        if journal:
            accounting.catch_up()
        tick, has_ended = next(clock), self._mb_has_ended
        with observed(WAIT, "finish", self._mb_timeline):
            driver.finish(queue)
            if not has_ended:  # after its `with` block pyopencl does not wait
                upkeep.queue_finished(self._mb_timeline, tick)

    @property
    def int_ptr(self) -> int:
        self._mb_expose()
        return Call("CommandQueue.int_ptr").invoke(driver.queue_address, (self,), {})

    @property
    def context(self) -> Context:
        record = self._mb_context
        context: Context | None = None if record is None else record()
        if context is None or context._mb_native is None or self._mb_native is None:
            context = _get_context(self)
            self._mb_context = context._mb_record
            self._mb_parents = self._mb_parents or (context._mb_native,)
        return context

    @property
    def device(self) -> Device:
        device = self._mb_device
        if device is None:
            # Arrays ask for this in every operation, and often nobody else holds the wrapper.
            # A root device is never freed, so holding it prolongs nothing.
            device = _get_device(self)
            if device._mb_is_root and not vars(device) and self._mb_native is not None:
                self._mb_device = device
        return device


def timeline_of(queue: native.CommandQueue) -> Timeline | None:
    """Return None if membrane knows of no work on that queue."""
    return _timelines.find(driver.queue_address(queue))


def marker_for(operation: str, memory: Wrapper, queue: object, wait_for: object) -> object:
    """Enqueue a marker that counts as a use of `memory`, and return its event."""
    call = EnqueueCall(operation, SPECS["_enqueue_marker_with_wait_list"], (queue, wait_for), {})
    call.take(memory)
    return call.enqueue(native._enqueue_marker_with_wait_list)
