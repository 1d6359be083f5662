"""Which objects an object keeps alive inside the driver."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyopencl as cl

from ..registry import records
from ..registry.records import Kind
from .native import behind, raw
from .wrapper import class_of

kernel_info = behind(raw.Kernel.get_info, "kernel_old_get_info")

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_MEMORY: list[tuple[str, Any, Any]] = [
    ("context", raw.Buffer.get_info, cl.mem_info.CONTEXT),
    ("associated_memobject", raw.Buffer.get_info, cl.mem_info.ASSOCIATED_MEMOBJECT),
]
_QUERIES: dict[Kind, list[tuple[str, Any, Any]]] = {
    records.QUEUE: [("context", raw.CommandQueue.get_info, cl.command_queue_info.CONTEXT)],
    records.EVENT: [
        ("context", raw.Event.get_info, cl.event_info.CONTEXT),
        ("command_queue", raw.Event.get_info, cl.event_info.COMMAND_QUEUE),
    ],
    records.SAMPLER: [("context", raw.Sampler.get_info, cl.sampler_info.CONTEXT)],
    records.PROGRAM_HANDLE: [("context", raw._Program.get_info, cl.program_info.CONTEXT)],
    records.KERNEL: [
        ("context", kernel_info, cl.kernel_info.CONTEXT),
        ("program", kernel_info, cl.kernel_info.PROGRAM),
    ],
    records.BUFFER: _MEMORY,
    records.IMAGE: _MEMORY,
    records.PIPE: _MEMORY,
    records.POOLED_BUFFER: _MEMORY,
}


def parents(wrapper: Any, only: Any = None) -> Iterator[tuple[str, int]]:
    """Yield the attribute name and the address of each native parent, or of those in `only`."""
    native, record = wrapper._mb_native, wrapper._mb_record
    if native is None or (record.kind.is_memory and not record.address):
        return
    for name, get_info, param in _QUERIES.get(record.kind, ()):
        # A finished event's queue may be gone, on drivers whose events do not retain it.
        if (only is not None and name not in only) or (
            name == "command_queue" and get_info(native, _STATUS) <= 0
        ):
            continue
        with suppress(cl.Error):
            parent = get_info(native, param)
            cls = class_of(parent)
            if cls is not None:
                yield name, cls._mb_address(parent)


def by_context(operands: list[Any]) -> str:
    """Say which of `operands` belong to which context, in indented lines."""
    groups: dict[int, dict[str, None]] = {}
    for wrapper in operands:
        if wrapper._mb_record.kind is records.CONTEXT:
            groups.setdefault(wrapper._mb_record.address, {})
        for _, address in parents(wrapper, ("context",)):
            groups.setdefault(address, {})[repr(wrapper)] = None
    lines = []
    for address, members in groups.items():
        context = records.CONTEXT.table.find(address)
        name = f"the context at {address:#x}" if context is None else repr(context)
        lines.append(f"\n  {name}: {', '.join(members) or 'passed to this call'}")
    return "".join(lines)
