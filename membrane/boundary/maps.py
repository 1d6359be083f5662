"""Mapped buffers and images."""

from __future__ import annotations

from typing import Any

from ..registry import errors, lifecycle, records
from ..registry.lifecycle import Interrupt
from ..registry.records import clock
from . import events
from .commands import enqueue, is_blocking
from .crossing import Call, argument
from .memory import Stored
from .mirror import mirror
from .native import raw
from .queues import CommandQueue
from .views import rebased
from .wrapper import Wrapper, create, look_up, record_type, to_wrapper

_UNMAP = {"wait_for": 2}


@mirror(raw.MemoryMap)
class MemoryMap(Stored):
    __slots__ = ("_mb_queue", "_mb_unmapped", "_mb_unmapping")
    _mb_type = record_type("MemoryMap", records.HELPER)
    _mb_address = staticmethod(id)  # type: ignore[assignment]
    _mb_device_memory = True
    _mb_queue: Any  # the native queue, which the native map holds anyway
    _mb_unmapping: bool

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_queue, self._mb_unmapping = None, False
        super()._mb_attach(native, created)

    def _mb_borrow(self, native: Any) -> None:
        Wrapper._mb_borrow(self, native)  # its release is the unmap, which is not put off

    def release(self, queue: Any = None, wait_for: Any = None) -> Any:
        if self._mb_native is None:
            raise errors.double_release(self._mb_record)
        if queue is None and self._mb_queue is not None:
            queue = look_up(CommandQueue, self._mb_queue)
        call = Call("MemoryMap.release", queue)
        args = call.cross((self, queue, wait_for), {}, _UNMAP)
        taken = self._mb_unmapping; self._mb_unmapping = True
        if taken:
            raise errors.double_release(self._mb_record)
        before = next(clock)
        try:
            native = call.run(raw.MemoryMap.release, args, {})
        except Exception:
            self._mb_unmapping = False
            raise
        stamp = call.stamp() if call.queue else None  # unknown for a map from before the import
        lifecycle.release_if_live(self, every_owner=True)
        return events.of_command(native, before, stamp)

    def _mb_detach(self) -> object:
        # As in pyopencl, the array keeps its buffer, so that a late read does not crash.
        self._mb_unmapped = self._mb_native or getattr(self, "_mb_unmapped", None)
        queue, self._mb_queue = self._mb_queue, None
        return super()._mb_detach(), queue

    def __del__(self) -> Interrupt | None:
        # The native destructor would unmap too, but unseen, and after the host array has gone.
        queue = getattr(self, "_mb_queue", None)
        if queue is not None and not self._mb_unmapping:
            try:
                self.release()
            except KeyboardInterrupt:
                return Interrupt()
        return None


def mapping(function: Any, operation: str, target: str, wait_for_at: int) -> Any:
    """Return a checked form of enqueue_map_buffer or enqueue_map_image."""
    lists = {"wait_for": wait_for_at}

    def guarded(*args: Any, **kwargs: Any) -> Any:
        call = Call(operation, argument(args, kwargs, 0, "queue"))
        memory = to_wrapper(argument(args, kwargs, 1, target), operation)
        (array, event, *pitches), serial, stamp = enqueue(call, function, args, kwargs, lists)
        assert call.queue is not None
        mapped = create(MemoryMap, array.base)
        mapped._mb_storage = memory._mb_share(call)
        mapped._mb_queue = call.queue[1]
        event = events.of_command(event, serial, stamp, is_blocking(args, kwargs, wait_for_at + 1))
        return rebased(array, mapped), event, *pitches

    guarded._mb_lists = lists  # type: ignore[attr-defined]
    return guarded
