"""Redzones: spare bytes behind a buffer or SVM, for a listener that looks for stray writes.

The driver knows the larger size, so what depends on the size is put right here: the program gets
the same lengths and the same range errors. That goes on for as long as the memory lives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeGuard

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..registry import listeners
from ..registry.allocations import Allocation, Counters
from ..registry.listeners import Command
from ..registry.records import ContextTotal, Record
from . import driver
from .crossing import as_size
from .driver import native, typed
from .wrapper import Wrapper

# A redzone is as large as its memory, within these bounds, so most stray writes do no damage.
SMALLEST, LARGEST = 4 << 10, 64 << 10


def size_for(size: int, context_total: ContextTotal) -> int:
    """Return the redzone for new memory: none unless it is wanted, and the driver can give it."""
    if size > 0 and any(listener.wants_redzones for listener in listeners.of_commands):
        redzone = min(max(size, SMALLEST), LARGEST)
        if size + redzone <= context_total.largest_with_redzone:
            return redzone
    return 0


def allocation(memory: object, size: int, redzone: int, counters: Counters) -> Allocation:
    """Return the allocation of a native object that was made `redzone` bytes larger than `size`."""
    made = Allocation(size, counters)
    if redzone:
        vars(memory)["_mb_size"], made.redzone = size, redzone
    return made


def size_of(memory: native.MemoryObjectHolder) -> int:
    asked: int | None = getattr(memory, "_mb_size", None)
    return asked or typed(driver.memory_info(memory, cl.mem_info.SIZE), int)


def stand_in(memory: native.MemoryObjectHolder, size: int = 1) -> native.Buffer:
    """Return a buffer with no redzone, so that the driver refuses a range with its own error."""
    context = typed(driver.memory_info(memory, cl.mem_info.CONTEXT), native.Context)
    return native.Buffer(context, cl.mem_flags.READ_WRITE, size)


def _is_whole_buffer(memory: object) -> TypeGuard[native.MemoryObjectHolder]:
    is_buffer = isinstance(memory, native.Buffer | native.PooledBuffer)
    return is_buffer and not hasattr(memory, "_mb_parent")


def _constant_memory_of(queue: native.CommandQueue) -> int:
    device = driver.device_of(queue)
    return typed(driver.device_info(device, cl.device_info.MAX_CONSTANT_BUFFER_SIZE), int)


def is_lack_of_resources(error: BaseException) -> bool:
    what = driver.error_record(error)
    return what is not None and what.code() == cl.status_code.OUT_OF_RESOURCES


def _trimmed(memory: native.MemoryObjectHolder) -> native.Buffer:
    """Return a sub-buffer of the size that the program knows. It lives as long as `memory`."""
    known = vars(memory)
    if "_mb_trimmed" not in known:
        whole = driver.buffer_at(driver.memory_address(memory))  # a pooled block cannot be cut
        known.setdefault("_mb_trimmed", driver.get_sub_region(whole, 0, size_of(memory)))
    return typed(known["_mb_trimmed"], native.Buffer)


def trim_to_fit(
    queue: native.CommandQueue, kernel: native.Kernel, tables: Mapping[int, Record]
) -> None:
    """Set constant arguments again without their redzones, if those would not fit.

    Some drivers limit each such argument, and others their sum.
    """
    padded, total = {}, 0
    for index, record in tables.items():
        memory, whole = getattr(record(), "_mb_native", None), record.allocation
        total += record.size
        if whole is not None and whole.redzone and _is_whole_buffer(memory):
            padded[index], total = memory, total + whole.redzone
    if padded and total > (limit := _constant_memory_of(queue)):
        for index, memory in padded.items():
            if tables[index].size <= limit:
                driver.set_any(kernel, index, _trimmed(memory))


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    """Return a view that keeps nothing alive."""
    interface = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def hide(
    command: Command, names: Sequence[str], args: list[Any], kwargs: dict[str, Any]
) -> list[Any]:
    """Return the native arguments with which a command cannot reach a redzone. Change `kwargs`."""
    changes: dict[str, object] = {}
    given = dict(zip(names, args, strict=False)) | kwargs
    ends = {id(each.operand): 0 for each in command.accesses}
    for each in command.accesses:
        ends[id(each.operand)] = max([ends[id(each.operand)], *(span.stop for span in each.spans)])
    for name, operand in command.arguments.items():
        whole = operand._mb_record.allocation if isinstance(operand, Wrapper) else None
        if whole is None or not whole.redzone:
            continue
        memory = given[name]
        if isinstance(memory, native.SVMAllocation | native.PooledSVM):
            changes[name] = native.SVM(
                bytes_at(driver.svm_address(memory), vars(memory)["_mb_size"])
            )
        elif isinstance(memory, native.Buffer | native.PooledBuffer):
            if ends.get(id(operand), 0) > whole.size:
                changes[name] = stand_in(memory)
            count = given.get("byte_count", -1) if "byte_count" in names else 0
            if as_size(count) < 0 and command.accesses:  # pyopencl would ask the driver for sizes
                changes["byte_count"] = len(command.accesses[0].spans[0])
    replaced = [changes.pop(name, arg) for name, arg in zip(names, args, strict=False)]
    kwargs.update(changes)
    return replaced + args[len(names) :]
