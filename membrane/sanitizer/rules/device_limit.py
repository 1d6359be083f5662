"""A launch needs more local or constant memory than its device has."""

from __future__ import annotations

import pyopencl as cl

from ...boundary import driver
from ...boundary.driver import typed
from ...boundary.objects.arguments import KernelBase
from ...boundary.objects.queues import CommandQueue
from ...boundary.parameters import Parameters
from ...refusals import kernel_memory
from ...refusals.refusal import Explanation, native_behind
from ...registry.frames import USER, ignoring
from ...registry.listeners import Command
from ..reporting import refuse_as_driver
from ..rule import Findings, Rule, at
from ..shadow import Accesses


class DeviceLimit(Rule):
    """Work sizes are left to the driver, since NVIDIA's runs larger groups than it reports."""

    name = "device-limit"

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        found = None
        if command.kind == "launch" and 0 not in (command.global_size or ()):
            with ignoring(cl.Error, LookupError):
                found = _exceeded(command, parameters)
        if found is not None:
            # A program that tries sizes in turn expects this, and so it alone fails no run.
            note = self.finding(False, found.fact, at(command), (), found.remedy, command.name)
            refuse_as_driver(note, cl.status_code.OUT_OF_RESOURCES, "clEnqueueNDRangeKernel")
        return ()


def _exceeded(command: Command, parameters: Parameters) -> Explanation | None:
    kernel = typed(command.operands[0], KernelBase)
    # A driver may run a kernel beyond its own limit, as rusticl does pyopencl's scan.
    if (inputs := kernel._mb_state.build_inputs) is not None and inputs.builder != USER:
        return None
    device = driver.device_of(native_behind(typed(command.timeline.handle.record(), CommandQueue)))
    objects = {each.index: each.operand for each in command.accesses if each.index is not None}
    return kernel_memory.local_memory(
        kernel, device, command.arguments
    ) or kernel_memory.constant_memory(kernel, device, parameters, objects)
