"""What the hazard checks have covered, so that an all-clear can say what it leaves out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from attrs import evolve, field, frozen

from .finding import Finding, Location, Severity, Site

NOT_REPLAYED = "not-replayed"  # a rule under --strict alone


@frozen
class Replays:
    """The launches of one kernel that were due, and were replayed as far and for one reason."""

    kernel: str
    program: int  # a checksum of its source, since two programs may have one name for a kernel
    is_users: bool
    extent: Literal["full", "part", "none"]
    reason: str = ""
    is_allowed: bool = False  # a pattern excuses its `note`
    site: Site = field(default=(), eq=False)  # of the first
    launches: int = field(default=1, eq=False)

    def note(self) -> Finding:
        name = f"kernel {self.kernel!r}"
        message = f"{name} was never replayed, because {self.reason}"
        remedy = "Nothing inside it was checked, and --strict does not take that for a pass."
        places = (Location(name, self.site),)
        return Finding(NOT_REPLAYED, Severity.NOTE, message, places, remedy, kernel=self.kernel)


def counted_replays(counts: Mapping[Replays, int]) -> tuple[Replays, ...]:
    return tuple(evolve(each, launches=count) for each, count in counts.items() if count > 0)


@frozen
class Coverage:
    commands: int = 0
    unprobed: int = 0  # of those, the ones that could be checked only in part
    reasons: Mapping[str, int] = field(factory=dict, hash=False)  # for that, with their counts
    launches: int = 0
    replayed: int = 0  # of those
    # Why launches that were due were replayed only in part, or not at all, with their counts.
    not_replayed: Mapping[str, int] = field(factory=dict, hash=False)
    without_oclgrind: int = 0  # the replays that would have used it
    kernels: tuple[Replays, ...] = ()  # an older snapshot has only the counts above

    @classmethod
    def total(cls, parts: Iterable[Coverage]) -> Coverage:
        return _sum((each, 1) for each in parts)

    def __add__(self, other: Coverage) -> Coverage:
        return _sum([(self, 1), (other, 1)])

    def __sub__(self, other: Coverage) -> Coverage:
        return _sum([(self, 1), (other, -1)])

    @property
    def lacks_replay(self) -> bool:
        """Tell whether kernels were launched, and none was replayed, or none of the user's."""
        own = [each for each in self.kernels if each.is_users]
        if own:
            return all(each.extent == "none" for each in own)
        return bool(self.launches and not self.replayed)

    def notes(self) -> tuple[Finding, ...]:
        """Return one for each kernel that was due and was never replayed, unless it is allowed."""
        done = {(each.kernel, each.program) for each in self.kernels if each.extent != "none"}
        found: dict[tuple[str, int], Finding] = {}
        for each in self.kernels:
            if (each.kernel, each.program) not in done and not each.is_allowed:
                found.setdefault((each.kernel, each.program), each.note())
        return tuple(found.values())


def _sum(terms: Iterable[tuple[Coverage, int]]) -> Coverage:
    """Each term has a sign."""
    numbers, reasons, not_replayed = Counter[str](), Counter[str](), Counter[str]()
    kernels = Counter[Replays]()
    for each, sign in terms:
        for name in ("commands", "unprobed", "launches", "replayed", "without_oclgrind"):
            numbers[name] += sign * getattr(each, name)
        for total, counts in (reasons, each.reasons), (not_replayed, each.not_replayed):
            total.update({reason: sign * count for reason, count in counts.items()})
        for replays in each.kernels:
            kernels[replays] += sign * replays.launches
    return Coverage(
        reasons=dict(+reasons),
        not_replayed=dict(+not_replayed),
        kernels=counted_replays(kernels),
        **numbers,
    )
