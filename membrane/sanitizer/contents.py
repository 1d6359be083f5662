"""Keep the shadows up to date: the type and layout of what memory holds, and what is mapped.

When in doubt, a type or a layout is forgotten.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from ..boundary.crossing import as_size
from ..boundary.objects.svm import SVMPointer
from ..registry.listeners import Command
from ..registry.records import Record
from ..registry.sites import RawSite
from ..registry.state import StateKey
from .shadow import Accesses, Content, MappedRange, ObservedAccess, Shadow, Shape

_MOST = 16  # spans of one allocation


@lru_cache(maxsize=256)
def number_of(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """Return the type of one component, or None for anything but numbers of one type."""
    if dtype.fields:
        kinds = {number_of(field[0].base) for field in dtype.fields.values()}
        return kinds.pop() if len(kinds) == 1 else None
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}")
    return dtype if dtype.kind in "iuf" else None


@lru_cache(maxsize=1024)
def agree(a: np.dtype[Any] | None, b: np.dtype[Any] | None) -> bool:
    """Tell whether two number types agree. Bytes agree with all, and signedness is ignored."""
    if a is None or b is None or 1 in (a.itemsize, b.itemsize):
        return True
    return a.itemsize == b.itemsize and (a.kind == "f") == (b.kind == "f")


def layout_of(array: Any) -> tuple[Shape, bool] | None:
    """Return an array's shape and whether it is in Fortran order, if C order would differ."""
    flags = getattr(array, "flags", None)
    if flags is None or flags.c_contiguous == flags.f_contiguous:
        return None
    return tuple(array.shape), bool(flags.f_contiguous)


def _key(access: ObservedAccess) -> range:
    """Return the known span around an access, such as a sub-buffer's parent, or else its own."""
    span, known = access.span, access.shadow.contents
    if span in known or not known:
        return span
    return next((k for k in known.copy() if k.start <= span.start and span.stop <= k.stop), span)


def content_of(access: ObservedAccess) -> Content | None:
    if access.declared is not None:
        return Content(access.declared, (), True)
    if (access.record is not None and access.record.exposed) or access.is_fine_grained:
        return None  # C code, or the host, may have written anything
    return access.shadow.contents.get(_key(access))


def put(shadow: Shadow, span: range, content: Content | None) -> None:
    contents = shadow.contents
    for old in [
        each for each in contents.copy() if each.start < span.stop and span.start < each.stop
    ]:
        contents.pop(old, None)
    if content is not None and len(contents) < _MOST:
        contents[span] = content


def of_host(host: object, site: RawSite) -> Content | None:
    return (
        Content(host.dtype, site, True, layout_of(host)) if isinstance(host, np.ndarray) else None
    )


def note_command(command: Command, accesses: Accesses, is_probed: bool) -> None:
    source = None
    for access in accesses:
        known = access.shadow.contents
        old = known.get(_key(access))
        if access.index is not None and is_probed:
            _note_argument(access, old, command.site)
        elif not access.writes:
            source = known.get(access.span) if access.extent.is_solid else None
            if old is not None:
                known[_key(access)] = old._replace(is_used=True)
        else:
            if command.kind == "upload":
                source = of_host(command.accesses[0].host, command.site)
            is_known = is_probed and access.extent.is_solid and command.kind in ("upload", "copy")
            put(access.shadow, access.span, source if is_known else None)


def _note_argument(access: ObservedAccess, old: Content | None, site: RawSite) -> None:
    number = access.parameter and access.parameter.number
    is_typed = number is not None and number.itemsize > 1
    is_unchanged = not access.writes or (access.is_compared and access.change is None)
    if old is not None and is_typed and agree(number_of(old.dtype), number):
        # Through an integer pointer a kernel may have stored the bits of anything.
        is_sure = is_unchanged or access.declared is not None or old.dtype.kind not in "iu"
        if not old.is_used or (old.is_declared and not is_sure):
            is_declared = old.is_declared and is_sure
            access.shadow.contents[_key(access)] = old._replace(
                is_used=True, is_declared=is_declared
            )
    elif not is_unchanged:
        new = None
        if access.change is not None or access.is_first_write:
            if access.declared is not None:
                new = Content(access.declared, site, True)
            elif is_typed and number is not None:
                new = Content(number, site, False)
        put(access.shadow, access.span, new)


class Maps:
    def __init__(self) -> None:
        self.shadows = StateKey[Shadow]()  # on the record of each map
        # By thread: the map of a buffer or an image whose wrapper is about to be made.
        self._newest: dict[int, tuple[Shadow, MappedRange]] = {}

    def note_map(self, command: Command, access: ObservedAccess) -> None:
        arguments: Mapping[str, Any] = command.arguments
        is_read = as_size(arguments["flags"]) & cl.map_flags.READ
        dtype = np.dtype(arguments["dtype"]) if "dtype" in arguments and not is_read else None
        mapped = MappedRange(command, access.extent, access.writes, dtype)
        if not isinstance(access.operand, SVMPointer):
            self._newest[threading.get_ident()] = access.shadow, mapped
        elif not access.is_fine_grained:
            access.shadow.maps[command] = mapped

    def adopt(self, record: Record) -> None:
        """From now on this thread's newest map lasts as long as this record's wrapper."""
        if (newest := self._newest.pop(threading.get_ident(), None)) is not None:
            self.shadows.set(record, newest[0]).maps[record] = newest[1]


def match_unmap(access: ObservedAccess) -> None:
    """Make an unmap access the bytes that its map did, if that is known."""
    is_svm = isinstance(access.operand, SVMPointer)
    for key, mapped in reversed(access.shadow.maps.copy().items()):
        is_of_svm = isinstance(key, Command) and mapped.extent.start == access.extent.start
        if key is access.record or (is_svm and is_of_svm):
            access.writes, access.is_exact, access.map_key = mapped.writes, True, key
            access.cover(mapped.extent)
            return
    access.is_exact, access.writes = False, access.writes or is_svm


def note_unmap(access: ObservedAccess) -> None:
    mapped = access.shadow.maps.pop(access.map_key, None)
    if mapped is not None and mapped.dtype is not None and access.extent.is_solid:
        put(access.shadow, access.span, Content(mapped.dtype, mapped.command.site, True))
