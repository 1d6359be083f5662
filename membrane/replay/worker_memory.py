"""The working copy of one segment in a worker: on the device, between two redzones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
from attrs import evolve
from numpy.typing import NDArray

from ..boundary import driver
from ..sanitizer.poison import POISON
from .capture import Argument, Bytes, Capture, ImageLayout, Segment, Source
from .rounding import nudge
from .skips import NotReplayedError, Skip
from .variant import BLOCK, Edit, large_in

_FLAGS, _TYPE = cl.mem_flags, cl.mem_object_type
_ALIGNMENT = 4096  # bytes; a multiple of what any driver asks of a sub-buffer
_SMALLEST_REDZONE, LARGEST_REDZONE = 128 << 10, 2 << 20
_BEYOND_IMAGE = 0x5A  # the byte in the pixels that are added to an image
DIMENSIONS: dict[int, int] = {
    _TYPE.IMAGE3D: 3,
    _TYPE.IMAGE2D_ARRAY: 3,
    _TYPE.IMAGE2D: 2,
    _TYPE.IMAGE1D_ARRAY: 2,
}
# One work-item makes the two digests of a block that `variant.Outcome` describes, in steps of 32
# bytes. `used` masks a step: it is clear for the fourth component of a vector of three.
_DIGEST = f"""
#define MIX(s, a, b) s = rotate(s ^ (uint8)(as_uint4(a), as_uint4(b)), (uint8)13) * 0x9E3779B1u
#define BLANK(v) select(v, (uchar16)0, (v == fill) | (v == as_uchar16((uint4){POISON}u)))
#define ADD(first, second) {{ uchar16 a = first & used[0], b = second & used[1]; \\
    MIX(exact, a, b); MIX(rough, BLANK(a), BLANK(b)); }}
#define FOLD(v) ((v.s01 * 0xC2B2AE35u + v.s23) * 0x85EBCA6Bu + v.s45 * 0xC2B2AE35u + v.s67)
kernel __attribute__((vec_type_hint(uint4)))
void digest(global const uchar16 *p, global const uchar16 *used, global uint4 *out,
            uint start, uint last_size, uchar fill) {{
    size_t block = get_global_id(0);
    uint size = block + 1 == get_global_size(0) ? last_size : {BLOCK};
    uint8 exact = 1, rough = 1;
    p += start + block * {BLOCK // 16};
    for (uint step = 0; step < size / 32; step++, p += 2) ADD(p[0], p[1])
    uchar rest[32];
    for (uint i = 0; i < 32; i++) rest[i] = i < size % 32 ? ((global const uchar *)p)[i] : 0;
    ADD(vload16(0, rest), vload16(1, rest))
    out[block] = (uint4)(FOLD(exact), FOLD(rough));
}}"""
DIGEST = Source(_DIGEST, "", "user")


def redzone_for(segment: Segment) -> int:
    wanted = min(max(segment.size, _SMALLEST_REDZONE), LARGEST_REDZONE)
    return 0 if segment.image else wanted + -wanted % _ALIGNMENT


class WorkingCopy:
    """An image has a buffer too, since a kernel cannot see the bytes of its pixels."""

    def __init__(
        self,
        queue: cl.CommandQueue,
        digest: cl.Kernel,
        capture: Capture,
        number: int,
        region: tuple[int, int, int] | None,
    ) -> None:
        """`number` is that of the segment. An image is made as large as `region`."""
        self._queue, self._digest, self._number = queue, digest, number
        self._segment = segment = capture.segments[number]
        self._arguments, self._used = capture.in_segment(number), np.full(32, 0xFF, np.uint8)
        for each in self._arguments:
            if each.has_three and each.number:  # a kernel may store anything in the fourth
                self._used.reshape(-1, 4, np.dtype(each.number).itemsize)[:, 3] = 0
        spare = max(queue.device.max_mem_alloc_size - segment.size, 0) // 2
        self._redzone = min(redzone_for(segment), spare - spare % _ALIGNMENT)
        self.has_redzones = bool(self._redzone or segment.image)
        # A const argument may be in constant memory, of which a GPU has as little as 64 KiB.
        consts = [each.size for _, each in capture.of_kind("memory") if self._is_small_const(each)]
        room = (queue.device.max_constant_buffer_size - sum(consts)) // max(len(consts), 1)
        is_limited = any(map(self._is_small_const, self._arguments))
        self._redzone_inside = min(max(room, 0), self._redzone) if is_limited else self._redzone
        self._fills, self._gap, self._has_intact_redzones = (0, 0), 0, False
        self._captured: NDArray[np.uint64] | None = None  # the digests of the segment as it was
        self.is_changed = True
        self._parts: dict[tuple[int, int], Any] = {}
        self._svm = self._image = None
        size = segment.size + 2 * self._redzone
        try:
            if segment.is_svm and _has_svm(queue.device):
                self._svm = cl.csvm_empty(queue.context, size, np.dtype("u1"), alignment=128)
                self._whole: Any = cl.SVM(self._svm)
            else:
                self._whole = _new_buffer(queue, size)
            if segment.image is not None:
                self._region = region or segment.image.region
                self._pixel = segment.size // math.prod(segment.image.region)  # bytes
                larger = evolve(segment.image, region=self._region)
                self._image = new_image(
                    queue.context, larger, self._pixel * math.prod(self._region)
                )
        except cl.Error as error:
            raise NotReplayedError(Skip.NO_DEVICE_ROOM, str(error)) from None

    def _is_small_const(self, argument: Argument) -> bool:
        return argument.is_const and argument.size <= self._queue.device.max_constant_buffer_size

    def part(self, argument: Argument) -> Any:
        """Return what to give a kernel. Arguments that were one object are one again."""
        if self._image is not None:
            return self._image
        start, size = self._redzone + argument.offset, argument.size
        # Some GPUs hide what lies outside the buffer that a kernel was given.
        if argument.offset + size == self._segment.size:
            size += self._redzone_inside
        if (start, size) not in self._parts:
            self._parts[start, size] = (
                self._whole.get_sub_region(start, size)
                if self._svm is None
                else cl.SVM(self._svm[start : start + size])
            )
        return self._parts[start, size]

    def _write(self, offset: int, data: Bytes) -> None:
        """`offset` counts from the start of the segment, here and in `_read`."""
        start = self._redzone + offset
        if self._svm is None:
            cl.enqueue_copy(self._queue, self._whole, data, dst_offset=start)
        else:
            cl.enqueue_copy(self._queue, cl.SVM(self._svm[start : start + len(data)]), data)

    def _read(self, offset: int, size: int) -> Bytes:
        start, data = self._redzone + offset, np.empty(size, np.uint8)
        if self._svm is None:
            cl.enqueue_copy(self._queue, data, self._whole, src_offset=start)
        else:
            cl.enqueue_copy(self._queue, data, cl.SVM(self._svm[start : start + size]))
        return data

    def restore(self, edit: Edit | None, fills: tuple[int, int], gap: int) -> None:
        """Make it ready for a run. `fills` are the bytes of the two redzones, beyond the `gap`."""
        if self.is_changed or edit is not None:
            self.is_changed = True
            for offset, chunk in self._segment.chunks():
                self._write(offset, chunk if edit is None else self._edited(edit, offset, chunk))
            if self._captured is None and edit is None:
                self._captured = self._digests()[:, 0]
        if not self._has_intact_redzones or (fills, gap) != (self._fills, self._gap):
            self._fills, self._gap = fills, gap
            for offset, data in self._redzones():
                self._write(offset, data)
            self._has_intact_redzones = True
        if self._image is not None and self._segment.image is not None:
            for origin, region, pixels in self._margins(self._segment.image.region):
                pixels[:] = _BEYOND_IMAGE
                driver.write_image(self._queue, self._image, origin, region, pixels)
            region = self._segment.image.region
            driver.copy_to_image(self._queue, self._whole, self._image, 0, (0, 0, 0), region)

    def _redzones(self) -> Iterator[tuple[int, Bytes]]:
        """Yield the offset of each, and what it holds before a run."""
        if size := self._redzone:
            before, behind = (np.full(size, fill, np.uint8) for fill in self._fills)
            before[max(size - self._gap, 0) :] = behind[: self._gap] = 0
            yield from ((-size, before), (self._segment.size, behind))

    def _edited(self, edit: Edit, offset: int, chunk: Bytes) -> Bytes:
        if edit.unwritten is not None:
            is_inside = any(a <= offset <= b - len(chunk) for a, b in self._segment.unwritten)
            if is_inside and len(chunk) % 4 == 0 and (chunk.view("<u4") == POISON).all():
                chunk[:] = edit.unwritten  # as for most outputs, and much faster
            else:
                np.putmask(chunk, self._segment.unwritten_in(offset, chunk), edit.unwritten)
        if edit.fill is not None:
            chunk[:] = edit.fill
        if edit.patch is not None:
            offsets, values = edit.patch
            inside = slice(*np.searchsorted(offsets, [offset, offset + len(chunk)]))
            chunk[offsets[inside] - offset] = values[inside]
        if edit.nudge is not None and len({each.number for each in self._arguments}) == 1:
            nudge(chunk, self._arguments[0].number, edit.nudge, self._number)
        return chunk

    def _margins(self, own: tuple[int, int, int]) -> Iterator[tuple[Any, Any, Bytes]]:
        """Yield the origin and the region of each box of added pixels, with room for its bytes."""
        for dimension in range(3):
            origin, region = [0, 0, 0], list(self._region)
            origin[dimension], region[dimension] = (
                own[dimension],
                region[dimension] - own[dimension],
            )
            if region[dimension]:
                yield origin, region, np.empty(self._pixel * math.prod(region), np.uint8)

    def examine(self) -> tuple[NDArray[np.uint64], tuple[int, int]]:
        """Return its digests after a run, and how far a write has reached before it and behind."""
        reaches = [0, 0]
        if self._image is not None and self._segment.image is not None:
            region = self._segment.image.region
            driver.copy_from_image(self._queue, self._image, self._whole, (0, 0, 0), region, 0)
            for origin, box, pixels in self._margins(region):
                driver.read_image(self._queue, self._image, origin, box, pixels)
                reaches[1] += int(np.count_nonzero(pixels != _BEYOND_IMAGE))
        for end, (offset, data) in enumerate(self._redzones()):
            if (changed := self._read(offset, len(data)) != data).any():
                from_far_end = changed[::-1] if end else changed
                reaches[end] = len(data) - int(from_far_end.argmax())
                self._has_intact_redzones = False
        digests = self._digests()
        self.is_changed = self._captured is None or not np.array_equal(
            digests[:, 0], self._captured
        )
        return digests, (reaches[0], reaches[1])

    def _digests(self) -> NDArray[np.uint64]:
        context, count = self._queue.context, -(-self._segment.size // BLOCK)
        found, last = np.empty((count, 2), np.uint64), self._segment.size - (count - 1) * BLOCK
        used = cl.Buffer(context, _FLAGS.READ_ONLY | _FLAGS.COPY_HOST_PTR, hostbuf=self._used)
        out = cl.Buffer(context, _FLAGS.WRITE_ONLY, found.nbytes)
        numbers = np.uint32(self._redzone // 16), np.uint32(last), np.uint8(large_in(self._number))
        self._digest(self._queue, (count,), (1,), self._whole, used, out, *numbers)
        cl.enqueue_copy(self._queue, found, out)
        return found

    def read_blocks(self, blocks: NDArray[np.int64]) -> Bytes:
        size, starts = self._segment.size, (BLOCK * blocks).tolist()
        data = np.concatenate([self._read(start, min(BLOCK, size - start)) for start in starts])
        return data if self._used.all() else data & np.resize(self._used, len(data))


def _new_buffer(queue: cl.CommandQueue, size: int) -> cl.Buffer:
    if not queue.device.type & cl.device_type.CPU:
        return cl.Buffer(queue.context, _FLAGS.READ_WRITE, size)
    # NumPy asks for huge pages, which are several times faster to fill for the first time.
    space = np.empty(size + _ALIGNMENT, np.uint8)
    host = space[-space.ctypes.data % _ALIGNMENT :][:size]
    return cl.Buffer(queue.context, _FLAGS.READ_WRITE | _FLAGS.USE_HOST_PTR, hostbuf=host)


def _has_svm(device: cl.Device) -> bool:
    try:
        return bool(getattr(device, "svm_capabilities", 0))
    except cl.Error:
        return False


def new_image(
    context: cl.Context, layout: ImageLayout, size: int, host: Bytes | None = None
) -> cl.Image:
    """`size` is that of its pixels, which it keeps in `host` if that is given."""
    form = cl.ImageFormat(layout.channel_order, layout.channel_type)
    shape = layout.region[: DIMENSIONS.get(layout.type, 1)]
    flags = _FLAGS.READ_WRITE | (0 if host is None else _FLAGS.USE_HOST_PTR)
    if layout.type == _TYPE.IMAGE1D_BUFFER:
        buffer = cl.Buffer(context, flags, size, hostbuf=host)
        return cl.create_image(context, _FLAGS.READ_WRITE, form, shape, buffer=buffer)
    is_array = layout.type in (_TYPE.IMAGE1D_ARRAY, _TYPE.IMAGE2D_ARRAY)
    return cl.create_image(context, flags, form, shape, hostbuf=host, is_array=is_array)
