"""A worker whose device calls itself a GPU, and has the limits that GPUs are known for."""

import numpy as np
import pyopencl as cl

from membrane.replay import runner

CONSTANT_MEMORY = 64 << 10  # NVIDIA's
_AROUND = 8 << 20  # bytes

cl.Device.type = cl.device_type.GPU
cl.Device.max_constant_buffer_size = CONSTANT_MEMORY


class Runner(runner.Runner):
    """As on Intel's GPUs, a kernel reads zeros outside its buffer, and cannot write there."""

    def _set(self, kernel, capture):
        copies, self._kept = {}, []
        for at, argument in capture.of_kind("memory"):
            if isinstance(given := self._values[at], cl.Buffer):
                assert argument.name != "table" or given.size <= CONSTANT_MEMORY
                zeros = np.zeros(given.size + 2 * _AROUND, np.uint8)
                whole = cl.Buffer(self._context, cl.mem_flags.USE_HOST_PTR, hostbuf=zeros)
                self._kept.append(whole)
                self._values[at] = copies.setdefault(
                    given, whole.get_sub_region(_AROUND, given.size)
                )
                cl.enqueue_copy(self._queue, copies[given], given)
        super()._set(kernel, capture)
        launch = self._enqueue

        def launch_and_copy_back():
            event = launch()
            for given, copy in copies.items():
                cl.enqueue_copy(self._queue, given, copy)
            return event

        self._enqueue = launch_and_copy_back
