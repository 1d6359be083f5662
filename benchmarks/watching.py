"""What ``membrane run`` costs, at two sizes: python watching.py [time] [scans] [memory]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ratios import compare

START = """
import os, time, numpy as np, pyopencl as cl, pyopencl.array as cla
ctx = cl.create_some_context(interactive=False)
a = cla.zeros(queue := cl.CommandQueue(ctx), 16, np.float32)
"""
SCANS = """
from membrane.leakcheck.debug import current
kept, start = [], time.perf_counter()
for step in range({count}):
    result = a + a
    if step % {every} == 0:
        kept.append(result)
    if step % 1000 == 0:
        queue.finish()
(monitor,) = current
monitor.scheduler.scan_last()
seconds = time.perf_counter() - start
print(f"{{monitor.scheduler.seconds / seconds:.1%}} of {{seconds:.0f}} s")
"""
MEMORY = """
def resident_after(count):
    for _ in range(count // 1000):
        for _ in range(1000):
            a + a
        queue.finish()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 10
warm = resident_after(100_000)
for count in (100_000, 900_000):
    print(f"{resident_after(count) - warm:+} KiB", end=" ")
"""


def run(source):
    with tempfile.TemporaryDirectory() as folder:
        (program := Path(folder, "program.py")).write_text(START + source)
        command = [sys.executable, "-m", "membrane", "run", program]
        env = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "1048576"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    return f"{done.stdout.strip()}; {done.stderr.splitlines()[0]}"


parts = sys.argv[1:] or ["time", "scans", "memory"]
if "time" in parts:
    for work in ("array_add,1024,500", "conjugate_gradient,4096,100"):
        compare(work, "wall", "run", turns=10)
    for name, steps in (("stencil", 50), ("conjugate_gradient", 5), ("radix_sort", 1)):
        compare(f"{name},1000000,{steps}", "wall", "run", turns=5)
if "scans" in parts:
    for count in (100_000, 1_000_000):
        for every in (100, 2):
            result = run(SCANS.format(count=count, every=every))
            print(f"{count:,} steps, of which one in {every} leaks: scanning took {result}")
if "memory" in parts:
    print("growth after 100,000 and a million commands:", run(MEMORY))
