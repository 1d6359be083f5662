"""A download on a second queue that does not wait for the kernel. Run it with --check."""

import numpy as np
import pyopencl as cl

SOURCE = "kernel void square(global float *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }"

ctx = cl.create_some_context(interactive=False)
compute, transfer = cl.CommandQueue(ctx), cl.CommandQueue(ctx)
square = cl.Program(ctx, SOURCE).build().square

x = np.full(1000, 3, np.float32)
buf = cl.Buffer(ctx, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
square(compute, x.shape, None, buf)
cl.enqueue_copy(transfer, x, buf)
print(x[-1])
compute.finish()
