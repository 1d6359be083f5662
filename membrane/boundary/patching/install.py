"""Put the boundary up, once, for the whole process."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from types import FrameType, ModuleType

import pyopencl as cl
from pyopencl import _cl

from .. import callers, driver
from ..crossing import wrap_callable
from ..driver import native
from ..objects import (
    images,
    kernels,  # noqa: F401 (importing it defines a wrapper class)
    programs,
    svm,
)
from ..wrapper import classes, pairings
from . import functions, mirror, natives, process


def install() -> bool:
    """Return False if the boundary was up already."""
    if hasattr(_cl, "_mb_modules"):
        return False
    patches = {each.native: natives.patches(each, mirror.complete(each)) for each in pairings}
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

    pairs = [*classes.items(), *functions.replacements()]
    pairs.append((native.ImageDescriptor, images.ImageDescriptor))
    old = getattr(cl, "_OverriddenArrayInterfaceSVMAllocation", None)
    if old is not None:
        pairs.append((old, svm.rebuilt_subclass(old)))
    _rebind({id(old): new for old, new in pairs})

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=process.before_fork, after_in_child=process.in_forked_child)
    atexit.register(process.at_exit)
    vars(_cl)["_mb_modules"] = {n: m for n, m in sys.modules.items() if n.startswith("membrane.")}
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
        for name, value in list(namespace.items()):
            if id(value) in replacements:
                namespace[name] = replacements[id(value)]
            elif type(value) is tuple and len(value) < 32:  # kept for isinstance
                if any(id(item) in replacements for item in value):
                    namespace[name] = tuple(replacements.get(id(item), item) for item in value)
