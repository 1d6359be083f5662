"""Memory was written that is read-only, or that is mapped."""

from __future__ import annotations

from collections.abc import Iterator

import pyopencl as cl

from ..extents import overlap
from ..findings import Finding, command, made
from ..operations import Deed, Mapped, Use


def is_read_only(use: Use) -> bool:
    return bool(use.flags & cl.mem_flags.READ_ONLY)


def _maps(deed: Deed, use: Use) -> list[Mapped]:
    # A buffer on a mapped array has the allocation of the mapped buffer, but is not that buffer.
    if not use.is_on_host and use.flags & cl.mem_flags.USE_HOST_PTR:
        return []
    return [each for each in use.shadow.maps.copy().values() if each.deed.step.is_before(deed.step)]


def wants_comparison(use: Use) -> bool:
    return bool(use.shadow.maps) or is_read_only(use)


def check(deed: Deed, use: Use) -> Iterator[Finding]:
    if use.change is not None and is_read_only(use):
        text = f"{deed} changed {use}, which was made READ_ONLY"
        remedy = "Make it READ_WRITE. Other drivers may lose the write, or fail."
        yield Finding("access", True, text, deed, made(use), remedy)
    if not use.shadow.maps or deed.kind in ("map", "unmap"):
        return
    for mapped in _maps(deed, use):
        mentions = [command(mapped.deed), *made(use)]
        remedy = "Unmap it first, with array.base.release() or by leaving the map's with block."
        met = use.written and overlap(use.written, mapped.extent)
        if met:
            text = f"{deed} wrote {use}, while the range was mapped"
            yield Finding("access", met.is_proved, text, deed, mentions, remedy)
        elif use.index is not None and mapped.writes and overlap(use.extent, mapped.extent):
            text = f"{deed} was given {use}, while a range of it was mapped for writing"
            remedy += " Until then the device need not see what the host wrote."
            yield Finding("access", False, text, deed, mentions, remedy)
