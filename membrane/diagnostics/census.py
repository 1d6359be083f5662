"""The live objects as entries, and those in groups."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from ..registry import usage
from ..registry.records import Record
from .values import Entry, Group, Site, SiteReader, largest_first


def group(entries: Iterable[Entry]) -> tuple[Group, ...]:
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
        for record, device, host in usage.attribute(live)
    )
