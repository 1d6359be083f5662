"""What the tests of the profiler and of the watchdog share."""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void toil(global float *p, int rounds) {
    float v = p[0];
    for (int i = 0; i < rounds; i++) for (int j = 0; j < 1000; j++) v = v * 0.999f + 1;
    p[0] = v;
}
kernel void peek(global const int *table, global int *out) { out[0] = table[1]; }
kernel void bump(global int *p) { p[0] += 1; }
"""


class Bench:
    """Kernels on a rig's context, each of which has run once."""

    def __init__(self, rig):
        self.rig, self.ctx, self.data = rig, rig.ctx, rig.buffer(0)
        self.program = cl.Program(rig.ctx, SOURCE).build()
        self._toil, self.peek, self.bump = (
            cl.Kernel(self.program, name) for name in ("toil", "peek", "bump")
        )
        self.peek(rig.queue, (1,), None, rig.buffer(), self.data)
        self.bump(rig.queue, (1,), None, self.data)
        self.toil(rig.queue, 1).wait()

    def toil(self, queue, rounds=1000, **options):
        """A round takes a few microseconds."""
        return self._toil(queue, (1,), None, self.data, np.int32(rounds), **options)


def here(later=0):
    return sys._getframe(1).f_lineno + later


def rows_of(result, kind, name=None):
    rows = dict.fromkeys([*result.device, *result.host])
    return [row for row in rows if row.kind == kind and name in (None, row.name)]
