"""Add to the driver's own errors: which contexts the objects have, and where the memory is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyopencl as cl

from ..registry import allocations, lifecycle, records
from ..registry.formatting import format_size
from ..registry.records import Kind, live_records, with_bytes
from ..registry.sites import HOW_TO_DEBUG, RawSite, format_site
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


def _by_context(operands: Iterable[Wrapper]) -> str:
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


def memory_summary(most: int = 5) -> str:
    """Say where the device memory is, in a few indented lines for an error message."""
    lifecycle.catch_up()
    sizes: Counter[tuple[str, RawSite | None, str | None]] = Counter()
    counts = sizes.copy()
    for record, device, _ in with_bytes(live_records()):
        if device:
            key = record.title, record.site, record.label
            sizes[key] += device
            counts[key] += 1
    lines = [
        f"{format_size(allocations.device.now)} in use, {format_size(allocations.unused())} unused "
        f"in pools, {format_size(allocations.pending.now)} waiting for queued work."
    ]
    largest = sizes.most_common(most)
    for key, size in largest:
        title, site, label = key
        named = "" if label is None else f" {label!r}"
        where = "" if site is None else f" from {format_site(site)}"
        lines.append(f"{format_size(size)} in {counts[key]} x {title}{named}{where}")
    if any(key[1] is None for key, _ in largest):
        lines.append(f"To see the lines that allocated them, {HOW_TO_DEBUG}.")
    return "".join(f"\n  {line}" for line in lines)


def explain(error: BaseException, operands: Callable[[], Iterable[Any]] = tuple) -> None:
    """Add what membrane knows to one of the driver's own errors."""
    what = driver.error_record(error)
    if what is None:
        return
    if what.code() == cl.status_code.INVALID_CONTEXT:
        extra = "these objects belong to these contexts:" + _by_context(operands())
    elif what.is_out_of_memory():
        extra = "memory that membrane knows of:" + memory_summary()
    else:
        return
    add_to_message(error, "; " * bool(what.what()) + extra)


def add_to_message(error: BaseException, text: str) -> None:
    what = error.args[0]
    error.args = (driver.native._ErrorRecord(what.routine(), what.code(), what.what() + text),)
