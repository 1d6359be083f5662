"""Keep the shadows up to date: the type and layout of what memory holds, and what is mapped.

When in doubt, a type or a layout is forgotten.
"""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from ..boundary.crossing import as_size
from ..boundary.objects import hosts
from ..boundary.objects.images import Image
from ..boundary.objects.svm import SVMPointer
from ..registry.listeners import Command
from ..registry.records import Record
from ..registry.sites import RawSite
from ..registry.state import StateKey
from .extents import without
from .reporting import Gap
from .shadow import EMPTY, Accesses, Content, MappedRange, ObservedAccess, Shadow, Shape

_MOST = 16  # spans of one allocation
_HEAD = 256  # bytes that nearly always show data not to be zeros
_PIXELS: dict[int, np.dtype[Any]] = {
    cl.channel_type.FLOAT: np.dtype("f4"),
    cl.channel_type.HALF_FLOAT: np.dtype("f2"),
}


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


Piece = tuple[range, Content | None]  # None if it is unknown


def pieces(shadow: Shadow, span: range) -> list[Piece]:
    """Return what each part of a span holds, in order."""
    if (whole := shadow.contents.get(span)) is not None:
        return [(span, whole)]
    found: list[Piece] = []
    at = span.start
    for part, content in sorted(shadow.contents.copy().items(), key=lambda each: each[0].start):
        if part := range(max(part.start, at), min(part.stop, span.stop)):
            found += (range(at, part.start), None), (part, content._replace(layout=None))
            at = part.stop
    return [piece for piece in (*found, (range(at, span.stop), None)) if piece[0]]


def data_in(access: ObservedAccess) -> list[Piece]:
    """Return the parts of an access that may hold data."""
    if access.declared is not None:
        return [(access.span, Content(access.declared, (), True))]
    if (access.record is not None and access.record.exposed) or access.is_fine_grained:
        return [(access.span, None)]  # C code, or the host, may have written anything
    return [piece for piece in pieces(access.shadow, access.span) if not _is_empty(piece[1])]


def content_of(access: ObservedAccess) -> Content | None:
    """Return the type of the first data in an access."""
    return next((content for _, content in data_in(access)), None)


def element_type(access: ObservedAccess) -> np.dtype[Any] | None:
    """Return the type of the numbers in a kernel's argument, or else that of its records."""
    if isinstance(access.operand, Image):
        return _PIXELS.get(access.operand._mb_format().channel_data_type)
    if access.parameter is not None and access.parameter.number is not None:
        number = access.parameter.number
        three = {"names": ["xyz"], "formats": [(number, 3)], "itemsize": access.parameter.size}
        return np.dtype(three) if access.parameter.has_three else number  # type: ignore[call-overload]
    content = content_of(access)
    return content.dtype if content and content.is_declared else access.shadow.declared


def _is_empty(content: Content | None) -> bool:
    return content is not None and content.dtype is EMPTY.dtype


def put(shadow: Shadow, span: range, content: Content | None) -> None:
    known = shadow.contents
    if span in known and content is not None and len(known) == 1:
        known[span] = content
        return
    found = [] if content is None else [(span, content)]
    for part, old in known.copy().items():
        if part.start < span.stop and span.start < part.stop:
            old = old._replace(layout=None, is_stale=old.is_used)
            found += ((rest, old) for rest in without([part], [span]))
        else:
            found.append((part, old))
    found.sort(key=lambda each: each[0].start)
    joined = found[:1]
    for part, new in found[1:]:
        last, old = joined[-1]
        if last.stop == part.start and _are_alike(old, new):
            joined[-1] = range(last.start, part.stop), old._replace(layout=None)
        else:
            joined.append((part, new))
    shadow.contents = dict(joined[:_MOST])
    if not all(_is_empty(content) for _, content in joined[_MOST:]):
        shadow.gap = Gap.BOUND


def _are_alike(a: Content, b: Content) -> bool:
    return a._replace(origin=b.origin, layout=b.layout) == b


def of_host(host: object, site: RawSite) -> Content | None:
    if not isinstance(host, np.ndarray):
        return None
    data, layout = hosts.bytes_of(host), layout_of(host)
    if layout is None and data is not None and not (data[:_HEAD].any() or data.any()):
        return EMPTY
    return Content(host.dtype, site, True, layout)


def _of_pattern(command: Command) -> Content | None:
    pattern: Any = command.arguments.get("pattern")
    if not isinstance(pattern, np.generic | np.ndarray):
        return None
    if not any(pattern.tobytes()):
        return EMPTY
    return Content(pattern.dtype, command.site, True) if pattern.dtype.kind in "fc" else None


def note_command(command: Command, accesses: Accesses, is_probed: bool) -> None:
    copied: list[Piece] = []  # counted from the start of the source
    for access in accesses:
        shadow, span = access.shadow, access.span
        if access.index is not None and is_probed:
            _note_argument(access, command.site)
        elif not access.writes:
            if access.extent.is_solid:
                copied = [
                    (_shifted(part, -span.start), each) for part, each in pieces(shadow, span)
                ]
            _note_use(access, None)
        elif not is_probed or command.kind not in ("upload", "copy", "fill", "map"):
            put(shadow, span, None)
        elif command.kind == "copy":
            put(shadow, span, None)
            if access.extent.is_solid:
                for part, content in copied:
                    put(shadow, _shifted(part, span.start), content)
        elif command.kind != "map":
            is_fill = command.kind == "fill"
            new = (
                _of_pattern(command) if is_fill else of_host(command.accesses[0].host, command.site)
            )
            put(shadow, span, new if access.extent.is_solid or _fits_in(access, new) else None)


def _shifted(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by)


def _fits_in(access: ObservedAccess, new: Content | None) -> bool:
    """Tell whether all the data that an access spans has the type of `new` already."""
    olds = (old for _, old in data_in(access))
    return new is not None and all(old is not None and old.dtype == new.dtype for old in olds)


def _note_use(access: ObservedAccess, number: np.dtype[Any] | None, is_sure: bool = True) -> None:
    """Mark the data of a number type as read. Unless `is_sure`, the kernel may have retyped it."""
    known, span = access.shadow.contents, access.span
    for part, old in known.copy().items():
        if part.start < span.stop and span.start < part.stop and not _is_empty(old):
            if (not old.is_used or not is_sure) and agree(number_of(old.dtype), number):
                known[part] = old._replace(is_used=True, is_declared=old.is_declared and is_sure)


def _note_argument(access: ObservedAccess, site: RawSite) -> None:
    number = access.parameter and access.parameter.number
    number = number if number is not None and number.itemsize > 1 else None
    is_unchanged = not access.writes or (access.is_compared and access.change is None)
    known = pieces(access.shadow, access.span)
    old = next((content for _, content in known if not _is_empty(content)), None)
    if old is not None and number is not None and agree(number_of(old.dtype), number):
        # Through an integer pointer a kernel may have stored the bits of anything.
        _note_use(access, number, is_unchanged or access.declared is not None or number.kind == "f")
        if not is_unchanged:
            for part, content in known:
                if _is_empty(content):
                    put(access.shadow, part, Content(number, site, False))
    elif not is_unchanged:
        put(access.shadow, access.span, _written_by(access, number, site))


def _written_by(
    access: ObservedAccess, number: np.dtype[Any] | None, site: RawSite
) -> Content | None:
    """Return what a kernel has left in an argument that held nothing of its parameter's type."""
    of_array = access.shadow.declared
    if number is not None and number.kind == "f" and of_array is not None:
        if number_of(of_array) == number:
            return Content(of_array, site, True)
    if access.change is None and not access.is_first_write:
        return None
    if access.declared is not None:
        return Content(access.declared, site, True)
    dtype = number if number is not None else of_array
    return None if dtype is None else Content(dtype, site, False)


def mapped_dtype(command: Command) -> np.dtype[Any] | None:
    """Return None for a map of SVM, which has no type."""
    given: Any = command.arguments.get("dtype")
    dtype: np.dtype[Any] | None = None if given is None else np.dtype(given)
    return dtype


def read_as(command: Command) -> np.dtype[Any] | None:
    """Return the type that a download or a map takes the memory for."""
    if command.kind == "download" and isinstance(host := command.accesses[-1].host, np.ndarray):
        return np.dtype(host.dtype)
    return mapped_dtype(command) if command.kind == "map" else None


class Maps:
    def __init__(self) -> None:
        self.shadows = StateKey[Shadow]()  # on the record of each map
        # By thread: the map of a buffer or an image whose wrapper is about to be made.
        self._newest: dict[int, tuple[Shadow, MappedRange]] = {}

    def note_map(self, command: Command, access: ObservedAccess) -> None:
        content = None
        if access.writes and (dtype := mapped_dtype(command)) is not None:
            content = Content(dtype, command.site, True, is_mapped=True)
            # The host may map data as another type only to look at its bits.
            if as_size(command.arguments["flags"]) & cl.map_flags.READ and not _fits_in(
                access, content
            ):
                content = content._replace(is_declared=False)
        if access.writes:
            put(access.shadow, access.span, None)
        mapped = MappedRange(command, access.extent, access.writes, content)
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
    if mapped is not None and mapped.content is not None and access.extent.is_solid:
        put(access.shadow, access.span, mapped.content)
