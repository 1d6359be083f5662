"""Patterns that excuse findings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from attrs import evolve

from .values import Findings, Frame, Hazard, Site, Suspect

# Those of the project's settings and of the command line. They apply to every check.
of_project: list[str] = []

_PROSE = ("nothing that ", "something that ", "compiled code", "a cycle that ")
_VARYING = re.compile(r"\[|\(|\.<|\.keys\(|, in the | \(")
_LOCAL = re.compile(r" \(a local of [^ ]*\(\)")


def add_to_project(allow: Iterable[str]) -> None:
    of_project[:] = dict.fromkeys([*of_project, *allow])


def patterns(allow: str | Iterable[str]) -> list[str]:
    """Return the project's patterns, and these."""
    return [*of_project, *checked(allow)]


def checked(allow: str | Iterable[str]) -> list[str]:
    given = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    for pattern in given:
        if not isinstance(pattern, str):
            raise TypeError(f"allow takes patterns such as '*solver.history*', not {pattern!r}")
        if not pattern.strip():
            raise ValueError("a pattern to allow is empty")
    return list(map(str.strip, given))


def _matches(texts: Iterable[str], allowed: Sequence[str]) -> bool:
    # A subscript that was copied from a report means itself, not a set of characters.
    return any(
        fnmatchcase(text, pattern) or fnmatchcase(text, pattern.replace("[", "[[]"))
        for text in texts
        for pattern in allowed
    )


def _ways_to_write(site: Site) -> Iterator[str]:
    for frame in (*site, *(site[0].library if site else ())):
        for file in (frame.file, frame.cell or os.path.basename(frame.file)):
            yield from (file, f"{file}:{frame.line}", f"{file}:{frame.line} in {frame.function}")


def excuse(
    suspects: Iterable[Suspect], allowed: Sequence[str]
) -> tuple[tuple[Suspect, ...], tuple[Suspect, ...]]:
    """Return those that stand, and those that are excused. One holder does not excuse another."""
    standing, excused = [], []
    for suspect in suspects:
        holders = [holder for holder in suspect.holders if not _matches([holder], allowed)]
        if not holders or _matches(_ways_to_write(suspect.group.site), allowed):
            excused.append(suspect)
        else:
            standing.append(evolve(suspect, holder=holders[0], other_holders=tuple(holders[1:])))
    return tuple(standing), tuple(excused)


def apply(findings: Findings, allowed: Sequence[str]) -> Findings:
    leaks, excused = excuse(findings.leaks, allowed)
    undecided, also = excuse(findings.undecided, allowed)
    return evolve(findings, leaks=leaks, undecided=undecided, excused=excused + also)


def pattern_of_holder(holder: str) -> str:
    """Return the chain as far as it is the same from run to run. It excuses no other name."""
    varying = _VARYING.search(holder)
    if varying is None:
        return holder
    start, local = holder[: varying.start()], _LOCAL.search(holder)
    way = {"[": "[*]", ".<": ".<", ".keys(": ".keys()"}.get(varying[0], varying[0])
    if local and local.start() == varying.start():
        return f"{start}{local[0]}*"
    return f"{start}{way}*" + (f"{local[0]}*" if local else "")


def pattern_for(suspect: Suspect) -> str:
    """Return a narrow pattern that excuses it."""
    is_by_site = len(set(map(pattern_of_holder, suspect.holders))) > 1 or suspect.holder.startswith(
        _PROSE
    )
    for frame in suspect.group.site[:1] if is_by_site else ():
        return _pattern_of_frame(frame)
    return pattern_of_holder(suspect.holder)


def _pattern_of_frame(frame: Frame) -> str:
    file = frame.cell or os.path.basename(frame.file)
    is_in_function = frame.function not in ("", "<module>")
    return f"{file}:* in {frame.function}" if is_in_function else f"{file}:{frame.line}"


def excuses_hazard(hazard: Hazard, allowed: Sequence[str]) -> bool:
    places = [way for place in hazard.places for way in _ways_to_write(place.site)]
    own = (f"{hazard.rule} at {way}" for way in _ways_to_write(hazard.site))
    return _matches([hazard.rule, f"{hazard.rule}: {hazard.text}", *places, *own], allowed)


def pattern_for_hazard(hazard: Hazard) -> str:
    return hazard.rule + "".join(f" at {_pattern_of_frame(frame)}" for frame in hazard.site[:1])
