"""Mapped buffers and images."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pyopencl as cl

from ...registry import lifecycle, records
from ...registry.journal import clock
from ...registry.records import View
from ...registry.timelines import Timeline
from .. import driver, errors
from ..commands import SPECS
from ..crossing import argument, as_size
from ..driver import native, typed
from ..enqueue import EnqueueCall
from ..submit import fence
from ..wrapper import Wrapper, WrapperType, look_up, new, record_type, to_wrapper, wraps_native
from . import hosts
from .bindings import ParentReference
from .memory import Memory
from .queues import CommandQueue, WeakQueue, marker_for

_UNMAP = SPECS["MemoryMap.release"]


@wraps_native(native.MemoryMap)
class MemoryMap(Memory, metaclass=WrapperType):
    __slots__ = ("_mb_queue", "_mb_unmap_flags", "_mb_unmapped")
    _mb_type = record_type("MemoryMap", records.HELPER, View)
    _mb_queue: object  # the native queue, which the native map holds anyway

    def _mb_attach(self, mapped: native.MemoryMap, created: bool) -> None:
        """Attach a map from before the import, of which nothing is known."""
        self._mb_queue, self._mb_unmap_flags = None, 0
        self._mb_hold(mapped, id(mapped), 0, None, None)

    def release(self, queue: object = None, wait_for: object = None) -> object:
        record = self._mb_record
        if self._mb_native is None:
            raise errors.double_release(record)
        if queue is None and self._mb_queue is not None:
            queue = look_up(CommandQueue, self._mb_queue)
        if len(record.owners) > 1:  # it stays mapped for the others
            event = (
                None if queue is None else marker_for("MemoryMap.release", self, queue, wait_for)
            )
            lifecycle.release(self)
            return event
        call = EnqueueCall("MemoryMap.release", _UNMAP, (self, queue, wait_for), {})
        try:
            return self._mb_unmap(call)
        except BaseException:
            if call.results:
                lifecycle.release_all(self)
            elif vars(record).get("unmapping") == id(call):
                del vars(record)["unmapping"]
            raise

    def _mb_unmap(self, call: EnqueueCall) -> object:
        record = self._mb_record
        if vars(record).setdefault("unmapping", id(call)) != id(call):
            raise errors.double_release(record)
        event = call.enqueue(driver.unmap)
        lifecycle.release_all(self)
        return to_wrapper(event, call.operation)  # native, if its queue is unknown

    def _mb_release(self) -> None:
        self.release()

    def _mb_detach(self) -> object:
        if self._mb_native is not None:
            # As in pyopencl, the array keeps its buffer, so that a late read does not crash.
            self._mb_unmapped = self._mb_native
        remains = (
            Wrapper._mb_detach(self),
            self._mb_keep_alive,
            self._mb_queue,
            self._mb_record.on_end,
        )
        self._mb_keep_alive = self._mb_queue = self._mb_record.on_end = None
        return remains


def _fence_the_unmap(
    timeline: Timeline, queue: object, address: int, parent: ParentReference
) -> bool:
    """Fence the unmap that pyopencl enqueues for a dropped map, whose event nobody has."""
    tick = next(clock)
    marker = typed(timeline.handle, WeakQueue).marker(driver.queue_at(address))
    if marker is not None and parent.record.allocation is not None:
        fence(timeline, tick, marker, [parent.keep_alive], [parent.record.allocation])
    return True


def mapping(name: str, function: Callable[..., object]) -> Callable[..., object]:
    """Return the checked form of enqueue_map_buffer or enqueue_map_image."""
    spec = SPECS[name]

    def checked(*args: object, **kwargs: object) -> object:
        queue = to_wrapper(argument(args, kwargs, 0, "queue"), name)
        memory = to_wrapper(argument(args, kwargs, 1, spec.names[1]), name)
        flags = as_size(argument(args, kwargs, 2, "flags"))
        offset = as_size(argument(args, kwargs, 3, "offset"))  # 0 for an image, which has an origin
        call = EnqueueCall(name, spec, args, kwargs)
        parent = memory._mb_parent_ref(name) if isinstance(memory, Memory) else None
        event = call.enqueue(function)
        assert parent is not None  # or pyopencl would have refused
        array, _, *pitches = call.results[0]
        mapped = new(MemoryMap)
        mapped._mb_queue = native_queue = argument(call.args, kwargs, 0, "queue")
        writes = flags & ~cl.map_flags.READ
        mapped._mb_unmap_flags = writes and cl.map_flags.WRITE_INVALIDATE_REGION
        mapped._mb_hold_part(array.base, array.nbytes, parent, offset)
        if parent.keep_alive is not None:
            ends = queue._mb_timeline, native_queue, queue._mb_record.address
            mapped._mb_record.on_end = partial(_fence_the_unmap, *ends, parent)
        lifecycle.adopt(mapped)
        return hosts.rebased(array, mapped), event, *pitches

    return checked
