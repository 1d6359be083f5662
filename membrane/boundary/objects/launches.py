"""Launch a kernel: check its objects, then set the arguments and enqueue under its lock."""

from __future__ import annotations

import operator
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from time import perf_counter_ns
from typing import Any

import pyopencl as cl

from ...registry import accounting
from ...registry.frames import ignoring
from ...registry.journal import journal
from ...registry.listeners import observers, of_commands
from .. import driver, errors, redzones
from ..commands import SPECS
from ..crossing import Call
from ..driver import native, typed
from ..refused import on_error
from ..submit import notify, submit
from ..wrapper import Wrapper, refuse, to_wrapper
from .arguments import CALL, ENQUEUE, KernelBase, KernelState, Launch
from .events import unwrap_waits
from .queues import CommandQueue

LOCK_TIMEOUT = 1.0  # seconds; the thread that has the lock may be waiting for us, in a finalizer
_enqueue = native.enqueue_nd_range_kernel


def enqueue_nd_range_kernel(
    queue: Any,
    kernel: Any,
    global_work_size: object,
    local_work_size: object,
    global_work_offset: object = None,
    wait_for: object = None,
    g_times_l: object = False,
    allow_empty_ndrange: object = False,
) -> object:
    if type(kernel) is Launch:
        launch = kernel
    else:
        launch = Launch(kernel if isinstance(kernel, KernelBase) else to_wrapper(kernel, ENQUEUE))
        launch.operation = ENQUEUE
    if observers:
        launch.began = perf_counter_ns()
    kernel, operation = launch.kernel, launch.operation
    if type(queue) is not CommandQueue or not isinstance(kernel, KernelBase):
        queue = to_wrapper(queue, operation)
        if not (isinstance(queue, CommandQueue) and isinstance(kernel, KernelBase)):
            given = queue, kernel, global_work_size, local_work_size
            return Call(operation).invoke(_enqueue, given, {})  # pyopencl raises its own error
    launch.timeline = timeline = queue._mb_timeline
    if queue._mb_has_ended:
        launch.may_warn = True
    args = [
        queue._mb_native or refuse(queue, operation),
        kernel._mb_native or refuse(kernel, operation),
        global_work_size,
        local_work_size,
        global_work_offset,
        wait_for,
        g_times_l,
        allow_empty_ndrange,
    ]
    state = kernel._mb_state
    if state.devices_left_out:
        _check_device(state, typed(args[0], native.CommandQueue))
    if wait_for is not None:
        args[5], launch.events = unwrap_waits(wait_for, timeline, operation)
    if journal:
        accounting.catch_up()
    if operation is CALL:
        launch.take_arguments(operation, timeline)
    try:
        if not of_commands:
            return _submit_locked(launch, state, args)
        if operation is ENQUEUE:
            launch.take_bound_arguments(operation, timeline)
        command = launch.describe()
        with ignoring(TypeError):  # sizes that are not valid are left for pyopencl to refuse
            sizes = work_sizes(global_work_size, local_work_size, global_work_offset, g_times_l)
            command.global_size, command.local_size, command.global_offset = sizes
        return notify(command, partial(_submit_locked, launch, state, args), launch)
    except Exception as error:
        if operation is CALL:  # the driver may have got some of the arguments
            state.set_singly = None
        on_error(error, ENQUEUE, partial(_as_given, launch, queue, args))
        raise


def _check_device(state: KernelState, queue: native.CommandQueue) -> None:
    device = driver.device_of(queue)
    if driver.root_address(device) in state.devices_left_out:
        name = str(driver.device_info(device, cl.device_info.NAME)).strip()
        text = (
            f"the program of kernel {state.name!r} was not built for this queue's device, "
            f"{name!r}. Add that to the devices of build()."
        )
        code = cl.status_code.INVALID_PROGRAM_EXECUTABLE
        raise errors.make(errors.MembraneError, "clEnqueueNDRangeKernel", text, code)


def _as_given(launch: Launch, queue: Wrapper, args: list[Any]) -> dict[str, object]:
    given = dict(zip(SPECS[ENQUEUE].names, args, strict=True))
    values = launch.arguments() if launch.operation is CALL else {}
    bound = {index: each.record() for index, each in getattr(launch, "bound", {}).items()}
    objects = {"queue": queue, "kernel": launch.kernel, "events": [*launch.events]}
    return {**given, **objects, "values": values, "bound": bound}


Sizes = tuple[int, ...] | None


def work_sizes(size: Any, local: Any, offset: Any, g_times_l: object) -> tuple[Sizes, Sizes, Sizes]:
    """Return the global size, the local size and the offset as the driver is to get them."""
    size, local, offset = (
        None if each is None else tuple(map(operator.index, each)) for each in (size, local, offset)
    )
    if g_times_l and size and local:
        pairs = list(zip_longest(size, local, fillvalue=1))
        size = tuple(groups * items for groups, items in pairs)
        local = tuple(items for _, items in pairs)
        offset = offset and tuple(map(operator.mul, offset, local))
    return size, local, offset


def _submit_locked(launch: Launch, state: KernelState, args: list[Any]) -> Wrapper | None:
    """Set the arguments and enqueue, under the kernel's lock."""
    lock = state.lock
    is_nested = lock._is_owned()
    earlier = state.bound
    try:
        has_lock = not is_nested and (lock.acquire(False) or lock.acquire(True, LOCK_TIMEOUT))
        launch.outer = outer = state.running
        if launch.operation is CALL:
            state.running = launch
            state.bound = launch.bound
            launch.set_on(args[1])
        else:
            launch.take_bound_arguments(ENQUEUE, launch.timeline)
        if state.constant_parameters:
            tables = {
                i: b.record for i, b in launch.bound.items() if i in state.constant_parameters
            }
            redzones.trim_to_fit(args[0], args[1], tables)
        event = submit(launch, _enqueue, args)
        if has_lock and outer is None:
            state.running = None
            lock.release()
        else:
            _unlock(launch, state, args[1], is_nested)
        return event
    except BaseException as error:
        if state.running is launch and not launch.results:  # the driver may have only some
            state.bound = earlier | launch.bound
        _unlock(launch, state, args[1], is_nested)
        if launch.results or not _may_have_constant_redzones(launch, state, error):
            raise
    state.constant_parameters = {*state.constant_parameters, *launch.bound}
    return _submit_locked(launch, state, args)


def _may_have_constant_redzones(launch: Launch, state: KernelState, error: BaseException) -> bool:
    """Tell whether the driver's refusal may be due to redzones that have not been trimmed.

    A kernel from a binary does not say which of its parameters are in constant memory.
    """
    if not redzones.is_lack_of_resources(error):
        return False
    is_untried = not launch.bound.keys() <= set(state.constant_parameters)
    return is_untried and any(allocation.redzone for allocation in launch.allocations)


def _unlock(launch: Launch, state: KernelState, kernel: native.Kernel, is_nested: bool) -> None:
    """Give a launch that this one has interrupted its arguments back, and unlock. Repeatable."""
    outer = launch.outer
    if state.running is launch:
        state.running = outer
    if outer is not None:
        state.bound = outer.bound
        with suppress(cl.Error):  # that launch's own to raise
            outer.set_on(kernel)
    if not is_nested and state.lock._is_owned():
        state.lock.release()
