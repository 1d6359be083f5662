"""Put the boundary up, once, for the whole process: replace pyopencl's classes and functions."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from types import FrameType, ModuleType

import pyopencl as cl
from numpy import ndarray
from pyopencl import _cl

from .. import callers, driver
from ..commands import SPECS
from ..crossing import wrap_callable
from ..driver import is_compiled, native
from ..enqueue import wrap_command
from ..objects import (
    events,
    images,
    kernels,  # noqa: F401 (importing it defines a wrapper class)
    launches,
    maps,
    programs,
    svm,
)
from ..objects.buffers import Buffer
from ..objects.pools import PooledBuffer
from ..objects.queues import CommandQueue
from ..wrapper import classes, pairings
from . import mirror, process


def install() -> bool:
    """Return False if the boundary was up already."""
    if hasattr(_cl, "_mb_modules"):
        return False
    patches = {each.native: mirror.patches(each, mirror.complete(each)) for each in pairings}
    patches[cl.Program] = programs.PATCHES
    patches[native._ErrorRecord] = {
        "_program": wrap_callable(driver.error_program, "Error.what._program")
    }
    patches[native.ImageDescriptor] = {
        "buffer": property(driver.descriptor_buffer.fget, images.set_descriptor_buffer)
    }
    for cls, members in patches.items():
        for name, value in members.items():
            setattr(cls, name, value)
    for name in ("pyopencl", "pyopencl._monkeypatch"):
        if getattr(sys.modules.get(name), "warn", None) is warnings.warn:
            vars(sys.modules[name])["warn"] = callers.warn

    pairs = [*classes.items(), *_functions()]
    pairs.append((native.ImageDescriptor, images.ImageDescriptor))
    old = getattr(cl, "_OverriddenArrayInterfaceSVMAllocation", None)
    if old is not None:
        pairs.append((old, svm.rebuilt_subclass(old)))
    _rebind({id(old): new for old, new in pairs})

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=process.before_fork, after_in_child=process.in_forked_child)
    atexit.register(process.at_exit)
    modules = sys.modules.copy()  # another thread may be importing
    vars(_cl)["_mb_modules"] = {n: m for n, m in modules.items() if n.startswith("membrane.")}
    return True


def _rebind(replacements: dict[int, object]) -> None:
    """Replace pyopencl's classes and functions wherever a global name is bound to one."""
    # Not vars(), which would wake a lazily loaded module.
    namespaces = [
        object.__getattribute__(module, "__dict__")
        for module in list(sys.modules.values())
        if issubclass(type(module), ModuleType)
    ]
    frame: FrameType | None = sys._getframe()
    while frame is not None:  # code under exec, or in a notebook, has globals of no module
        namespaces.append(frame.f_globals)
        frame = frame.f_back
    for namespace in namespaces:
        if str(namespace.get("__name__")).startswith("membrane."):
            continue
        for name, value in dict.copy(namespace).items():
            if id(value) in replacements:
                namespace[name] = replacements[id(value)]
            elif type(value) is tuple and len(value) < 32:  # kept for isinstance
                if any(id(item) in replacements for item in value):
                    namespace[name] = tuple(replacements.get(id(item), item) for item in value)


Function = Callable[..., object]

TAKE_NO_HANDLE = frozenset(
    {"_sizeof_size_t", "bitlog2", "get_apple_cgl_share_group", "get_cl_header_version", "have_gl"}
)


def _wrapped(name: str, function: Function) -> Function:
    match name:
        case "enqueue_nd_range_kernel":
            return launches.enqueue_nd_range_kernel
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


def _functions() -> list[tuple[object, object]]:
    """Return each of pyopencl's functions with the one that is to take its place."""
    pairs: list[tuple[object, object]] = [(_general_copy, enqueue_copy)]
    for name, function in vars(native).items():
        if is_compiled(function) and name not in TAKE_NO_HANDLE:
            checked = _wrapped(name, function)
            checked.__name__ = checked.__qualname__ = name
            checked.__doc__, checked.__module__ = function.__doc__, function.__module__
            pairs.append((function, checked))
    return pairs
