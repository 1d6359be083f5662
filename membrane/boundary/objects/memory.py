"""What all memory shares, and what buffers, images and pipes do."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from typing import Any, ClassVar

import pyopencl as cl

from ...registry import allocations, background, lifecycle, records, sites, upkeep
from ...registry.allocations import Allocation
from ...registry.listeners import allocating, of_commands, timers, tracing
from ...registry.records import UNKNOWN_CONTEXT, ContextTotal, View
from .. import driver, redzones
from ..crossing import Call, argument, as_size, wrap_callable
from ..driver import native, typed
from ..observing import note_new_memory
from ..redzones import size_of
from ..wrapper import (
    WrapperType,
    classes,
    look_up,
    native_of,
    native_state_of,
    record_type,
    wraps_native,
)
from . import hosts, orphans
from .bindings import Bindable, ParentReference, parent_refs
from .contexts import total_of

_INFO = cl.mem_info


class Memory(Bindable):
    """A wrapper that names a part of an allocation."""

    __slots__ = ("_mb_keep_alive",)
    _mb_type: ClassVar[type[View]]
    _mb_record: View

    def _mb_hold(
        self,
        memory: object,
        address: int,
        size: int,
        allocation: Allocation | None,
        keep_alive: object,
    ) -> None:
        self._mb_binding = None
        self._mb_keep_alive = keep_alive
        self._mb_record = lifecycle.new_view(self._mb_type, self, address, size, allocation)
        self._mb_native = memory

    def _mb_hold_part(
        self, memory: object, size: int, parent: ParentReference, offset: int = 0
    ) -> None:
        """Attach a part of another object, which stays valid as long as `memory` lives."""
        vars(memory)["_mb_parent"] = parent
        address = self._mb_address(memory)
        self._mb_hold(memory, address, size, parent.record.allocation, parent.keep_alive)
        self._mb_record.offset = parent.record.offset + offset

    def _mb_borrow(self, memory: object) -> None:
        super()._mb_borrow(memory)
        state = native_state_of(memory)
        assert state is not None
        self._mb_record.allocation = state.allocation

    def _mb_detach(self) -> object:
        memory, keep_alive, binding = self._mb_native, self._mb_keep_alive, self._mb_binding
        if self._mb_record.survivor is not None and self._mb_mark_released(memory):
            self._mb_record.on_end = partial(_release_when_unused, [memory], self._mb_record)
        self._mb_native = None
        self._mb_keep_alive = None
        if binding is not None:
            binding.parent_ref = None
        return memory, keep_alive


def _release_when_unused(unreleased: list[object], record: View) -> bool:
    """Release a native object that the user still holds, once nothing uses its memory."""
    if record.allocation is not None and record.allocation.counted:
        return False
    while unreleased:  # a deferred task may run twice
        memory = unreleased.pop()
        for cls, release in driver.releases.items():
            # An array from svm_empty points at its allocation, and cannot be told.
            if isinstance(memory, cls) and not hasattr(memory, "__array_interface__"):
                with suppress(cl.Error):
                    release(memory)
    return True


def _get_size(self: MemoryObjectHolder) -> int:
    """Return the size that was asked for. The driver's includes any redzone."""
    if getattr(self, "_mb_native", None) is not None and (size := self._mb_record.size):
        if of_commands:
            self._mb_note_size_read()
        return size
    return size_of(native_of(self, "MemoryObjectHolder.size"))


vars(_get_size)["_mb_takes_natives"] = True
_get_info = wrap_callable(driver.memory_info, "MemoryObjectHolder.get_info")


@wraps_native(native.MemoryObjectHolder, info=(driver.memory_info, _INFO))
class MemoryObjectHolder(Memory, metaclass=WrapperType):
    __slots__ = ()

    size = property(_get_size)

    def _mb_note_size_read(self) -> None:
        """A pooled buffer reports the size of its block, which the program may then use."""

    def get_info(self, param: int, /) -> object:
        value = _get_info(self, param)
        return _get_size(self) if param == _INFO.SIZE else value

    def get_host_array(self, *args: Any, **kwargs: Any) -> object:
        parent_ref = self._mb_parent_ref("MemoryObjectHolder.get_host_array")
        array = driver.get_host_array(typed(parent_ref.native, native.Buffer), *args, **kwargs)
        return hosts.rebased(array, self, parent_ref)


@wraps_native(native.MemoryObject, releasable=True)
class MemoryObject(MemoryObjectHolder):
    __slots__ = ()
    _mb_type = record_type("MemoryObject", records.PIPE, View)  # from_int_ptr gives pipes so
    _mb_is_retainable = True
    _mb_count = staticmethod(driver.memory_count)

    def _mb_expose(self) -> None:
        record = self._mb_record
        # Memory with a keep-alive is a pool's or the host's, and must be free once it is dropped.
        if tracing and not record.exposed and self._mb_keep_alive is None and not record.survivor:
            record.exposed_at = sites.capture()
            parent_ref = self._mb_parent_ref(f"{record.title}.int_ptr")
            record.on_end = background.both(record.on_end, partial(orphans.adopt, parent_ref))
        super()._mb_expose()

    @classmethod
    def _mb_find(cls, address: int) -> MemoryObject | None:
        for kind in (records.BUFFER, records.IMAGE, records.PIPE):
            found: MemoryObject | None = kind.table.find(address)
            if found is not None:
                return found
        return None

    def _mb_attach(self, memory: native.MemoryObject, created: bool) -> None:
        """Attach an object that existed already, and work out whose memory it is."""
        address, size = driver.memory_address(memory), size_of(memory)
        lease = records.POOLED_BUFFER.table.find(address)
        if lease is not None:
            size = vars(memory)["_mb_size"] = lease._mb_record.size
            self._mb_hold(memory, address, size, lease._mb_record.allocation, lease._mb_keep_alive)
            lease._mb_end_aliases_too()
        elif (parent_ref := parent_refs.find(address)) is not None:
            size = vars(memory)["_mb_size"] = parent_ref.record.size
            self._mb_hold(
                memory, address, size, parent_ref.record.allocation, parent_ref.keep_alive
            )
            self._mb_record.offset = parent_ref.record.offset
        elif (parent := self._mb_find_parent(memory)) is not None:
            offset = typed(driver.memory_info(memory, _INFO.OFFSET), int)
            self._mb_hold_part(memory, size, parent._mb_parent_ref("from_int_ptr"), offset)
        else:
            context_total = UNKNOWN_CONTEXT
            with suppress(cl.Error):  # a driver may not give back a context that was dropped
                context_total = total_of(driver.memory_info(memory, _INFO.CONTEXT))
            self._mb_hold_own(memory, context_total)

    def _mb_find_parent(self, memory: native.MemoryObject) -> Memory | None:
        with suppress(cl.Error):  # on Intel, for a buffer on SVM or one whose parent was dropped
            parent = self._mb_query_parent(memory)
            if parent is not None:
                return typed(look_up(classes[type(parent)], parent), Memory)
        return None

    def _mb_query_parent(self, memory: Any) -> object:
        return driver.memory_info(memory, _INFO.ASSOCIATED_MEMOBJECT)

    def _mb_hold_own(
        self, memory: native.MemoryObject, context_total: ContextTotal, redzone: int = 0
    ) -> None:
        """Attach an object that is no part of another, and is `redzone` bytes too large."""
        address, size = driver.memory_address(memory), size_of(memory) - redzone
        if not _uses_host(memory):
            allocation = redzones.allocation(
                memory, size, redzone, context_total.of_kind[self._mb_type.kind]
            )
            self._mb_hold(memory, address, size, allocation, None)
        elif (host := driver.hostbuf(memory)) is None:  # C code made it, and owns the array
            self._mb_hold(memory, address, size, allocations.of_host(address, size), None)
        else:
            # The view keeps the array from being resized or closed, as the native object does.
            keep_alive = memoryview(host)  # type: ignore[arg-type]
            self._mb_hold(memory, address, size, hosts.allocation_of(host), keep_alive)
            self._mb_record.offset = hosts.offset_of(host)

    def _mb_parent_ref(self, operation: str) -> ParentReference:
        parent_ref = super()._mb_parent_ref(operation)
        lease = records.POOLED_BUFFER.table.find(self._mb_record.address)
        if lease is not None:  # what depends on an alias must keep the block out of its pool
            return ParentReference(
                parent_ref.record,
                parent_ref.native,
                (parent_ref.keep_alive, lease._mb_parent_ref(operation)),
            )
        return parent_ref

    def _mb_create(
        self,
        call: Call,
        make: Callable[..., native.MemoryObject],
        args: tuple[object, ...],
        kwargs: dict[str, object],
        expected_size: int,
        redzone: int = 0,
        copied: object = None,
    ) -> ContextTotal:
        """Create and adopt the native object, within the limits. The context comes first.

        `copied` is the host array that it gets a copy of.
        """
        crossed = call.cross(args, kwargs)
        context_total = total_of(argument(crossed, kwargs, 0, "context"))
        upkeep.make_room()
        with allocating(expected_size, context_total) as admitted:
            called = perf_counter_ns()
            memory = call.run(make, crossed, kwargs)
            returned = perf_counter_ns()
            # Only the driver knows the size of a GL object, and how it pads an image.
            if size_of(memory) > expected_size + redzone and not _uses_host(memory):
                admitted.close()
                admitted.enter_context(allocating(size_of(memory), context_total))
            self._mb_hold_own(memory, context_total, redzone)
            lifecycle.adopt(self)
        if timers and copied is not None:
            note_new_memory(self, copied, called, returned)
        return context_total


def _uses_host(memory: native.MemoryObject) -> bool:
    return bool(typed(driver.memory_info(memory, _INFO.FLAGS), int) & cl.mem_flags.USE_HOST_PTR)


def gl_constructor(cls: type[native.MemoryObject]) -> Callable[..., None]:
    def __init__(self: MemoryObject, *args: object, **kwargs: object) -> None:
        self._mb_create(Call(cls.__name__), cls, args, kwargs, 0)

    return __init__


@wraps_native(native.Pipe, info=(driver.pipe_info, cl.pipe_info))
class Pipe(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("Pipe", records.PIPE, View)

    def __init__(self, *args: object, **kwargs: object) -> None:
        size = as_size(argument(args, kwargs, 2, "packet_size"))
        size *= as_size(argument(args, kwargs, 3, "max_packets"))
        self._mb_create(Call("Pipe"), native.Pipe, args, kwargs, size)
