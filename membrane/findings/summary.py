"""What was concluded from watching a run, and how the runs of several processes are joined."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from attrs import evolve, frozen

from . import suppression
from .coverage import Coverage
from .finding import CYCLE, LEAK, UNUSED, Finding, Group, Site
from .sets import MAIN_PROCESS, merge

_MOST_CHARTS = 16  # of child processes

# The names of the chart's layers that have no site.
POOLS, QUEUED, OTHER = "unused in pools", "waiting for queued work", "other sites"

# By an exception that was not caught, by a crash, or at once for a cause that is not known.
Ending = Literal["", "error", "crash", "unknown"]


@frozen
class Fault:
    """An error that membrane raised, whether or not anyone caught it."""

    error: str
    message: str
    site: Site
    time: float

    def __str__(self) -> str:
        where = f" (at {self.site[0]})" if self.site else ""
        return f"{self.error}: {self.message.partition(chr(10))[0]}{where}"


@frozen
class Rebuild:
    """The builds at one site of sources that were each built often, with the same options."""

    site: Site
    sources: int
    count: int
    seconds: float
    kernel: str = ""  # the name of one that they have


@frozen
class Series:
    """One layer of the chart: a site, or else a total that `name` describes."""

    name: str
    site: Site
    bytes: tuple[int, ...]  # each holds from its moment until the next
    counts: tuple[int, ...] = ()


@frozen
class Child:
    """A child process that used OpenCL."""

    name: str
    has_ended: bool  # if not, its findings are those of its last heap scan
    peak_bytes: int
    unexplained_bytes: int
    peak_seconds: float = 0.0
    times: tuple[float, ...] = ()
    series: tuple[Series, ...] = ()
    at_peak: tuple[Group, ...] = ()
    at_end: tuple[Group, ...] = ()


class WorkSeen(enum.Enum):
    """How much OpenCL work there was to judge by."""

    NOTHING = "nothing"
    TOO_LITTLE = "too little"
    ENOUGH = "enough"


@frozen
class RunSummary:
    program: str = ""
    seconds: float = 0.0
    findings: tuple[Finding, ...] = ()
    peak_bytes: int = 0
    peak_seconds: float = 0.0
    at_peak: tuple[Group, ...] = ()
    times: tuple[float, ...] = ()
    series: tuple[Series, ...] = ()
    faults: tuple[Fault, ...] = ()
    suppressed: tuple[Finding, ...] = ()
    seen: WorkSeen = WorkSeen.ENOUGH
    rebuilds: tuple[Rebuild, ...] = ()
    unexplained_bytes: int = 0  # of the process's growth, if that is much more than OpenCL's
    children: tuple[Child, ...] = ()
    has_ended: bool = True  # if not, the program went on afterwards
    at_end: tuple[Group, ...] = ()  # unlike the live objects, it has all that the chart has
    coverage: Coverage | None = None  # None if the sanitizer was off
    project: str = ""  # its root folder, if that is known
    ending: Ending = ""  # if it was a bad one

    def _of_rule(self, rule: str, is_error: bool) -> tuple[Finding, ...]:
        found = (each for each in self.findings if not each.is_hazard and each.rule == rule)
        return tuple(each for each in found if each.is_error == is_error)

    @property
    def leaks(self) -> tuple[Finding, ...]:
        return self._of_rule(LEAK, True)

    @property
    def undecided(self) -> tuple[Finding, ...]:
        return self._of_rule(LEAK, False)

    @property
    def collected(self) -> tuple[Finding, ...]:
        return self._of_rule(CYCLE, False)

    @property
    def unused(self) -> tuple[Finding, ...]:
        return self._of_rule(UNUSED, False)

    @property
    def suppressed_leaks(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.suppressed if not each.is_hazard)

    @property
    def hazard_errors(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.is_hazard and each.is_error)

    @property
    def hazard_notes(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.is_hazard and not each.is_error)

    @property
    def suppressed_hazards(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.suppressed if each.is_hazard)

    def has_failing_hazards(self, is_strict: bool) -> bool:
        return bool(self.hazard_errors or (is_strict and self.hazard_notes))

    def suppress(self, patterns: Sequence[str]) -> RunSummary:
        standing, suppressed = suppression.split(self.findings, patterns)
        return evolve(self, findings=standing, suppressed=self.suppressed + suppressed)

    def join(self, children: Sequence[RunSummary]) -> RunSummary:
        """Add the summaries of child processes, each of which lists itself as its only child."""
        if not children:
            return self
        everyone = {MAIN_PROCESS: self} | {each.children[0].name: each for each in children}
        runs = everyone.values()
        covered = [run.coverage for run in runs if run.coverage is not None]
        return evolve(
            self,
            findings=merge({name: run.findings for name, run in everyone.items()}),
            suppressed=merge({name: run.suppressed for name, run in everyone.items()}),
            faults=tuple(fault for run in runs for fault in run.faults),
            seen=max((run.seen for run in runs), key=list(WorkSeen).index),
            rebuilds=rebuilds_by_site((each for run in runs for each in run.rebuilds), max),
            children=_with_few_charts(children),
            coverage=Coverage.total(covered) if covered else None,
        )


def _with_few_charts(runs: Sequence[RunSummary]) -> tuple[Child, ...]:
    ranked = sorted(runs, key=lambda run: (not run.leaks, -run.children[0].peak_bytes))
    names = {run.children[0].name for run in ranked[:_MOST_CHARTS]}
    return tuple(
        child if child.name in names else evolve(child, times=(), series=(), at_peak=(), at_end=())
        for child in (run.children[0] for run in runs)
    )


def rebuilds_by_site(
    rebuilds: Iterable[Rebuild], join_sources: Callable[[Iterable[int]], int]
) -> tuple[Rebuild, ...]:
    """Add up those of each site, and put the slowest first."""
    alike: dict[object, list[Rebuild]] = {}
    for each in rebuilds:
        alike.setdefault(each.site, []).append(each)
    sums = (
        Rebuild(
            found[0].site,
            join_sources(each.sources for each in found),
            sum(each.count for each in found),
            sum(each.seconds for each in found),
            found[0].kernel,
        )
        for found in alike.values()
    )
    return tuple(sorted(sums, key=lambda rebuild: -rebuild.seconds))
