"""Count membrane's bytecodes in one operation: python bytecodes.py [--by-function] [WORKLOAD ...]

Unlike a time, the count is the same on every run with one Python and one pyopencl, so tune by it.
With --debug or --check it includes the listeners of that mode.
"""

import argparse
import os
import sys
from collections import Counter

from ratios import CALLS

import membrane

import workloads  # isort: skip

OURS = os.path.dirname(membrane.__file__) + os.sep


def count(run):
    """Return the bytecodes that each function of membrane's executes during `run`."""
    counts = Counter()

    def trace(frame, event, arg):
        code = frame.f_code
        if not code.co_filename.startswith(OURS):
            return None
        frame.f_trace_opcodes = True
        counts[f"{code.co_filename.removeprefix(OURS)}: {code.co_name}"] += event == "opcode"
        return trace

    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs to be told in advance
    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(None)
    return counts


parser = argparse.ArgumentParser(description=__doc__)
for flag in ("--by-function", "--debug", "--check"):
    parser.add_argument(flag, action="store_true")
parser.add_argument("names", nargs="*", default=CALLS, metavar="WORKLOAD")
options = parser.parse_args()
membrane.debug(options.debug or options.check)
if options.check:
    membrane.check()
for name in options.names:
    run, operations = getattr(workloads, name)()
    run()
    workloads.queue.finish()
    counts = count(run)
    workloads.queue.finish()
    print(f"{name:32}{counts.total() / operations:10,.0f}")
    for function, number in counts.most_common(60) if options.by_function else ():
        print(f"{number / operations:12,.1f}  {function}")
