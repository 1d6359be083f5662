"""Read the registry's running totals and its log of errors."""

from __future__ import annotations

from ..registry import errors, lanes, ledger, records
from .values import ByKind, Fault, KindStats, SiteReader, Stats


def stats() -> Stats:
    """Return counts and bytes, now and at their peaks. The time taken does not depend on them."""
    lanes.settle()
    gauges = ledger.device, ledger.pooled, ledger.pending, ledger.host
    # Ctrl-C in a finalizer can leave a total a little off, but it is not to go below zero.
    device, pool, pending, host = (max(gauge.now, 0) for gauge in gauges)
    peak_device, peak_pool, peak_pending, peak_host = (gauge.peak for gauge in gauges)
    kinds = ByKind(
        (kind.name, KindStats(kind.count(), max(kind.bytes.now, 0), kind.peak, kind.bytes.peak))
        for kind in records.LISTED
    )
    return Stats(
        device, pool, pending, host, peak_device, peak_pool, peak_pending, peak_host, kinds
    )


def faults() -> list[Fault]:
    """Return the last 100 errors that membrane raised, oldest first, caught or not."""
    sites = SiteReader()
    return [Fault(name, text, sites[site], at) for name, text, site, at in errors.recent.copy()]
