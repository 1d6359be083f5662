"""Programs that leak, and programs that do not, for ``membrane run`` to judge.

Each is run between `START` and `END`. A leaking one comes with phrases of its report, of which the
first is the verdict. A line that ends in ``# named`` must be named there.
"""

START = """\
from support import *
import asyncio, collections, functools, gc, threading, weakref, pyopencl.array as cla
rig = Rig()
ctx, queue = rig.ctx, rig.queue
def work(buffer=rig.buffer()):
    rig.stamp(queue, (1,), None, buffer).wait()
"""
# PoCL compiles a kernel at its first launch, and can crash if the process exits meanwhile.
END = "\nrig.queue.finish()\n"
