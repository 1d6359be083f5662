"""Prepare new memory, before the program gets it: its pattern, its guard and its type."""

from __future__ import annotations

import pyopencl as cl

from ..boundary import driver
from ..boundary.objects.memory import Memory
from ..registry.allocations import Allocation, HostAllocation
from ..registry.records import BUFFER, IMAGE, Account
from ..registry.sites import ignoring
from . import contents, probes
from .operations import asked_size, flags_of, shadow_of
from .rules import host_memory, overflow, uninitialized


def is_free(allocation: Allocation) -> bool:
    """Tell whether the last owner of a pooled block has left no work running on it."""
    for _, _, fence in allocation.earlier:
        event = None if fence is None else fence.event
        if fence is None or (event is not None and driver.status(event) != 0):
            return False
    return True


def prepare(memory: Memory, account: Account, host: object, epoch: object) -> None:
    record = memory._mb_record
    allocation = record.allocation
    if allocation is None or not record.size:
        return
    shadow, flags = shadow_of(allocation, epoch), flags_of(memory)
    if host is not None and record.kind is BUFFER:
        span = range(record.offset, record.offset + record.size)
        contents.put(shadow, span, contents.of_host(host, record.site or ()))
        if isinstance(allocation, HostAllocation):
            host_memory.add_alias(shadow, memory)
    if flags & cl.mem_flags.USE_HOST_PTR:
        return
    is_ready = False
    with ignoring(cl.Error):  # if there is no room for it, the program's own use will say so
        queue = probes.queue_for(account, memory._mb_native)
        window = None if queue is None else probes.window_on(memory, flags, queue)
        if window is not None:
            try:
                if not flags & cl.mem_flags.COPY_HOST_PTR:
                    uninitialized.fill(
                        shadow, window, min(asked_size(allocation), len(window.span))
                    )
                if record.kind is not IMAGE:
                    overflow.arm(allocation, shadow, window, is_new=True)
            finally:
                window.finish()
            is_ready = True
    if not is_ready:
        shadow.is_blank = shadow.has_pattern = False
        overflow.disarm(shadow)
