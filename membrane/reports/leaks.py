"""The findings so far, for a program that asks for them itself."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve, frozen

from ..findings import suppression
from ..findings.finding import Finding, Site
from ..findings.summary import RunSummary
from ..leakcheck import debug
from ..leakcheck.leftovers import kept_by_ipython
from ..leakcheck.section import LeakSection
from ..leakcheck.verdict import summarize
from ..registry.frames import ipython_shell
from ..registry.sites import HOW_TO_DEBUG
from ..sanitizer import switch
from .formats import program_name, report_now
from .values import FindingValue, FindingValues


@frozen
class Leak(FindingValue):
    """One finding. `kind`, `count` and `site` are those of its largest group of objects."""

    holder: str
    problem: str
    remedy: str
    bytes: int
    kind: str
    count: int
    site: Site
    pattern: str


def _leak(finding: Finding) -> Leak:
    retained, pattern = finding.retained, suppression.pattern_for(finding)
    words, group = (retained.holders[0], finding.message, finding.remedy), retained.groups[0]
    return Leak(
        *words, retained.bytes, group.kind, group.count, group.site, pattern, finding=finding
    )


class Leaks(FindingValues[Leak]):
    """The findings at one moment, largest first. It keeps no OpenCL object alive."""

    def __init__(self, summary: RunSummary) -> None:
        self._summary = evolve(summary, sections=()).with_sections(summary.section(LeakSection))
        self._to_save = report_now(summary)
        self._values = tuple(map(_leak, (summary.section(LeakSection) or LeakSection()).leaks))

    def __str__(self) -> str:
        from . import terminal, text

        return terminal.plain(text.of_report(evolve(self._to_save, summary=self._summary)))


def leaks(*, allow: str | Iterable[str] = ()) -> Leaks:
    """Return what has kept growing since debug mode began, unless a pattern excuses it."""
    return Leaks(summary_so_far(allow))


def summary_so_far(allow: str | Iterable[str]) -> RunSummary:
    """Return the leaks of this process, and its hazards if the checks have been on."""
    patterns = suppression.with_project(allow)
    for detector in debug.current[:]:
        detector.scheduler.scan_now()
        kept: Iterable[Finding] = ()
        if ipython_shell() is not None:
            kept = kept_by_ipython(detector.tracker.first_tick)
        summary = summarize(detector.tracker, program_name(), is_over=False, more=kept)
        return evolve(summary, has_ended=False).with_sections(switch.section()).suppress(patterns)
    raise RuntimeError(f"membrane.leaks() has watched nothing: first {HOW_TO_DEBUG}")
