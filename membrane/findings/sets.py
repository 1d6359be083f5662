"""The set that counts and merges findings: those of a process, a block, a test or a whole run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve

from ..registry.formatting import without_numbers
from .causes import explains, is_answered, is_repeat
from .finding import Finding, FindingKind, Group, worst_first
from .suppression import unsuppressed

MAIN_PROCESS = "the main process"

_MOST_NOTES = 1000  # generated code could have places without end


def _key(finding: Finding) -> object:
    """Return what is equal for two findings of one rule that have one cause."""
    if finding.kind is not FindingKind.LEAK:
        # The callers of a helper, and their buffers, stay apart unless the helper alone is wrong.
        locations = [at for at in finding.locations if not (at.is_in_kernel or at.is_effect)]
        locations = locations or [*finding.locations[:1]]  # it is about a line of a source
        functions = {(at.file, at.function) for each in locations for at in each.site[:1]}
        depth = 1 if finding.is_error and len(functions) == 1 else None
        places = tuple((location.role, location.site[:depth]) for location in locations)
        return finding.rule, finding.severity, places, finding.parameter
    holder, kind = finding.retained.holders[0].partition("[")[0], finding.retained.groups[0].kind
    words = map(without_numbers, (finding.message, holder))  # those differ from process to process
    return finding.rule, finding.severity, finding.site[:1], kind, *words


def _merged(old: Finding, new: Finding) -> Finding:
    processes = tuple(dict.fromkeys([*old.processes, *new.processes]))
    if old.is_hazard:
        is_seen_twice = old.command == new.command != 0  # by replay, and then by a rule
        count = old.count if is_seen_twice else old.count + new.count
        return evolve(old, count=count, processes=processes, command=new.command)
    sums: dict[object, Group] = {}
    for group in (*old.retained.groups, *new.retained.groups):
        key = group.kind, group.site[:1]
        total = sums.get(key, evolve(group, count=0, bytes=0))
        sums[key] = evolve(total, count=total.count + group.count, bytes=total.bytes + group.bytes)
    return evolve(old, data=evolve(old.retained, groups=tuple(sums.values())), processes=processes)


class FindingSet:
    """One finding for each cause. Each occurrence is held against the patterns that apply to it."""

    def __init__(self) -> None:
        self._standing: dict[object, Finding] = {}
        self._suppressed: dict[object, Finding] = {}
        self._examined: Finding | None = None  # the latest of that kind

    def add(self, finding: Finding, patterns: Sequence[str] = ()) -> bool:
        """Return whether it is new, and stands. It takes the place of those that it explains."""
        if finding.kind is FindingKind.EXAMINED:
            self._examined = finding
            return False
        if is_answered(finding, self._examined) or self.cause_of(finding):
            return False
        standing = unsuppressed(finding, patterns)
        found = self._suppressed if standing is None else self._standing
        finding = standing or finding
        repeated = (key for key, old in found.copy().items() if is_repeat(old, finding))
        key = next(repeated, None) or _key(finding)
        if (old := found.get(key)) is not None:
            found[key] = _merged(old, finding)
            return False
        if len(found) >= _MOST_NOTES and not finding.is_error:
            return False
        for other_key, other in found.copy().items():
            if explains(finding, other):
                found.pop(other_key, None)
        return found.setdefault(key, finding) is standing

    def cause_of(self, finding: Finding) -> Finding | None:
        """A finding that is excused explains only what the same rule says of the same mistake."""
        excused = (each for each in self.suppressed() if each.rule == finding.rule)
        causes = (*self._standing.copy().values(), *excused)
        return next((each for each in causes if explains(each, finding)), None)

    def has(self, finding: Finding) -> bool:
        """Tell whether one like it stands."""
        return _key(finding) in self._standing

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
