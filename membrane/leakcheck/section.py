"""The leak check's section of a summary. `membrane run` loads this before pyopencl."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping

from attrs import evolve, frozen

from ..findings.finding import CYCLE, LEAK, UNUSED, Finding, Group, Site
from ..findings.sets import MAIN_PROCESS
from ..findings.summary import Section

_MOST_CHARTS = 16  # of child processes

# The names of the chart's layers that have no site.
POOLS, QUEUED, OTHER = "unused in pools", "waiting for queued work", "other sites"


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


@frozen(kw_only=True)
class MemoryUse:
    """The memory of one process over time."""

    name: str = MAIN_PROCESS
    peak_bytes: int = 0
    peak_seconds: float = 0.0
    unexplained_bytes: int = 0  # of the process's growth, if that is much more than OpenCL's
    times: tuple[float, ...] = ()
    series: tuple[Series, ...] = ()
    at_peak: tuple[Group, ...] = ()
    at_end: tuple[Group, ...] = ()  # unlike the live objects, it has all that the chart has


class WorkSeen(enum.Enum):
    """How much OpenCL work there was to judge by."""

    NOTHING = "nothing"
    TOO_LITTLE = "too little"
    ENOUGH = "enough"


@frozen(kw_only=True)
class LeakSection(Section):
    seen: WorkSeen = WorkSeen.NOTHING
    memory: MemoryUse = MemoryUse()
    of_children: tuple[MemoryUse, ...] = ()
    rebuilds: tuple[Rebuild, ...] = ()
    tests: int | None = None  # under pytest, the number that were judged, each by itself

    def _of_rule(self, rule: str, is_error: bool) -> tuple[Finding, ...]:
        return tuple(
            each for each in self.findings if (each.rule, each.is_error) == (rule, is_error)
        )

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
    def unexplained_bytes(self) -> int:
        return sum(each.unexplained_bytes for each in (self.memory, *self.of_children))

    def join(self, children: Mapping[str, LeakSection]) -> LeakSection:
        everyone = (self, *children.values())
        return evolve(
            Section.join(self, children),
            seen=max((each.seen for each in everyone), key=list(WorkSeen).index),
            rebuilds=rebuilds_by_site((found for each in everyone for found in each.rebuilds), max),
            of_children=_with_few_charts(children),
        )


def _with_few_charts(children: Mapping[str, LeakSection]) -> tuple[MemoryUse, ...]:
    def rank(name: str) -> tuple[bool, int]:
        return not children[name].leaks, -children[name].memory.peak_bytes

    charted, found = sorted(children, key=rank)[:_MOST_CHARTS], []
    for name, section in children.items():
        memory = evolve(section.memory, name=name)
        if name not in charted:
            memory = evolve(memory, times=(), series=(), at_peak=(), at_end=())
        found.append(memory)
    return tuple(found)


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
