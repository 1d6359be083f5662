"""The table of commands: the parameters of each, and what it reads and writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ..registry.listeners import Access, CommandKind
from .wrapper import Wrapper

# By the names in a `CommandSpec`. Those that were left out are missing.
Arguments = Mapping[str, Any]
Spans = Sequence[range]


class CommandSpec:
    """`parameters` are those of pyopencl's compiled function, in order."""

    __slots__ = ("accesses", "blocking_at", "kind", "lists", "names", "queue_at", "waits_at")

    def __init__(
        self,
        kind: CommandKind,
        parameters: str,
        accesses: Callable[[Arguments], Sequence[Access]] = lambda _: (),
    ) -> None:
        names = self.names = parameters.split()
        self.kind, self.accesses = kind, accesses
        self.queue_at = names.index("queue")
        self.waits_at = names.index("wait_for") if "wait_for" in names else None
        self.blocking_at = names.index("is_blocking") if "is_blocking" in names else None
        self.lists = {
            name: at for at, name in enumerate(names) if name in ("wait_for", "mem_objects", "svms")
        }


def access(memory: object, spans: Spans | None, reads: bool, writes: bool) -> Access:
    """`memory` is a wrapper or a host array. Without `spans`, any part of it may be meant."""
    found = Access(
        [range(size_in_bytes(memory))] if spans is None else spans, reads, writes, spans is not None
    )
    if not isinstance(memory, Wrapper):
        found.host = memory
        return found
    found.operand, found.allocation = memory, memory._mb_record.allocation
    if start := memory._mb_offset():
        found.spans = [range(start + part.start, start + part.stop) for part in found.spans]
    return found


def _copied(memory: object, spans: Spans, reads: bool, writes: bool) -> Access:
    """Return the access of a copy or a fill, in which an SVM tag may stand for a host array."""
    host = memory._mb_host() if isinstance(memory, Wrapper) else None
    return access(memory if host is None else host, spans, reads, writes)


def size_in_bytes(memory: Any) -> int:
    if isinstance(memory, Wrapper):
        return memory._mb_size()
    return memory.nbytes if isinstance(memory, np.ndarray) else memoryview(memory).nbytes


def _reads(memory: object, spans: Spans) -> Access:
    return _copied(memory, spans, True, False)


def _writes(memory: object, spans: Spans) -> Access:
    return _copied(memory, spans, False, True)


def _span(offset: int | None, size: int) -> Spans:
    return [range(offset or 0, (offset or 0) + size)]


def _rows(a: Arguments, side: str) -> Spans:
    """Return the rows of a rectangle. Pitches that are missing or zero mean no gaps."""
    return _box(a[f"{side}_origin"], a["region"], a.get(f"{side}_pitches") or ())


def _box(origin: Sequence[int], region: Sequence[int], pitches: Sequence[int]) -> Spans:
    x, y, z = (*origin, 0, 0)[:3]
    width, height, depth = (*region, 1, 1)[:3]
    row, plane = (*pitches, 0, 0)[:2]
    row = row or width
    plane = plane or row * height
    if row == width and (depth == 1 or plane == row * height):
        return _span(x + y * row + z * plane, width * height * depth)
    starts = (x + (y + j) * row + (z + k) * plane for k in range(depth) for j in range(height))
    return [range(start, start + width) for start in starts]


def _in_image(a: Arguments, image: str, origin: str = "origin") -> tuple[object, Spans]:
    """Return an image and the rows of a box in it, as if it were laid out by its `_mb_layout`."""
    pixel, pitches, _ = a[image]._mb_layout()
    (x, *rest), (width, *others) = a[origin], a["region"]
    return a[image], _box((x * pixel, *rest), (width * pixel, *others), pitches)


def _on_host(a: Arguments) -> tuple[object, Spans]:
    """Return the host array of a transfer to or from an image, and its rows."""
    (width, *others), pitches = a["region"], (a.get("row_pitch", 0), a.get("slice_pitch", 0))
    return a["hostbuf"], _box((0,), (width * a["mem"]._mb_layout().pixel, *others), pitches)


def _download(a: Arguments) -> Sequence[Access]:
    size = size_in_bytes(a["hostbuf"])
    return _reads(a["mem"], _span(a.get("src_offset"), size)), _writes(a["hostbuf"], _span(0, size))


def _upload(a: Arguments) -> Sequence[Access]:
    size = size_in_bytes(a["hostbuf"])
    return _reads(a["hostbuf"], _span(0, size)), _writes(a["mem"], _span(a.get("dst_offset"), size))


def _copy(a: Arguments) -> Sequence[Access]:
    size = a.get("byte_count")
    if size is None or size < 0:
        size = min(size_in_bytes(a["src"]), size_in_bytes(a["dst"]))
    source, target = _span(a.get("src_offset"), size), _span(a.get("dst_offset"), size)
    return _reads(a["src"], source), _writes(a["dst"], target)


def _pixels(a: Arguments, image: str) -> Spans:
    """Return the bytes of the buffer in a copy between it and an image."""
    return _span(a["offset"], math.prod(a["region"]) * a[image]._mb_layout().pixel)


def _mapped(memory: object, spans: Spans | None, flags: int) -> Sequence[Access]:
    """Return the access of a map. It reads unless it discards, and the host may write it."""
    writes = bool(flags & ~cl.map_flags.READ)
    return [access(memory, spans, bool(flags & (cl.map_flags.READ | cl.map_flags.WRITE)), writes)]


def mapped_size(shape: int | Sequence[int], dtype: Any) -> int:
    return int(np.prod(shape)) * int(np.dtype(dtype).itemsize)


def _or_whole(memory: object, size: int | None) -> Spans:
    return _span(0, size_in_bytes(memory) if size is None else size)


def _shared(a: Arguments) -> Sequence[Access]:
    """Return the accesses of an acquire or a release. What OpenGL does in between is unknown."""
    return [access(memory, None, True, True) for memory in a["mem_objects"]]


_RECT = "queue mem hostbuf buffer_origin host_origin region buffer_pitches host_pitches"
_IMAGE = "queue mem origin region hostbuf row_pitch slice_pitch wait_for is_blocking"
_ARRAY = "shape dtype order strides wait_for is_blocking"

SPECS = {
    "_enqueue_barrier": CommandSpec("barrier", "queue"),
    "_enqueue_barrier_with_wait_list": CommandSpec("barrier", "queue wait_for"),
    "_enqueue_marker": CommandSpec("marker", "queue"),
    "_enqueue_marker_with_wait_list": CommandSpec("marker", "queue wait_for"),
    "_enqueue_wait_for_events": CommandSpec("barrier", "queue wait_for"),
    "_enqueue_read_buffer": CommandSpec(
        "download", "queue mem hostbuf src_offset wait_for is_blocking", _download
    ),
    "_enqueue_write_buffer": CommandSpec(
        "upload", "queue mem hostbuf dst_offset wait_for is_blocking", _upload
    ),
    "_enqueue_copy_buffer": CommandSpec(
        "copy", "queue src dst byte_count src_offset dst_offset wait_for", _copy
    ),
    "enqueue_copy_buffer_p2p_amd": CommandSpec(
        "copy", "platform queue src dst byte_count wait_for", _copy
    ),
    "_enqueue_fill_buffer": CommandSpec(
        "fill",
        "queue mem pattern offset size wait_for",
        lambda a: [_writes(a["mem"], _span(a["offset"], a["size"]))],
    ),
    "_enqueue_read_buffer_rect": CommandSpec(
        "download",
        f"{_RECT} wait_for is_blocking",
        lambda a: [_reads(a["mem"], _rows(a, "buffer")), _writes(a["hostbuf"], _rows(a, "host"))],
    ),
    "_enqueue_write_buffer_rect": CommandSpec(
        "upload",
        f"{_RECT} wait_for is_blocking",
        lambda a: [_reads(a["hostbuf"], _rows(a, "host")), _writes(a["mem"], _rows(a, "buffer"))],
    ),
    "_enqueue_copy_buffer_rect": CommandSpec(
        "copy",
        "queue src dst src_origin dst_origin region src_pitches dst_pitches wait_for",
        lambda a: [_reads(a["src"], _rows(a, "src")), _writes(a["dst"], _rows(a, "dst"))],
    ),
    "_enqueue_read_image": CommandSpec(
        "download", _IMAGE, lambda a: [_reads(*_in_image(a, "mem")), _writes(*_on_host(a))]
    ),
    "_enqueue_write_image": CommandSpec(
        "upload", _IMAGE, lambda a: [_reads(*_on_host(a)), _writes(*_in_image(a, "mem"))]
    ),
    "_enqueue_copy_image": CommandSpec(
        "copy",
        "queue src dest src_origin dest_origin region wait_for",
        lambda a: [
            _reads(*_in_image(a, "src", "src_origin")),
            _writes(*_in_image(a, "dest", "dest_origin")),
        ],
    ),
    "_enqueue_copy_image_to_buffer": CommandSpec(
        "copy",
        "queue src dest origin region offset wait_for",
        lambda a: [_reads(*_in_image(a, "src")), _writes(a["dest"], _pixels(a, "src"))],
    ),
    "_enqueue_copy_buffer_to_image": CommandSpec(
        "copy",
        "queue src dest offset origin region wait_for",
        lambda a: [_reads(a["src"], _pixels(a, "dest")), _writes(*_in_image(a, "dest"))],
    ),
    "enqueue_fill_image": CommandSpec(
        "fill", "queue mem color origin region wait_for", lambda a: [_writes(*_in_image(a, "mem"))]
    ),
    "enqueue_map_buffer": CommandSpec(
        "map",
        f"queue buf flags offset {_ARRAY}",
        lambda a: _mapped(
            a["buf"], _span(a["offset"], mapped_size(a["shape"], a["dtype"])), a["flags"]
        ),
    ),
    "enqueue_map_image": CommandSpec(
        "map",
        f"queue img flags origin region {_ARRAY}",
        lambda a: _mapped(*_in_image(a, "img"), a["flags"]),
    ),
    "MemoryMap.release": CommandSpec(
        "unmap",
        "self queue wait_for",
        lambda a: _mapped(a["self"], _or_whole(a["self"], None), a["self"]._mb_unmap_flags),
    ),
    "enqueue_migrate_mem_objects": CommandSpec("other", "queue mem_objects flags wait_for"),
    "enqueue_acquire_gl_objects": CommandSpec("other", "queue mem_objects wait_for", _shared),
    "enqueue_release_gl_objects": CommandSpec("other", "queue mem_objects wait_for", _shared),
    "_enqueue_svm_memcpy": CommandSpec(
        "copy", "queue is_blocking dst src wait_for byte_count", _copy
    ),
    "_enqueue_svm_memfill": CommandSpec(
        "fill",
        "queue dst pattern byte_count wait_for",
        lambda a: [_writes(a["dst"], _or_whole(a["dst"], a.get("byte_count")))],
    ),
    "_enqueue_svm_map": CommandSpec(
        "map",
        "queue is_blocking flags svm wait_for size",
        lambda a: _mapped(a["svm"], _or_whole(a["svm"], a.get("size")), a["flags"]),
    ),
    "_enqueue_svm_unmap": CommandSpec(
        "unmap", "queue svm wait_for", lambda a: [access(a["svm"], None, False, False)]
    ),
    "_enqueue_svm_migrate_mem": CommandSpec("other", "queue svms flags wait_for"),
    # What a kernel does with its arguments is unknown. Its call lists them: see `Launch`.
    "enqueue_nd_range_kernel": CommandSpec(
        "launch",
        "queue kernel global_work_size local_work_size global_work_offset wait_for g_times_l "
        "allow_empty_ndrange",
    ),
}

# pyopencl lets no other thread run while one of these blocks.
HOLDING_GIL = {SPECS[f"_enqueue_{name}"] for name in ("read_image", "svm_memcpy", "svm_map")}
