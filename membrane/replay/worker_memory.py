"""The memory of one run in a worker: each segment of a capture, between two redzones."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from ..boundary import driver
from .capture import Argument, Bytes, ImageLayout, Segment

_FLAGS, _TYPE = cl.mem_flags, cl.mem_object_type
_ALIGNMENT = 4096  # bytes; a multiple of what any driver asks of a sub-buffer
_SMALLEST_REDZONE, LARGEST_REDZONE = 128 << 10, 2 << 20
DIMENSIONS: dict[int, int] = {
    _TYPE.IMAGE3D: 3,
    _TYPE.IMAGE2D_ARRAY: 3,
    _TYPE.IMAGE2D: 2,
    _TYPE.IMAGE1D_ARRAY: 2,
}


def redzone_for(segment: Segment) -> int:
    wanted = min(max(len(segment.data), _SMALLEST_REDZONE), LARGEST_REDZONE)
    return 0 if segment.image else wanted + -wanted % _ALIGNMENT


class DeviceSegment:
    def __init__(
        self, queue: cl.CommandQueue, segment: Segment, fills: tuple[int, int] | None, flags: int
    ) -> None:
        """`fills` are the bytes of the two redzones. With None it has none."""
        self._queue, self._segment, self._fills = queue, segment, fills or (0, 0)
        self._redzone = 0 if fills is None else redzone_for(segment)
        self._parts: dict[tuple[int, int], Any] = {}
        before, behind = (np.full(self._redzone, fill, np.uint8) for fill in self._fills)
        data = np.concatenate([before, segment.data, behind])
        self._size, self._svm = len(data), None
        if segment.image is not None:
            self.whole: Any = _image(queue.context, segment.image, len(data))
            # enqueue_copy knows only some kinds of image.
            driver.write_image(queue, self.whole, (0, 0, 0), segment.image.region, data)
            return
        if segment.is_svm and _has_svm(queue.device):
            self._svm = cl.csvm_empty(queue.context, len(data), np.dtype("u1"), alignment=128)
            self.whole = cl.SVM(self._svm)
        else:
            self.whole = cl.Buffer(queue.context, flags, len(data))
        cl.enqueue_copy(queue, self.whole, data)

    def part(self, argument: Argument) -> Any:
        """Return what to give a kernel. Arguments that were one object are one again."""
        start, size = self._redzone + argument.offset, argument.size
        if self._segment.image is not None or (start, size) == (0, self._size):
            return self.whole
        if (start, size) not in self._parts:
            self._parts[start, size] = (
                self.whole.get_sub_region(start, size)
                if self._svm is None
                else cl.SVM(self._svm[start : start + size])
            )
        return self._parts[start, size]

    def read(self) -> tuple[Bytes, int, int]:
        """Return its bytes, and how far before them and behind them a write has reached."""
        data, size = np.empty(self._size, np.uint8), self._redzone
        if self._segment.image is None:
            cl.enqueue_copy(self._queue, data, self.whole)
        else:
            driver.read_image(self._queue, self.whole, (0, 0, 0), self._segment.image.region, data)
        before, behind = data[:size], data[len(data) - size :][::-1]  # each from its far end
        changed = before != self._fills[0], behind != self._fills[1]
        first, last = (size - int(each.argmax()) if each.any() else 0 for each in changed)
        return data[size : len(data) - size], first, last


def _has_svm(device: cl.Device) -> bool:
    try:
        return bool(getattr(device, "svm_capabilities", 0))
    except cl.Error:
        return False


def _image(context: cl.Context, layout: ImageLayout, size: int) -> cl.Image:
    form = cl.ImageFormat(layout.channel_order, layout.channel_type)
    shape = layout.region[: DIMENSIONS.get(layout.type, 1)]
    is_array = layout.type in (_TYPE.IMAGE1D_ARRAY, _TYPE.IMAGE2D_ARRAY)
    buffer = None
    if layout.type == _TYPE.IMAGE1D_BUFFER:
        buffer = cl.Buffer(context, _FLAGS.READ_WRITE, size)
    return cl.create_image(
        context, _FLAGS.READ_WRITE, form, shape, is_array=is_array, buffer=buffer
    )
