"""The work that is timed. Plain pyopencl only: the runner decides whether membrane is imported.

Each workload sets up, then returns a function to time and how many operations one call makes.
"""

import warnings

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.algorithm import RadixSort
from pyopencl.tools import ImmediateAllocator, MemoryPool

RW = cl.mem_flags.READ_WRITE
SOURCE = """
kernel void scale(global float *p, float a, int n) { if (n < 0) p[0] *= a; }
kernel void smooth(global float *out, global const float *in, float w, int n) {
    int i = get_global_id(0);
    out[i] = i == 0 || i == n - 1 ? in[i] : in[i] + w * (in[i - 1] - 2 * in[i] + in[i + 1]);
}
"""

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
program = cl.Program(ctx, SOURCE).build()


def repeat(statement, times=500, loop=None, **names):
    """Compile a loop around `statement`, so that no call is timed beside it."""
    scope = {}
    parameters = ", ".join(f"{name}={name}" for name in names)
    source = f"def run({parameters}):\n for {loop or f'_ in range({times})'}: {statement}"
    exec(source, {**globals(), **names}, scope)
    return scope["run"], times


def _launch(statement, typed):
    """Every argument changes on every call."""
    kernel = cl.Kernel(program, "scale")
    if typed:
        kernel.set_scalar_arg_dtypes([None, np.float32, np.int32])
    buffers = [cl.Buffer(ctx, RW, 4096) for _ in range(2)]
    arguments = [(buffers[at % 2], np.float32(at), np.int32(at)) for at in range(500)]
    return repeat(statement, loop="buf, a, n in arguments", kernel=kernel, arguments=arguments)


def launch_untyped():
    return _launch("kernel(queue, (1,), None, buf, a, n)", typed=False)


def launch_typed():
    return _launch("kernel(queue, (1,), None, buf, a, n)", typed=True)


def launch_by_name():
    warnings.filterwarnings("ignore", "Kernel '.*' has been retrieved")
    return _launch("program.scale(queue, (1,), None, buf, a, n)", typed=False)


TWO_STEPS = "kernel.set_args(buf, a, n); cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)"


def launch_in_two_steps():
    return _launch(TWO_STEPS, typed=False)


def typed_in_two_steps():
    return _launch(TWO_STEPS, typed=True)


def array_add(n=1024, steps=500):
    return repeat("a + a", steps, a=cla.to_device(queue, np.ones(n, np.float32)))


def array_add_pooled():
    pool = MemoryPool(ImmediateAllocator(queue))
    return repeat("a + a", a=cla.to_device(queue, np.ones(1024, np.float32), allocator=pool))


def blocking_copy():
    buf, host = cl.Buffer(ctx, RW, 4096), np.ones(1024, np.float32)
    return repeat("cl.enqueue_copy(queue, buf, host)", buf=buf, host=host)


def buffer_size():
    return repeat("buf.size", times=20_000, buf=cl.Buffer(ctx, RW, 4096))


def create_and_release():
    return repeat("cl.Buffer(ctx, RW, 4096).release()", times=5000)


def create_and_drop():
    return repeat("cl.Buffer(ctx, RW, 4096)", times=5000)


def stencil(n=1024, steps=2000):
    kernel = cl.Kernel(program, "smooth")
    start = np.random.default_rng(0).random(n, np.float32)

    def run():
        old, new = cl.Buffer(ctx, RW, start.nbytes), cl.Buffer(ctx, RW, start.nbytes)
        cl.enqueue_copy(queue, old, start)
        for _ in range(steps):
            kernel(queue, (n,), None, new, old, np.float32(0.25), np.int32(n))
            old, new = new, old
        cl.enqueue_copy(queue, np.empty_like(start), old)

    return run, 1


def conjugate_gradient(n=4096, steps=100):
    rng = np.random.default_rng(0)
    diagonal = cla.to_device(queue, 1 + 1000 * rng.random(n))
    b = cla.to_device(queue, rng.random(n))

    def run():
        x, r, p = cla.zeros_like(b), b.copy(), b.copy()
        rr = cla.dot(r, r).get().item()
        for _ in range(steps):
            ap = diagonal * p
            alpha = rr / cla.dot(p, ap).get().item()
            x += alpha * p
            r -= alpha * ap
            previous, rr = rr, cla.dot(r, r).get().item()
            p = r + (rr / previous) * p
        x.get()

    return run, 1


def radix_sort(n=20_000, steps=5):
    sort = RadixSort(ctx, "int *ary", key_expr="ary[i]", sort_arg_names=["ary"])
    values = cla.to_device(queue, np.random.default_rng(0).integers(0, 1 << 16, n, np.int32))

    def run():
        for _ in range(steps):
            (result,), _ = sort(values, key_bits=16)
        result.get()

    return run, 1


def pipeline(n=65_536, steps=200):
    """Upload, compute and download on a queue each, with two sets of buffers in turn."""
    kernel, (up, down) = cl.Kernel(program, "smooth"), (cl.CommandQueue(ctx) for _ in range(2))
    frames = np.random.default_rng(0).random((3, n), np.float32)
    slots = [
        (*(cl.Buffer(ctx, RW, 4 * n) for _ in range(2)), np.empty(n, np.float32)) for _ in range(2)
    ]

    def run():
        running = []
        for step in range(steps):
            source, target, result = slots[step % 2]
            if len(running) == 2:
                running.pop(0)[-1].wait()
            upload = cl.enqueue_copy(up, source, frames[step % 3], is_blocking=False)
            launch = kernel(
                queue, (n,), None, target, source, np.float32(0.25), np.int32(n), wait_for=[upload]
            )
            download = cl.enqueue_copy(down, result, target, wait_for=[launch], is_blocking=False)
            up.flush(), queue.flush(), down.flush()
            running.append((upload, download))
        down.finish()

    return run, 1


def two_solvers(n=4096, steps=50):
    """Arrays on two queues, which share an input and meet at the end."""
    other = cl.CommandQueue(ctx)
    weights = cla.to_device(queue, np.random.default_rng(0).random(n))

    def run():
        x, y = cla.zeros(queue, n, np.float64), cla.zeros(other, n, np.float64)
        for _ in range(steps):
            x = 0.5 * x + weights
            y = 0.25 * y + weights.with_queue(other)
        (x + y.with_queue(queue)).get()

    return run, 1
