"""What debug mode, a live wrapper, the import and a full registry cost."""

import compileall
import subprocess
import sys
from pathlib import Path

from ratios import ROUNDS, rounds, spread

IMPORT = """
import time, pyopencl
start = time.perf_counter()
import membrane
print(time.perf_counter() - start)
"""
RESIDENT = """
import os, pyopencl as cl
ctx, kept = cl.create_some_context(interactive=False), [None] * {count}
pages = lambda: int(open("/proc/self/statm").read().split()[1])
before = pages()
for at in range({count}):
    kept[at] = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 16)
print((pages() - before) * os.sysconf("SC_PAGE_SIZE") / {count})
"""


def run(source):
    return float(subprocess.check_output([sys.executable, "-c", source], timeout=500))


def added(mode, name):
    return rounds(("membrane", name, "cpu"), (mode, name, "cpu"), lambda off, on: on - off)


for name in ("create_and_drop", "create_and_release", "launch_typed"):
    print(f"{name}: debug mode adds {spread(added('debug', name), 1e6)} µs", flush=True)
print(
    f"create_and_drop: tracemalloc adds {spread(added('tracemalloc', 'create_and_drop'), 1e6)} µs"
)

sources = [RESIDENT.format(count=count) for count in (100_000, 200_000, 1_000_000)]
sizes = [run("import membrane\n" + source) - run(source) for source in sources]
print(f"a live wrapper: {spread(sizes)} resident bytes")
compileall.compile_dir(Path(__file__).parent.parent / "membrane", quiet=1)  # as pip does
print(f"import membrane: {spread([run(IMPORT) for _ in range(ROUNDS)], 1e3)} ms", flush=True)

for name in ("create_and_release", "launch_typed", "buffer_size"):
    sides = [("membrane", name, "cpu", live) for live in ("1000", "1000000")]
    ratios = rounds(*sides, lambda few, many: many / few, count=3)
    print(f"{name}: with 1,000,000 live wrappers / with 1,000: {spread(ratios)}", flush=True)
