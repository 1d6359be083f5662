"""Allocators, which make memory of a given size on request."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from ...registry import lifecycle, records, upkeep
from ...registry.listeners import allocated, allocating, of_commands
from ...registry.records import UNKNOWN_CONTEXT, ContextTotal
from .. import driver, redzones
from ..crossing import Call, argument, as_size
from ..driver import native
from ..wrapper import Wrapper, WrapperType, new, record_type, wraps_native
from .buffers import Buffer
from .contexts import total_of
from .svm import UNKNOWN_FLAGS, SVMAllocation


class MemorySource(Wrapper, metaclass=WrapperType):
    """An allocator or a pool. One from before the import has no known context."""

    __slots__ = ("_mb_allocator", "_mb_context_total", "_mb_svm_flags")
    _mb_context_total: ContextTotal
    _mb_allocator: object  # of a pool: the native one, which the native pool holds anyway
    _mb_svm_flags: int

    def _mb_attach(self, source: object, created: bool) -> None:
        if not created:
            self._mb_context_total, self._mb_svm_flags = UNKNOWN_CONTEXT, UNKNOWN_FLAGS
            self._mb_allocator = None
        super()._mb_attach(source, created)

    def _mb_with_redzone(self, size: object) -> tuple[object, int]:
        """Return the size to ask the driver for, and the redzone that it includes."""
        redzone = redzones.size_for(as_size(size), self._mb_context_total) if of_commands else 0
        return as_size(size) + redzone if redzone else size, redzone

    def _mb_check_releasable(self, operation: str) -> NoReturn:
        raise TypeError(f"{operation}: {self!r} has no reference in the driver to release")


def source_constructor(cls: type) -> Callable[..., None]:
    def __init__(self: MemorySource, *args: object, **kwargs: object) -> None:
        call = Call(cls.__name__)
        call.may_warn = True  # a pool warns of a deferred allocator
        source = call.invoke(cls, args, kwargs)
        self._mb_context_total = getattr(call.operands[0], "_mb_context_total", UNKNOWN_CONTEXT)
        flags = as_size(argument(args, kwargs, 2, "flags"))
        self._mb_svm_flags = getattr(call.operands[0], "_mb_svm_flags", flags)  # a pool's allocator
        self._mb_allocator = call.natives[0] if isinstance(call.operands[0], MemorySource) else None
        self._mb_attach(source, True)
        lifecycle.adopt(self)

    return __init__


@wraps_native(native.AllocatorBase)
class AllocatorBase(MemorySource):
    __slots__ = ()
    _mb_type = record_type("Allocator", records.HELPER)

    def __call__(self, size: object) -> Buffer | None:
        with allocating(as_size(size), self._mb_context_total):
            size, redzone = self._mb_with_redzone(size)
            memory = Call("AllocatorBase.__call__").invoke(driver.allocate_buffer, (self, size), {})
            if memory is None:
                return None
            buffer = new(Buffer)
            buffer._mb_hold_own(memory, self._mb_total_of(memory), redzone)
            lifecycle.adopt(buffer)
        allocated(buffer, self._mb_context_total)
        return buffer

    def _mb_total_of(self, memory: native.Buffer) -> ContextTotal:
        if self._mb_context_total is UNKNOWN_CONTEXT:
            self._mb_context_total = total_of(driver.memory_info(memory, native.mem_info.CONTEXT))
        return self._mb_context_total


@wraps_native(native.DeferredAllocator)
class DeferredAllocator(AllocatorBase):
    __slots__ = ()
    __init__ = source_constructor(native.DeferredAllocator)


@wraps_native(native.ImmediateAllocator)
class ImmediateAllocator(AllocatorBase):
    __slots__ = ()
    __init__ = source_constructor(native.ImmediateAllocator)


@wraps_native(native.SVMAllocator)
class SVMAllocator(MemorySource):
    __slots__ = ()
    _mb_type = record_type("SVMAllocator", records.HELPER)

    __init__ = source_constructor(native.SVMAllocator)

    def __call__(self, size: object) -> SVMAllocation:
        upkeep.make_room()
        with allocating(as_size(size), self._mb_context_total):
            size, redzone = self._mb_with_redzone(size)
            memory = Call("SVMAllocator.__call__").invoke(driver.allocate_svm, (self, size), {})
            allocation = new(SVMAllocation)
            allocation._mb_hold_own(memory, self._mb_context_total, self._mb_svm_flags, redzone)
            lifecycle.adopt(allocation)
        allocated(allocation, self._mb_context_total)
        return allocation
