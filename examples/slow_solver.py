"""A heat equation that loses most of its time outside its kernel. Try `membrane run --profile`."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

SOURCE = """
kernel void diffuse(global float *out, global const float *u, global const float *k) {
    int x = get_global_id(0) + 1, y = get_global_id(1) + 1;
    int n = get_global_size(0) + 2, i = y * n + x;
    out[i] = u[i] + k[i] * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] - 4 * u[i]);
}
"""
N = 2050

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
diffuse = cl.Program(queue.context, SOURCE).build().diffuse
conductivity = np.full((N, N), 0.2, np.float32)
u = cla.to_device(queue, np.eye(N, dtype=np.float32))
new = u.copy()

for _ in range(40):
    k = cla.to_device(queue, conductivity)
    diffuse(queue, (N - 2, N - 2), None, new.data, u.data, k.data)
    u, new = new, u

print(sum(row.get().sum() for row in u))
