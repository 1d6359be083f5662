"""A stencil in which each pass makes a new output from the last, and releases its input."""

import numpy as np
import pyopencl as cl

import membrane

SOURCE = """
kernel void smooth(global float *out, global const float *in) {
    int i = get_global_id(0), n = get_global_size(0);
    out[i] = (in[(i + n - 1) % n] + 2 * in[i] + in[(i + 1) % n]) / 4;
}
"""
membrane.debug()
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
smooth = cl.Program(ctx, SOURCE).build().smooth
expected = np.random.default_rng(0).random(256, np.float32)
flags = cl.mem_flags.READ_WRITE


def step(current):
    following = cl.Buffer(ctx, flags, current.size)
    smooth(queue, expected.shape, None, following, current)
    return following


field = cl.Buffer(ctx, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=expected)
for _ in range(100):
    previous, field = field, step(field)
    previous.release()
    expected = (np.roll(expected, 1) + 2 * expected + np.roll(expected, -1)) / 4

result = np.empty_like(expected)
cl.enqueue_copy(queue, result, field)
print("equal to NumPy's:", np.allclose(result, expected))
print("most buffers live at once:", membrane.stats().kinds["buffer"].peak_count)

previous, field = field, step(field)
field.release()  # the wrong one
try:
    step(field)
except membrane.UseAfterReleaseError as error:
    print(error)
