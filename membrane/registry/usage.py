"""Which live object each byte belongs to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from . import allocations, lifecycle
from .debug import HOW_TO_DEBUG
from .formatting import format_size
from .records import Record, live_records
from .sites import Site, format_site


def attribute(live: Iterable[Record]) -> Iterator[tuple[Record, int, int]]:
    """Yield each record with its device bytes and its pinned host bytes.

    Bytes that several share go to the first of them.
    """
    seen = set()
    for record in live:
        allocation = record.allocation
        if allocation is None or allocation in seen:
            yield record, 0, 0
        else:
            seen.add(allocation)
            is_host = allocation.books is allocations.HOST
            yield (record, 0, allocation.size) if is_host else (record, allocation.size, 0)


def summary(most: int = 5) -> str:
    """Say where the device memory is, in a few indented lines for an error message."""
    lifecycle.catch_up()
    sizes: Counter[tuple[str, Site | None, str | None]] = Counter()
    counts = sizes.copy()
    for record, device, _ in attribute(live_records()):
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
