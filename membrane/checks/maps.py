"""Keep track of the ranges that are mapped."""

from __future__ import annotations

import threading

import numpy as np
import pyopencl as cl

from ..boundary.crossing import as_size
from ..boundary.objects.svm import SVMPointer
from ..registry.records import Record
from . import contents
from .operations import Content, Deed, Mapped, Operation, Shadow, Use

# By thread: the map of a buffer or an image whose wrapper is about to be made.
_newest: dict[int, tuple[Shadow, Mapped]] = {}


def note_map(operation: Operation, use: Use) -> None:
    arguments = operation.command.arguments
    is_overwritten = "dtype" in arguments and not as_size(arguments["flags"]) & cl.map_flags.READ
    dtype = np.dtype(arguments["dtype"]) if is_overwritten else None  # type: ignore[call-overload]
    mapped = Mapped(operation.deed, use.extent, use.writes, dtype)
    if not isinstance(use.wrapper, SVMPointer):
        _newest[threading.get_ident()] = use.shadow, mapped
    elif not use.is_fine_grained:
        use.shadow.maps[operation.deed] = mapped


def adopt(record: Record) -> None:
    """From now on the newest map lasts as long as this wrapper."""
    shadow, mapped = _newest.pop(threading.get_ident(), (None, None))
    if shadow is not None and mapped is not None:
        shadow.maps[record], record.shadow = mapped, shadow


def describe_unmap(use: Use) -> object:
    """Make an unmap touch what its map did. Return the key of that, if it is known."""
    is_svm = isinstance(use.wrapper, SVMPointer)
    for key, mapped in reversed(use.shadow.maps.copy().items()):
        if key is use.record or (
            is_svm and isinstance(key, Deed) and mapped.extent.start == use.extent.start
        ):
            use.extent, use.writes, use.is_exact = mapped.extent, mapped.writes, True
            use.span = range(mapped.extent.start, mapped.extent.stop)
            return key
    use.is_exact, use.writes = False, use.writes or is_svm
    return None


def note_unmap(use: Use, key: object) -> None:
    mapped = use.shadow.maps.pop(key, None)
    if mapped is not None and mapped.dtype is not None and use.extent.is_solid:
        contents.put(use.shadow, use.span, Content(mapped.dtype, mapped.deed.site, True))
