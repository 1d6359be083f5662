"""What is alive now, as plain values: the totals, the objects, and those in groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from attrs import evolve, frozen

from ..findings.finding import Group, Site, SiteReader, largest_first
from ..findings.summary import Fault
from ..registry import allocations, records, upkeep
from ..registry.faults import recent
from ..registry.formatting import counted, format_size
from ..registry.records import Record, with_bytes


class Printer(Protocol):
    """What IPython gives to ``_repr_pretty_``."""

    def text(self, text: str, /) -> None: ...


@frozen
class KindStats:
    count: int
    bytes: int
    peak_count: int
    peak_bytes: int


class ByKind(Mapping[str, KindStats]):
    """A mapping that cannot be changed."""

    def __init__(self, items: Iterable[tuple[str, KindStats]]) -> None:
        self._items = dict(items)

    def __getitem__(self, kind: str) -> KindStats:
        return self._items[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


@frozen
class Stats:
    """Counts and bytes. No byte is in more than one of the four totals."""

    device_bytes: int
    pool_bytes: int
    pending_bytes: int
    host_bytes: int
    peak_device_bytes: int
    peak_pool_bytes: int
    peak_pending_bytes: int
    peak_host_bytes: int
    kinds: ByKind

    def _totals(self) -> list[tuple[str, int, int]]:
        return [
            ("in use on the device", self.device_bytes, self.peak_device_bytes),
            ("unused in pools", self.pool_bytes, self.peak_pool_bytes),
            ("waiting for queued work", self.pending_bytes, self.peak_pending_bytes),
            ("pinned on the host", self.host_bytes, self.peak_host_bytes),
        ]

    def __str__(self) -> str:
        lines = [
            f"{format_size(now)} {what} (peak {format_size(peak)})"
            for what, now, peak in self._totals()
        ]
        for name, kind in self.kinds.items():
            if kind.peak_count:
                size = f", {format_size(kind.bytes)}" if kind.peak_bytes else ""
                lines.append(f"{counted(kind.count, name)}{size} (peak {kind.peak_count})")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Printer, is_cycle: bool) -> None:
        printer.text(str(self))


@frozen
class Entry:
    """One object in a snapshot. Bytes that objects share are counted for the oldest."""

    serial: int
    kind: str
    label: str | None
    device_bytes: int
    host_bytes: int
    site: Site


def groups_of(entries: Iterable[Entry]) -> tuple[Group, ...]:
    # By identity first: a snapshot shares its sites, and hashing one for each entry is slow.
    alike: dict[tuple[str, int], list[Entry]] = {}
    for entry in entries:
        alike.setdefault((entry.kind, id(entry.site)), []).append(entry)
    merged: dict[tuple[str, Site], list[Entry]] = {}
    for members in alike.values():
        merged.setdefault((members[0].kind, members[0].site), []).extend(members)
    return largest_first(
        Group(
            kind,
            _common_site(members),
            len(members),
            sum(entry.device_bytes + entry.host_bytes for entry in members),
            tuple(dict.fromkeys(e.label for e in members if e.label is not None))[:3],
        )
        for (kind, _), members in merged.items()
    )


def _common_site(members: list[Entry]) -> Site:
    """One line may reach several places in a library, and then none of them speaks for all."""
    first, last = members[0].site, members[-1].site
    if first and first[0].library != last[0].library:
        return evolve(first[0], library=()), *first[1:]
    return first


def entries_of(live: Iterable[Record]) -> tuple[Entry, ...]:
    sites = SiteReader()
    return tuple(
        Entry(record.serial, record.kind.name, record.label, device, host, sites[record.site])
        for record, device, host in with_bytes(live)
    )


def stats() -> Stats:
    """Return counts and bytes, now and at their peaks. The time taken does not depend on them."""
    upkeep.settle_pending()
    device, pending, host = allocations.device, allocations.pending, allocations.host
    kinds = ByKind(
        (kind.name, KindStats(len(kind.members), kind.bytes.now, kind.peak, kind.bytes.peak))
        for kind in records.LISTED
    )
    unused = allocations.unused()
    now = device.now, unused, pending.now, host.now
    peaks = device.peak, max(allocations.peak_unused, unused), pending.peak, host.peak
    return Stats(*now, *peaks, kinds)


def faults() -> list[Fault]:
    """Return the last 100 errors that membrane raised, oldest first, caught or not."""
    sites = SiteReader()
    return [Fault(name, text, sites[site], at) for name, text, site, at in recent.copy()]
