"""Follow the type and the layout of what memory holds. When in doubt, they are forgotten."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from ..registry.sites import Site
from .operations import Content, Operation, Shadow, Shape, Use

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
    """Return None unless the order matters."""
    flags = getattr(array, "flags", None)
    if flags is None or flags.c_contiguous == flags.f_contiguous:
        return None
    return tuple(array.shape), bool(flags.f_contiguous)


def _key(use: Use) -> range:
    """Return the known span that a use lies in, as a sub-buffer does in its parent, or its own."""
    span, known = use.span, use.shadow.contents
    if span in known or not known:
        return span
    return next((k for k in known.copy() if k.start <= span.start and span.stop <= k.stop), span)


def content_of(use: Use) -> Content | None:
    if use.declared is not None:
        return Content(use.declared, (), True)
    if (use.record is not None and use.record.exposed) or use.is_fine_grained:
        return None  # C code, or the host, may have written anything
    return use.shadow.contents.get(_key(use))


def put(shadow: Shadow, span: range, content: Content | None) -> None:
    contents = shadow.contents
    for old in [
        each for each in contents.copy() if each.start < span.stop and span.start < each.stop
    ]:
        contents.pop(old, None)
    if content is not None and len(contents) < _MOST:
        contents[span] = content


def of_host(host: object, site: Site) -> Content | None:
    return (
        Content(host.dtype, site, True, layout_of(host)) if isinstance(host, np.ndarray) else None
    )


def note_command(operation: Operation, is_watched: bool) -> None:
    deed, source = operation.deed, None
    for use in operation.uses:
        old = use.shadow.contents.get(_key(use))
        if use.index is not None and is_watched:
            _note_argument(use, old, deed.site)
        elif not use.writes:
            source = use.shadow.contents.get(use.span) if use.extent.is_solid else None
            if old is not None:
                use.shadow.contents[_key(use)] = old._replace(is_used=True)
        else:
            if deed.kind == "upload" and operation.hosts:
                source = of_host(operation.hosts[0][0], deed.site)
            is_known = is_watched and use.extent.is_solid and deed.kind in ("upload", "copy")
            put(use.shadow, use.span, source if is_known else None)


def _note_argument(use: Use, old: Content | None, site: Site) -> None:
    number = use.parameter and use.parameter.number
    is_typed = number is not None and number.itemsize > 1
    is_unchanged = not use.writes or (use.is_compared and use.change is None)
    if old is not None and is_typed and agree(number_of(old.dtype), number):
        # Through an integer pointer a kernel may have stored the bits of anything.
        is_sure = is_unchanged or use.declared is not None or old.dtype.kind not in "iu"
        if not old.is_used or (old.is_declared and not is_sure):
            is_declared = old.is_declared and is_sure
            use.shadow.contents[_key(use)] = old._replace(is_used=True, is_declared=is_declared)
    elif not is_unchanged:
        new = None
        if use.change is not None or use.is_first_write:
            if use.declared is not None:
                new = Content(use.declared, site, True)
            elif is_typed and number is not None:
                new = Content(number, site, False)
        put(use.shadow, use.span, new)
