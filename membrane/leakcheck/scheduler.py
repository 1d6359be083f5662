"""Look at the heap while the program runs, without changing what it does.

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
from ..registry import upkeep
from ..registry.frames import ignoring
from ..registry.listeners import Command, Listener, W
from ..registry.locks import holding
from ..registry.records import Record
from .growth import FEWEST_COPIES, SEVERAL, is_enough
from .holders import Lengths
from .scan import scan_heap
from .site_history import SiteHistory
from .tracker import Tracker

_SHARE = 0.03  # of the run, that may go on looking
_FIRST, _AGAIN = 2.0, 0.5  # seconds more: for what has never been seen, and for what has doubled
_QUICK = 1.5  # seconds that the last look may take in any case
_PER_MEMBER = 40e-6  # seconds that one more OpenCL object adds to a look, roughly
_PER_OBJECT = 3e-6  # and that any object on the heap does, on a usual machine
_LONGEST_HOLD_UP = 60.0  # seconds
_LONGEST_WAIT = 2.0  # seconds, for a look that the program has asked for
_RETRY = 0.01  # seconds
_MOST_TRIES = 3  # to find the cycle of one site


class ScanScheduler(Listener):
    """Looks when a pile has doubled, or something else wants a holder. Listens only meanwhile."""

    def __init__(self, tracker: Tracker, on_progress: Callable[[], None] = lambda: None) -> None:
        """`on_progress` is called at the first birth, after a look, and as the work grows."""
        self.seconds = self._latest = self._not_before = 0.0
        self._members = 0  # of all piles, at the latest look
        self._walked = self._latest_heap = 0  # objects: of all looks, and of the latest
        self._tracker, self._on_progress = tracker, on_progress
        self._lengths: Lengths = {}
        tracker.on_threshold, tracker.next_progress = self._on_threshold, 0

    def scan(self, newborn: object = None, is_wanted: Callable[[], object] = lambda: True) -> int:
        """Return the number of objects that were walked."""
        # The program may drop a copy's event while it is held here.
        with holding(heap_walk, _LONGEST_HOLD_UP), events.never_waiting():
            return scan_heap(self._tracker, self._lengths, newborn, is_wanted)

    def scan_now(self) -> None:
        """Look because the program asks, as soon as no other thread can be harmed by it."""
        spent, deadline = self.seconds, time.monotonic() + _LONGEST_WAIT
        while not self._try_to_scan(None, None, math.inf) and time.monotonic() < deadline:
            time.sleep(_RETRY)
        self.seconds = spent

    def scan_last(self) -> None:
        """Look once more at the end, unless that would be slow and every pile has been seen."""
        upkeep.settle()
        run, histories = self._tracker.run(), self._tracker.histories.copy().values()
        unseen = (t for t in histories if not (t.is_gone or t.valid_scan()) and t.is_growing(run))
        if histories and (
            self._next_scan_seconds() < _QUICK or self._can_afford(_AGAIN) or any(unseen)
        ):
            start = time.monotonic()
            self.scan()
            self.seconds += time.monotonic() - start

    def _next_scan_seconds(self) -> float:
        """Guess its seconds on a usual machine. The first is always worth taking."""
        more = self._tracker.members() - self._members
        return self._latest_heap and _PER_OBJECT * self._latest_heap + _PER_MEMBER * more

    def _can_afford(self, head_start: float) -> bool:
        # The head start is counted in objects, so a short run's verdict is the same on any machine.
        if _PER_OBJECT * self._walked + self._next_scan_seconds() <= head_start:
            return True
        allowed = _SHARE * self._tracker.profile.seconds() + head_start
        return self.seconds + max(self._latest, self._next_scan_seconds()) <= allowed

    def submit(self, command: Command, proceed: Callable[[], W]) -> W:
        _wait_for_scan()
        return proceed()

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        _wait_for_scan()

    def _on_threshold(self, newborn: object, history: SiteHistory) -> None:
        tracker, count = self._tracker, len(history.members)
        has_progressed = tracker.now >= tracker.next_progress
        if has_progressed:
            tracker.next_progress = tracker.now + SEVERAL + (tracker.now - tracker.first_tick) // 16
            tracker.resident.sample()
        if count > history.scan_above:
            history.scan_above = count + count // 8
            head_start = self._wanted(history)
            if head_start and not self._try_to_scan(newborn, history, head_start):
                history.scan_above = min(history.scan_above, count + count // 64)
            has_progressed |= bool(head_start)
        if has_progressed and not heap_walk._is_owned():
            self._on_progress()

    def _wanted(self, history: SiteHistory) -> float:
        """Return the seconds that a look for this tally's sake may overspend, or 0 for none."""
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

    def _try_to_scan(self, newborn: object, history: SiteHistory | None, head_start: float) -> bool:
        """Return False if it should be tried again soon."""
        start = time.monotonic()
        if not self._can_afford(head_start):
            return True
        if start < self._not_before or heap_walk._is_owned():  # as from a finalizer, in a look
            return False
        with holding(heap_walk, 0) as has_lock:
            try:
                if not has_lock:
                    return False
                self.subscribe()
                if _may_hold_a_running_copy(newborn):
                    self._not_before = time.monotonic() + _RETRY
                    return False
                is_for_cycle, walked = bool(history and history.collected.count), 0
                # Other threads may change the heap under the walk. That must not fail this call.
                with ignoring(RuntimeError, LookupError, AttributeError, ValueError):
                    walked = self.scan(newborn, lambda: history is None or self._wanted(history))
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
    with holding(heap_walk, _LONGEST_HOLD_UP):
        pass


def _may_hold_a_running_copy(newborn: object) -> bool:
    if threading.active_count() == 1:  # membrane's own threads are not of that module
        return False
    return any(events.is_running(copy) for copy in events.copies() if copy is not newborn)
