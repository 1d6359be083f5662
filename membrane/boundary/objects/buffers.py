"""Buffers and sub-buffers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pyopencl as cl

from ...registry import lifecycle
from ...registry.allocations import Allocation
from ...registry.lifecycle import adopt_with_allocation
from ...registry.listeners import allocated, of_commands, of_limits
from ...registry.records import BUFFER, View
from .. import driver, redzones
from ..crossing import Call, argument, as_size
from ..driver import memory_address, native, typed
from ..redzones import size_of
from ..refused import on_error
from ..wrapper import new, record_type, to_wrapper, wraps_native
from . import hosts
from .contexts import Context
from .memory import MemoryObject, gl_constructor

_HOST_FLAGS = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.COPY_HOST_PTR


def _sub_buffer(name: str, function: Callable[..., native.Buffer]) -> Callable[..., Buffer]:
    def method(self: Buffer, *args: object, **kwargs: object) -> Buffer:
        call = Call(f"Buffer.{name}")
        parent = self._mb_parent_ref(call.operation)
        whole, record = typed(parent.native, native.Buffer), parent.record
        if record.allocation is not None and record.allocation.redzone:
            if args and isinstance(args[0], slice):
                args = slice(*args[0].indices(record.size)), *args[1:]
            origin, size = argument(args, kwargs, 0, "origin"), argument(args, kwargs, 1, "size")
            if as_size(origin) + as_size(size) > record.allocation.size:
                whole = redzones.stand_in(whole)
        try:
            part = function(whole, *args, **kwargs)
        except Exception as error:
            on_error(error, call.operation, partial(call.as_given, (self, *args), kwargs))
            raise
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
        if (
            hostbuf is properties is None
            and type(size) is int
            and type(context) is Context
            and not (of_limits or of_commands)
            and (parent := context._mb_native)
        ):
            try:
                buffer = native.Buffer(parent, flags, size)
            except Exception as error:
                on_error(error, "Buffer", partial(dict, context=context, flags=flags, size=size))
                raise
            allocation = Allocation(size, context._mb_buffer_counters)
            self._mb_hold(buffer, memory_address(buffer), size, allocation, None)
            adopt_with_allocation(self, self._mb_record, allocation)
            return
        call, bits = Call("Buffer"), as_size(flags)
        call.may_warn = hostbuf is not None and not bits & _HOST_FLAGS
        expected = 0 if bits & cl.mem_flags.USE_HOST_PTR else as_size(size) or _length(hostbuf)
        extra = {} if properties is None else {"properties": properties}
        context, host, redzone = to_wrapper(context, call.operation), hostbuf, 0
        if of_commands and not properties and isinstance(context, Context):
            redzone = redzones.size_for(expected, context._mb_context_total)
        if redzone:
            redzone, size, host = _with_redzone(redzone, size, hostbuf, expected)
        args = context, flags, size, host
        copied = hostbuf if bits & cl.mem_flags.COPY_HOST_PTR else None
        context_total = self._mb_create(call, native.Buffer, args, extra, expected, redzone, copied)
        if not properties:  # with them, the memory may be another API's
            allocated(self, context_total, hostbuf if bits & _HOST_FLAGS else None)


def _with_redzone(redzone: int, size: int, host: object, expected: int) -> tuple[int, int, object]:
    """Return the redzone, the size and the host array to use. Leave wrong ones for pyopencl."""
    if isinstance(size, int | np.integer):
        if host is None:
            return redzone, expected + redzone, None
        data = hosts.bytes_of(host)
        if data is not None and expected <= len(data):
            return (
                redzone,
                expected + redzone,
                np.append(data[:expected], np.zeros(redzone, np.uint8)),
            )
    return 0, size, host


def _length(host: object) -> int:
    data = None if host is None else hosts.bytes_of(host)
    return 0 if data is None else len(data)


@wraps_native(native.GLBuffer)
class GLBuffer(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("GLBuffer", BUFFER, View)

    __init__ = gl_constructor(native.GLBuffer)
