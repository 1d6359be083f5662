"""The checked form of each free function of pyopencl's compiled layer."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

import pyopencl as cl
from numpy import ndarray

from ..commands import SPECS
from ..crossing import wrap_callable
from ..driver import is_compiled, native
from ..enqueuing import wrap_command
from ..objects import arguments, events, maps, programs
from ..objects.buffers import Buffer
from ..objects.pools import PooledBuffer
from ..objects.queues import CommandQueue

Function = Callable[..., object]

TAKE_NO_HANDLE = frozenset(
    {"_sizeof_size_t", "bitlog2", "get_apple_cgl_share_group", "get_cl_header_version", "have_gl"}
)


def _checked(name: str, function: Function) -> Function:
    match name:
        case "enqueue_nd_range_kernel":
            return arguments.enqueue_nd_range_kernel
        case "enqueue_map_buffer" | "enqueue_map_image":
            return maps.mapping(name, function)
        case "wait_for_events":
            return events.wait_for_events
        case "_create_program_with_il":
            return wrap_callable(function, "Program", result=programs.created)
        case "get_gl_context_info_khr":
            return wrap_callable(function, name, {"properties": 0})
    operation = name.lstrip("_")
    return wrap_command(name, operation) if name in SPECS else wrap_callable(function, operation)


_general_copy: Function = cl.enqueue_copy
_upload = wrap_command("_enqueue_write_buffer", "enqueue_copy")
_download = wrap_command("_enqueue_read_buffer", "enqueue_copy")
_BUFFERS = (Buffer, PooledBuffer)
_UPLOAD = frozenset({"dst_offset", "wait_for", "is_blocking"})
_DOWNLOAD = frozenset({"src_offset", "wait_for", "is_blocking"})


@wraps(_general_copy)
def enqueue_copy(queue: object, dest: object, src: object, **kwargs: object) -> object:
    # pyopencl tells the cases apart by isinstance and by queries, which cost more on wrappers.
    if type(queue) is CommandQueue and not queue._mb_has_ended:
        if type(src) is ndarray and type(dest) in _BUFFERS and _UPLOAD.issuperset(kwargs):
            return _upload(queue, dest, src, **kwargs)
        if type(dest) is ndarray and type(src) in _BUFFERS and _DOWNLOAD.issuperset(kwargs):
            return _download(queue, src, dest, **kwargs)
    return _general_copy(queue, dest, src, **kwargs)


def replacements() -> list[tuple[object, object]]:
    """Return each of pyopencl's functions with the one that is to take its place."""
    pairs: list[tuple[object, object]] = [(_general_copy, enqueue_copy)]
    for name, function in vars(native).items():
        if is_compiled(function) and name not in TAKE_NO_HANDLE:
            checked = _checked(name, function)
            checked.__name__ = checked.__qualname__ = name
            checked.__doc__, checked.__module__ = function.__doc__, function.__module__
            pairs.append((function, checked))
    return pairs
