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
launch = launcher({size})
for _ in sys.stdin:
    print(seconds(launch, {batch}), flush=True)
"""
# It prints peaks in MiB: of the program, of the machine's shared memory, and of each worker.
MEMORY = """
import threading
from membrane.workers import process

def mebibytes(file, key):
    return int(open(file).read().partition(key + ":")[2].split()[0]) >> 10

def watch():
    while True:
        shared.append(mebibytes("/proc/meminfo", "Shmem"))
        time.sleep(0.01)

shared = []
threading.Thread(target=watch, daemon=True).start()
membrane.check(replay={replay!r})
launch = launcher({size})
spent = seconds(launch, {times}) / {times}
assert membrane.sanitizer.reporting.of_process.coverage().not_replayed == {{}}
pids = [(worker.folder / "pid").read_text() for worker in process.running]
peaks = sorted(mebibytes(f"/proc/{{pid}}/status", "VmHWM") for pid in pids)
own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
print(spent, own, max(shared) - shared[0], *peaks[::-1])
"""


def command(program, **values):
    return [sys.executable, "-W", "ignore", "-c", START + program.format(**values)]


def run(program, **values):
    # The threshold keeps glibc from showing growth that is not there, but slows each allocation.
    env = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "1048576"} if program is MEMORY else None
    output = subprocess.check_output(command(program, **values), env=env)
    return [float(each) for each in output.split()]


def loop_ratio(size, batch):
    """Time 100 batches with replay and without. The first counts too: it starts the workers."""
    both = (command(LOOP, replay=each, size=size, batch=batch) for each in ("sample", "none"))
    on, off = map(sum, zip(*in_turns(*both, 100), strict=True))
    return on / off


parts = sys.argv[1:] or ["start", "launch", "loop", "memory"]
run(FIRST, replay="sample")
if "start" in parts:
    runs = [run(FIRST, replay="sample")[0] - run(FIRST, replay="none")[0] for _ in range(5)]
    print(f"seconds added to the first launch, with the start of the workers: {spread(runs)}")
if "launch" in parts:
    for name in ("blend", "flip"):
        for size in (4 << 10, 1 << 20, 512 << 20):
            runs = run(LAUNCH, size=size, name=name)
            print(f"seconds for {name} on {size >> 10:,} KiB: {spread(runs)}")
if "loop" in parts:
    for size, batch in (4 << 10, 1000), (128 << 20, 10):
        ratios = spread([loop_ratio(size, batch) for _ in range(3)])
        print(f"{100 * batch:,} launches on {size >> 10:,} KiB, against no replay: {ratios}")
if "memory" in parts and sys.platform == "linux":
    for size, times in (1 << 20, 100), (64 << 20, 3), (512 << 20, 3), (5 << 30, 1):
        (_, off, _), (spent, on, shared, *others) = (
            run(MEMORY, replay=r, size=size, times=times) for r in ("none", "all")
        )
        peaks = ", ".join(f"{each:.0f}" for each in others)
        print(
            f"{times} launches on {size >> 20} MiB, of {spent:.1f} s each: {on - off:+.0f} MiB in "
            f"the program, {shared:.0f} MiB shared, and {peaks} MiB in workers"
        )
