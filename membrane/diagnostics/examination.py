"""Turn a watched run into a snapshot with findings."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

from ..registry import lanes, records
from ..registry.hooks import heap_walk
from .counters import faults, stats
from .heap import collector_paused
from .history import OTHER, History
from .snapshots import Snapshot, entries_of
from .suspects import Inquiry, walk_heap
from .values import Findings, Group, Series, SiteReader, largest_first

_LAYERS = 7


def examine(history: History, program: str) -> Snapshot:
    # The program may drop a copy's event while it is held here.
    with heap_walk, collector_paused(), lanes.never_waiting():
        return _examine(history, program)


def _examine(history: History, program: str) -> Snapshot:
    totals, live = stats(), records.wrappers()
    heap = walk_heap(live)  # first, since the search for cycles would go through the entries too
    entries = entries_of(live)
    leaks, collected = Inquiry(history, heap, zip(live, entries, strict=True)).suspects()
    samples = history.timeline()
    findings = Findings(
        program=program,
        seconds=history.seconds(),
        leaks=tuple(leaks),
        collected=tuple(collected),
        peak_bytes=history.peak,
        peak_seconds=history.peak_seconds,
        at_peak=groups_at_peak(history)[:50],
        times=tuple(round(seconds, 6) for seconds, _ in samples),
        series=_series([levels for _, levels in samples]),
        faults=tuple(faults()),
    )
    return Snapshot(time.time(), totals, entries, findings=findings)


def groups_at_peak(history: History) -> tuple[Group, ...]:
    """Totals that have no site appear under their name, with a count of zero."""
    sites = SiteReader()
    return largest_first(
        Group(key, (), 0, size)
        if isinstance(key, str)
        else Group(key[0].name, sites[key[1]], n, size)
        for key, (n, size) in history.at_peak().items()
        if size > 0 and n >= 0
    )


def _series(samples: list[dict[Any, int]]) -> tuple[Series, ...]:
    highest: Counter[Any] = Counter()
    for levels in samples:
        highest |= Counter(levels)
    del highest[OTHER]
    shown, sites = [key for key, _ in highest.most_common(_LAYERS)], SiteReader()
    series = []
    for key in shown:
        name, site = (key, ()) if isinstance(key, str) else (key[0].name, sites[key[1]])
        series.append(Series(name, site, tuple(max(levels.get(key, 0), 0) for levels in samples)))
    rest = tuple(max(sum(n for k, n in levels.items() if k not in shown), 0) for levels in samples)
    return (*series, Series(OTHER, (), rest)) if any(rest) else tuple(series)
