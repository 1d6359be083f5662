"""The parent's side: have child processes watched, and merge their findings into its own."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from ..diagnostics.bounds import alike
from ..diagnostics.builds import by_site
from ..diagnostics.values import Checked, Child, Findings, Group, Hazard, Seen, Suspect, worst_first
from ..reports.snapshots import Snapshot
from . import child
from .environment import path_for_children
from .options import Options

_MAIN = "the main process"
_MOST_TIMELINES = 16


class Family:
    def __init__(self, options: Options) -> None:
        self.folder = tempfile.mkdtemp(prefix="membrane-")
        os.environ[child.VARIABLE] = child.invitation(self.folder, options)
        os.environ["PYTHONPATH"] = path_for_children()

    def _read(self) -> list[Findings]:
        found = []
        for file in sorted(Path(self.folder).glob("*.json")):
            with suppress(OSError, ValueError):  # as from a newer membrane in another environment
                found.append(Snapshot.load(file)._findings)
        return [findings for findings in found if findings is not None and findings.children]

    def wait(self, seconds: float) -> None:
        """Give the children time for their reports: a signal often goes to the whole group."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not all(
            f.children[0].has_ended for f in self._read()
        ):
            time.sleep(0.05)

    def join(self, snapshot: Snapshot) -> Snapshot:
        own, theirs = snapshot._findings, self._read()
        if own is None or not theirs:
            return snapshot
        everyone = {_MAIN: own} | {findings.children[0].name: findings for findings in theirs}

        def merged(part: Callable[[Findings], Iterable[Suspect]]) -> tuple[Suspect, ...]:
            return _merge((name, each) for name, found in everyone.items() for each in part(found))

        findings = evolve(
            own,
            leaks=merged(lambda findings: findings.leaks),
            undecided=merged(lambda findings: findings.undecided),
            collected=merged(lambda findings: findings.collected),
            faults=tuple(fault for each in everyone.values() for fault in each.faults),
            seen=max((each.seen for each in everyone.values()), key=list(Seen).index),
            rebuilds=by_site((r for each in everyone.values() for r in each.rebuilds), max),
            children=_with_few_timelines([findings.children[0] for findings in theirs]),
            checked=_join_checks({name: f.checked for name, f in everyone.items() if f.checked}),
        )
        return evolve(snapshot, findings=findings)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _join_checks(everyone: dict[str, Checked]) -> Checked | None:
    def merged(part: Callable[[Checked], Iterable[Hazard]]) -> tuple[Hazard, ...]:
        by_place: dict[object, Hazard] = {}
        for name, checked in everyone.items():
            for hazard in part(checked):
                roles = [place.role for place in hazard.places[:1]]
                key = hazard.rule, hazard.is_error, hazard.site[:1], *roles
                old = by_place.get(key, evolve(hazard, count=0))
                names = tuple(dict.fromkeys([*old.processes, name]))
                by_place[key] = evolve(old, count=old.count + hazard.count, processes=names)
        return tuple(
            evolve(h, processes=()) if h.processes == (_MAIN,) else h for h in by_place.values()
        )

    if not everyone:
        return None
    return Checked(
        sum(checked.commands for checked in everyone.values()),
        sum(checked.unwatched for checked in everyone.values()),
        merged(lambda checked: checked.hazards),
        merged(lambda checked: checked.excused),
    )


def _with_few_timelines(children: list[Child]) -> tuple[Child, ...]:
    largest = sorted(children, key=lambda each: -each.peak_bytes)[:_MOST_TIMELINES]
    names = {each.name for each in largest}
    return tuple(c if c.name in names else evolve(c, times=(), series=()) for c in children)


def _merge(suspects: Iterable[tuple[str, Suspect]]) -> tuple[Suspect, ...]:
    by_cause: dict[object, list[tuple[str, Suspect]]] = {}
    for name, suspect in suspects:
        # Keys and figures differ from process to process.
        words = alike(suspect.problem), alike(suspect.holder.partition("[")[0])
        by_cause.setdefault((_place(suspect.group), words), []).append((name, suspect))
    return worst_first(map(_sum, by_cause.values()))


def _place(group: Group) -> object:
    return group.kind, group.site[:1]


def _sum(alike_ones: list[tuple[str, Suspect]]) -> Suspect:
    sums: dict[object, Group] = {}
    for _, suspect in alike_ones:
        for group in suspect.groups:
            old = sums.get(_place(group), evolve(group, count=0, bytes=0))
            sums[_place(group)] = evolve(
                old, count=old.count + group.count, bytes=old.bytes + group.bytes
            )
    names = tuple(dict.fromkeys(name for name, _ in alike_ones))
    if names == (_MAIN,) and len(alike_ones) == 1:
        return alike_ones[0][1]
    first, *others = sums.values()
    return evolve(alike_ones[0][1], group=first, other_groups=tuple(others), processes=names)
