"""The set that counts and merges findings: those of a process, a block, a test or a whole run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve

from ..registry.formatting import without_numbers
from .finding import Finding, Group, worst_first
from .suppression import unsuppressed

MAIN_PROCESS = "the main process"

_MOST_NOTES = 1000  # generated code could have places without end
_KERNEL_AND_PARAMETER = re.compile(r"kernel '[^']*'[^']*?('[^']*'|argument \d+)")


def _key(finding: Finding) -> object:
    """Return what is equal for two findings that have one cause."""
    if finding.data is None:
        # The callers of a helper, and their buffers, stay apart unless the helper alone is wrong.
        locations = [each for each in finding.locations if not each.is_in_kernel]
        functions = {(at.file, at.function) for each in locations for at in each.site[:1]}
        depth = 1 if finding.is_error and len(functions) == 1 else None
        places = tuple((location.role, location.site[:depth]) for location in locations)
        named = _KERNEL_AND_PARAMETER.match(finding.message)
        return finding.rule, finding.severity, places, named and named[1]
    holder = finding.data.holders[0].partition("[")[0]
    words = map(without_numbers, (finding.message, holder))  # those differ from process to process
    return finding.rule, finding.severity, finding.site[:1], finding.data.groups[0].kind, *words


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
    """One finding for each cause. Each occurrence is held against the patterns that apply to it."""

    def __init__(self) -> None:
        self._standing: dict[object, Finding] = {}
        self._suppressed: dict[object, Finding] = {}

    def add(self, finding: Finding, patterns: Sequence[str] = ()) -> bool:
        """Return whether it is new, and stands."""
        standing = unsuppressed(finding, patterns)
        found = self._suppressed if standing is None else self._standing
        key = _key(finding := standing or finding)
        if (old := found.get(key)) is not None:
            found[key] = _merged(old, finding)
            return False
        if len(found) >= _MOST_NOTES and not finding.is_error:
            return False
        return found.setdefault(key, finding) is standing

    def standing(self) -> tuple[Finding, ...]:
        return worst_first(self._standing.copy().values())

    def suppressed(self) -> tuple[Finding, ...]:
        return tuple(self._suppressed.copy().values())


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
