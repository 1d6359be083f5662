"""Profile one workload, and list membrane's functions by their share: python hotspots.py NAME"""

import cProfile
import os
import pstats
import sys

import membrane  # noqa: F401

import workloads  # isort: skip

run, _ = getattr(workloads, sys.argv[1])()
run()
with cProfile.Profile() as profile:
    for _ in range(20):
        run()
        workloads.queue.finish()
stats = pstats.Stats(profile)
ours = [(row[2], file, name) for (file, _, name), row in stats.stats.items() if "membrane" in file]
for seconds, file, name in sorted(ours, reverse=True)[:8]:
    print(f"{seconds / stats.total_tt:6.1%}  {os.path.basename(file)}: {name}")
