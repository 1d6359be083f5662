"""Turn a watched run into a snapshot with findings."""

from __future__ import annotations

import time
from collections import Counter

from ..registry import records
from .counters import faults, stats
from .history import History
from .levels import OTHER, Layer
from .snapshots import Snapshot, entries_of
from .suspects import judge
from .values import Findings, Group, Series, SiteReader, largest_first

_LAYERS = 7


def examine(history: History, program: str) -> Snapshot:
    totals, findings = stats(), findings_of(history, program)
    return Snapshot(time.time(), totals, entries_of(records.live_records()), findings=findings)


def findings_of(history: History, program: str) -> Findings:
    """Join the figures with the holders that were seen. It touches no object and no driver."""
    verdict, levels = judge(history), history.levels
    samples = levels.samples()
    return Findings(
        program=program,
        seconds=levels.seconds(),
        leaks=verdict.leaks,
        collected=verdict.collected,
        peak_bytes=levels.peak,
        peak_seconds=levels.peak_seconds,
        at_peak=groups_at_peak(history)[:50],
        times=tuple(round(seconds, 6) for seconds, _ in samples),
        series=_series([layers for _, layers in samples]),
        faults=tuple(faults()),
        seen=verdict.seen,
        undecided=verdict.undecided,
        rebuilds=history.builds.repeated(),
        unexplained_bytes=history.resident.unexplained(
            levels.peak, sum(kind.peak for kind in records.LISTED)
        ),
    )


def groups_at_peak(history: History) -> tuple[Group, ...]:
    """Totals that have no site appear under their name, with a count of zero."""
    sites = SiteReader()
    return largest_first(
        Group(key, (), 0, size)
        if isinstance(key, str)
        else Group(key.noun, sites[key.site], n, size)
        for key, (n, size) in history.levels.at_peak().items()
        if size > 0
    )


def _series(samples: list[dict[Layer, int]]) -> tuple[Series, ...]:
    highest: Counter[Layer] = Counter()
    for levels in samples:
        highest |= Counter(levels)
    del highest[OTHER]
    shown, sites = [key for key, _ in highest.most_common(_LAYERS)], SiteReader()
    series = []
    for key in shown:
        name, site = (key, ()) if isinstance(key, str) else (key.noun, sites[key.site])
        series.append(Series(name, site, tuple(max(levels.get(key, 0), 0) for levels in samples)))
    rest = tuple(max(sum(n for k, n in levels.items() if k not in shown), 0) for levels in samples)
    return (*series, Series(OTHER, (), rest)) if any(rest) else tuple(series)
