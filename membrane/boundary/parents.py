"""Ask the driver for the objects that an object belongs to."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import suppress

import pyopencl as cl

from ..registry import records
from ..registry.records import Kind
from . import driver
from .wrapper import InfoGetter, Wrapper, class_of

Query = tuple[str, InfoGetter, int]

_MEMORY: list[Query] = [
    ("context", driver.memory_info, cl.mem_info.CONTEXT),
    ("associated_memobject", driver.memory_info, cl.mem_info.ASSOCIATED_MEMOBJECT),
]
_QUERIES: dict[Kind, list[Query]] = {
    records.QUEUE: [("context", driver.queue_info, cl.command_queue_info.CONTEXT)],
    records.EVENT: [
        ("context", driver.event_info, cl.event_info.CONTEXT),
        ("command_queue", driver.event_info, cl.event_info.COMMAND_QUEUE),
    ],
    records.SAMPLER: [("context", driver.sampler_info, cl.sampler_info.CONTEXT)],
    records.PROGRAM_HANDLE: [("context", driver.program_info, cl.program_info.CONTEXT)],
    records.KERNEL: [
        ("context", driver.kernel_info, cl.kernel_info.CONTEXT),
        ("program", driver.kernel_info, cl.kernel_info.PROGRAM),
    ],
    records.BUFFER: _MEMORY,
    records.IMAGE: _MEMORY,
    records.PIPE: _MEMORY,
    records.POOLED_BUFFER: _MEMORY,
}


def parents(wrapper: Wrapper, only: Container[str]) -> Iterator[tuple[str, int]]:
    """Yield the attribute name and the address of each native parent that is named in `only`."""
    native, record = wrapper._mb_native, wrapper._mb_record
    if native is None or (record.kind.is_memory and not record.address):
        return
    for name, get_info, param in _QUERIES.get(record.kind, ()):
        # A finished event's queue may be gone, on drivers whose events do not retain it.
        is_over = isinstance(native, driver.native.Event) and driver.status(native) <= 0
        if name not in only or (name == "command_queue" and is_over):
            continue
        with suppress(cl.Error):
            parent = get_info(native, param)
            cls = class_of(parent)
            if cls is not None:
                yield name, cls._mb_address(parent)
