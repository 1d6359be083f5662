"""Debug mode: follow the growth of each site, and scan the heap for its holders when that is due.

A walk of the heap holds the program's objects, and dropping the event of a copy waits for it only
if that is the last reference. So the walk runs in the program's own thread, inside a call that
makes an OpenCL object. Other threads are held up at their next such call or command, and there is
no walk while one of them may have a copy running.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable

from ..boundary.objects import events
from ..boundary.reachable import heap_walk
from ..registry import listeners, upkeep
from ..registry.frames import ignoring
from ..registry.listeners import Command, Listener, SiteRecorder, W
from ..registry.locks import holding
from ..registry.records import Record
from .growth import FEWEST_COPIES, SEVERAL, is_enough
from .holders import Lengths
from .scan import scan_heap
from .site_history import SiteHistory
from .tracker import Tracker

_SHARE = 0.03  # of the run, that may go on scans
_FIRST, _AGAIN = 2.0, 0.5  # seconds beyond that share: for new growth, and when it has doubled
_QUICK = 1.5  # seconds that the last scan may take in any case
_PER_MEMBER = 40e-6  # seconds that one more OpenCL object adds to a scan, roughly
_PER_OBJECT = 3e-6  # and that any object on the heap does, on a usual machine
_LOCK_TIMEOUT = 60.0  # seconds
_LONGEST_WAIT = 2.0  # seconds, for a scan that the program has asked for
_RETRY = 0.01  # seconds
_MOST_TRIES = 3  # to find the cycle of one site


class ScanScheduler(Listener):
    """Scans when a site's members have doubled, or a finding lacks its holder.

    It subscribes only during a scan, to hold other threads up.
    """

    def __init__(self, tracker: Tracker, on_progress: Callable[[], None]) -> None:
        """`on_progress` is called at the first birth, after a scan, and as the work grows."""
        self.seconds = self._latest = self._not_before = 0.0
        self._members = 0  # of all sites, at the latest scan
        self._walked = self._latest_heap = 0  # objects: of all scans, and of the latest
        self._tracker, self._on_progress = tracker, on_progress
        self._lengths: Lengths = {}
        tracker.on_threshold, tracker.next_progress = self._on_threshold, 0

    def scan(self, newest: object = None, is_wanted: Callable[[], object] = lambda: True) -> int:
        """Return the number of objects that were walked."""
        # The program may drop a copy's event while it is held here.
        with holding(heap_walk, _LOCK_TIMEOUT), events.never_waiting():
            return scan_heap(self._tracker, self._lengths, newest, is_wanted)

    def scan_now(self) -> None:
        """Scan because the program asks, as soon as no other thread can be harmed by it."""
        spent, deadline = self.seconds, time.monotonic() + _LONGEST_WAIT
        while not self._try_to_scan(None, None, math.inf) and time.monotonic() < deadline:
            time.sleep(_RETRY)
        self.seconds = spent

    def scan_last(self) -> None:
        """Scan once more at the end, unless that would be slow and all growth is explained."""
        upkeep.settle()
        run, histories = self._tracker.run(), self._tracker.histories.copy().values()
        unscanned = (each for each in histories if not (each.is_gone or each.valid_scan()))
        unseen = (each for each in unscanned if each.is_growing(run) or each.is_left_unused(run))
        if histories and (
            self._next_scan_seconds() < _QUICK or self._can_afford(_AGAIN) or any(unseen)
        ):
            start = time.monotonic()
            self.scan()
            self.seconds += time.monotonic() - start

    def _next_scan_seconds(self) -> float:
        """Guess the next scan's seconds on a usual machine. The first counts as free."""
        more = self._tracker.members() - self._members
        return self._latest_heap and _PER_OBJECT * self._latest_heap + _PER_MEMBER * more

    def _can_afford(self, extra_seconds: float) -> bool:
        # The extra seconds are counted in objects, so a short run's verdict is the same anywhere.
        if _PER_OBJECT * self._walked + self._next_scan_seconds() <= extra_seconds:
            return True
        allowed = _SHARE * self._tracker.profile.seconds() + extra_seconds
        return self.seconds + max(self._latest, self._next_scan_seconds()) <= allowed

    def submit(self, command: Command, proceed: Callable[[], W]) -> W:
        _wait_for_scan()
        return proceed()

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        _wait_for_scan()

    def _on_threshold(self, newest: object, history: SiteHistory) -> None:
        tracker, count = self._tracker, len(history.members)
        has_progressed = tracker.now >= tracker.next_progress
        if has_progressed:
            tracker.next_progress = tracker.now + SEVERAL + (tracker.now - tracker.first_tick) // 16
            tracker.resident.sample()
        if count > history.scan_above:
            history.scan_above = count + count // 8
            extra_seconds = self._wanted(history)
            if extra_seconds and not self._try_to_scan(newest, history, extra_seconds):
                history.scan_above = min(history.scan_above, count + count // 64)
            has_progressed |= bool(extra_seconds)
        if has_progressed and not heap_walk._is_owned():
            self._on_progress()

    def _wanted(self, history: SiteHistory) -> float:
        """Return the seconds that a scan for this site's sake may overspend, or 0 for none."""
        count, run, scan_result = len(history.members), self._tracker.run(), history.scan_result
        if (
            history.collected.count
            and not history.cycle
            and history.tries < _MOST_TRIES
            and count > 1
        ):
            return _FIRST
        reallocation = history.reallocation
        if (
            reallocation
            and not reallocation.holder
            and reallocation.steps.count >= FEWEST_COPIES - 1
        ):
            return _FIRST
        if history.kind.is_memory:
            if any(
                not h.holder and h.is_leak(run) for h in self._tracker.pool_growths.copy().values()
            ):
                return _FIRST
        if (seen := history.scan_of_this_batch()) is not None and count < 2 * seen.members:
            return 0
        if (
            is_enough(count, history.is_heavy)
            and history.exceeds_one_array(count)
            and history.is_growing(run)
        ):
            return _AGAIN if scan_result is not None and scan_result.members >= SEVERAL else _FIRST
        return 0

    def _try_to_scan(
        self, newest: object, history: SiteHistory | None, extra_seconds: float
    ) -> bool:
        """Return False if it should be tried again soon."""
        start = time.monotonic()
        if not self._can_afford(extra_seconds):
            return True
        if start < self._not_before or heap_walk._is_owned():  # as from a finalizer, in a scan
            return False
        with holding(heap_walk, 0) as has_lock:
            try:
                if not has_lock:
                    return False
                self.subscribe()
                if _may_hold_a_running_copy(newest):
                    self._not_before = time.monotonic() + _RETRY
                    return False
                is_for_cycle, walked = bool(history and history.collected.count), 0
                # Other threads may change the heap under the walk. That must not fail this call.
                with ignoring(RuntimeError, LookupError, AttributeError, ValueError):
                    walked = self.scan(newest, lambda: history is None or self._wanted(history))
                if walked and history is not None:
                    history.tries += is_for_cycle
                    self._walked, self._latest_heap = self._walked + walked, walked
                    self._latest, self._members = time.monotonic() - start, self._tracker.members()
            finally:
                if has_lock:
                    self.unsubscribe()
                    self.seconds += time.monotonic() - start
        return True


def _wait_for_scan() -> None:
    with holding(heap_walk, _LOCK_TIMEOUT):
        pass


def _may_hold_a_running_copy(newest: object) -> bool:
    if threading.active_count() == 1:  # membrane's own threads are not of that module
        return False
    return any(events.is_running(copy) for copy in events.copies() if copy is not newest)


_sites = SiteRecorder()
current: list[LeakDetector] = []  # one at most


class LeakDetector:
    """The site histories of this process, and the heap scans that explain them."""

    def __init__(self, on_progress: Callable[[], None] | None = None) -> None:
        """`membrane run` gives `on_progress`, to be called inside the program's own calls."""
        self.tracker, self.is_of_run = Tracker(), on_progress is not None
        self.scheduler = ScanScheduler(self.tracker, on_progress or (lambda: None))

    def start(self) -> None:
        for earlier in current[:]:
            earlier.abandon()
        current[:] = [self]
        _sites.subscribe()
        self.tracker.subscribe()

    def abandon(self) -> None:
        self.stop_listening()
        current.clear()

    def stop_listening(self) -> None:
        self.tracker.unsubscribe()
        self.scheduler.unsubscribe()

    @property
    def is_listening(self) -> bool:
        return self.tracker in listeners.of_objects


def is_debugging() -> bool:
    return bool(current) and _sites in listeners.tracing


def debug(enabled: bool = True) -> None:
    """Start, or stop, recording where objects are created and released, and their growth."""
    (_sites.subscribe if enabled else _sites.unsubscribe)()
    if enabled and not current:
        LeakDetector().start()
    for detector in current[:]:
        if not (enabled or detector.is_of_run):
            detector.abandon()
