"""Memory is used that was never written. New memory is filled with a pattern, to tell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl as cl

from ...boundary.callers import is_called_from
from ..findings import Finding, made
from ..operations import Deed, Operation, Shadow, Use, asked_size
from ..probes import Bytes, Window

_PATTERN = 0x7FF9A5C3  # a NaN as a float, and twice over as a double
_LARGEST = 1 << 30  # filling makes a driver commit the memory, which a program may never use
_GLANCE = 256  # bytes; nearly every kernel writes some of the first
_REMEDY = "Write it or fill it first. New memory holds old data, and is zero only by chance."


def fill(shadow: Shadow, window: Window, size: int) -> None:
    if size <= _LARGEST:
        window.paint(range(size), _PATTERN.to_bytes(4, "little"))
        shadow.is_blank = shadow.has_pattern = True


def _words(use: Use) -> Sequence[range]:
    """Return the whole words in its spans. Fewer bytes could hold the pattern by chance."""
    assert use.window is not None
    end = min(use.window.span.stop, asked_size(use.allocation)) & ~3
    spans = (range(span.start + 3 & ~3, min(span.stop & ~3, end)) for span in use.extent.spans)
    first = range(use.extent.start & ~3, end)[:4]
    return [span for span in spans if span] or [first] * bool(first)


def _unwritten(data: Bytes) -> int:
    return int(np.count_nonzero(data.view("<u4") == _PATTERN))


def check_read(deed: Deed, use: Use) -> Iterator[Finding]:
    """Look at the source of a download or of a map for reading, before it runs."""
    if use.window is None or use.writes or not use.shadow.has_pattern:
        return
    if is_called_from("capture_call.py"):  # it saves every argument, outputs too
        return
    spans = _words(use)
    total, found = sum(map(len, spans)) // 4, sum(map(_unwritten, use.window.scan(spans)))
    size = min(sum(map(len, use.extent.spans)), asked_size(use.allocation))
    what = f"{deed} reads {size:,} bytes of {use}"
    if found == total > 0:
        # Page-locked memory is mapped like this, to be the target of downloads.
        is_staging = deed.kind == "map" and use.window.flags & cl.mem_flags.ALLOC_HOST_PTR
        text = f"{what}, and none of them was ever written"
        remedy = _REMEDY + " What is computed from it looks the same." * (not use.shadow.is_blank)
        yield Finding("uninitialized", not is_staging, text, deed, made(use), remedy)
    elif found > total >> 24:  # random data has the pattern once in a while
        text = f"{what}, and {4 * found:,} of them were never written"
        remedy = f"{_REMEDY} All is well if those bytes are padding."
        yield Finding("uninitialized", False, text, deed, made(use), remedy)
    elif use.extent.covers(range(asked_size(use.allocation))):
        use.shadow.has_pattern = False


def glances(uses: Sequence[Use]) -> list[tuple[Use, Window, range]]:
    """Return what to read after a launch: the start of each argument that was never written."""
    blank = (use for use in uses if use.shadow.is_blank)
    return [
        (use, use.window, span[:_GLANCE]) for use in blank if use.window for span in _words(use)
    ]


def check_argument(deed: Deed, use: Use, glance: Bytes) -> Iterator[Finding]:
    assert use.window is not None
    if use.change is None and 4 * _unwritten(glance) == len(glance):
        if is_called_from("scan.py"):  # each stage of pyopencl's scan is given every argument
            return
        if all(4 * _unwritten(piece) == len(piece) for piece in use.window.scan(_words(use))):
            text = f"{deed} was given {use}, which was never written, and left it unchanged"
            remedy = f"{_REMEDY} All is well if the kernel does not read it."
            yield Finding("uninitialized", False, text, deed, made(use), remedy)
            return
    use.is_first_write = use.writes


def note_writes(operation: Operation) -> None:
    has_pattern = any(use.reads and use.shadow.has_pattern for use in operation.uses)
    for use in operation.uses:
        shadow = use.shadow
        if use.writes or use.index is not None:  # an argument is reported once
            shadow.is_blank = False
        if use.writes and operation.deed.kind in ("upload", "copy", "fill"):
            is_whole = use.extent.covers(range(asked_size(use.allocation)))
            shadow.has_pattern = has_pattern or (shadow.has_pattern and not is_whole)
