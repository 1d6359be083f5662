"""The profiler's section of a summary. `membrane run` loads this before pyopencl.

Spans and slices are in nanoseconds from the start of the profile.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from attrs import evolve, field, frozen

from ..findings.sets import MAIN_PROCESS
from ..findings.summary import Section
from . import advice, busy
from .busy import Span
from .rows import OF_HOST, ProfileRow, grouped
from .slices import Slice, SliceSample


@frozen
class Track:
    """A queue or a thread."""

    name: str
    is_queue: bool
    process: str = MAIN_PROCESS


@frozen
class DeviceUse:
    name: str
    spans: tuple[Span, ...]

    @property
    def seconds(self) -> float:
        return busy.total(self.spans) / 1e9


@frozen(kw_only=True)
class ProfileSection(Section):
    began: int = 0  # in nanoseconds of `time.perf_counter`, which all processes share
    length: int = 0
    own_seconds: float = 0.0  # by which membrane has lengthened it
    process_seconds: float = 0.0  # the `seconds` of all the processes that had commands
    rows: tuple[ProfileRow, ...] = ()
    devices: tuple[DeviceUse, ...] = ()
    tracks: tuple[Track, ...] = ()
    slices: tuple[Slice, ...] = ()
    is_thinned: bool = False
    # Why commands have no time, with their counts.
    untimed: Mapping[str, int] = field(factory=dict, hash=False)
    failures: Mapping[str, int] = field(factory=dict, hash=False)  # errors of the profiler itself
    has_shared_queue: bool = False  # C code may have enqueued more

    @property
    def busy_seconds(self) -> float:
        """The time in which any device was busy."""
        return busy.total(busy.union(span for each in self.devices for span in each.spans)) / 1e9

    @property
    def seconds(self) -> float:
        """The program's own time."""
        return max(self.length / 1e9 - self.own_seconds, self.busy_seconds)

    @property
    def commands(self) -> int:
        return sum(row.count for row in self.rows if row.kind not in OF_HOST)

    @property
    def is_complete(self) -> bool:
        return not (self.untimed or self.failures or self.has_shared_queue)

    def is_consistent(self) -> bool:
        """A stored one may be damaged."""
        has_rows = all(
            row < len(self.rows) and at < len(self.tracks) for row, at, _, _ in self.slices
        )
        return has_rows and all(b <= end - start for d in self.devices for start, end, b in d.spans)

    def with_advice(self) -> ProfileSection:
        known = self.busy_seconds if self.is_complete and self.commands else None
        found = advice.advise(self.rows, self.seconds, self.process_seconds, known)
        return evolve(self, findings=found, suppressed=())

    def join(self, children: Mapping[str, ProfileSection]) -> ProfileSection:
        parts = {
            name: each for name, each in {MAIN_PROCESS: self, **children}.items() if each.length
        }
        if not parts:
            return self
        began = min(each.began for each in parts.values())
        rows = grouped((row for each in parts.values() for row in each.rows), lambda row: row.key)
        numbers = {key: number for number, key in enumerate(rows)}
        spans: dict[str, list[Span]] = {}
        tracks: list[Track] = []
        sample = SliceSample()
        for name, part in parts.items():
            later, own_rows = part.began - began, [numbers[row.key] for row in part.rows]
            for device in part.devices:
                moved = ((start + later, end + later, time) for start, end, time in device.spans)
                spans.setdefault(device.name, []).extend(moved)
            sample.add(
                (own_rows[row], len(tracks) + track, start + later, length)
                for row, track, start, length in part.slices
            )
            tracks += [evolve(track, process=name) for track in part.tracks]
        return ProfileSection(
            began=began,
            length=max(each.began + each.length for each in parts.values()) - began,
            own_seconds=max(each.own_seconds for each in parts.values()),
            process_seconds=sum(each.process_seconds for each in parts.values()),
            rows=tuple(rows.values()),
            devices=tuple(
                DeviceUse(name, tuple(busy.coarsened(busy.union(each))))
                for name, each in spans.items()
            ),
            tracks=tuple(tracks),
            slices=tuple(sample.slices()),
            is_thinned=sample.is_thinned or any(each.is_thinned for each in parts.values()),
            untimed=_added(each.untimed for each in parts.values()),
            failures=_added(each.failures for each in parts.values()),
            has_shared_queue=any(each.has_shared_queue for each in parts.values()),
        ).with_advice()


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))
