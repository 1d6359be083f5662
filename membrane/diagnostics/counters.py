"""Read the registry's running totals and its log of errors."""

from __future__ import annotations

from ..boundary import errors
from ..registry import allocations, records, upkeep
from .values import ByKind, Fault, KindStats, SiteReader, Stats


def stats() -> Stats:
    """Return counts and bytes, now and at their peaks. The time taken does not depend on them."""
    upkeep.settle()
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
    return [Fault(name, text, sites[site], at) for name, text, site, at in errors.recent.copy()]
