"""Turn a watched run into findings."""

from __future__ import annotations

from collections import Counter

from ..registry import records
from .counters import faults
from .history import History
from .levels import OTHER, Layer, Layers
from .suspects import judge
from .values import Findings, Group, Series, SiteReader, largest_first

_LAYERS = 60


def findings_of(history: History, program: str, is_over: bool = True) -> Findings:
    """Join the figures with the holders that were seen. It touches no object and no driver."""
    verdict, levels = judge(history, is_over), history.levels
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


def _series(samples: list[Layers]) -> tuple[Series, ...]:
    highest: Counter[Layer] = Counter()
    for levels in samples:
        for key, (_, size) in levels.items():
            highest[key] = max(highest[key], size)
    del highest[OTHER]
    shown, sites = dict(highest.most_common(_LAYERS)), SiteReader()
    series = []
    for key in shown:
        name, site = (key, ()) if isinstance(key, str) else (key.noun, sites[key.site])
        counts, sizes = zip(*(levels.get(key, (0, 0)) for levels in samples), strict=True)
        series.append(Series(name, site, tuple(max(size, 0) for size in sizes), counts))
    rest = tuple(
        max(sum(size for key, (_, size) in levels.items() if key not in shown), 0)
        for levels in samples
    )
    return (*series, Series(OTHER, (), rest)) if any(rest) else tuple(series)
