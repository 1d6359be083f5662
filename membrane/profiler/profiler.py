"""The listener that makes a profile.

Its hooks run in the program's threads, inside the program's calls. They only append to two lists,
which one thread at a time adds to the tally.
"""

from __future__ import annotations

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns as now
from typing import NamedTuple, TypeVar

import pyopencl as cl
from attrs import evolve

from ..boundary.driver import typed
from ..boundary.objects.queues import WeakQueue
from ..registry import backlog, records
from ..registry.backlog import BUILD, DROP, NEW_KERNEL, NEW_MEMORY, WAIT
from ..registry.frames import ignoring, is_own_failure
from ..registry.journal import clock
from ..registry.listeners import DriverCall, Listener
from ..registry.locks import holding, new_lock
from ..registry.records import Wrapped
from ..registry.state import StateKey
from ..registry.timelines import Timeline
from . import uploads
from .clocks import device_name, times_of
from .repeats import Repeats
from .section import ProfileSection
from .tally import CallNote, DeviceTotals, RowTotals, Run, Tally
from .uploads import UploadLine

T = TypeVar("T")

_LOCK_TIMEOUT = 2.0  # seconds
_MOST_UPLOADS = 1000  # lines and sizes
_BATCH = 1024  # calls
_LONGEST_OWN = 1_000_000  # nanoseconds; in a longer hook, another thread has had the GIL
_SHORTEST_DROP = 100_000  # nanoseconds; a shorter wait has found its copy finished
_NAMED = "launch", "other", WAIT, NEW_KERNEL, NEW_MEMORY  # for the rest, a name adds nothing
_NO_WORK = "marker", "barrier"

NOT_PROFILED = "the queue was made before the profile began, without PROFILING_ENABLE"
NO_TIMES = "the driver gave no times"
FAILED = "the driver reported a failure"
UNFINISHED = "the profile ended first"


class _QueueNote(NamedTuple):
    track: int
    device: DeviceTotals


class Profiler(Listener):
    wants_times = True

    def __init__(self, on_progress: Callable[[], None] = lambda: None) -> None:
        """`on_progress` is called now and then, inside the program's own calls."""
        self._tally, self._on_progress = Tally(now()), on_progress
        self._ended = 0
        self._calls: deque[CallNote] = deque()
        self._runs: deque[Run] = deque()
        self._unfinished: dict[DriverCall, CallNote] = {}
        self._lock = new_lock()  # for the tally
        self._queues = StateKey[_QueueNote]()
        self._threads: dict[int, int] = {}  # their tracks
        self._in_thread = threading.local()  # a new thread may get the number of an old one
        self._repeats: defaultdict[RowTotals, Repeats] = defaultdict(Repeats)
        # By size too, since a library may upload all its arguments from one line.
        self._uploads: defaultdict[tuple[RowTotals, int], UploadLine] = defaultdict(UploadLine)
        self._to_look_at: set[UploadLine] = set()

    def stop(self, seconds: float) -> None:
        """End the profile, after waiting that long for its commands. Safe to repeat."""
        if not self._ended:
            try:
                backlog.drain(next(clock), seconds)
            finally:
                self._ended = now()
                self.unsubscribe()
                backlog.forget_unless_wanted()

    def _row(self, call: DriverCall) -> RowTotals:
        name = call.name if call.kind in _NAMED else ""
        return self._tally.row(call.kind, name, call.site, call.blocks)

    @contextmanager
    def _own_work(self, call: DriverCall) -> Iterator[None]:
        """Count a long step as membrane's time. If it fails, the program's call still succeeds."""
        start = now()
        try:
            yield
        except Exception as error:
            if not is_own_failure(error):
                raise
            self._tally.failures[repr(error)[:200]] += 1
        call.set_aside += (spent := now() - start)
        self._tally.own += spent

    def uploading(self, call: DriverCall, host: object, memory: Wrapped, span: range) -> None:
        key = (row := self._row(call)), len(span)
        is_followed = key in self._uploads or len(self._uploads) < _MOST_UPLOADS
        if len(span) >= uploads.LEAST_SIZE and is_followed:
            with self._own_work(call):
                line = self._uploads[key]
                waited = line.note(host, memory._mb_record, span)
                self._tally.own -= waited
                if call.kind != NEW_MEMORY and call.blocks:  # so it would have waited as long
                    row.host += waited
                if line.wants_early_look:
                    self._to_look_at.add(line)

    def called(self, call: DriverCall) -> None:
        if call.kind in _NO_WORK or call.began < self._tally.began:
            return
        if call.name == DROP:  # any thread may tell of it
            if call.returned - call.called > _SHORTEST_DROP:
                self._calls.append(CallNote(call, self._row(call), self._track_of(call.thread)))
            return
        if len(self._calls) >= _BATCH:
            with self._own_work(call):
                self._add_up(0)
                self._on_progress()
        if (track := getattr(self._in_thread, "track", None)) is None:
            self._threads.pop(call.thread, None)
            track = self._in_thread.track = self._track_of(call.thread)
        self._calls.append(note := CallNote(call, self._row(call), track))
        if call.event is not None:
            self._unfinished[call] = note
            if call.timeline is not None and self._queues.get(call.timeline) is None:
                with self._own_work(call):
                    self._note_queue(call.timeline)
        elif call.subject is not None:
            with self._own_work(call):
                repeats = self._repeats[note.row]
                add = repeats.add_build if call.kind == BUILD else repeats.add_kernel
                add(call, *call.subject)
        if self._to_look_at and call.blocks:
            with self._own_work(call):
                self._look_at_uploads(call)

    def _track_of(self, ident: int) -> int:
        if ident not in self._threads:
            names = (each.name for each in threading.enumerate() if each.ident == ident)
            self._threads[ident] = self._tally.track(next(names, "a callback's thread"), False)
        return self._threads[ident]

    def _note_queue(self, timeline: Timeline) -> None:
        handle = typed(timeline.handle, WeakQueue)
        if (queue := handle.native_queue()) is not None:
            record, name = handle.record, device_name(queue)
            title = f"queue #{record.serial}" if record.label is None else f"queue {record.label!r}"
            device = self._tally.devices.setdefault(name, DeviceTotals())
            self._queues.set(timeline, _QueueNote(self._tally.track(title, True), device))

    def _look_at_uploads(self, call: DriverCall) -> None:
        """The program has waited, and memory that it is about to drop may still be there."""
        backlog.sweep()
        for line in () if backlog.backlogs else self._to_look_at.copy():
            if line.wants_early_look:
                line.read_back()
            else:
                self._to_look_at.discard(line)

    def retired(self, call: DriverCall) -> None:
        if (note := self._unfinished.pop(call, None)) is None or call.timeline is None:
            return
        queue, handle, times = self._queues.get(call.timeline), call.timeline.handle, None
        self._tally.has_shared_queue |= handle.is_shared
        if queue is not None and handle.is_timed and call.status == 0:
            with ignoring(cl.Error):
                times = times_of(call, queue.device)
        if queue is not None and times is not None:
            self._runs.append(Run(*times, queue.track, queue.device, note))
        else:
            reason = FAILED if call.status else NO_TIMES if handle.is_timed else NOT_PROFILED
            self._tally.untimed[reason] += 1

    def _add_up(self, patience: float) -> None:
        if self._lock._is_owned():  # a finalizer or a signal handler has interrupted this
            return
        with holding(self._lock, patience) as has_lock:
            if has_lock:
                backlog.sweep()
                oldest = next(iter(self._unfinished.copy()), None)
                known_until = now() if oldest is None else oldest.called
                runs, calls = _take_all(self._runs), _take_all(self._calls)
                is_alone = threading.active_count() == 1
                self._tally.add_calls(calls, math.inf if is_alone else _LONGEST_OWN)
                self._tally.add_runs(runs)
                self._tally.close_pauses(known_until)

    def _count_repeated_uploads(self) -> None:
        lines = self._uploads.copy()
        for row, _ in lines:
            row.repeats = row.repeated_bytes = row.repeated = 0
        for (row, size), line in lines.items():
            if line.is_proved:
                row.repeats += line.count - 1
                row.repeated_bytes += size * (line.count - 1)
                row.repeated = row.cost * row.repeated_bytes // max(row.bytes, row.repeated_bytes)

    def section(self) -> ProfileSection:
        """Return the profile so far. Any thread may ask."""
        self._add_up(_LOCK_TIMEOUT)
        with holding(self._lock, _LOCK_TIMEOUT):
            for row, repeats in self._repeats.copy().items():
                row.repeats, row.repeated = repeats.count, repeats.time
            self._count_repeated_uploads()
            section = self._tally.section(self._ended or now())
        timelines = (each._mb_timeline for each in records.wrappers([records.QUEUE]))
        unfinished = {UNFINISHED: len(self._unfinished)} if self._unfinished else {}
        return evolve(
            section,
            process_seconds=section.seconds if section.commands else 0.0,
            untimed={**section.untimed, **unfinished},
            has_shared_queue=section.has_shared_queue or any(t.handle.is_shared for t in timelines),
        ).join({})  # which merges the rows that differ only inside a library, and adds the advice


def _take_all(items: deque[T]) -> list[T]:
    return [items.popleft() for _ in range(len(items))]
