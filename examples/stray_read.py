"""A kernel that reads one element too far. Run it with `membrane run --check`."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

SOURCE = """kernel void slope(global const float *y, global float *out) {
    int i = get_global_id(0);
    out[i] = y[i + 1] - y[i];
}"""

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
slope = cl.Program(queue.context, SOURCE).build().slope
y = cla.arange(queue, 1000, dtype=np.float32)
out = cla.zeros_like(y)
slope(queue, (1000,), None, y.data, out.data)
print(out.get()[-1])
