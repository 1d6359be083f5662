"""The plain values that diagnostics hand out. None of them refers to an OpenCL object."""

from __future__ import annotations

import enum
import linecache
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from attrs import evolve, field, frozen

from ..registry import sites
from ..registry.cells import cell_name
from ..registry.formatting import format_size


class Printer(Protocol):
    """What IPython gives to ``_repr_pretty_``."""

    def text(self, text: str, /) -> None: ...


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


class SiteReader(dict["sites.Site | None", Site]):
    """Turns recorded positions into sites, each one once."""

    def __missing__(self, raw: sites.Site | None) -> Site:
        library, own = map(_frames, sites.split(raw or ()))
        site = self[raw] = (evolve(own[0], library=library), *own[1:]) if library else own
        return site


def _frames(positions: sites.Site) -> Site:
    return tuple(_frame(*position) for position in positions)


def _frame(file: str, line: int, function: str) -> Frame:
    source = linecache.getline(file, line).strip()[:200]
    return Frame(file, line, source, function, cell=cell_name(file))


@frozen
class KindStats:
    count: int
    bytes: int
    peak_count: int
    peak_bytes: int


class ByKind(Mapping[str, KindStats]):
    """A mapping that cannot be changed."""

    def __init__(self, items: Iterable[tuple[str, KindStats]]) -> None:
        self._items = dict(items)

    def __getitem__(self, kind: str) -> KindStats:
        return self._items[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


@frozen
class Stats:
    """Counts and bytes. No byte is in more than one of the four totals."""

    device_bytes: int
    pool_bytes: int
    pending_bytes: int
    host_bytes: int
    peak_device_bytes: int
    peak_pool_bytes: int
    peak_pending_bytes: int
    peak_host_bytes: int
    kinds: ByKind

    def _totals(self) -> list[tuple[str, int, int]]:
        return [
            ("in use on the device", self.device_bytes, self.peak_device_bytes),
            ("unused in pools", self.pool_bytes, self.peak_pool_bytes),
            ("waiting for queued work", self.pending_bytes, self.peak_pending_bytes),
            ("pinned on the host", self.host_bytes, self.peak_host_bytes),
        ]

    def __str__(self) -> str:
        lines = [
            f"{format_size(now)} {what} (peak {format_size(peak)})"
            for what, now, peak in self._totals()
        ]
        for name, kind in self.kinds.items():
            if kind.peak_count:
                size = f", {format_size(kind.bytes)}" if kind.peak_bytes else ""
                lines.append(f"{counted(kind.count, name)}{size} (peak {kind.peak_count})")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Printer, is_cycle: bool) -> None:
        printer.text(str(self))


@frozen
class Fault:
    """An error that membrane raised, whether or not anyone caught it."""

    error: str
    message: str
    site: Site
    time: float

    def __str__(self) -> str:
        where = f" (at {self.site[0]})" if self.site else ""
        return f"{self.error}: {self.message.partition(chr(10))[0]}{where}"


@frozen
class Entry:
    """One object in a snapshot. Bytes that objects share are counted for the oldest."""

    serial: int
    kind: str
    label: str | None
    device_bytes: int
    host_bytes: int
    site: Site


@frozen
class Group:
    """The objects of one kind from one site. In a difference the numbers have a sign."""

    kind: str
    site: Site
    count: int
    bytes: int
    labels: tuple[str, ...] = ()


@frozen
class Suspect:
    """One cause: a holder, and all that grows under it."""

    group: Group  # the largest
    problem: str
    holder: str
    remedy: str
    other_groups: tuple[Group, ...] = ()
    other_holders: tuple[str, ...] = ()
    exposed_at: Site = ()  # where the address was taken, if compiled code is the holder
    processes: tuple[str, ...] = ()  # empty if it is in the main process alone

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.group, *self.other_groups

    @property
    def holders(self) -> tuple[str, ...]:
        return self.holder, *self.other_holders

    @property
    def bytes(self) -> int:
        return sum(group.bytes for group in self.groups)


@frozen
class Rebuild:
    """The builds at one site of sources that were each built often, with the same options."""

    site: Site
    sources: int
    count: int
    seconds: float


@frozen
class Series:
    """One layer of the timeline: a site, or else a total that `name` describes."""

    name: str
    site: Site
    bytes: tuple[int, ...]  # each holds from its moment until the next
    counts: tuple[int, ...] = ()


@frozen
class Child:
    """A child process that used OpenCL."""

    name: str
    has_ended: bool  # if not, its findings are those of its last look
    peak_bytes: int
    unexplained_bytes: int
    peak_seconds: float = 0.0
    times: tuple[float, ...] = ()
    series: tuple[Series, ...] = ()


@frozen
class Place:
    role: str  # such as "the download" or "the memory was made"
    site: Site
    queue: str = ""  # only for the two commands of a race


@frozen
class Hazard:
    """What one rule has found at one place. That place comes first."""

    rule: str
    is_error: bool  # if not, it is a note
    text: str
    places: tuple[Place, ...]
    remedy: str
    count: int = 1
    processes: tuple[str, ...] = ()  # empty if it is in the main process alone

    @property
    def site(self) -> Site:
        return self.places[0].site if self.places else ()


@frozen
class Checked:
    """What the hazard checks have seen."""

    commands: int
    unwatched: int  # of those, the ones that could be checked only in part
    hazards: tuple[Hazard, ...]
    excused: tuple[Hazard, ...]

    @property
    def errors(self) -> list[Hazard]:
        return [hazard for hazard in self.hazards if hazard.is_error]

    @property
    def notes(self) -> list[Hazard]:
        return [hazard for hazard in self.hazards if not hazard.is_error]


class Seen(enum.Enum):
    """How much OpenCL work there was to judge by."""

    NOTHING = "nothing"
    TOO_LITTLE = "too little"
    ENOUGH = "enough"


@frozen
class Findings:
    """What was concluded from watching a program."""

    program: str
    seconds: float
    leaks: tuple[Suspect, ...]
    collected: tuple[Suspect, ...]  # left to the cycle collector, but too seldom to be a leak
    peak_bytes: int
    peak_seconds: float
    at_peak: tuple[Group, ...]
    times: tuple[float, ...]
    series: tuple[Series, ...]
    faults: tuple[Fault, ...]
    seen: Seen = Seen.ENOUGH
    undecided: tuple[Suspect, ...] = ()  # still growing, but too little to be leaks
    rebuilds: tuple[Rebuild, ...] = ()
    unexplained_bytes: int = 0  # of the process's growth, if that is much more than OpenCL's
    children: tuple[Child, ...] = ()
    excused: tuple[Suspect, ...] = ()  # by a pattern
    has_ended: bool = True  # if not, the program went on afterwards
    checked: Checked | None = None  # None if the checks were off


def noun(kind: str) -> str:
    return kind.replace("_", " ").replace("svm", "SVM allocation")


def counted(count: int, kind: str, sign: str = "") -> str:
    """Return such as ``1 buffer`` or ``3 pooled SVM allocations``."""
    return f"{count:{sign},} {noun(kind)}{'' if abs(count) == 1 else 's'}"


def worst_first(suspects: Iterable[Suspect]) -> tuple[Suspect, ...]:
    return tuple(sorted(suspects, key=lambda suspect: (-suspect.bytes, -suspect.group.count)))


def largest_first(groups: Iterable[Group]) -> tuple[Group, ...]:
    return tuple(sorted(groups, key=lambda group: (-abs(group.bytes), -abs(group.count))))
