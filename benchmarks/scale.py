"""Time a snapshot, and the full report of `membrane run`, with many live wrappers."""

import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import membrane
from membrane.leakcheck.debug import current
from membrane.leakcheck.verdict import summarize
from membrane.reports import terminal, text
from membrane.reports.formats import report_now

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
template, kept = cla.empty(queue, 4, np.float32), []
membrane.debug()
(detector,) = current
detector.tracker.on_threshold = None  # only the last scan is timed


def report():
    detector.scheduler.scan()
    output = terminal.plain(text.of_report(report_now(summarize(detector.tracker, __file__))))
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
