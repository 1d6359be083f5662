"""Many rounds of each life cycle must grow resident memory by less than 2 MiB. Linux only.

Usage: python soak.py [ROUNDS]. The default is a million.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl

import membrane

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
LIMIT = 2 << 20
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
target, host = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 64), np.zeros(16, np.int32)


def event():
    made = cl.UserEvent(ctx)
    made.set_status(cl.command_execution_status.COMPLETE)
    made.release()


def buffer():
    cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 4096).release()


def write():
    membrane.release(cl.enqueue_copy(queue, target, host, is_blocking=False))


def resident_after(action, rounds):
    for _ in range(rounds):
        action()
    queue.finish()
    # Pages of files are left out: the system may drop those, which would hide as much growth.
    resident, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")


growths = []
for action in (event, buffer, write):
    warm = resident_after(action, 1000)
    growths.append(resident_after(action, ROUNDS) - warm)
    print(f"{action.__name__}: {growths[-1] / 1024:+.0f} KiB after {ROUNDS:,} rounds")
sys.exit(max(growths) >= LIMIT)
