"""Buffers and sub-buffers."""

from __future__ import annotations

from collections.abc import Callable

import pyopencl as cl

from ...registry import lifecycle
from ...registry.allocations import Allocation
from ...registry.listeners import limits
from ...registry.records import BUFFER, View
from .. import driver
from ..crossing import Call, as_size, explain
from ..driver import native, typed
from ..wrapper import new, record_type, wraps_native
from .contexts import Context
from .memory import MemoryObject, gl_constructor, size_of

_HOST_FLAGS = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.COPY_HOST_PTR


def _sub_buffer(name: str, function: Callable[..., native.Buffer]) -> Callable[..., Buffer]:
    def method(self: Buffer, *args: object, **kwargs: object) -> Buffer:
        call = Call(f"Buffer.{name}")
        parent = self._mb_anchor(call.operation)
        part = call.run(function, (parent.native, *args), kwargs)
        offset = typed(driver.memory_info(part, cl.mem_info.OFFSET), int)
        wrapper = new(Buffer)
        wrapper._mb_hold_part(part, size_of(part), parent, offset)
        lifecycle.adopt(wrapper)
        return wrapper

    return method


@wraps_native(native.Buffer)
class Buffer(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("Buffer", BUFFER, View)

    get_sub_region = _sub_buffer("get_sub_region", driver.get_sub_region)
    __getitem__ = _sub_buffer("__getitem__", driver.get_slice)

    def __init__(
        self,
        context: Context,
        flags: cl.mem_flags,
        size: int = 0,
        hostbuf: object = None,
        properties: object = None,
    ) -> None:
        # Every array operation makes a plain buffer, of which there is nothing to ask the driver.
        is_plain = hostbuf is None and properties is None and type(size) is int and not limits
        if is_plain and type(context) is Context and (parent := context._mb_native) is not None:
            try:
                buffer = native.Buffer(parent, flags, size)
            except cl.Error as error:
                explain(error)
                raise
            allocation = Allocation(size, context._mb_buffer_books)
            self._mb_hold(buffer, driver.memory_address(buffer), size, allocation, None)
            lifecycle.adopt(self)
            return
        call, bits = Call("Buffer"), as_size(flags)
        call.may_warn = hostbuf is not None and not bits & _HOST_FLAGS
        expected = 0 if bits & cl.mem_flags.USE_HOST_PTR else as_size(size) or _length(hostbuf)
        extra = {} if properties is None else {"properties": properties}
        self._mb_create(call, native.Buffer, (context, flags, size, hostbuf), extra, expected)


def _length(host: object) -> int:
    """Return the bytes in a host array, where that is plain to see."""
    return len(host) if isinstance(host, bytes | bytearray) else as_size(getattr(host, "nbytes", 0))


@wraps_native(native.GLBuffer)
class GLBuffer(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("GLBuffer", BUFFER, View)

    __init__ = gl_constructor(native.GLBuffer)
