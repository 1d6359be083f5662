"""A loop of writes that could run for ever: each transaction's events are freed at its end.

The log of recent events would otherwise keep every write's host array alive.
Usage: python transactions.py [TRANSACTIONS]
"""

import sys
from collections import deque

import numpy as np
import pyopencl as cl

import membrane

transactions = int(sys.argv[1]) if sys.argv[1:] else 3000
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
table = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 4 * 1024)
log = deque(maxlen=4000)
levels = set()

for number in range(transactions):
    with membrane.scope(cl.Event):
        for row in range(4):
            values = np.full(256, number + row, np.int32)
            log.append(
                cl.enqueue_copy(queue, table, values, dst_offset=1024 * row, is_blocking=False)
            )
    stats = membrane.stats()
    levels.add((stats.kinds["event"].count, stats.host_bytes, stats.device_bytes))

rows = np.empty((4, 256), np.int32)
cl.enqueue_copy(queue, rows, table)
print("rows:", rows[:, 0].tolist())
print("events, pinned bytes and device bytes after any transaction:", sorted(levels))
