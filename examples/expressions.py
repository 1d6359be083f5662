"""An array in many expressions and cached kernels gains no reference that it does not lose."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl import clmath
from pyopencl.elementwise import ElementwiseKernel

from membrane.testing import assert_same

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
host = np.linspace(1, 2, 64, dtype=np.float32)
x = cla.to_device(queue, host)
accumulate = ElementwiseKernel(ctx, "float *total, float *term", "total[i] += term[i]")
total = cla.zeros_like(x)
queue.finish()
print("references before:", x.data.reference_count)

for n in range(1, 51):
    accumulate(total, n * x * x + clmath.sqrt(x) / x)
expected = sum(n * host * host + np.sqrt(host) / host for n in range(1, 51))
print("equal to NumPy's:", np.allclose(total.get(), expected))
queue.finish()
print("references after:", x.data.reference_count)

assert_same(x[8:], x[8:16])
try:
    assert_same(x[8:], x[16:])
except AssertionError as error:
    print(error)
