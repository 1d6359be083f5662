"""A real computation behind the membrane: identity, a caught use after release, the live list."""

import numpy as np
import pyopencl as cl

import membrane

membrane.debug()
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
source = "kernel void square(global float *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }"
program = cl.Program(ctx, source).build()
square = program.square

host = np.arange(1024, dtype=np.float32)
flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
weights = membrane.wrap(cl.Buffer(ctx, flags, hostbuf=host), label="weights")
square(queue, host.shape, None, weights)
result = np.empty_like(host)
cl.enqueue_copy(queue, result, weights)
print(f"Squared {host.size} numbers on {queue.device.name}.")
print("Equal to NumPy's:", np.array_equal(result, host**2))

print("\nweights.context is queue.context is ctx:", weights.context is queue.context is ctx)
print("square.program is program:", square.program is program)

print("\n" + membrane.report())

weights.release()
try:
    cl.enqueue_copy(queue, result, weights)  # plain pyopencl hands the driver a freed handle here
except membrane.UseAfterReleaseError as error:
    print("\nCaught UseAfterReleaseError:", error)
