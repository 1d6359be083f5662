"""The device's limits on the local and the constant memory of one launch."""

from __future__ import annotations

from collections.abc import Mapping

import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import native, typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.memory import Memory
from ..boundary.parameters import Parameters, parameters_of
from ..registry.frames import ignoring
from ..registry.pools import Lease
from .refusal import Explanation, Refusal, in_bytes, native_behind


def over_limit(refusal: Refusal) -> Explanation | None:
    kernel, device = refusal["kernel"], refusal.device
    return (
        local_memory(kernel, device, refusal["values"])
        or local_memory(kernel, device, {})  # it has its arguments by now
        or constant_memory(kernel, device, parameters_of(kernel), refusal["bound"], are_summed=True)
    )


def _local_size(kernel: native.Kernel, device: cl.Device) -> int:
    """It includes the arguments that the kernel has now."""
    param = cl.kernel_work_group_info.LOCAL_MEM_SIZE
    return typed(driver.current_work_group_info(kernel, param, device), int)


def _declared(kernel: native.Kernel, device: cl.Device) -> int:
    """Return the local memory of a kernel without its arguments, or 0 if that is unknown."""
    with ignoring(cl.Error):  # a driver may not give back a program that was dropped
        program = driver.kernel_info(kernel, cl.kernel_info.PROGRAM)
        name = typed(driver.kernel_info(kernel, cl.kernel_info.FUNCTION_NAME), str)
        return _local_size(native.Kernel(typed(program, cl.Program), name), device)
    return 0


def local_memory(
    kernel: KernelBase, device: cl.Device, values: Mapping[int, object]
) -> Explanation | None:
    """`values` are all the arguments of a launch, or none if the kernel has been given them."""
    handle, limit = native_behind(kernel), device.local_mem_size
    given = sum(each.size for each in values.values() if isinstance(each, native.LocalMemory))
    needed = given + _local_size(handle, device)
    if needed > limit and given:  # the driver's figure may include those of an earlier launch
        needed = given + _declared(handle, device)
    if needed <= limit:
        return None
    fact = f"kernel {kernel._mb_state.name!r} needs {in_bytes(needed)} of local memory"
    fact += f", {given:,} of them as LocalMemory" * (0 < given < needed)
    return Explanation(
        f"{fact}, and the device has {limit:,}",
        "Make its local arrays or its LocalMemory smaller, as by using smaller groups.",
    )


def _size_asked_for(memory: Memory) -> int:
    lease = memory._mb_record.allocation
    return (
        min(memory._mb_size(), lease.requested) if isinstance(lease, Lease) else memory._mb_size()
    )


def constant_memory(
    kernel: KernelBase,
    device: cl.Device,
    parameters: Parameters,
    objects: Mapping[int, object],
    are_summed: bool = False,
) -> Explanation | None:
    """The specification limits each argument. Some drivers limit their sum, and refuse for that."""
    constant = {at: each for at, each in enumerate(parameters) if each.is_in_constant_memory}
    if not constant:
        return None
    subject, limit = f"kernel {kernel._mb_state.name!r}", device.max_constant_buffer_size
    remedy = "Declare such a parameter as global const."
    given = ((at, objects.get(at)) for at in constant)
    sizes = {at: _size_asked_for(each) for at, each in given if isinstance(each, Memory)}
    for at, size in sizes.items():
        if size > limit:
            fact = f"{subject} was given {in_bytes(size)} for {constant[at]} in constant memory"
            return Explanation(f"{fact}, and the device allows {limit:,}", remedy)
    if len(constant) > (most := device.max_constant_args):
        fact = f"{subject} has {len(constant)} parameters in constant memory"
        return Explanation(f"{fact}, and the device allows {most}", remedy)
    if are_summed and (total := sum(sizes.values())) > limit:
        fact = f"{subject} was given {in_bytes(total)} in constant memory in all"
        return Explanation(f"{fact}, and the device has room for {limit:,}", remedy)
    return None
