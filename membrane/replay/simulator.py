"""The worker on Oclgrind. That sees each access itself, so it needs no redzones and no digests."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from .capture import Argument, Capture, Source
from .runner import BaseRunner
from .worker_memory import new_image

_FLAGS = cl.mem_flags
_ADDRESS_OF = Source(
    "kernel void address_of(global char *p, global ulong *out) { *out = (ulong)p; }", "", "user"
)


class Simulator(BaseRunner):
    def prepare(self, capture: Capture) -> dict[int, int]:
        """Return the address of each segment that is a buffer."""
        return {at: self._address_of(each) for at, each in self.load(capture).items()}

    def load(self, capture: Capture) -> dict[int, cl.Buffer]:
        """Make it ready to run, and return the segments that are buffers."""
        kernel = self._compiler.kernel(capture.source, capture.kernel)
        wholes: list[Any] = []
        buffers, mappings = {}, []
        for at, segment in enumerate(capture.segments):
            # The mapping is private, so only the pages that the kernel writes are copied.
            data = np.memmap(segment.data.path, np.uint8, "c", segment.data.start, segment.size)
            mappings.append(data)
            if (layout := segment.image) is not None:
                wholes.append(new_image(self._context, layout, segment.size, data))
                continue
            is_write_only = all(each.is_write_only for each in capture.in_segment(at))
            flags = _FLAGS.WRITE_ONLY if is_write_only else _FLAGS.READ_WRITE
            wholes.append(cl.Buffer(self._context, flags | _FLAGS.USE_HOST_PTR, hostbuf=data))
            buffers[at] = wholes[-1]

        def part(argument: Argument) -> Any:
            whole = wholes[argument.segment]
            if argument.size == whole.size or argument.segment not in buffers:
                return whole
            return whole.get_sub_region(argument.offset, argument.size)

        self._take_values(capture, part)
        self._set(kernel, capture)
        self._values += mappings  # neither a sub-buffer nor an image keeps its buffer's alive
        return buffers

    def simulate(self) -> None:
        assert self._enqueue is not None
        self._enqueue().wait()
        self.release()

    def _address_of(self, buffer: cl.Buffer) -> int:
        address, out = np.empty(1, np.uint64), cl.Buffer(self._context, _FLAGS.READ_WRITE, 8)
        self._compiler.helper(_ADDRESS_OF)(self._queue, (1,), None, buffer, out)
        cl.enqueue_copy(self._queue, address, out)
        return int(address[0])
