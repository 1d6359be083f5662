"""What the hazard checks cost without replay: python checking.py [time] [memory]"""

import os
import subprocess
import sys

from ratios import compare

# Each at its usual size, and with large arrays. Arguments are the elements and the steps.
WORK = {
    "stencil": [(1024, 2000), (1_000_000, 50)],
    "conjugate_gradient": [(4096, 100), (1_000_000, 5)],
    "radix_sort": [(20_000, 5), (1_000_000, 1)],
    "pipeline": [(65_536, 200), (1_000_000, 20)],
    "two_solvers": [(4096, 50), (1_000_000, 5)],
}
PEAK = """
import resource, membrane
if {is_checked}:
    membrane.check(replay="none")
import workloads
workloads.{name}({size}, {steps})[0]()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


def peak(name, size, steps, is_checked):
    """Return the highest resident memory of a run, in MiB."""
    env = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "1048576"}
    program = PEAK.format(name=name, size=size, steps=steps, is_checked=is_checked)
    command = [sys.executable, "-c", program]
    return int(subprocess.check_output(command, env=env, cwd=os.path.dirname(__file__) or "."))


parts = sys.argv[1:] or ["time", "memory"]
if "time" in parts:
    for name, sizes in WORK.items():
        for size, steps in sizes:
            compare(f"{name},{size},{steps}", "wall", "check", turns=2)
if "memory" in parts:
    for size, steps in ((65_536, 1000), (65_536, 10_000), (25_000_000, 4), (25_000_000, 40)):
        peak("pipeline", 16, 1, True)  # so that the compiler's memory is in neither
        off, on = (peak("pipeline", size, steps, is_checked) for is_checked in (False, True))
        print(
            f"pipeline, {steps:,} steps on buffers of {4 * size / 2**20:.2f} MiB: {on - off:+} MiB"
        )
