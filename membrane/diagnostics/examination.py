"""Turn a watched run into a snapshot with findings."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

from attrs import evolve

from ..registry import records
from .counters import faults, stats
from .history import OTHER, History
from .lookout import Lookout, Verdict, look
from .snapshots import Snapshot, entries_of, group
from .suspects import COLLECTED
from .values import Entry, Findings, Group, Series, SiteReader, Stats, largest_first

_LAYERS = 7


def examine(history: History, program: str) -> Snapshot:
    """For when the program is over, or this is its own thread."""
    totals, live, verdict = stats(), records.live_records(), look(history)
    return _snapshot(history, program, totals, entries_of(live), verdict)


def examine_from_outside(history: History, program: str, lookout: Lookout) -> Snapshot:
    """For another thread. It touches none of the program's objects, and uses the last verdict."""
    lookout.is_asked = True
    totals, entries = stats(), entries_of(records.live_records())
    groups = {(each.kind, each.site): each for each in group(entries)}
    earlier, collected = lookout.verdict
    leaks = []
    for suspect in earlier:
        then = suspect.group
        now = groups.get((then.kind, then.site))
        if suspect.problem == COLLECTED or then.kind == "pool":
            leaks.append(suspect)
        elif now is not None and now.count >= then.count:
            leaks.append(evolve(suspect, group=now))
    return _snapshot(history, program, totals, entries, (leaks, collected))


def _snapshot(
    history: History, program: str, totals: Stats, entries: tuple[Entry, ...], verdict: Verdict
) -> Snapshot:
    leaks, collected = verdict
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
