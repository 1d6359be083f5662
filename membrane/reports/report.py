"""What every writer is given."""

from __future__ import annotations

import time

from attrs import frozen

from ..findings.summary import RunSummary
from ..leakcheck.census import Entry, Stats, entries_of, stats
from ..registry import records


@frozen
class Report:
    """What was alive at one moment, with the summary of the run if one was watched."""

    time: float
    stats: Stats
    objects: tuple[Entry, ...]
    summary: RunSummary | None = None


def report_now(summary: RunSummary | None = None) -> Report:
    return Report(time.time(), stats(), entries_of(records.live_records()), summary)
