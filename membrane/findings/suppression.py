"""Suppression: the patterns that a user gives to `allow`, and the findings that they match."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from attrs import evolve

from ..registry.sites import KERNEL_SOURCE, format_path
from .finding import CYCLE, Finding, Frame, Location, Retained, Site

# Those of the project's settings and of the command line. They apply everywhere.
of_project: list[str] = []

_PROSE = ("nothing that ", "something that ", "compiled code", "a cycle that ", "queued work ")
_VARYING = re.compile(r"\[|\(|\.<|\.keys\(|, in the | \(")
_LOCAL = re.compile(r" \(a local of [^ ]*\(\)")


def add_to_project(allow: Iterable[str]) -> None:
    of_project[:] = dict.fromkeys([*of_project, *allow])


def with_project(allow: str | Iterable[str]) -> list[str]:
    """Return the project's patterns, and these."""
    return [*of_project, *parse(allow)]


def parse(allow: str | Iterable[str]) -> list[str]:
    given = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    for pattern in given:
        if not isinstance(pattern, str):
            raise TypeError(f"allow takes patterns such as '*solver.history*', not {pattern!r}")
        if not pattern.strip():
            raise ValueError("a pattern to allow is empty")
    return list(map(str.strip, given))


def _matches(texts: Iterable[str], patterns: Sequence[str]) -> bool:
    # One project's settings serve on every system, so both separators of a path are alike.
    globs = [pattern.replace("\\", "/") for pattern in patterns]
    # A subscript that was copied from a report means itself, not a set of characters.
    globs += [glob.replace("[", "[[]") for glob in globs if "[" in glob]
    return any(fnmatchcase(text.replace("\\", "/"), glob) for text in texts for glob in globs)


def _spellings(site: Site) -> Iterator[str]:
    for frame in (*site, *(site[0].library if site else ())):
        for file in (frame.file, frame.cell or os.path.basename(frame.file)):
            yield from (file, f"{file}:{frame.line}", f"{file}:{frame.line} in {frame.function}")


def can_be_suppressed(finding: Finding) -> bool:
    return finding.rule != CYCLE


def unsuppressed(finding: Finding, patterns: Sequence[str]) -> Finding | None:
    """Return what stands of a finding. A pattern for one holder of a leak leaves the others."""
    if not (patterns and can_be_suppressed(finding)):
        return finding
    if not finding.is_leak:
        is_named = not _kernel_lines(finding).isdisjoint(patterns)
        return None if is_named or _matches(_names_of_hazard(finding), patterns) else finding
    # A leak's rule is not among its names: *leak* may mean a file.
    holders = tuple(each for each in finding.retained.holders if not _matches([each], patterns))
    groups = finding.retained.groups
    if _matches(_spellings(finding.site), patterns):  # that leaves the line's other callers
        alike = (group for group in groups[1:] if group.site[:1] == finding.site[:1])
        groups = tuple(group for group in alike if not _matches(_spellings(group.site), patterns))
    if not (holders and groups):
        return None
    made = evolve(finding.locations[0], site=groups[0].site)
    return evolve(finding, locations=(made, *finding.locations[1:]), data=Retained(groups, holders))


def _rule_name(finding: Finding) -> str:
    """A note has a name of its own, so that allowing it leaves the errors of its place."""
    return f"{finding.rule} note" if finding.is_hazard and not finding.is_error else finding.rule


def _rule_names(finding: Finding, rule: str) -> list[str]:
    """Return a rule's name, and then that with the kernel if the command at fault is a launch."""
    role = finding.locations[0].role if finding.locations else ""
    return [rule, f"{rule} in {role}"] if role.startswith("kernel ") else [rule]


def _names_of_hazard(finding: Finding) -> Iterator[str]:
    # What follows a semicolon may depend on the data, and on whether Oclgrind is installed.
    for message in finding.message, finding.message.partition("; ")[0]:
        yield f"{finding.rule}: {message}"
    for rule in finding.rule, _rule_name(finding):
        for name in _rule_names(finding, rule):
            yield name
            yield from (f"{name} at {text}" for text in _spellings(finding.site))
    for location in finding.locations:
        yield from _spellings(_as_compiled(location) if location.is_in_kernel else location.site)


def _as_compiled(location: Location) -> Site:
    """A pattern for a Python file means its commands, and not the kernels in its strings."""
    if location.source_line:
        return (Frame(KERNEL_SOURCE, location.source_line, ""),)
    names = ((os.path.basename(each.file).strip("<>"), each.line) for each in location.site)
    return tuple(Frame(f"<{name}>", line, "") for name, line in names)


def _kernel_lines(finding: Finding) -> set[str]:
    """Return them as they are shown, and by their files' names alone."""
    frames = [each.site[0] for each in finding.locations if each.is_in_kernel and each.site]
    return {*map(str, frames), *(f"{format_path(each.file)}:{each.line}" for each in frames)}


def split(
    findings: Iterable[Finding], patterns: Sequence[str]
) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """Return the findings that stand, and those that are suppressed."""
    pairs = [(finding, unsuppressed(finding, patterns)) for finding in findings]
    standing = tuple(rest for _, rest in pairs if rest is not None)
    return standing, tuple(finding for finding, rest in pairs if rest is None)


def _pattern_of_holder(holder: str) -> str:
    """Return the chain as far as it is the same from run to run. It matches no other name."""
    varying = _VARYING.search(holder)
    if varying is None:
        return holder
    start, local = holder[: varying.start()], _LOCAL.search(holder)
    step = {"[": "[*]", ".<": ".<", ".keys(": ".keys()"}.get(varying[0], varying[0])
    if local and local.start() == varying.start():
        return f"{start}{local[0]}*"
    return f"{start}{step}*" + (f"{local[0]}*" if local else "")


def pattern_for(finding: Finding) -> str:
    """Return a narrow pattern that suppresses a finding."""
    by_site = [_pattern_of_frame(frame) for frame in finding.site[:1]]
    if not finding.is_leak:
        return " at ".join([_rule_names(finding, _rule_name(finding))[-1], *by_site])
    holders = finding.retained.holders
    has_one_name = len(set(map(_pattern_of_holder, holders))) == 1
    if by_site and (not has_one_name or holders[0].startswith(_PROSE)):
        return by_site[0]
    return _pattern_of_holder(holders[0])


def _pattern_of_frame(frame: Frame) -> str:
    file = frame.cell or os.path.basename(frame.file)
    is_in_function = frame.function not in ("", "<module>")
    return f"{file}:* in {frame.function}" if is_in_function else f"{file}:{frame.line}"
