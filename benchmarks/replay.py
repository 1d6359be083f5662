"""What replay costs: python replay.py [start] [launch] [loop] [memory]

Each figure is from a process of its own, after another that has filled the driver's caches.
"""

import os
import subprocess
import sys

from ratios import in_turns, spread

START = """
import resource, sys, time, numpy as np, pyopencl as cl, membrane
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
program = cl.Program(ctx, '''
kernel void blend(global const float *a, global float *out, int n) {
    int i = get_global_id(0);
    out[i] = (a[i] + a[min(i + 1, n - 1)]) / 2;
}
kernel void flip(global const float *a, global float *out, int n, local float *tile) {
    int l = get_local_id(0), i = get_global_id(0);
    tile[l] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[i] = tile[63 - l];
}''').build()
kernels = {"blend": program.blend, "flip": program.flip}

def launcher(size, name="blend"):
    count, flags = size // 8, cl.mem_flags.READ_WRITE
    a = cl.Buffer(ctx, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ones(count, np.float32))
    args = [a, cl.Buffer(ctx, flags, a.size), np.int32(count)]
    args += [cl.LocalMemory(256)] * (name == "flip")
    return lambda: kernels[name](queue, (count,), (64,), *args).wait()

def seconds(action, times=1):
    start = time.perf_counter()
    for _ in range(times):
        action()
    return time.perf_counter() - start
"""
FIRST = "membrane.check(replay={replay!r}); print(seconds(launcher(4096)))"
LAUNCH = """
membrane.check(replay="all")
launcher({size}, {name!r})()
print(*(seconds(launcher({size}, {name!r})) for _ in range(9)))
"""
LOOP = """
membrane.check(replay={replay!r})
launch = launcher(4096)
for _ in sys.stdin:
    print(seconds(launch, 1000), flush=True)
"""
MEMORY = """
from membrane.replay import workers
membrane.check(replay={replay!r})
for _ in range({times}):
    launcher({size})()
peaks = [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10]
for worker in workers._workers.values():
    if worker._process is not None:
        status = open(f"/proc/{{(worker._process.folder / 'pid').read_text()}}/status").read()
        peaks.append(int(status.partition("VmHWM:")[2].split()[0]) >> 10)
print(*peaks)
"""


def command(program, **values):
    return [sys.executable, "-W", "ignore", "-c", START + program.format(**values)]


def run(program, **values):
    # The threshold keeps glibc from showing growth that is not there, but slows each allocation.
    env = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "1048576"} if program is MEMORY else None
    output = subprocess.check_output(command(program, **values), env=env)
    return [float(each) for each in output.split()]


def loop_ratio():
    """Time 100,000 launches with replay and without. The first batch counts: it starts workers."""
    times = in_turns(*(command(LOOP, replay=each) for each in ("sample", "none")), 100)
    on, off = map(sum, zip(*times, strict=True))
    return on / off


parts = sys.argv[1:] or ["start", "launch", "loop", "memory"]
run(FIRST, replay="sample")
if "start" in parts:
    runs = [run(FIRST, replay="sample")[0] - run(FIRST, replay="none")[0] for _ in range(5)]
    print(f"seconds added to the first launch, with the start of the workers: {spread(runs)}")
if "launch" in parts:
    for name in ("blend", "flip"):
        for size in (4 << 10, 32 << 10, 1 << 20):
            runs = run(LAUNCH, size=size, name=name)
            print(f"seconds for {name} on {size >> 10:,} KiB: {spread(runs)}")
if "loop" in parts:
    print(f"100,000 launches, against no replay: {spread([loop_ratio() for _ in range(3)])}")
if "memory" in parts and sys.platform == "linux":
    for size, times in (
        (1 << 20, 10),
        (1 << 20, 100),
        (4 << 20, 10),
        (10 << 20, 10),
        (64 << 20, 3),
        (640 << 20, 1),
    ):
        (off,), (on, *others) = (
            run(MEMORY, replay=r, size=size, times=times) for r in ("none", "all")
        )
        peaks = " and ".join(f"{each:.0f}" for each in others) or "0"
        print(
            f"{times} launches on {size >> 20} MiB: {on - off:+.0f} MiB, and {peaks} MiB in workers"
        )
