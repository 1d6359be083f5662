"""How the objects of one kind from one site came and went, and what a scan has seen of them."""

from __future__ import annotations

from copy import copy
from itertools import pairwise
from typing import NamedTuple

from ..registry import records
from ..registry.records import Kind, Record
from ..registry.sites import RawSite
from .growth import (
    FEW,
    FEWEST,
    LARGE,
    MANY,
    SEVERAL,
    ReallocationGrowth,
    RunTicks,
    StepTicks,
    onset,
)

SiteKey = tuple[Kind, "RawSite | None"]

_EVENTS_OF_AN_ARRAY = 13
_HELPERS = {"MemoryMap": "map", "MemoryPool": "pool", "SVMPool": "pool", "SVM": "SVM tag"}


class Holder(NamedTuple):
    """Something without a bound, under which a site's members grow in number."""

    name: str  # the same for every site under it
    chain: str  # to a typical member
    problem: str
    remedy: str
    is_incidental: bool = False  # they are events that Arrays keep, a dozen each at most
    is_unseen: bool = False  # it is compiled code, or an expression being evaluated
    local_of: str = ""  # the function whose variable it is
    is_in_threads: bool = False  # several calls of that function are running
    exposed_at: RawSite = ()  # where addresses were taken, if it is compiled code


class ScanResult(NamedTuple):
    """What a scan found out about a growing site. It outlasts the members."""

    holders: tuple[Holder, ...]  # none if the members are under a bound
    members: int
    fall: int
    spared: int = 0  # members that are under none of the holders
    spared_bytes: int = 0
    labels: tuple[str, ...] = ()
    is_shared: bool = False  # several holders keep the same members
    is_borrowed: bool = False  # they are events, and the program holds their host arrays anyway


class SiteHistory:
    """The history of a site's members: its live objects, and those whose memory is in use."""

    __slots__ = (
        "before_threads_ended",
        "bytes",
        "collected",
        "collected_bytes",
        "cycle",
        "fall",
        "fell_at",
        "first",
        "garbage",
        "high",
        "kind",
        "latest_size",
        "longest_wait",
        "made",
        "made_at_high",
        "made_bytes",
        "members",
        "noun",
        "orphaned_at",
        "reallocation",
        "scan_above",
        "scan_result",
        "site",
        "steps",
        "top_bytes",
        "tries",
        "used_at",
    )  # fmt: skip

    def __init__(self, record: Record) -> None:
        self.kind, self.site, self.first = record.kind, record.site, record.serial
        is_helper = record.kind is records.HELPER
        self.noun = _HELPERS.get(record.title, "allocator") if is_helper else record.kind.name
        # For each, None if it has no bytes. Else its bytes, and a second item after a plain drop.
        self.members: dict[Record, list[int] | None] = {}
        self.bytes = self.made = self.made_bytes = 0
        # Since when it has had 1, 2, 3... members. Only a birth shortens this, so members that
        # were freed at the end still show growth. `top_bytes` is as of that birth too.
        self.steps: list[int] = []
        self.top_bytes = self.latest_size = 0
        self.high = self.fall = 0  # the most members, and the most that it has been below that
        self.made_at_high = 0  # `made` at the last high
        self.longest_wait = 0  # the most births between two highs
        self.fell_at = self.used_at = 0  # the latest death, and the latest use of an old member
        self.orphaned_at = 0  # the first time that a member stayed only for the driver's count
        self.reallocation: ReallocationGrowth | None = None
        self.collected, self.collected_bytes = StepTicks(), 0  # births of what the collector freed
        self.garbage: list[Record] = []  # what was waiting for the collector at the last scan
        self.cycle, self.tries = "", 0
        self.scan_above = FEWEST
        self.scan_result: ScanResult | None = None
        self.before_threads_ended: SiteHistory | None = None

    def note_fall(self, fall: int) -> None:
        """Threads that end one by one look like batches, so keep a copy from before that."""
        if self.scan_result is None:  # threads' copies can keep a scan from being taken
            may_be_in_threads = self.high >= MANY
        else:
            may_be_in_threads = any(holder.is_in_threads for holder in self.scan_result.holders)
        is_first = not self._is_deep(self.fall, self.high) and self._is_deep(fall, self.high)
        if is_first and may_be_in_threads:
            before = self.before_threads_ended = copy(self)
            before.members, before.steps = {}, self.steps[:]
        self.fall = fall

    @staticmethod
    def _is_deep(fall: int, count: int) -> bool:
        return fall >= max(FEWEST, count / 8)

    def size_of(self, record: Record) -> int:
        sized = self.members.get(record)
        return sized[0] if sized else 0

    @property
    def is_heavy(self) -> bool:
        return self.kind is records.CONTEXT or self.top_bytes >= LARGE

    @property
    def is_gone(self) -> bool:
        return 2 * len(self.members) < len(self.steps)

    def standing_steps(self) -> list[int]:
        """Return the steps to its present members, or to the most that it had if they are gone."""
        return self.steps[:] if self.is_gone else self.steps[: len(self.members)]

    def deepest_fall(self) -> int:
        """Return how far it has ever shrunk, if that is far enough to speak of batches."""
        count = len(self.standing_steps())
        fall = max(self.fall, self.high - count)
        return fall if self._is_deep(fall, count) else 0

    def start(self, steps: list[int]) -> int:
        """Return when its growth is judged from: a batch only refills what was there before."""
        return self.first if self.deepest_fall() else onset(steps)

    def scan_of_this_batch(self) -> ScanResult | None:
        scan_result = self.scan_result
        return (
            None
            if scan_result is None or self.deepest_fall() > 2 * scan_result.fall
            else scan_result
        )

    def valid_scan(self) -> ScanResult | None:
        """Return the last scan result, unless it saw an earlier batch or far fewer members."""
        if (scan_result := self.scan_of_this_batch()) is None:
            return None
        return (
            scan_result
            if scan_result.holders or 4 * scan_result.members >= len(self.standing_steps())
            else None
        )

    def exceeds_one_array(self, steps: int) -> bool:
        """Tell whether so many members are more than the events that a single Array keeps."""
        return steps > _EVENTS_OF_AN_ARRAY or self.kind is not records.EVENT or bool(self.top_bytes)

    def grew_by_orphans(self) -> bool:
        """Tell whether it grew by orphans. On a slow driver, queued work alone adds to them."""
        return 0 < self.orphaned_at < self.steps[-1]

    def is_growing(self, run: RunTicks) -> bool:
        steps, freed_at = self.standing_steps(), self.fell_at if self.is_gone else None
        if len(steps) < FEWEST or not run.shows_growth(steps, self.start(steps), freed_at):
            return False
        return not (self._turns_over() or self._is_working_set(steps, freed_at or run.now))

    def is_left_unused(self, run: RunTicks) -> bool:
        """Tell whether memory has piled up, stopped, and then been held but hardly used."""
        steps = self.standing_steps()
        if len(steps) < FEW or 8 * self.top_bytes < LARGE or self.deepest_fall():
            return False
        end = self.fell_at if self.is_gone else run.now
        is_held = 10 * (run.now - end) <= run.now - run.start
        if not is_held or 5 * (end - steps[-1]) < end - steps[0] or self.is_growing(run):
            return False
        uses = [last_use(record) > steps[-1] for record in self.members.copy()]
        return self.used_at <= steps[-1] and 4 * sum(uses) <= len(uses) and not self._turns_over()

    def labels(self) -> tuple[str, ...]:
        labels = (record.label for record in self.members.copy())
        return tuple(dict.fromkeys(label for label in labels if label is not None))[:3]

    def _turns_over(self) -> bool:
        """Tell whether new members have come only to replace others, as in a trimmed list."""
        wait = self.made - self.made_at_high
        is_long = wait >= max(SEVERAL, self.high / 20, 3 * self.longest_wait)
        return is_long and not self.deepest_fall()

    def _is_working_set(self, steps: list[int], end: int) -> bool:
        """Tell whether it has stopped, and commands have gone on to use its older members."""
        rest, middle = end - steps[-1], steps[len(steps) // 2]
        if 5 * rest < end - steps[0] or rest <= 2 * max(b - a for a, b in pairwise(steps)):
            return False
        uses = (last_use(record) for record in self.members.copy() if record.serial < middle)
        return max(uses, default=0) > steps[-1] or self.used_at > steps[-1]


def last_use(record: Record) -> int:
    stamp = record.allocation and record.allocation.last
    return stamp[1] if stamp else 0
