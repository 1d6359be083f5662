"""The two ends of a process at which nothing may be freed: a fork, and the exit."""

from __future__ import annotations

import gc
import sys
from types import ModuleType

from ..registry import errors, lanes, process, records, storage
from .native import raw

_PRE_IMPORT = (raw.Platform.cls, raw.Device.cls, raw.Context.cls, raw.CommandQueue.cls)
_had_native_objects: bool | None = None


def before_fork() -> None:
    """Find out, once, whether OpenCL was used before membrane was imported."""
    global _had_native_objects
    if _had_native_objects is None and not _has_wrapped():
        _had_native_objects = any(issubclass(type(obj), _PRE_IMPORT) for obj in gc.get_objects())


def _has_wrapped() -> bool:
    return any(kind.peak for kind in records.ALL)


def in_forked_child() -> None:
    """Revoke every wrapper, so that the checks for release catch its use, but free nothing."""
    if not (_has_wrapped() or _had_native_objects):
        return
    process.forked = True
    process.keep_forever((lanes.all_lanes(), lanes.busy.copy(), storage.kept.copy()))
    for wrapper in records.wrappers(records.ALL):
        record = wrapper._mb_record
        record.owners, record.cause = 0, errors.FORKED
        process.keep_forever((wrapper, wrapper._mb_detach()))
    lanes.busy.clear()
    for kind in records.ALL:
        kind.roll.clear()
        kind.table.clear()


def at_exit() -> None:
    process.exiting = True
    # Freeing memory under running work would crash the exit.
    process.keep_forever((lanes.all_lanes(), lanes.busy, storage.kept))
    if lanes.gates:  # nobody will set them now, so a copy that waits for one would hang the exit
        lanes.patience.may_wait = False
    # Shutdown empties the modules in sys.modules while wrappers are still being freed. Give it
    # copies to empty.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "membrane":
            sys.modules[name] = copy = ModuleType(name)
            vars(copy).update(vars(module))
