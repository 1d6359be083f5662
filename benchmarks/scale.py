"""Time a snapshot, and the full report of `membrane run`, with many live wrappers."""

import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import membrane
from membrane.diagnostics import text
from membrane.diagnostics.examination import examine
from membrane.diagnostics.history import History
from membrane.diagnostics.lookout import Lookout

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
template, kept = cla.empty(queue, 4, np.float32), []
membrane.debug()
history = History()
history.start()
lookout = Lookout(history)
history.on_alarm = None  # only the last look is timed


def report():
    lookout.look()
    snapshot = examine(history, __file__)
    output = text.plain(text.run(snapshot._findings, snapshot.by_site(), snapshot.stats))
    assert "held by __main__.kept[" in output


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


for count in (20_000, 200_000):
    kept += [cla.empty_like(template) for _ in range(count - len(kept) - 1)]
    garbage = [cla.empty_like(template)]  # makes the report search the whole heap for cycles
    garbage.append(garbage)
    kept.append(None)
    snapshot_time = seconds(membrane.snapshot)
    del garbage
    print(f"{count:,} arrays: snapshot {snapshot_time:.2f} s, report {seconds(report):.2f} s")
