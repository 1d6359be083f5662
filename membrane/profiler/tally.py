"""Add up timed calls and commands, a batch at a time and in bounded memory.

All times are in nanoseconds of the host's clock.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from ..findings.finding import SiteReader
from ..registry.backlog import NEW_MEMORY
from ..registry.listeners import DriverCall
from ..registry.sites import RawSite
from . import busy
from .busy import BusyTimes, Span
from .rows import ProfileRow
from .section import DeviceUse, ProfileSection, Track
from .slices import Slice, SliceSample

# A shorter pause between two calls is mostly pyopencl's own Python code, and counts as a part of
# the second call's cost. A longer one is other work of the host's.
_SHORT_PAUSE = 250_000
# A command that starts later than this has waited for something else, such as a compiler.
_LONGEST_LATENCY = 1_000_000
_MOST_ROWS = 10_000  # generated code could have kernels and lines without end
_MOST_TRACKS = 64  # of queues, and of threads
_MOST_OPEN_PAUSES = 4096


class RowTotals:
    """What becomes a `ProfileRow`."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.count = self.bytes = self.device = self.host = self.timed = self.cost = 0
        self.repeats = self.repeated = self.repeated_bytes = self.idle = 0


class DeviceTotals:
    def __init__(self) -> None:
        self.busy = BusyTimes()
        self.last_end = 0  # of the commands so far
        self.offset: int | None = None  # of the host's clock from its own


class CallNote:
    """What the profiler knows of a call."""

    __slots__ = ("call", "own", "pause", "row", "track")

    def __init__(self, call: DriverCall, row: RowTotals, track: int) -> None:
        self.call, self.row, self.track = call, row, track  # the track is that of its thread
        self.own = self.pause = 0  # membrane's time in it, and a short pause before it


class Run(NamedTuple):
    """A command on its device."""

    start: int
    end: int
    track: int
    device: DeviceTotals
    note: CallNote


class Tally:
    """Only one thread at a time may add to it or read it, but any may ask for a row or a track."""

    def __init__(self, began: int) -> None:
        self.began, self.own = began, 0
        self.untimed: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.devices: dict[str, DeviceTotals] = {}
        self.has_shared_queue = False
        self._rows: dict[tuple[str, str, RawSite, bool], RowTotals] = {}
        self._indices = count()
        self._tracks: dict[Track, None] = {}
        self._sample = SliceSample()
        self._latest: CallNote | None = None  # the call that ended last
        # The long pauses of the host, until the commands that ran in them are known.
        self._pauses: deque[tuple[int, int, RowTotals]] = deque()

    def row(self, kind: str, name: str, site: RawSite, blocks: bool) -> RowTotals:
        key = kind, name, site, blocks
        if (row := self._rows.get(key)) is None:
            if len(self._rows) >= _MOST_ROWS:
                key = kind, "(others)", (), blocks
            row = self._rows.setdefault(key, RowTotals(next(self._indices)))
        return row

    def track(self, name: str, is_queue: bool) -> int:
        track = Track(name, is_queue)
        alike = sum(each.is_queue == is_queue for each in self._tracks.copy())
        if track not in self._tracks and alike >= _MOST_TRACKS:
            track = Track("other queues" if is_queue else "other threads", is_queue)
        self._tracks.setdefault(track)
        return [*self._tracks].index(track)

    def add_calls(self, notes: Sequence[CallNote], longest_own: float) -> None:
        slices: list[Slice] = []
        for note in sorted(notes, key=attrgetter("call.began")):
            call, row, latest = note.call, note.row, self._latest
            length = call.returned - call.called
            row.count += 1
            row.bytes += call.size
            row.host += length
            note.own = int(min(call.ended - call.began - length - call.set_aside, longest_own))
            self.own += note.own
            if latest is not None and (pause := call.began - latest.call.ended) > 0:
                if pause < _SHORT_PAUSE:
                    note.pause = pause
                else:
                    self._pauses.append((latest.call.ended, call.began, latest.row))
            if latest is None or call.ended > latest.call.ended:
                self._latest = note
            if call.kind == NEW_MEMORY:
                row.cost += note.pause + length
            if call.blocks:
                slices.append((row.index, note.track, max(call.called - self.began, 0), length))
        self._sample.add(slices)

    def add_runs(self, runs: Iterable[Run]) -> None:
        slices: list[Slice] = []
        spans: dict[DeviceTotals, list[Span]] = {}
        for start, end, track, device, note in sorted(runs, key=attrgetter("start")):
            call, row, length = note.call, note.row, end - start
            row.timed += 1
            row.device += length
            if device.last_end > call.called:  # earlier work hides all that the host did for it
                self.own -= note.own
                cost = max(end, call.returned if call.blocks else 0) - device.last_end
            else:
                cost = note.pause + max(call.returned - call.called, length)
            row.cost += min(max(cost, 0), length + _LONGEST_LATENCY)
            device.last_end = max(device.last_end, end)
            start = max(start - self.began, 0)
            spans.setdefault(device, []).append((start, start + length, length))
            slices.append((row.index, track, start, length))
        for device, new in spans.items():
            device.busy.add(new)
        self._sample.add(slices)

    def close_pauses(self, known_until: int) -> None:
        """Count the idle time of the pauses. Commands that ran after `known_until` may yet come."""
        pauses = self._pauses
        while pauses and (pauses[0][1] <= known_until or len(pauses) > _MOST_OPEN_PAUSES):
            start, end, row = pauses.popleft()
            row.idle += self._idle_between(start, end)

    def _idle_between(self, start: int, end: int) -> int:
        within = start - self.began, end - self.began
        times = (each.busy.between(*within) for each in self.devices.copy().values())
        return max(end - start - sum(times), 0)

    def section(self, ended: int) -> ProfileSection:
        sites, rows, numbers = SiteReader(), list[ProfileRow](), {}
        for (kind, name, site, blocks), totals in self._rows.copy().items():
            idle = totals.idle
            if self._latest is not None and totals is self._latest.row:
                idle += self._idle_between(self._latest.call.ended, ended)
            numbers[totals.index] = len(rows)
            rows.append(
                ProfileRow(
                    kind,
                    name,
                    sites[site],
                    blocks,
                    count=totals.count,
                    bytes=totals.bytes,
                    device_seconds=totals.device / 1e9,
                    host_seconds=totals.host / 1e9,
                    timed=totals.timed,
                    cost=totals.cost / 1e9,
                    repeats=totals.repeats,
                    repeat_seconds=totals.repeated / 1e9,
                    repeat_bytes=totals.repeated_bytes,
                    idle_seconds=idle / 1e9,
                )
            )
        used = {name: each.busy.spans for name, each in self.devices.copy().items()}
        return ProfileSection(
            began=self.began,
            length=ended - self.began,
            own_seconds=max(self.own, 0) / 1e9,
            rows=tuple(rows),
            devices=tuple(
                DeviceUse(name, tuple(busy.coarsened(s))) for name, s in used.items() if s
            ),
            tracks=tuple(self._tracks.copy()),
            slices=tuple((numbers[each[0]], *each[1:]) for each in self._sample.slices()),
            is_thinned=self._sample.is_thinned,
            untimed=dict(self.untimed),
            failures=dict(self.failures),
            has_shared_queue=self.has_shared_queue,
        )
