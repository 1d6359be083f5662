"""Fill the local and private memory that the next kernel will get, by a launch just before it.

The host cannot reach that memory, and what the last run has left there is just what a missing
barrier or a missing initializer needs to go unseen. The real kernel stays as it is.
"""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from ..boundary import driver
from .capture import Capture, Source
from .compiler import Compiler

# On a CPU each thread has local and private memory of its own. So that every thread runs a group,
# each group waits until all have begun. The first group that gives up that wait ends it for all.
# llvmpipe ends any loop after 65,535 rounds, so each round has many reads, to wait long enough.
# There a loop also goes on for the unused lanes of a vector, which read 0. So 0 ends the wait.
# Without the hint, Intel's compiler makes a private array for each lane of a vector, and fills one.
_TEXT = """#define TIMES_8(step) step step step step step step step step
kernel __attribute__((vec_type_hint(uint4)))
void fill(volatile local uint *p, uint count, uint word, global int *missing) {
    volatile uint own[WORDS];
    for (uint at = 0; at < WORDS; at++) own[at] = word;
    for (uint at = get_local_id(0); at < count; at += get_local_size(0)) p[at] = word;
    if (*missing <= 0) return;
    atomic_dec(missing);
    for (int i = 0; i < 1 << 19 && atomic_max(missing, 0) > 0; i++) {
        TIMES_8(TIMES_8(atomic_max(missing, 0);))
    }
    atomic_min(missing, 0);
}"""
_ON_CPU, _ON_GPU = (Source(_TEXT, f"-DWORDS={words}", "user") for words in (1 << 14, 64))
_PADDING = 1024  # bytes, that a driver may put between arrays


def may_be_read_by(capture: Capture) -> bool:
    """Tell whether its source has local memory, or what looks like the declaration of an array."""
    return capture.source.mentions(r"local\b|\w[ \t]+\w+[ \t]*\[") or any(capture.of_kind("local"))


def filler(
    queue: cl.CommandQueue, compiler: Compiler, local_size: int, byte: int
) -> Callable[[], None] | None:
    """Return the function that runs that launch, or None if each launch gets new memory."""
    if driver.is_oclgrind(device := queue.device):
        return None
    size = min(local_size + _PADDING, device.local_mem_size - _PADDING // 8)
    source, group, groups = _ON_CPU, 1, device.max_compute_units
    threads = min(groups, os.cpu_count() or 1)
    if not device.type & cl.device_type.CPU:
        source, group, groups = _ON_GPU, min(32, device.max_work_group_size), 32 * groups
        threads = 0
    missing = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.array(threads, "i4"))
    words = np.uint32(size // 4), np.uint32(byte * 0x01010101)
    values = cl.LocalMemory(size), *words, missing
    kernel = compiler.helper(source)
    return lambda: kernel(queue, (group * groups,), (group,), *values).wait()
