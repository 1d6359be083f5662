"""What happens at a fork and at the exit, where no OpenCL object may be freed."""

from __future__ import annotations

import sys
from types import ModuleType

import numpy as np

from ...registry import background, backlog, gates, lifecycle, records, timelines, upkeep
from ...registry.pools import Pool
from .. import errors
from ..driver import native
from ..objects import events
from ..reachable import all_objects

# Listing platforms starts nothing in a driver. Listing devices starts PoCL's threads.
_STARTING = tuple(kind for kind in records.WRAPPED if kind is not records.PLATFORM)
_STARTING_NATIVES = (native.Device, native.Context, native.CommandQueue)
_had_native_objects: bool | None = None
_LONGEST_EXIT = 5.0  # seconds

# The collector does not look into arrays, so this cycle lasts even through interpreter shutdown.
_forever: list[object] = []
_cell = np.empty(1, object)
_cell[0] = _forever
_forever.append(_cell)

keep_forever = _forever.append


def before_fork() -> None:
    """Find out, once, whether OpenCL was used before membrane was imported."""
    global _had_native_objects
    if _had_native_objects is None and not _has_wrapped():
        objects = all_objects()
        _had_native_objects = any(issubclass(type(obj), _STARTING_NATIVES) for obj in objects)


def _has_wrapped() -> bool:
    return any(kind.peak for kind in _STARTING)


def in_forked_child() -> None:
    """Revoke every wrapper, so that the checks for release catch its use, but free nothing."""
    if _has_wrapped() or _had_native_objects:
        errors.in_forked_child.append(True)
        background.forbid()
        events.stop_waiting()
        keep_forever((lifecycle.revoke_for_fork(records.WRAPPED), gates.closed.copy()))
        keep_forever(backlog.abandon())
        gates.closed.clear()


def at_exit() -> None:
    if not errors.in_forked_child:
        background.forbid(timeout=1.0)
        gates.check_all()
    # Freeing memory under running work would crash the exit.
    keep_forever((timelines.busy, background.tasks))
    if gates.closed:  # nobody will open them now, so a copy that waits for one would hang the exit
        events.stop_waiting()
    # Shutdown empties the modules in sys.modules while the program's finalizers may still call
    # membrane. Give it copies to empty.
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == "membrane":
            sys.modules[name] = copy = ModuleType(name)
            vars(copy).update(vars(module))
    # Intel's runtime can abort if it is unloaded while a released queue works on SVM. The wait has
    # a limit, since a kernel may be endless, and comes last, since Ctrl-C may cut it short.
    if not (errors.in_forked_child or gates.closed or _is_svm_idle()):
        upkeep.drain(_is_svm_idle, _LONGEST_EXIT)


def _is_svm_idle() -> bool:
    fences = (fence for timeline in timelines.busy.copy() for fence in timeline.fences.copy())
    held = (each for fence in fences for each in fence.keep_alives or ())
    return not any(map(_is_svm, held))


def _is_svm(keep_alive: object) -> bool:
    if isinstance(keep_alive, Pool):
        return keep_alive.kind is records.POOLED_SVM
    return isinstance(keep_alive, native.SVMPointer)
