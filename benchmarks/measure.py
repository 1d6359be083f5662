"""One measurement in one process: python measure.py MODE WORKLOAD CLOCK [LIVE]

MODE is plain, membrane, debug or tracemalloc. LIVE is a number of buffers to keep alive meanwhile.
Prints the median seconds for one operation.
"""

import statistics
import sys
import time

mode, name, clock, *live = sys.argv[1:]
if mode in ("membrane", "debug"):
    import membrane

    membrane.debug(mode == "debug")

import workloads  # noqa: E402

kept = [workloads.cl.Buffer(workloads.ctx, workloads.RW, 16) for _ in range(int(*live))]
run, operations = getattr(workloads, name)()
if mode == "tracemalloc":
    import tracemalloc

    tracemalloc.start(4)  # as many frames as a site has

now = {"cpu": time.thread_time, "wall": time.perf_counter}[clock]
run()
workloads.queue.finish()
samples, until = [], time.monotonic() + 0.6
while len(samples) < 5 or time.monotonic() < until:
    start = now()
    run()
    samples.append((now() - start) / operations)
    workloads.queue.finish()
print(statistics.median(samples))
