"""Shared virtual memory: allocations, and the tags that name a part of one."""

from __future__ import annotations

import weakref
from types import CellType, FunctionType
from typing import ClassVar, NoReturn

import pyopencl as cl

from ...registry import lifecycle, records, upkeep
from ...registry.allocations import UNCOUNTED, Allocation
from ...registry.journal import clock
from ...registry.listeners import allocated, allocating, of_commands
from ...registry.records import UNKNOWN_CONTEXT, ContextTotal, View
from ...registry.timelines import Timeline
from .. import driver, errors, redzones
from ..crossing import Call, argument, as_size, wrap_result
from ..driver import native, typed
from ..wrapper import (
    Wrapper,
    WrapperType,
    create,
    native_of,
    new,
    record_type,
    to_wrapper,
    wraps_native,
)
from . import hosts
from .bindings import Binding, ParentReference
from .contexts import total_of
from .memory import Memory
from .queues import CommandQueue, marker_for, timeline_of

FINE_GRAINED: int = getattr(cl.svm_mem_flags, "SVM_FINE_GRAIN_BUFFER", 0)
ATOMICS: int = getattr(cl.svm_mem_flags, "SVM_ATOMICS", 0)
UNKNOWN_FLAGS = FINE_GRAINED | ATOMICS  # for SVM from elsewhere: this kind has the fewest rules


def _size_of(pointer: native.SVMPointer) -> int:
    """Return the size that was asked for. The driver's includes any redzone."""
    return getattr(pointer, "_mb_size", None) or driver.svm_size(pointer)


@wraps_native(native.SVMPointer)
class SVMPointer(Memory, metaclass=WrapperType):
    __slots__ = ()

    def _mb_flags(self) -> int:
        """Return the flags of its allocation, which no query gives."""
        return UNKNOWN_FLAGS

    @staticmethod
    def _mb_address(pointer: native.SVMPointer) -> int:
        # pyopencl leaves the pointer of an empty allocation uninitialized.
        return driver.svm_address(pointer) if driver.svm_size(pointer) else 0

    @property
    def svm_ptr(self) -> int:
        self._mb_expose()
        return driver.svm_address(native_of(self, "SVMPointer.svm_ptr"))

    @property
    def size(self) -> int:
        return _size_of(native_of(self, "SVMPointer.size"))

    @property
    def buf(self) -> object:
        base = hosts.DeviceArrayBase(self, self._mb_parent_ref("SVMPointer.buf"))
        pointer = native_of(self, "SVMPointer.buf")
        return hosts.rebased(driver.svm_array(pointer)[: _size_of(pointer)], base)


class OwnedSVM(SVMPointer):
    """SVM that pyopencl frees: on the queue that it is bound to, and without one at once."""

    __slots__ = ()
    _mb_queue_binding: ClassVar[driver.QueueBindingCalls]

    def _mb_bound_timeline(self) -> Timeline | None:
        queue = self._mb_native and self._mb_queue_binding.queue(self._mb_native)
        return None if queue is None else timeline_of(typed(queue, native.CommandQueue))

    def bind_to_queue(self, queue: object, /) -> None:
        old, operation = self._mb_bound_timeline(), f"{type(self).__name__}.bind_to_queue"
        Call(operation).invoke(self._mb_queue_binding.bind, (self, queue), {})
        if of_commands:  # pyopencl has ordered the queues by markers, which listeners do not see
            earlier = None if old is None or old.handle.is_gone() else old.handle.record()
            is_open = isinstance(earlier, CommandQueue) and not earlier._mb_has_ended
            waits = [marker_for(operation, self, earlier, None)] if is_open else None
            marker_for(operation, self, queue, waits)

    def unbind_from_queue(self) -> None:
        old, tick = self._mb_bound_timeline(), next(clock)
        self._mb_queue_binding.unbind(native_of(self, f"{type(self).__name__}.unbind_from_queue"))
        if old is not None:  # pyopencl has finished that queue
            upkeep.queue_finished(old, tick)


@wraps_native(native.SVMAllocation, releasable=True)
class SVMAllocation(OwnedSVM):
    __slots__ = ("_mb_svm_flags", "_mb_viewed")
    _mb_queue_binding = driver.svm_binding
    _mb_type = record_type("SVMAllocation", records.SVM, View)

    def __init__(self, *args: object, **kwargs: object) -> None:
        call = Call("SVMAllocation")
        crossed = call.cross(args, kwargs)
        context_total = total_of(argument(crossed, kwargs, 0, "context"))
        upkeep.make_room()
        size = as_size(argument(crossed, kwargs, 1, "size"))
        redzone = redzones.size_for(size, context_total) if of_commands else 0
        if redzone and len(crossed) > 1:
            crossed[1] = size + redzone
        elif redzone:
            kwargs["size"] = size + redzone
        with allocating(size, context_total):
            memory = call.run(native.SVMAllocation, crossed, kwargs)
            self._mb_hold_own(
                memory, context_total, as_size(argument(args, kwargs, 3, "flags")), redzone
            )
            lifecycle.adopt(self)
        allocated(self, context_total)

    def _mb_flags(self) -> int:
        return self._mb_svm_flags

    def _mb_hold_own(
        self,
        memory: native.SVMAllocation,
        context_total: ContextTotal,
        flags: int,
        redzone: int = 0,
    ) -> None:
        size, self._mb_svm_flags = driver.svm_size(memory) - redzone, flags
        allocation = redzones.allocation(memory, size, redzone, context_total.of_kind[records.SVM])
        self._mb_hold(memory, self._mb_address(memory), size, allocation, memory)

    def _mb_attach(self, memory: native.SVMAllocation, created: bool) -> None:
        self._mb_hold_own(memory, UNKNOWN_CONTEXT, UNKNOWN_FLAGS)

    def _mb_detach(self) -> object:
        # Arrays from svm_empty hold the wrapper, and nothing else.
        if "__array_interface__" in vars(self) and self._mb_native is not None:
            self._mb_viewed = ParentReference(self._mb_record, self._mb_native, self._mb_keep_alive)
        return super()._mb_detach()

    def enqueue_release(self, queue: object = None, wait_for: object = None) -> object:
        # A marker stands in for clEnqueueSVMFree, which knows nothing of other queues or of views.
        if self._mb_native is None:
            raise errors.double_release(self._mb_record)
        operation = "SVMAllocation.enqueue_release"
        memory = native_of(self, operation)
        queue = queue or wrap_result(driver.svm_binding.queue(memory))
        if queue is None:  # pyopencl raises its own error
            return driver.svm_enqueue_release(memory)
        event = marker_for(operation, self, queue, wait_for)
        self._mb_release()
        return event


class _HostMemory(Memory):
    """Stands in as the owner of a tagged array that is no part of a known allocation."""

    __slots__ = ()
    _mb_type = record_type("SVM", records.HELPER, View)

    def _mb_attach(self, tag: native.SVMPointer, created: bool) -> None:
        size, root = driver.svm_size(tag), hosts.root_of(driver.tagged_memory(tag))
        self._mb_hold(tag, id(tag), size, Allocation(size, UNCOUNTED), tag)
        # An array that takes no weak reference is assumed to be alive.
        self._mb_record.survivor = weakref.ref(root) if type(root).__weakrefoffset__ else object


def owner_of(array: object) -> Memory | None:
    """Return the SVM allocation that an array is a view of, or None."""
    root = to_wrapper(hosts.root_of(array), "SVM")
    if isinstance(root, SVM):
        return root._mb_owner
    return root if isinstance(root, SVMPointer) else None


@wraps_native(native.SVM)
class SVM(SVMPointer):
    # A tag has no life of its own. It takes its record and keep-alive from the memory's owner, so
    # that a kernel which names it depends on the owner, and not on the tag.
    __slots__ = ("_mb_owner", "_mb_tag")
    _mb_type = _HostMemory._mb_type
    _mb_owner: Memory

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._mb_attach(Call("SVM").run(native.SVM, args, kwargs), True)

    def _mb_attach(self, tag: native.SVMPointer, created: bool) -> None:
        self._mb_tag = tag
        self._mb_owner = owner_of(driver.tagged_memory(tag)) or create(_HostMemory, tag)

    @classmethod
    def _mb_wrap(cls, tag: native.SVMPointer) -> Wrapper:  # type: ignore[override]
        wrapper = new(cls)
        wrapper._mb_attach(tag, False)
        return wrapper

    @property
    def _mb_native(self) -> object:  # type: ignore[override]
        return None if self._mb_owner._mb_native is None else self._mb_tag

    @property
    def _mb_record(self) -> View:  # type: ignore[override]
        return self._mb_owner._mb_record

    @property
    def _mb_keep_alive(self) -> object:  # type: ignore[override]
        return self._mb_owner._mb_keep_alive

    @property
    def _mb_binding(self) -> Binding | None:  # type: ignore[override]
        return self._mb_owner._mb_binding

    def _mb_offset(self) -> int:
        if isinstance(self._mb_owner, _HostMemory):
            return 0
        return driver.svm_address(self._mb_tag) - self._mb_record.address

    def _mb_size(self) -> int:
        return driver.svm_size(self._mb_tag)

    def _mb_flags(self) -> int:
        owner = self._mb_owner
        return owner._mb_flags() if isinstance(owner, SVMPointer) else UNKNOWN_FLAGS

    def _mb_host(self) -> object:
        is_host = isinstance(self._mb_owner, _HostMemory)
        return driver.tagged_memory(self._mb_tag) if is_host else None

    def _mb_parent_ref(self, operation: str) -> ParentReference:
        return self._mb_owner._mb_parent_ref(operation)

    def _mb_bind(self) -> Binding:
        return self._mb_owner._mb_bind()

    def _mb_prepare(self, timeline: Timeline | None) -> None:
        self._mb_owner._mb_prepare(timeline)

    def _mb_described(self) -> None:
        return None

    def _mb_expose(self) -> None:
        pass

    def _mb_lend(self, tag: object) -> None:
        pass

    def _mb_check_releasable(self, operation: str) -> NoReturn:
        raise TypeError(f"{operation}: an SVM tag owns nothing; release the allocation behind it")


def rebuilt_subclass(old: type) -> type:
    """Return pyopencl's own subclass of SVMAllocation, derived from the wrapper class instead."""
    cell, init = CellType(), vars(old)["__init__"]
    rebuilt = FunctionType(init.__code__, init.__globals__, None, init.__defaults__, (cell,))
    rebuilt.__kwdefaults__ = init.__kwdefaults__
    members = {"__init__": rebuilt, "__module__": old.__module__, "__doc__": old.__doc__}
    cell.cell_contents = cls = WrapperType(old.__name__, (SVMAllocation,), members)
    return cls
