"""What ``membrane run --profile`` costs: python profiling.py [time] [own] [memory]"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ratios import ROUNDS, compare

# It prints its own time, and has the same work profiled as a block if it is asked to.
TIMED = """
import contextlib, sys, time
if sys.argv[1] != "plain":
    import membrane
block = membrane.profile if sys.argv[1] == "profile" else contextlib.nullcontext
with block():  # so that the queue is one that can be timed
    import workloads
run, _ = workloads.conjugate_gradient(4096, 500)
run()
start = time.perf_counter()
with block() as result:
    run()
print(result.seconds if result else time.perf_counter() - start)
"""
MEMORY = """
import os, workloads
run, count = workloads.launch_typed()
def resident_after(commands):
    for _ in range(commands // count):
        run()
        workloads.queue.finish()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
print(*(f"{resident_after(each)} MiB" for each in (1000, 99_000, 400_000, 500_000)), sep=", ")
"""


def output(source, *before, after=()):
    with tempfile.TemporaryDirectory() as folder:
        (program := Path(folder, "program.py")).write_text(source)
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
        command = [sys.executable, *before, program, *after]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


parts = sys.argv[1:] or ["time", "own", "memory"]
if "time" in parts:
    print(f"{'':32}{'import µs':>12}{'profile µs':>12}   ratio (range)")
    for work in ("conjugate_gradient,4096,100", "conjugate_gradient,1000000,5"):
        compare(work, "wall", "profile", turns=10, base="membrane")
if "own" in parts:
    modes = "plain", "membrane", "profile"
    rounds = [[float(output(TIMED, after=[mode])) for mode in modes] for _ in range(ROUNDS)]
    for mode, times in zip(modes, zip(*rounds, strict=True), strict=True):
        print(f"500 steps on 4,096 elements, {mode}: {statistics.median(times):.2f} s")
if "memory" in parts:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "profile.json")
        sizes = output(MEMORY, "-m", "membrane", "run", "--profile", f"--json={file}").strip()
        rows = json.loads(file.read_text())["findings"]["profile"]["rows"]
    timed = sum(row["timed"] for row in rows)
    print(f"resident after 1,000, 100,000, 500,000 and {timed:,} timed launches: {sizes}")
