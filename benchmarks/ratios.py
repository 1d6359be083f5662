"""Time plain pyopencl and membrane in alternating processes: python ratios.py [WORKLOAD ...]"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = int(os.environ.get("ROUNDS", 7))
CALLS = {
    "launch_untyped": 0.25,
    "launch_typed": 1.0,
    "array_add": 1.1,
    "blocking_copy": 1.15,
    "buffer_size": 2.0,
    "create_and_release": 5.0,
    "array_add_pooled": None,
    "launch_in_two_steps": None,
}
PROGRAMS = {"stencil": 1.1, "conjugate_gradient": 1.1, "radix_sort": 1.1}


def measure(*args):
    command = [sys.executable, str(Path(__file__).with_name("measure.py")), *map(str, args)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=500).stdout)


def spread(values, scale=1.0):
    low, middle, high = (scale * f(values) for f in (min, statistics.median, max))
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def compare(name, clock, target):
    pairs = []
    for turn in range(ROUNDS):
        order = ("plain", "membrane") if turn % 2 else ("membrane", "plain")
        times = {mode: measure(mode, name, clock) for mode in order}
        pairs.append((times["plain"], times["membrane"]))
    ratios = [ours / plain for plain, ours in pairs]
    plain, ours = (1e6 * statistics.median(column) for column in zip(*pairs, strict=True))
    ratio = statistics.median(ratios)
    verdict = "" if target is None else f"{target} {'met' if ratio <= target else 'MISSED'}"
    print(f"{name:22}{plain:12.2f}{ours:12.2f}   {spread(ratios):22}{verdict}", flush=True)
    return ratio


if __name__ == "__main__":
    chosen = sys.argv[1:] or [*CALLS, *PROGRAMS]
    print(f"{'':22}{'plain µs':>12}{'membrane µs':>12}   {'ratio (range)':22}target")
    for name in filter(CALLS.__contains__, chosen):
        compare(name, "cpu", CALLS[name])
    ratios = [compare(name, "wall", PROGRAMS[name]) for name in chosen if name in PROGRAMS]
    if len(ratios) == len(PROGRAMS):
        print(f"programs, geometric mean: {statistics.geometric_mean(ratios):.2f} (target 1.0)")
