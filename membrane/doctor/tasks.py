"""What `steps.py` can ask of a worker. Each task takes one step, and returns an answer.

Devices are tested with plain pyopencl, so that a fault is known to be the driver's.
"""

from __future__ import annotations

from typing import Any


def platforms(_: str) -> dict[str, Any]:
    import pyopencl as cl

    return {
        "names": [f"{each.name.strip()} ({each.version.strip()})" for each in cl.get_platforms()]
    }


def devices(platform: str) -> dict[str, Any]:
    import pyopencl as cl

    return {"count": len(cl.get_platforms()[int(platform)].get_devices())}


def choice(wanted: str) -> dict[str, Any]:
    import pyopencl as cl

    chosen = cl.choose_devices(interactive=False, answers=[*wanted.split(":")])[0]
    platform = chosen.platform
    return {"key": f"{cl.get_platforms().index(platform)}:{platform.get_devices().index(chosen)}"}


def _device(key: str) -> Any:
    import pyopencl as cl

    platform, index = map(int, key.split(":"))
    return cl.get_platforms()[platform].get_devices()[index]


def describe(key: str) -> dict[str, Any]:
    device = _device(key)
    kinds = {2: "CPU", 4: "GPU", 8: "accelerator"}
    return {
        "name": device.name.strip(),
        "kind": "/".join(name for bit, name in kinds.items() if device.type & bit) or "other",
        "version": f"{device.version.strip()}, driver {device.driver_version.strip()}",
        "memory": device.global_mem_size,
    }


def run_kernel(key: str) -> dict[str, Any]:
    """Listing a device proves little: the PoCL wheel lists CPUs that it cannot compile for."""
    import numpy as np
    import pyopencl as cl

    context, result = cl.Context([_device(key)]), np.zeros(1, np.int32)
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    program = cl.Program(context, "kernel void f(global int *p) { *p = 7; }").build()
    cl.Kernel(program, "f")(queue, (1,), None, buffer)
    cl.enqueue_copy(queue, result, buffer)
    return {} if result[0] == 7 else {"problem": "a kernel gave the wrong result"}


def sample(step: str) -> dict[str, Any]:
    from . import trials

    return trials.run(*step.split())
