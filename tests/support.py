"""What the tests share, in this process and in the scripts that they start."""

import ctypes
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.tools
from pyopencl.characterize import get_pocl_version

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20
RW = cl.mem_flags.READ_WRITE
USE_HOST = RW | cl.mem_flags.USE_HOST_PTR
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
COMPLETE = cl.command_execution_status.COMPLETE
SOURCE = """
kernel void stamp(global int *p) { p[get_global_id(0)] = 99; }
kernel void put(global int *p, int value) { p[get_global_id(0)] = value; }
kernel void sample(global float *out, read_only image2d_t image, sampler_t sampler) {
    out[0] = read_imagef(image, sampler, (int2)(0, 0)).x;
}
"""


def is_svm(memory):
    """A pyopencl that was built for OpenCL 1.2, as for macOS, has no such class."""
    return isinstance(memory, getattr(cl, "SVMPointer", ()))


class Rig:
    """A context, a queue and ways to make each kind of object."""

    def __init__(self):
        self.ctx = cl.create_some_context(interactive=False)
        self.queue = cl.CommandQueue(self.ctx)
        self.program = cl.Program(self.ctx, SOURCE).build()
        self.stamp, self.put = cl.Kernel(self.program, "stamp"), cl.Kernel(self.program, "put")
        self.has_svm = self.offers("SVM")

    def offers(self, ability):
        """Tell whether the driver has one of the abilities that not all drivers have."""
        if ability not in _offered:
            try:
                _offered[ability] = bool(ABILITIES[ability](self))
            except cl.Error:
                _offered[ability] = False
        return _offered[ability]

    def buffer(self, value=1, count=1024):
        host = np.full(count, value, np.int32)
        return cl.Buffer(self.ctx, RW | cl.mem_flags.COPY_HOST_PTR, hostbuf=host)

    def image(self, flags=cl.mem_flags.COPY_HOST_PTR, host=None):
        host = np.full((4, 4, 4), 0.5, np.float32) if host is None else host
        layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        return cl.create_image(self.ctx, RW | flags, layout, shape=(4, 4), hostbuf=host)

    def sampler(self):
        return cl.Sampler(self.ctx, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)

    def svm(self, size=4096):
        return cl.SVMAllocation(self.ctx, size, 0, cl.svm_mem_flags.READ_WRITE)

    def pool(self, queue=None):
        return cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue or self.queue))

    def svm_pool(self):
        return cl.tools.SVMPool(cl.tools.SVMAllocator(self.ctx))

    def finished(self, event):
        self.queue.finish()
        return event

    def first(self, memory, queue=None):
        out = np.empty(1, np.int32)
        extra = {"byte_count": 4} if is_svm(memory) else {}
        cl.enqueue_copy(queue or self.queue, out, memory, **extra)
        return int(out[0])

    @contextmanager
    def gate(self):
        """Yield a user event that holds work back until the block ends."""
        event = cl.UserEvent(self.ctx)
        try:
            yield event
        finally:
            event.set_status(COMPLETE)


def _refuses(use):
    try:
        use()
    except cl.LogicError:
        return True


def _checks_contexts(rig):
    return _refuses(lambda: rig.first(cl.Buffer(cl.Context(rig.ctx.devices), RW, 4)))


def _checks_contexts_of_events(rig):
    event = cl.UserEvent(cl.Context(rig.ctx.devices))
    event.set_status(COMPLETE)
    return _refuses(lambda: rig.stamp(rig.queue, (1,), None, rig.buffer(), wait_for=[event]).wait())


def _has_writes_that_overtake(rig):
    """Tell whether a small blocking write returns while earlier work is still held up."""
    queue, gate = cl.CommandQueue(rig.ctx), cl.UserEvent(rig.ctx)
    cl.enqueue_barrier(queue, [gate])
    opener = threading.Timer(0.5, gate.set_status, [COMPLETE])
    opener.start()
    event = cl.enqueue_copy(queue, rig.buffer(), np.zeros(4))
    is_early = event.command_execution_status > 0
    opener.join()
    queue.finish()
    return is_early


def _has_threads(rig):
    # Oclgrind runs commands only inside blocking calls, and is not thread-safe.
    return rig.queue.device.platform.name != "Oclgrind"


def _frees_svm_in_a_queue(rig):
    # PoCL 3.0 reads the caller's list of pointers after clEnqueueSVMFree has returned. So dropping
    # SVM that is bound to a queue corrupts the heap now and then, in plain pyopencl too.
    pocl = get_pocl_version(rig.queue.device.platform)
    return rig.has_svm and (pocl is None or pocl >= (3, 1))


ABILITIES = {
    "SVM": lambda rig: getattr(rig.ctx.devices[0], "svm_capabilities", 0),
    "SVM atomics": lambda rig: (
        rig.has_svm and rig.ctx.devices[0].svm_capabilities & cl.device_svm_capabilities.ATOMICS
    ),
    "SVM frees in a queue": _frees_svm_in_a_queue,
    "redzones": lambda rig: rig.queue.device.platform.name != "Oclgrind",
    "stray writes": lambda rig: rig.queue.device.platform.name != "Oclgrind",  # it drops them
    "memory before a buffer": lambda rig: get_pocl_version(rig.queue.device.platform),
    "doubles": lambda rig: "cl_khr_fp64" in rig.queue.device.extensions,
    "long loops": lambda rig: "llvmpipe" not in rig.queue.device.name,  # it ends each after 65,535
    # Intel's runtime keeps them at the top of a thread's stack, which it uses between launches.
    "old local arrays": lambda rig: not re.match("Oclgrind|Intel", rig.queue.device.platform.name),
    # rusticl takes new memory from the heap for them.
    "old private arrays": lambda rig: rig.queue.device.platform.name not in ("Oclgrind", "rusticl"),
    "threads": _has_threads,
    # rusticl says that a command is over only when all those of the same flush are.
    "timely statuses": lambda rig: rig.queue.device.platform.name != "rusticl",
    "timestamps": lambda rig: "llvmpipe" not in rig.queue.device.name,
    "speed": lambda rig: rig.queue.device.platform.name != "Oclgrind",  # for a million work-items
    "writes that overtake": _has_writes_that_overtake,
    "many buffers": lambda rig: rig.queue.device.platform.name != "Oclgrind",  # it stops at 65,534
    "out-of-order queues": lambda rig: (
        _has_threads(rig) and rig.ctx.devices[0].queue_properties & OUT_OF_ORDER
    ),
    # With them Intel's CPU runtime hangs now and then, in plain pyopencl too.
    "busy out-of-order queues": lambda rig: (
        rig.offers("out-of-order queues") and rig.queue.device.platform.name != "Intel(R) OpenCL"
    ),
    "sub-devices": lambda rig: rig.ctx.devices[0].partition_max_sub_devices > 1,
    "kernel clones": lambda rig: (
        min(rig.ctx._get_cl_version(), cl.get_cl_header_version()) >= (2, 1)
    ),
    "OpenCL 2": lambda rig: rig.ctx._get_cl_version() >= (2, 0),
    "variables in programs": lambda rig: cl.Program(rig.ctx, "global int x;").build(
        "-cl-std=CL3.0"
    ),
    "widths of image buffers": lambda rig: cl.Program(
        rig.ctx, "kernel void k(image1d_buffer_t i, global int *p) { *p = get_image_width(i); }"
    ).build(),
    "context checks": _checks_contexts,
    "context checks of events": _checks_contexts_of_events,
    "dropped programs": lambda rig: cl.Program(rig.ctx, SOURCE).build().stamp.program,
}
_offered = {}

MAKERS = {
    "context": lambda rig: cl.Context(rig.ctx.devices),
    "queue": lambda rig: cl.CommandQueue(rig.ctx),
    "buffer": lambda rig: cl.Buffer(rig.ctx, RW, 4096),
    "host buffer": lambda rig: cl.Buffer(rig.ctx, USE_HOST, hostbuf=np.zeros(1024, np.int32)),
    "sub-buffer": lambda rig: rig.buffer().get_sub_region(0, 128),
    "image": Rig.image,
    "sampler": Rig.sampler,
    "program": lambda rig: cl.Program(rig.ctx, SOURCE).build(),
    "kernel": lambda rig: cl.Kernel(rig.program, "stamp"),
    "event": lambda rig: rig.finished(cl.enqueue_marker(rig.queue)),
    "launch event": lambda rig: rig.finished(rig.stamp(rig.queue, (1,), None, rig.buffer())),
    "copy event": lambda rig: cl.enqueue_copy(rig.queue, rig.buffer(), np.zeros(4)),
    "user event": lambda rig: cl.UserEvent(rig.ctx),
    "pooled buffer": lambda rig: rig.pool()(4096),
    "svm": Rig.svm,
    "pooled svm": lambda rig: rig.svm_pool()(4096),
}
COUNTED = [name for name in MAKERS if "svm" not in name and "pooled" not in name]


class C:
    """An object's handle as a C library sees it, through the OpenCL library that pyopencl uses."""

    # On Windows, the module does not lead to the functions of the libraries that it has loaded.
    bundled = Path(cl.__file__).parent.with_name("pyopencl.libs").glob("opencl*.dll")
    library = ctypes.CDLL(str(next(bundled, "OpenCL")) if os.name == "nt" else cl._cl.__file__)

    def __init__(self, obj):
        families = {
            "Context": (cl.Context, cl.context_info),
            "CommandQueue": (cl.CommandQueue, cl.command_queue_info),
            "MemObject": (cl.MemoryObjectHolder, cl.mem_info),
            "Sampler": (cl.Sampler, cl.sampler_info),
            "Program": (cl.Program, cl.program_info),
            "Kernel": (cl.Kernel, cl.kernel_info),
            "Event": (cl.Event, cl.event_info),
        }
        ((self.family, info),) = [(n, i) for n, (c, i) in families.items() if isinstance(obj, c)]
        self.param = int(info.REFERENCE_COUNT)
        self.address = obj.int_ptr

    def call(self, name, *args):
        status = getattr(self.library, name)(ctypes.c_void_p(self.address), *args)
        assert status == 0, (name, status)

    def retain(self):
        self.call(f"clRetain{self.family}")
        return self

    def release(self):
        self.call(f"clRelease{self.family}")

    def fill_all(self, buffer):
        """On this queue, zero as much of a buffer as the driver says there is."""
        size, memory, word = ctypes.c_size_t(), C(buffer), ctypes.c_size_t
        memory.call("clGetMemObjectInfo", int(cl.mem_info.SIZE), word(8), ctypes.byref(size), None)
        handle = ctypes.c_void_p(memory.address)
        self.call("clEnqueueFillBuffer", handle, b"\0", word(1), word(0), size, 0, None, None)

    def wait_for(self, event):
        """Put a barrier in this queue."""
        events = (ctypes.c_void_p * 1)(event.int_ptr)
        self.call("clEnqueueBarrierWithWaitList", 1, events, None)

    def count(self):
        count = ctypes.c_uint()
        self.call(
            f"clGet{self.family}Info", self.param, ctypes.c_size_t(4), ctypes.byref(count), None
        )
        return count.value


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


def python(*args, cwd=None, env=None, timeout=200, **options):
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]).rstrip(
        os.pathsep
    )
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env={"PYOPENCL_CTX": "0", **os.environ, "PYTHONPATH": path, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **({} if "input" in options else {"stdin": subprocess.DEVNULL}),
        **options,
    )
    # On a busy machine a replay may take long enough to say what it waits for.
    done.stderr = re.sub(r"membrane: the replay of .* has taken \d+ s, .*\n", "", done.stderr)
    return done


# Neither is membrane's: pyopencl 2025.1 makes a newer pytools warn, and Intel's compiler chatters.
QUIET = "ignore:Overwriting existing generated code,ignore:Non-empty compiler output"
os.environ.setdefault("PYTHONWARNINGS", QUIET)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin as each process starts
# pytester gives each run a new home folder, where the drivers would have to compile all again.
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))

# A project's settings for tests of the host's rules, most of whose time a replay would take.
NO_REPLAY = '[tool.membrane]\nreplay = "none"\n'

PRELUDE = "import membrane\nfrom support import *\nrig = Rig()\nctx, queue = rig.ctx, rig.queue\n"


def script(source, prelude=PRELUDE, env=None, run_in=None, flags=()):
    """Run a program in a process of its own. It must end well and silently; return its output.

    With the folder `run_in` it is run there by `membrane run`, whose report is not silence.
    """
    source = prelude + textwrap.dedent(source)
    if run_in is None:
        done = python("-c", source, env=env)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
    else:
        (run_in / "p.py").write_text(source)
        done = python("-m", "membrane", "run", *flags, "p.py", env=env, cwd=run_in)
        assert done.returncode == 0 and done.stderr.startswith("membrane: "), done.stderr
    return done.stdout
