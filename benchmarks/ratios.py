"""Time plain pyopencl and membrane in alternating processes: python ratios.py [WORKLOAD ...]"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = int(os.environ.get("ROUNDS", 5))
CALLS = [
    "launch_untyped",
    "launch_by_name",
    "launch_in_two_steps",
    "launch_typed",
    "typed_in_two_steps",
    "array_add",
    "array_add_pooled",
    "blocking_copy",
    "buffer_size",
    "create_and_release",
]
PROGRAMS = ["stencil", "conjugate_gradient", "radix_sort"]


def command(mode, *rest):
    """The modes are those of measure.py, and `run` and `profile` for plain under the command."""
    script = str(Path(__file__).with_name("measure.py"))
    if mode in ("run", "profile"):
        flags = ["--profile"] if mode == "profile" else []
        return [sys.executable, "-m", "membrane", "run", *flags, script, "plain", *rest]
    return [sys.executable, script, mode, *rest]


def in_turns(first, second, turns):
    """Start two commands, and return the times of batches that they run in turn.

    The speed of a shared machine drifts within a second, so only neighbouring batches compare.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

    def batch(process):
        process.stdin.write("\n")
        return float(process.stdout.readline())

    with subprocess.Popen(first, **pipes) as a:
        with subprocess.Popen(second, **pipes) as b:
            return [(batch(a), batch(b)) for _ in range(turns)]


def alternate(first, second, turns=20):
    times = in_turns(command(*first), command(*second), turns + 1)
    return times[1:]  # the first waits for set-up


def rounds(first, second, combine, count=ROUNDS):
    """Return the median of `combine` over the batches of each of several pairs of processes."""
    return [
        statistics.median(combine(*pair) for pair in alternate(first, second)) for _ in range(count)
    ]


def spread(values, scale=1.0):
    low, middle, high = (scale * f(values) for f in (min, statistics.median, max))
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def compare(name, clock, mode="membrane", turns=20, base="plain"):
    batches = [alternate((base, name, clock), (mode, name, clock), turns) for _ in range(ROUNDS)]
    ratios = [statistics.median(ours / plain for plain, ours in pairs) for pairs in batches]
    columns = zip(*(pair for pairs in batches for pair in pairs), strict=True)
    plain, ours = (1e6 * statistics.median(column) for column in columns)
    print(f"{name:32}{plain:12.2f}{ours:12.2f}   {spread(ratios)}", flush=True)


if __name__ == "__main__":
    print(f"{'':32}{'plain µs':>12}{'membrane µs':>12}   ratio (range)")
    for name in sys.argv[1:] or [*CALLS, *PROGRAMS]:
        compare(name, "wall" if name in PROGRAMS else "cpu")
