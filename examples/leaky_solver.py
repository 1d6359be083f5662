"""A program with two leaks, for `membrane run` to find. docs/leaks.md walks through it."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

queue = cl.CommandQueue(cl.create_some_context(interactive=False))


class Solver:
    def __init__(self):
        self.history = []

    def step(self, x):
        self.history.append(0.5 * x)
        return self.history[-1]


solver, uploads = Solver(), []
x = cla.empty(queue, 1 << 20, np.float32)
for t in range(50):
    uploads.append(cl.enqueue_copy(queue, x.data, np.full(1 << 18, t, np.float32)))
    x = solver.step(x)
print(x[:1].get())
