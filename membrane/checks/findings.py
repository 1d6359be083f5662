"""From a rule's finding to a warning, and to the ledgers that reports are made from."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from attrs import evolve

from ..boundary.errors import HazardNote, HazardWarning
from ..diagnostics import allowances
from ..diagnostics.streams import safe_to_warn
from ..diagnostics.values import Checked, Hazard, Place, SiteReader
from ..registry import sites
from ..registry.records import Record
from ..reports import hazards
from .operations import Call, Deed, Use

_MOST = 1000  # in one ledger; generated code could have places without end


class Mention(NamedTuple):
    role: str  # such as "the buffer was made"
    site: sites.Site | None
    deed: Deed | None = None  # if it is one of the two commands of a race


class Finding(NamedTuple):
    rule: str
    is_error: bool
    text: str
    deed: Call  # the command that is at fault
    mentions: Sequence[Mention]  # the other places
    remedy: str


def command(deed: Call) -> Mention:
    return Mention(str(deed) if deed.kind == "launch" else f"the {deed.kind}", deed.site)


def made(use: Use, what: str = "the memory") -> list[Mention]:
    return [] if use.record is None else [Mention(f"{what} was made", use.record.site)]


class Ledger:
    """The findings of a process, a block or a test: one for each rule and place."""

    def __init__(self, allowed: Sequence[str] = ()) -> None:
        self.allowed = allowed
        self.commands = self.unwatched = 0
        self._found: dict[object, tuple[Hazard, bool]] = {}  # with whether it is excused
        self._counts: dict[object, int] = {}

    def add(self, key: object, finding: Finding) -> Hazard | None:
        """Return it as a hazard if it is new, and stands."""
        if key not in self._counts and len(self._counts) >= _MOST and not finding.is_error:
            return None
        self._counts[key] = self._counts.get(key, 0) + 1
        if key in self._found:
            return None
        hazard = as_hazard(finding)
        allowed = [*allowances.of_project, *(p for each in ledgers for p in each.allowed)]
        is_excused = allowances.excuses_hazard(hazard, allowed)
        is_first = self._found.setdefault(key, (hazard, is_excused))[0] is hazard
        return hazard if is_first and not is_excused else None

    def checked(self) -> Checked:
        found: tuple[list[Hazard], list[Hazard]] = [], []
        for key, (hazard, is_excused) in self._found.copy().items():
            found[is_excused].append(evolve(hazard, count=self._counts[key]))
        standing = sorted(found[False], key=lambda hazard: not hazard.is_error)
        return Checked(self.commands, self.unwatched, tuple(standing), tuple(found[True]))


of_process = Ledger()
ledgers = [of_process]  # the open ones, innermost last


def count(commands: int = 0, unwatched: int = 0) -> None:
    for ledger in ledgers:
        ledger.commands += commands
        ledger.unwatched += unwatched


def as_hazard(finding: Finding) -> Hazard:
    reader, own = SiteReader(), command(finding.deed)
    if isinstance(finding.deed, Deed) and any(mention.deed for mention in finding.mentions):
        own = own._replace(deed=finding.deed)
    places = [
        Place(role, reader[site], "" if deed is None else _queue_of(deed))
        for role, site, deed in (own, *finding.mentions)
        if site or deed is not None or role is own.role
    ]
    return Hazard(finding.rule, finding.is_error, finding.text, tuple(places), finding.remedy)


def _queue_of(deed: Deed) -> str:
    record = deed.timeline.port.record
    assert isinstance(record, Record)
    name = f"#{record.serial}" if record.label is None else repr(record.label)
    return f"{'' if deed.timeline.in_order else 'out-of-order '}queue {name}"


def record(findings: Iterable[Finding]) -> list[Hazard]:
    """Enter findings in the ledgers, and return those that are new to the innermost."""
    by_key: dict[object, Finding] = {}
    for each in findings:
        place = sites.split(each.deed.site)[1][:1]
        by_key.setdefault((each.rule, each.is_error, each.deed.name, place), each)
    new = [[ledger.add(*item) for ledger in ledgers[:]][-1] for item in by_key.items()]
    return sorted(filter(None, new), key=lambda hazard: not hazard.is_error)


def issue(findings: Sequence[Finding]) -> None:
    """Record findings, and warn at the user's line. Under ``-W error`` that raises."""
    for hazard in record(findings) if findings else ():
        warning = (HazardWarning if hazard.is_error else HazardNote)(hazards.message(hazard))
        warning.rule = hazard.rule
        with safe_to_warn():
            warnings.warn(warning, stacklevel=_depth_of_user())


def _depth_of_user() -> int:
    """Return the stack level, from the caller, of the user's own line, or else of a library's."""
    frame, level, first = sys._getframe(1), 1, 0
    while frame.f_back is not None:
        frame, level = frame.f_back, level + 1
        role = sites.roles[frame.f_code.co_filename]
        if role == sites.USER:
            return level
        if role == sites.LAUNCHER:
            break
        first = first or (level if role == sites.LIBRARY else 0)
    return first or 1
