"""The JSON form of a snapshot. docs/snapshot-format.md describes it.

Whatever a released version wrote has to load for ever.
"""

from __future__ import annotations

import json
import os
from typing import Any

import cattrs
from attrs import asdict, evolve, field, fields_dict, frozen

from ..findings.coverage import Coverage, Replays
from ..findings.finding import (
    CYCLE,
    LEAK,
    UNUSED,
    Finding,
    Frame,
    Group,
    Location,
    Severity,
    Site,
    error_if,
    leak_finding,
)
from ..findings.stalls import Stall
from ..findings.stored_values import damage, integer, strict_converter, text, version_problem
from ..findings.summary import Child, Ending, Fault, RunSummary
from ..leakcheck.census import ByKind, Entry, KindStats, Stats
from ..leakcheck.section import LeakSection, MemoryUse, Rebuild, Series, WorkSeen
from ..profiler.section import ProfileSection
from ..registry.formatting import format_size
from ..sanitizer.section import HazardSection
from .formats import Report

FORMAT = "membrane-snapshot"
# Version 2 only adds keys to version 1, and those have defaults. Only a file with a profile is
# written as version 3, since an older release would take it for a run without leaks.
VERSION = 3
LARGEST = 128 << 20  # bytes; over three million objects


# The file's own layout, whose names are its keys. It keeps leaks and hazards in separate lists.


@frozen
class _StoredLeak:
    group: Group
    problem: str
    holder: str
    remedy: str
    other_groups: tuple[Group, ...] = ()
    other_holders: tuple[str, ...] = ()
    exposed_at: Site = ()
    processes: tuple[str, ...] = ()

    @classmethod
    def of(cls, finding: Finding) -> _StoredLeak:
        (group, *groups), (holder, *holders) = finding.retained.groups, finding.retained.holders
        exposed_at = next((location.site for location in finding.locations[1:]), ())
        more = tuple(groups), tuple(holders), exposed_at, finding.processes
        return cls(group, finding.message, holder, finding.remedy, *more)

    def finding(self, severity: Severity = Severity.ERROR, rule: str = LEAK) -> Finding:
        groups, holders = (self.group, *self.other_groups), (self.holder, *self.other_holders)
        found = leak_finding(
            groups, self.problem, holders, self.remedy, self.exposed_at, severity, rule
        )
        return evolve(found, processes=self.processes)


@frozen
class _StoredHazard:
    rule: str
    is_error: bool
    text: str
    places: tuple[Location, ...]
    remedy: str
    count: int = 1
    processes: tuple[str, ...] = ()
    kernel: str = ""
    parameter: str = ""

    @classmethod
    def of(cls, finding: Finding) -> _StoredHazard:
        words = finding.message, finding.locations, finding.remedy
        shared = {name: getattr(finding, name) for name in _HAZARD_FIELDS}
        return cls(finding.rule, finding.is_error, *words, **shared)

    def finding(self) -> Finding:
        words = self.text, self.places, self.remedy
        shared = {name: getattr(self, name) for name in _HAZARD_FIELDS}
        return Finding(self.rule, error_if(self.is_error), *words, **shared)


_HAZARD_FIELDS = "count", "processes", "kernel", "parameter"


@frozen
class _StoredChecks:
    commands: int
    unwatched: int
    hazards: tuple[_StoredHazard, ...]
    excused: tuple[_StoredHazard, ...]
    reasons: dict[str, int] = field(factory=dict)
    launches: int = 0
    replayed: int = 0
    not_replayed: dict[str, int] = field(factory=dict)
    without_oclgrind: int = 0
    kernels: tuple[Replays, ...] = ()

    @classmethod
    def of(cls, section: HazardSection) -> _StoredChecks:
        return cls(
            unwatched=section.coverage.unprobed,
            hazards=tuple(map(_StoredHazard.of, section.errors + section.notes)),
            excused=tuple(map(_StoredHazard.of, section.suppressed)),
            **_shared(section.coverage, cls),
        )

    def section(self) -> HazardSection:
        return HazardSection(
            findings=tuple(each.finding() for each in self.hazards),
            suppressed=tuple(each.finding() for each in self.excused),
            coverage=Coverage(unprobed=self.unwatched, **_shared(self, Coverage)),
        )


@frozen(kw_only=True)
class _StoredChild(MemoryUse):
    has_ended: bool


@frozen(kw_only=True)
class _StoredRun:
    program: str
    seconds: float
    leaks: tuple[_StoredLeak, ...] | None  # None if the leak check was off
    collected: tuple[_StoredLeak, ...]
    peak_bytes: int
    peak_seconds: float
    at_peak: tuple[Group, ...]
    times: tuple[float, ...]
    series: tuple[Series, ...]
    faults: tuple[Fault, ...]
    seen: WorkSeen = WorkSeen.ENOUGH
    undecided: tuple[_StoredLeak, ...] = ()
    rebuilds: tuple[Rebuild, ...] = ()
    unexplained_bytes: int = 0
    children: tuple[_StoredChild, ...] = ()
    excused: tuple[_StoredLeak, ...] = ()
    has_ended: bool = True
    checked: _StoredChecks | None = None
    at_end: tuple[Group, ...] = ()
    unused: tuple[_StoredLeak, ...] = ()
    project: str = ""
    ending: Ending = ""
    stalls: tuple[Stall, ...] = ()
    profile: ProfileSection | None = None

    @classmethod
    def of(cls, summary: RunSummary) -> _StoredRun:
        hazards, leaks = summary.section(HazardSection), summary.section(LeakSection)
        section = leaks or LeakSection()
        memories = {each.name: _shared(each, MemoryUse) for each in section.of_children}
        children = tuple(
            _StoredChild(**{**memories.get(child.name, {}), **asdict(child)})
            for child in summary.children
        )
        return cls(
            leaks=tuple(map(_StoredLeak.of, leaks.leaks)) if leaks else None,
            collected=tuple(map(_StoredLeak.of, section.collected)),
            undecided=tuple(map(_StoredLeak.of, section.undecided)),
            unused=tuple(map(_StoredLeak.of, section.unused)),
            excused=tuple(map(_StoredLeak.of, section.suppressed)),
            checked=_StoredChecks.of(hazards) if hazards else None,
            profile=summary.section(ProfileSection),
            **_shared(section, cls),
            **_shared(section.memory, cls),
            **_shared(summary, cls, children=children),
        )

    def _leak_section(self) -> LeakSection | None:
        if self.leaks is None:
            return None
        findings = [leak.finding() for leak in self.leaks]
        findings += [leak.finding(Severity.NOTE) for leak in self.undecided]
        findings += [leak.finding(Severity.NOTE, CYCLE) for leak in self.collected]
        findings += [leak.finding(Severity.NOTE, UNUSED) for leak in self.unused]
        return LeakSection(
            findings=tuple(findings),
            suppressed=tuple(leak.finding() for leak in self.excused),
            memory=MemoryUse(**_shared(self, MemoryUse)),
            of_children=tuple(MemoryUse(**_shared(each, MemoryUse)) for each in self.children),
            **_shared(self, LeakSection),
        )

    def summary(self) -> RunSummary:
        children = tuple(Child(each.name, each.has_ended) for each in self.children)
        summary = RunSummary(**_shared(self, RunSummary, children=children))
        hazards = self.checked.section() if self.checked else None
        return summary.with_sections(hazards, self._leak_section(), self.profile)


def _shared(value: Any, cls: Any, **replaced: object) -> dict[str, Any]:
    """Return those fields of a value that a class has too."""
    names = fields_dict(type(value)).keys() & fields_dict(cls).keys()
    return {name: getattr(value, name) for name in names} | replaced


@frozen
class _Stored:
    time: float
    stats: Stats
    objects: tuple[Entry, ...]
    findings: _StoredRun | None


def render(report: Report) -> bytes:
    numbers: dict[str, tuple[int, Site]] = {}  # by repr, since equality leaves fields out
    by_identity: dict[int, int] = {}

    def number(site: Site) -> int:
        if id(site) not in by_identity:
            by_identity[id(site)] = numbers.setdefault(repr(site), (len(numbers), site))[0]
        return by_identity[id(site)]

    converter = cattrs.Converter()
    converter.register_unstructure_hook_func(lambda cls: cls == Site, number)
    converter.register_unstructure_hook(ByKind, lambda kinds: converter.unstructure(dict(kinds)))
    converter.register_unstructure_hook(
        Entry, lambda e: [e.serial, e.kind, e.label, e.device_bytes, e.host_bytes, number(e.site)]
    )
    run = _StoredRun.of(report.summary) if report.summary else None
    body = converter.unstructure(_Stored(report.time, report.stats, report.objects, run))
    sites = [[asdict(frame) for frame in site] for _, site in numbers.values()]
    version = VERSION if run and run.profile else 2
    document = {"format": FORMAT, "version": version, "sites": sites, **body}
    data = json.dumps(document, separators=(",", ":")).encode() + b"\n"
    if len(data) > LARGEST:
        raise ValueError(f"the snapshot is over {format_size(LARGEST)}; filter it first")
    return data


def load(path: str | os.PathLike[str]) -> Report:
    try:
        return _structure(_read(path))
    except _Refused as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


class _Refused(Exception):
    pass


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    too_large = _Refused(f"too large for a snapshot (over {format_size(LARGEST)})")
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > LARGEST:
            raise too_large
        data = file.read(LARGEST + 1)  # a pipe has no size
    if len(data) > LARGEST:
        raise too_large
    if not data.strip():
        raise _Refused("the file is empty")
    try:
        document = json.loads(data)  # from bytes, it knows a BOM and UTF-16
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in data[:4096].replace(b"\0", b""):
            raise _Refused(f"the snapshot is truncated or damaged ({error})") from None
        raise _Refused("not a membrane snapshot (it is not valid JSON)") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Refused("not a membrane snapshot")
    if problem := version_problem(document, VERSION, "snapshot"):
        raise _Refused(problem)
    return document


def _structure(document: dict[str, Any]) -> Report:
    sites: list[Site] = []

    def entry(row: Any, _: object) -> Entry:
        serial, kind, label, device, host, site = row
        label = None if label is None else text(label)
        size = integer(device), integer(host)
        return Entry(integer(serial), text(kind), label, *size, sites[integer(site)])

    converter = strict_converter()
    of_frames = converter.copy()  # there a tuple of frames is no index
    converter.register_structure_hook(Entry, entry)
    converter.register_structure_hook_func(lambda cls: cls == Site, lambda n, _: sites[integer(n)])
    converter.register_structure_hook(
        ByKind, lambda kinds, _: ByKind(converter.structure(kinds, dict[str, KindStats]).items())
    )
    root = "sites"
    try:
        sites.extend(map(tuple, of_frames.structure(document["sites"], list[list[Frame]])))
        root = "$"
        stored = converter.structure(document, _Stored)
    except Exception as error:
        raise _Refused(f"the snapshot is damaged ({damage(error, root)})") from None
    findings = stored.findings
    processes: list[_StoredRun | _StoredChild] = [findings, *findings.children] if findings else []
    for process in processes:
        for series in process.series:
            if {len(series.bytes), len(series.counts or series.bytes)} != {len(process.times)}:
                raise _Refused("the snapshot is damaged (a series does not match its times)")
    if findings and findings.profile and not findings.profile.is_consistent():
        raise _Refused("the snapshot is damaged (its timeline does not match its rows)")
    return Report(
        stored.time, stored.stats, stored.objects, findings.summary() if findings else None
    )
