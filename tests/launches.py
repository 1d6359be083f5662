"""Launch with every kind of argument and keyword, and print the outcome of each.

test_launch.py compares this program's output with and without membrane.
"""

import ctypes
import re

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl import cltypes
from pyopencl.tools import VectorArg
from support import Rig

rig = Rig()
queue = rig.queue
SCALARS = {
    "char": np.int8, "uchar": np.uint8, "short": np.int16, "ushort": np.uint16, "int": np.int32,
    "uint": np.uint32, "long": np.int64, "ulong": np.uint64, "float": np.float32,
    "double": np.float64, "float2": np.complex64, "double2": np.complex128, "int4": cltypes.int4,
    "pair": np.dtype([("a", np.int32), ("b", np.float32)]),
}  # fmt: skip
source = "typedef struct { int a; float b; } pair;\n" + "\n".join(
    f"kernel void of_{name}(global {name} *out, {name} x) {{ out[0] = x; }}" for name in SCALARS
)
source += """
kernel void nothing() {}
kernel void is_null(global int *out, global int *p) { out[0] = p == 0; }
kernel void shared(global int *out, local int *p) { p[0] = 4; out[0] = p[0]; }
kernel void ids(global int *out) { out[get_global_id(0)] = get_local_size(0); }
kernel void offset(global int *out, global char *p, long at) { out[0] = *(global int *)(p + at); }
"""
program = cl.Program(rig.ctx, source).build()


def kernel(name, types=None):
    made = cl.Kernel(rig.program if name == "sample" else program, name)
    if types is not None:
        made.set_scalar_arg_dtypes(types)
    return made


def show(title, launch):
    out = rig.buffer(0, 8)
    try:
        event = launch(out)
    except Exception as error:
        # Without the lists of overloads and the addresses, which differ from run to run.
        outcome = type(error).__name__, re.sub("0x[0-9a-f]+", "", str(error).partition("\n")[0])
    else:
        host = np.empty(8, np.int32)
        cl.enqueue_copy(queue, host, out)
        outcome = type(event).__name__, event.command_type, host.tolist()
    print(title, *outcome)


def call(made, *args, sizes=((1,), None), **kwargs):
    return lambda out: made(queue, *sizes, out, *args, **kwargs)


for name, dtype in SCALARS.items():
    array = np.ones(1, dtype)
    values = [array[0], array[0], array.reshape(()), array.tobytes(), bytearray(array.tobytes())]
    values += [3, 3, -1, 2**70, 2.5, 1j, True, None, None, "text", np.float16(2), np.int8(2), [1]]
    for types in (None, [None, dtype]):
        made = kernel(f"of_{name}", types)
        for at, value in enumerate(values):
            # Drivers do not check the size of a struct, and would read past a short value.
            if name != "pair" or at < 5:
                show(f"{name} {types is None} {at}", call(made, value))

made, mutable = kernel("of_int", [None, np.int32]), np.array(1, np.int32)
for step in range(3):
    mutable += 1
    show("mutable", call(made, mutable))
    show("again", call(made, 7))
    made.set_arg(1, np.int32(step))
    show("after set_arg", call(made, 7))
show("half", call(kernel("of_ushort", [None, np.float16]), 1.5))
show("long long", call(kernel("of_long", [None, np.longlong]), 5))
show("ctypes", call(kernel("of_int"), ctypes.c_int(3)))
show("no arguments", lambda out: kernel("nothing")(queue, (1,), None))

array = cla.arange(queue, 8, dtype=np.int32)
memories = [None, rig.buffer(), rig.buffer()[:128], rig.pool()(64), array, array.data, np.zeros(9)]
if rig.has_svm:
    memories += [rig.svm(), rig.svm_pool()(64), cl.SVM(cl.csvm_empty(rig.ctx, 4, np.int32))]
for types in (None, [None, None]):
    made = kernel("is_null", types)
    for at, memory in enumerate(memories * 2):
        show(f"memory {at}", call(made, memory))
    show("local", call(kernel("shared", types), cl.LocalMemory(16)))
    show("too few", call(made))
    show("too many", call(made, None, None, None, None, None, None))
    show("unknown keyword", call(made, None, nonsense=1))
    show("by keyword", call(made, arg1=None))
    show("no queue", lambda out, made=made: made(None, (1,), None, out, None))
show("image", call(kernel("sample"), rig.image(), rig.sampler()))
show("wrong declaration", lambda out: kernel("is_null", [None]))

made = kernel("offset", [None, VectorArg(np.int32, "p", with_offset=True)])
elsewhere = array.with_queue(cl.CommandQueue(rig.ctx))
for at, value in enumerate([array, array[3:], array[::2], array.with_queue(None), elsewhere, 3]):
    show(f"array {at}", call(made, value))
show("array alone", call(kernel("is_null", [None, VectorArg(np.int32, "p")]), array))

made, done = kernel("ids"), rig.finished(cl.enqueue_marker(queue))
for sizes in [
    ((4,), (2,)),
    ([4], [4]),
    ((4,), (3,)),
    ((4,), (2, 2)),
    (4, None),
    (np.array([2]), None),
]:
    show(f"sizes {sizes}", call(made, sizes=sizes))
for keywords in [
    {"global_offset": (2,)},
    {"global_offset": (1, 1)},
    {"g_times_l": True},
    {"g_times_l": None},
    {"allow_empty_ndrange": True},
    {"wait_for": []},
    {"wait_for": (done,)},
    {"wait_for": iter([done])},
    {"wait_for": [3]},
    {"wait_for": done},
]:
    show(f"keyword {list(keywords)}", call(made, sizes=((2,), (2,)), **keywords))
show("empty", call(made, sizes=((0,), None), allow_empty_ndrange=True))
show("positional offset", call(made, (3,)))
