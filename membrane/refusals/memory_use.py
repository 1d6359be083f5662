"""Say where the device memory is, for an error that comes of a lack of it."""

from __future__ import annotations

from collections import Counter

from ..registry import accounting, allocations
from ..registry.formatting import format_size
from ..registry.records import live_records, with_bytes
from ..registry.sites import HOW_TO_DEBUG, RawSite, format_site
from .refusal import Refusal


def in_use(refusal: Refusal) -> str:
    return "memory that membrane knows of:" + memory_summary()


def nearly_full(refusal: Refusal) -> str | None:
    """A command lacks resources for many reasons, so blame memory only if much is in use."""
    held = allocations.device.now + allocations.unused() + allocations.pending.now
    return in_use(refusal) if 2 * held > refusal.device.global_mem_size else None


def memory_summary(most: int = 5) -> str:
    """Say where the device memory is, in a few indented lines for an error message."""
    accounting.catch_up()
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
