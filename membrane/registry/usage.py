"""Which live object each byte belongs to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from . import ledger
from .errors import HOW_TO_DEBUG
from .ledger import format_size
from .records import Record, wrappers
from .sites import Site, format_site


def attribute(live: Iterable[Any]) -> Iterator[tuple[Any, Record, int, int]]:
    """Yield each wrapper with its record, device bytes and pinned host bytes.

    Bytes that several wrappers share go to the first of them.
    """
    seen: set[object] = set()
    for wrapper in live:
        record, storage = wrapper._mb_record, wrapper._mb_storage
        device = record.size if record.account is not None else 0
        host, pin = 0, wrapper._mb_pin
        if storage is not None and storage.token not in seen:
            seen.add(storage.token)
            device, pin = storage.size, storage.pin
        if pin is not None and pin not in seen:
            seen.add(pin)
            host = pin[1]
        yield wrapper, record, device, host


def summary(most: int = 5) -> str:
    """Say where the device memory is, in a few indented lines for an error message."""
    sizes: Counter[tuple[str, Site | None, str | None]] = Counter()
    counts = sizes.copy()
    for _, record, device, _ in attribute(wrappers()):
        if device:
            key = record.title, record.site, record.label
            sizes[key] += device
            counts[key] += 1
    lines = [
        f"{format_size(ledger.device.now)} in use, {format_size(ledger.pooled.now)} unused in "
        f"pools, {format_size(ledger.pending.now)} waiting for queued work."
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
