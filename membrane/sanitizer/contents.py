"""Follow the type and the layout of what memory holds. When in doubt, they are forgotten."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from ..registry.listeners import Command
from ..registry.sites import RawSite
from .shadow import Accesses, Content, ObservedAccess, Shadow, Shape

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


def agree(a: np.dtype[Any] | None, b: np.dtype[Any] | None) -> bool:
    """Bytes go with everything, and signedness does not count."""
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
    """Return the known span that an access lies in, as a sub-buffer does in its parent, or its own."""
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
