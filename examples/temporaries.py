"""Large temporaries caught in cycles stay within a budget, in one thread or in several.

Usage: python temporaries.py [THREADS]
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import membrane

threads = int(sys.argv[1]) if sys.argv[1:] else 1
membrane.budget(soft="256 MiB")
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
original = np.random.default_rng(0).random((2000, 2000), np.float32)
long_lived = cla.to_device(queue, original)
long_lived + 1  # builds the kernel before the threads start


class Step:
    def __init__(self, offset):
        self.shifted = long_lived + offset
        self.on_done = self.corner  # a cycle: only the collector frees this object

    def corner(self):
        return self.shifted[0, :1].get()[0]


with ThreadPoolExecutor(threads) as executor:
    corners = list(executor.map(lambda offset: Step(offset).corner(), range(1, 41)))

print("results correct:", np.allclose(corners, original[0, 0] + np.arange(1, 41)))
print("long-lived array intact:", np.array_equal(long_lived.get(), original))
print("bytes of one temporary:", original.nbytes)
print("peak bytes:", membrane.stats().peak_device_bytes)
