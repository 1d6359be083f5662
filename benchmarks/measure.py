"""One side of a comparison: python measure.py MODE WORKLOAD CLOCK [LIVE]

MODE is plain, membrane, debug, check or tracemalloc. LIVE is a number of buffers to keep alive
meanwhile. WORKLOAD may have arguments, as in stencil,1000000,20.
For each line of input it runs one batch, and prints the seconds for one operation.
"""

import sys
import time

mode, name, clock, *live = sys.argv[1:]
if mode != "plain":
    import membrane

    membrane.debug(mode in ("debug", "check"))
    if mode == "check":
        membrane.check(replay="none")  # replay.py has the cost of the rest

import workloads  # noqa: E402

kept = [workloads.cl.Buffer(workloads.ctx, workloads.RW, 16) for _ in range(int(*live))]
name, *sizes = name.split(",")
run, operations = getattr(workloads, name)(*map(int, sizes))
if mode == "tracemalloc":
    import tracemalloc

    tracemalloc.start(4)  # as many frames as a site has

now = {"cpu": time.thread_time, "wall": time.perf_counter}[clock]
run()
workloads.queue.finish()
for _ in sys.stdin:
    start = now()
    run()
    seconds = now() - start
    workloads.queue.finish()
    print(seconds / operations, flush=True)
