"""A finding, and the plain values that it is made of. None refers to an OpenCL object."""

from __future__ import annotations

import enum
import linecache
from collections.abc import Iterable, Sequence

from attrs import evolve, field, frozen

from ..registry import sites
from ..registry.frames import cell_name

# The rules of the leak check. The sanitizer's are in its `rules` package.
LEAK = "leak"  # as a note: still growing, but too little to tell
UNUSED = "unused"  # always a note: it piled up, has stopped growing, and was not used again
CYCLE = "cycle"  # always a note: left to the cycle collector, but too seldom to be a leak


@frozen
class Frame:
    """One line of the user's code. Only `file`, `line` and `source` are compared."""

    file: str
    line: int
    source: str
    function: str = field(default="", eq=False)
    library: tuple[Frame, ...] = field(default=(), eq=False)  # where its call led, innermost first
    cell: str = field(default="", eq=False)  # such as In[7], if the file stands for one

    def __str__(self) -> str:
        return sites.format_frame(self.cell or self.file, self.line)


Site = tuple[Frame, ...]  # innermost first; empty if debug mode was off


class SiteReader(dict["sites.RawSite | None", Site]):
    """Turns recorded positions into sites, each one once."""

    def __missing__(self, raw: sites.RawSite | None) -> Site:
        library, own = map(_frames, sites.split(raw or ()))
        site = self[raw] = (evolve(own[0], library=library), *own[1:]) if library else own
        return site


def _frames(positions: sites.RawSite) -> Site:
    return tuple(_frame(*position) for position in positions)


def _frame(file: str, line: int, function: str) -> Frame:
    source = linecache.getline(file, line).strip()[:200]
    return Frame(file, line, source, function, cell=cell_name(file))


@frozen
class Group:
    """The objects of one kind from one site. In a difference the numbers have a sign."""

    kind: str
    site: Site
    count: int
    bytes: int
    labels: tuple[str, ...] = ()


def largest_first(groups: Iterable[Group]) -> tuple[Group, ...]:
    return tuple(sorted(groups, key=lambda group: (-abs(group.bytes), -abs(group.count))))


class Severity(enum.Enum):
    ERROR = "error"  # it is proved, and can fail a run
    NOTE = "note"  # it may be deliberate


class FindingKind(enum.Enum):
    HAZARD = "hazard"
    LEAK = "leak"
    ADVICE = "advice"  # on how to save time
    # Never reported. It says that one launch was examined in full under a rule, so that a guess
    # about that launch adds nothing.
    EXAMINED = "examined"


@frozen
class Location:
    role: str  # such as "the download" or "the memory was made"
    site: Site
    queue: str = ""  # only for the two commands of a race
    is_in_kernel: bool = False  # its one frame is a line of OpenCL C
    is_effect: bool = False  # the mistake shows here, and may show in other places too
    source_line: int = 0  # the number of a kernel's line in the source as it was compiled


@frozen
class Retained:
    """The data of a leak: what grows, largest first, and the holders that it grows under."""

    groups: tuple[Group, ...]
    holders: tuple[str, ...]

    @property
    def bytes(self) -> int:
        return sum(group.bytes for group in self.groups)


@frozen
class Finding:
    """What one rule has found at one place, which is the first of its locations."""

    rule: str
    severity: Severity
    message: str
    locations: tuple[Location, ...]
    remedy: str
    data: Retained | None = None  # only the leak check's findings have any
    count: int = 1
    processes: tuple[str, ...] = ()  # empty if it is in the main process alone
    kind: FindingKind = FindingKind.HAZARD
    kernel: str = ""  # the name of the one at fault, if a launch is
    parameter: str = ""  # of that kernel, if the finding is about one
    seconds: float = 0.0  # what it has cost, if it is advice
    command: int = field(default=0, eq=False)  # the serial number of the latest that showed it

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    @property
    def is_hazard(self) -> bool:
        return self.kind is FindingKind.HAZARD

    @property
    def is_leak(self) -> bool:
        return self.kind is FindingKind.LEAK

    @property
    def site(self) -> Site:
        return self.locations[0].site if self.locations else ()

    @property
    def retained(self) -> Retained:
        """Its data. A hazard retains nothing."""
        return self.data or Retained((), ())


def error_if(is_proved: object) -> Severity:
    return Severity.ERROR if is_proved else Severity.NOTE


def leak_finding(
    groups: Sequence[Group],
    problem: str,
    holders: Sequence[str],
    remedy: str,
    exposed_at: Site = (),
    severity: Severity = Severity.ERROR,
    rule: str = LEAK,
) -> Finding:
    """`exposed_at` is where the address was taken, if compiled code is the holder."""
    locations = [Location("made", groups[0].site)]
    locations += [Location("address taken", exposed_at)] if exposed_at else []
    data = Retained(tuple(groups), tuple(holders))
    return Finding(rule, severity, problem, tuple(locations), remedy, data, kind=FindingKind.LEAK)


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Put errors before notes, and larger leaks before smaller. Otherwise the order stays."""

    def rank(finding: Finding) -> tuple[bool, int, list[int]]:
        retained = finding.retained
        return not finding.is_error, -retained.bytes, [-g.count for g in retained.groups[:1]]

    return tuple(sorted(findings, key=rank))
