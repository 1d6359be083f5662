"""A tiny faulty program for each rule, with its fix. The manual shows the same ones.

A line that starts with ``-`` is only in the faulty form, and one with ``+`` only in the fixed form.
Each is safe on a GPU: a stray access stays inside a redzone.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

SET_UP = """\
import numpy as np
import pyopencl as cl
import pyopencl.array as cla

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
flags = cl.mem_flags


def kernel(source: str) -> cl.Kernel:
    return cl.Program(ctx, source).build().all_kernels()[0]
"""


class Sample(NamedTuple):
    lines: str
    option: Literal["", "replay", "nan", "compare"] = ""  # of the checks
    needs: Literal["", "Oclgrind", "a CPU", "a CPU or Oclgrind", "luck"] = ""

    @property
    def uses_oclgrind(self) -> bool:
        return "Oclgrind" in self.needs

    def _without(self, sign: str) -> str:
        kept = (line for line in self.lines.strip("\n").splitlines() if not line.startswith(sign))
        return "".join(f"{line[1:]}\n" for line in kept)

    @property
    def faulty(self) -> str:
        return self._without("+")

    @property
    def fixed(self) -> str:
        return self._without("-")


SAMPLES = {
    "leak": Sample("""
 x, history = cla.zeros(queue, 1 << 16, np.float32), []
 for step in range(100):
     x = x + 1
-    history.append(x)
+    history = [*history[-1:], x]
"""),
    "race": Sample("""
 x, other = cl.Buffer(ctx, flags.READ_WRITE, 400), cl.CommandQueue(ctx)
 event = cl.enqueue_fill_buffer(queue, x, np.float32(1), 0, 400)
-cl.enqueue_copy(other, np.empty(100, np.float32), x)
+cl.enqueue_copy(other, np.empty(100, np.float32), x, wait_for=[event])
"""),
    "use-after-free": Sample("""
 x = cl.Buffer(ctx, flags.USE_HOST_PTR, hostbuf=np.zeros(100, np.float32))
 cl.enqueue_fill_buffer(queue, x, np.float32(1), 0, 400)
+queue.finish()
 del x
 queue.finish()
"""),
    "host-memory": Sample("""
 x, batch = cl.Buffer(ctx, flags.READ_WRITE, 400), np.ones(100, np.float32)
 event = cl.enqueue_copy(queue, x, batch, is_blocking=False)
+event.wait()
 batch[:] = 2
 queue.finish()
"""),
    "access": Sample("""
 ones = kernel("kernel void ones(global float *x) { x[get_global_id(0)] = 1; }")
-x = cl.Buffer(ctx, flags.READ_ONLY, 400)
+x = cl.Buffer(ctx, flags.READ_WRITE, 400)
 ones(queue, (100,), None, x).wait()
"""),
    "overflow": Sample("""
 ones = kernel("kernel void ones(global float *x) { x[get_global_id(0)] = 1; }")
-x = cl.Buffer(ctx, flags.READ_WRITE, 100)
+x = cl.Buffer(ctx, flags.READ_WRITE, 100 * 4)
 ones(queue, (100,), None, x).wait()
"""),
    "uninitialized": Sample("""
-total = cla.empty(queue, 100, np.float32)
+total = cla.zeros(queue, 100, np.float32)
 total.get()
"""),
    "argument-type": Sample("""
 halve = kernel("kernel void halve(global float *x) { x[get_global_id(0)] /= 2; }")
-x = cla.to_device(queue, np.arange(100.0))
+x = cla.to_device(queue, np.arange(100, dtype=np.float32))
 halve(queue, (100,), None, x.data)
 x.get()
"""),
    "layout": Sample("""
 table = np.arange(6, dtype=np.float32).reshape(2, 3)
 x = cl.Buffer(ctx, flags.READ_WRITE, table.nbytes)
 cl.enqueue_copy(queue, x, table)
-cl.enqueue_copy(queue, np.empty((2, 3), np.float32, order="F"), x)
+cl.enqueue_copy(queue, np.empty((2, 3), np.float32), x)
"""),
    "unread-result": Sample("""
 ones = kernel("kernel void ones(global float *x) { x[get_global_id(0)] = 1; }")
 x, result = cl.Buffer(ctx, flags.READ_WRITE, 400), np.zeros(100, np.float32)
 ones(queue, (100,), None, x)
-cl.enqueue_copy(queue, x, result)
+cl.enqueue_copy(queue, result, x)
"""),
    "device-limit": Sample("""
 cached = kernel("kernel void cached(local float *cache) { cache[0] = 1; }")
-size = 2 * queue.device.local_mem_size
+size = 1024
 cached(queue, (1,), (1,), cl.LocalMemory(size)).wait()
"""),
    "nan": Sample(
        """
 root = kernel("kernel void root(global float *x) { x[0] = sqrt(x[0]); }")
-x = cla.to_device(queue, np.array([-4], np.float32))
+x = cla.to_device(queue, np.array([4], np.float32))
 root(queue, (1,), None, x.data).wait()
""",
        "nan",
    ),
    "out-of-bounds": Sample(
        '''
 slope = kernel("""kernel void slope(global const float *y, global float *out) {
     int i = get_global_id(0);
     out[i] = y[i + 1] - y[i];
 }""")
 y, out = (cla.to_device(queue, np.ones(100, np.float32)) for _ in range(2))
-slope(queue, (100,), None, y.data, out.data).wait()
+slope(queue, (99,), None, y.data, out.data).wait()
''',
        "replay",
    ),
    "reduction": Sample(
        """
 from pyopencl.reduction import ReductionKernel

-norm = ReductionKernel(ctx, np.int32, "0", "a + b * b", "x[i]", "const int *x")
+norm = ReductionKernel(ctx, np.int32, "0", "a + b", "x[i] * x[i]", "const int *x")
 norm(cla.to_device(queue, np.arange(1, 9, dtype=np.int32))).get()
""",
        "replay",
    ),
    "grid": Sample(
        '''
 paint = kernel("""kernel void paint(global float *out) {
     out[get_global_id(1) * 10 + get_global_id(0)] = 1;
 }""")
 out = cla.to_device(queue, np.zeros((10, 10), np.float32))
-paint(queue, (10,), None, out.data).wait()
+paint(queue, (10, 10), None, out.data).wait()
''',
        "replay",
        "a CPU or Oclgrind",
    ),
    "kernel-race": Sample(
        '''
 mirror = kernel("""kernel void mirror(global int *x) {
     local int tile[128];
     tile[get_local_id(0)] = x[get_local_id(0)];
+    barrier(CLK_LOCAL_MEM_FENCE);
     x[get_local_id(0)] = tile[127 - get_local_id(0)];
 }""")
 x = cla.to_device(queue, np.arange(128, dtype=np.int32))
 mirror(queue, (128,), (128,), x.data).wait()
''',
        "replay",
    ),
    "barrier": Sample(
        '''
 early = kernel("""kernel void early(global int *out, int count) {
     int i = get_global_id(0);
-    if (i >= count) return;
     barrier(CLK_LOCAL_MEM_FENCE);
     if (i < count) out[i] = i;
 }""")
 out = cla.to_device(queue, np.zeros(8, np.int32))
 early(queue, (8,), (8,), out.data, np.int32(6)).wait()
''',
        "replay",
        "Oclgrind",
    ),
    "undefined-behavior": Sample(
        '''
 fetch = kernel("""kernel void fetch(global const int *x) {
     local int tile[8];
     event_t copied = async_work_group_copy(tile, x, 8, 0);
+    wait_group_events(1, &copied);
 }""")
 x = cla.to_device(queue, np.zeros(8, np.int32))
 fetch(queue, (8,), (8,), x.data).wait()
''',
        "replay",
        "Oclgrind",
    ),
    "compiler-warning": Sample(
        '''
 clip = kernel("""kernel void clip(global int *x) {
-    if (x[0] = 0) x[1] = 0;
+    if (x[0] == 0) x[1] = 0;
 }""")
 x = cla.to_device(queue, np.ones(2, np.int32))
 clip(queue, (1,), None, x.data).wait()
''',
        "replay",
    ),
    "nondeterminism": Sample(
        '''
 collect = kernel("""kernel void collect(global int *out, global int *count) {
     for (volatile int work = 0; work < 200; work++) {}
-    out[atomic_inc(count)] = get_global_id(0);
+    out[get_global_id(0)] = get_global_id(0);
 }""")
 out, count = (cla.to_device(queue, np.zeros(n, np.int32)) for n in (1 << 17, 1))
 collect(queue, out.shape, (16,), out.data, count.data).wait()
''',
        "replay",
        "luck",
    ),
    "device-difference": Sample(
        """
 mark = kernel("kernel void mark(global int *x) { x[get_global_id(0)] = get_local_id(0); }")
 x = cla.to_device(queue, np.zeros(4096, np.int32))
-mark(queue, x.shape, None, x.data).wait()
+mark(queue, x.shape, (8,), x.data).wait()
""",
        "compare",
        "Oclgrind",
    ),
    # A crash can reset a GPU, and its display with it.
    "crash": Sample(
        """
 poke = kernel("kernel void poke(global int *x) { x[0] = 1; }")
-x = None
+x = cl.Buffer(ctx, flags.READ_WRITE, 4)
 poke(queue, (1,), None, x).wait()
""",
        "replay",
        "a CPU",
    ),
}
