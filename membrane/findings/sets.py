"""The set that counts and merges findings: those of a process, a block, a test or a whole run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve

from ..registry.formatting import without_numbers
from .finding import Finding, Group, worst_first
from .suppression import unsuppressed

MAIN_PROCESS = "the main process"

_MOST_NOTES = 1000  # generated code could have places without end


def _key(finding: Finding) -> object:
    """Return what is equal for two findings that have one cause."""
    if finding.data is None:
        detail: object = tuple(location.role for location in finding.locations[:1])
    else:  # subscripts and figures differ from process to process
        holder = finding.data.holders[0].partition("[")[0]
        words = map(without_numbers, (finding.message, holder))
        detail = finding.data.groups[0].kind, *words
    return finding.rule, finding.severity, finding.site[:1], detail


def _merged(old: Finding, new: Finding) -> Finding:
    processes = tuple(dict.fromkeys([*old.processes, *new.processes]))
    if old.data is None:
        return evolve(old, count=old.count + new.count, processes=processes)
    sums: dict[object, Group] = {}
    for group in (*old.data.groups, *new.retained.groups):
        key = group.kind, group.site[:1]
        total = sums.get(key, evolve(group, count=0, bytes=0))
        sums[key] = evolve(total, count=total.count + group.count, bytes=total.bytes + group.bytes)
    return evolve(old, data=evolve(old.data, groups=tuple(sums.values())), processes=processes)


class FindingSet:
    """One finding for each cause. Whether it is suppressed is decided when it first comes."""

    def __init__(self) -> None:
        self._findings: dict[object, Finding] = {}
        self._suppressed: set[object] = set()

    def add(self, finding: Finding, patterns: Sequence[str] = ()) -> bool:
        """Return whether it is new, and stands."""
        key = _key(finding)
        if (old := self._findings.get(key)) is not None:
            self._findings[key] = _merged(old, finding)
            return False
        if len(self._findings) >= _MOST_NOTES and not finding.is_error:
            return False
        standing = unsuppressed(finding, patterns)
        if standing is None:
            self._suppressed.add(key)
        return self._findings.setdefault(key, standing or finding) is standing

    def standing(self) -> tuple[Finding, ...]:
        found = self._findings.copy().items()
        return worst_first(finding for key, finding in found if key not in self._suppressed)

    def suppressed(self) -> tuple[Finding, ...]:
        found = self._findings.copy().items()
        return tuple(finding for key, finding in found if key in self._suppressed)


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Return the first finding of each cause."""
    first: dict[object, Finding] = {}
    for finding in findings:
        first.setdefault(_key(finding), finding)
    return list(first.values())


def merge(by_process: Mapping[str, Iterable[Finding]]) -> tuple[Finding, ...]:
    """Make one finding of those that several processes share, and name the processes in each."""
    merged = FindingSet()
    for name, findings in by_process.items():
        for finding in findings:
            merged.add(evolve(finding, processes=(name,)))
    return tuple(
        evolve(finding, processes=()) if finding.processes == (MAIN_PROCESS,) else finding
        for finding in merged.standing()
    )
