"""Every command but a launch: a table of what each reads and writes, and the call that uses it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from ..registry.allocations import Allocation
from ..registry.frames import ignoring
from ..registry.listeners import Access, Command, CommandKind, of_commands
from ..registry.records import EVENT
from ..registry.timelines import Timeline
from . import driver, redzones
from .crossing import Call, argument
from .submit import notify, submit
from .wrapper import Wrapper, to_wrapper

Arguments = Mapping[
    str, Any
]  # by the names in a `CommandSpec`; those that were left out are missing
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
        [range(_size(memory))] if spans is None else spans, reads, writes, spans is not None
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


def _size(memory: Any) -> int:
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
    size = _size(a["hostbuf"])
    return _reads(a["mem"], _span(a.get("src_offset"), size)), _writes(a["hostbuf"], _span(0, size))


def _upload(a: Arguments) -> Sequence[Access]:
    size = _size(a["hostbuf"])
    return _reads(a["hostbuf"], _span(0, size)), _writes(a["mem"], _span(a.get("dst_offset"), size))


def _copy(a: Arguments) -> Sequence[Access]:
    size = a.get("byte_count")
    if size is None or size < 0:
        size = min(_size(a["src"]), _size(a["dst"]))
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
    return _span(0, _size(memory) if size is None else size)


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


class EnqueueCall(Call):
    """The call of a function in the table of commands."""

    __slots__ = ("allocations", "args", "kwargs", "results", "spec")

    timeline: Timeline
    allocations: list[Allocation]

    def __init__(
        self, operation: str, spec: CommandSpec, args: Sequence[object], kwargs: dict[str, Any]
    ) -> None:
        queue = argument(args, kwargs, spec.queue_at, "queue")
        if not isinstance(queue, Wrapper):
            queue = to_wrapper(queue, operation)
        Call.__init__(self, operation, getattr(queue, "_mb_timeline", None))
        self.spec, self.kwargs = spec, kwargs
        self.results: Sequence[Any] = ()
        self.args = self.cross(args, kwargs, spec.lists)

    def enqueue(self, function: Callable[..., object]) -> object:
        args, kwargs, at = self.args, self.kwargs, self.spec.blocking_at
        if self.timeline is None:  # no queue, so pyopencl is about to refuse
            return self.run(function, args, kwargs)
        self.allocations, has_redzone = [], False
        for operand in self.operands:
            record = operand._mb_record
            if record.kind is EVENT:
                operand._mb_precede(self.timeline)
            elif record.allocation is not None:
                self.allocations.append(record.allocation)
                has_redzone = has_redzone or record.allocation.redzone > 0
        blocks = at is not None and (
            args[at] if at < len(args) else kwargs.get("is_blocking", True)
        )
        if kwargs or self.keep_alives or has_redzone:
            function = partial(function, **kwargs)
            self.kwargs = function.keywords
        if not (has_redzone or of_commands):
            return submit(self, function, args, bool(blocks))
        command = self.describe()
        command.blocks = bool(blocks)
        if has_redzone:
            args = redzones.hide(command, self.spec.names, args, self.kwargs)
        return notify(command, partial(submit, self, function, args, command.blocks))

    def also_wait_for(self, args: list[Any], events: list[object]) -> None:
        at = self.spec.waits_at
        given = None if at is None else argument(args, self.kwargs, at, "wait_for") or []
        if events and at is not None and type(given) is list:
            if at < len(args):
                args[at] = given + events
            else:
                self.kwargs["wait_for"] = given + events

    def describe(self) -> Command:
        wrappers = dict(zip(map(id, self.natives), self.operands, strict=True))
        given = dict(zip(self.spec.names, self.args, strict=False)) | self.kwargs
        named = {
            name: [wrappers.get(id(x), x) for x in v] if type(v) is list else wrappers.get(id(v), v)
            for name, v in given.items()
        }
        accesses: Sequence[Access] = ()  # if the arguments are wrong, pyopencl says how
        with ignoring(TypeError, ValueError, LookupError, AttributeError):
            accesses = self.spec.accesses(named)
        kind, hosts = self.spec.kind, [each for each in accesses if each.host is not None]
        if kind == "copy" and len(hosts) == 1:  # between SVM and a host array
            kind = "upload" if hosts[0].reads else "download"
        command = Command(kind, self.operation, self.operands, accesses, named)
        command.timeline = self.timeline
        command.waits = [x._mb_record for x in self.operands if x._mb_record.kind is EVENT]
        return command


def wrap_command(name: str, operation: str) -> Callable[..., object]:
    """Return the checked form of a native function in the table. Errors blame `operation`."""
    spec, function = SPECS[name], getattr(driver.native, name)

    def checked(*args: object, **kwargs: object) -> object:
        return EnqueueCall(operation, spec, args, kwargs).enqueue(function)

    return checked
