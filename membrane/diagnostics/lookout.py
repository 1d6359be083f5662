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
from ..registry import listeners, upkeep
from ..registry.listeners import Command, CommandListener, ObjectListener, W
from ..registry.locks import heap_walk, holding
from ..registry.records import Record
from ..registry.sites import ignoring
from .bounds import Lengths
from .growth import SEVERAL, is_enough
from .history import History
from .regrowth import FEWEST_COPIES
from .survey import survey
from .tallies import Tally

_SHARE = 0.03  # of the run, that may go on looking
_FIRST, _AGAIN = 2.0, 0.5  # seconds more: for what has never been seen, and for what has doubled
_QUICK = 1.5  # seconds that the last look may take in any case
_PER_MEMBER = 40e-6  # seconds that one more OpenCL object adds to a look, roughly
_PER_OBJECT = 3e-6  # and that any object on the heap does, on a usual machine
_LONGEST_HOLD_UP = 60.0  # seconds
_LONGEST_WAIT = 2.0  # seconds, for a look that the program has asked for
_RETRY = 0.01  # seconds
_MOST_TRIES = 3  # to find the cycle of one site


class Lookout(ObjectListener, CommandListener):
    """Looks when a pile has doubled, or something else wants a holder. Listens only meanwhile."""

    def __init__(self, history: History, on_progress: Callable[[], None] = lambda: None) -> None:
        """`on_progress` is called at the first birth, after a look, and as the work grows."""
        self.seconds = self._latest = self._not_before = 0.0
        self._members = 0  # of all piles, at the latest look
        self._walked = self._latest_heap = 0  # objects: of all looks, and of the latest
        self._history, self._on_progress = history, on_progress
        self._lengths: Lengths = {}
        history.on_alarm, history.alarm = self._on_alarm, 0

    def look(self, newborn: object = None, is_wanted: Callable[[], object] = lambda: True) -> int:
        """Return the number of objects that were walked."""
        # The program may drop a copy's event while it is held here.
        with holding(heap_walk, _LONGEST_HOLD_UP), events.never_waiting():
            return survey(self._history, self._lengths, newborn, is_wanted)

    def look_now(self) -> None:
        """Look because the program asks, as soon as no other thread can be harmed by it."""
        spent, deadline = self.seconds, time.monotonic() + _LONGEST_WAIT
        while not self._try_to_look(None, None, math.inf) and time.monotonic() < deadline:
            time.sleep(_RETRY)
        self.seconds = spent

    def look_last(self) -> None:
        """Look once more at the end, unless that would be slow and every pile has been seen."""
        upkeep.settle()
        run, tallies = self._history.run(), self._history.tallies.copy().values()
        unseen = (t for t in tallies if not (t.is_gone or t.valid_sighting()) and t.is_growing(run))
        if tallies and (self._next_look() < _QUICK or self._can_afford(_AGAIN) or any(unseen)):
            start = time.monotonic()
            self.look()
            self.seconds += time.monotonic() - start

    def _next_look(self) -> float:
        """Guess its seconds on a usual machine. The first is always worth taking."""
        more = self._history.members() - self._members
        return self._latest_heap and _PER_OBJECT * self._latest_heap + _PER_MEMBER * more

    def _can_afford(self, head_start: float) -> bool:
        # The head start is counted in objects, so a short run's verdict is the same on any machine.
        if _PER_OBJECT * self._walked + self._next_look() <= head_start:
            return True
        allowed = _SHARE * self._history.levels.seconds() + head_start
        return self.seconds + max(self._latest, self._next_look()) <= allowed

    def submit(self, command: Command, proceed: Callable[[], W]) -> W:
        _give_way()
        return proceed()

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        _give_way()

    def _on_alarm(self, newborn: object, tally: Tally) -> None:
        history, count = self._history, len(tally.members)
        has_progressed = history.now >= history.alarm
        if has_progressed:
            history.alarm = history.now + SEVERAL + (history.now - history.first_tick) // 16
            history.resident.sample()
        if count > tally.look_above:
            tally.look_above = count + count // 8
            head_start = self._wanted(tally)
            if head_start and not self._try_to_look(newborn, tally, head_start):
                tally.look_above = min(tally.look_above, count + count // 64)
            has_progressed |= bool(head_start)
        if has_progressed and not heap_walk._is_owned():
            self._on_progress()

    def _wanted(self, tally: Tally) -> float:
        """Return the seconds that a look for this tally's sake may overspend, or 0 for none."""
        count, run, sighting = len(tally.members), self._history.run(), tally.sighting
        if tally.collected.count and not tally.cycle and tally.tries < _MOST_TRIES and count > 1:
            return _FIRST
        regrowth = tally.regrowth
        if regrowth and not regrowth.holder and regrowth.steps.count >= FEWEST_COPIES - 1:
            return _FIRST
        if tally.kind.is_memory:
            if any(not h.holder and h.is_leak(run) for h in self._history.hoards.copy().values()):
                return _FIRST
        if (seen := tally.sighting_of_this_batch()) is not None and count < 2 * seen.members:
            return 0
        if is_enough(count, tally.is_heavy) and tally.could_show(count) and tally.is_growing(run):
            return _AGAIN if sighting is not None and sighting.members >= SEVERAL else _FIRST
        return 0

    def _try_to_look(self, newborn: object, tally: Tally | None, head_start: float) -> bool:
        """Return False if it should be tried again soon."""
        start = time.monotonic()
        if not self._can_afford(head_start):
            return True
        if start < self._not_before or heap_walk._is_owned():  # as from a finalizer, in a look
            return False
        with holding(heap_walk, 0) as has_turn:
            try:
                if not has_turn:
                    return False
                listeners.of_objects.append(self)
                listeners.of_commands.append(self)
                if _may_hold_a_running_copy(newborn):
                    self._not_before = time.monotonic() + _RETRY
                    return False
                is_for_cycle, walked = bool(tally and tally.collected.count), 0
                # Other threads may change the heap under the walk. That must not fail this call.
                with ignoring(RuntimeError, LookupError, AttributeError, ValueError):
                    walked = self.look(newborn, lambda: tally is None or self._wanted(tally))
                if walked and tally is not None:
                    tally.tries += is_for_cycle
                    self._walked, self._latest_heap = self._walked + walked, walked
                    self._latest, self._members = time.monotonic() - start, self._history.members()
            finally:
                if has_turn:
                    _leave(listeners.of_objects, self)
                    _leave(listeners.of_commands, self)
                    self.seconds += time.monotonic() - start
        return True


def _give_way() -> None:
    with holding(heap_walk, _LONGEST_HOLD_UP):
        pass


def _leave(listening: list[ObjectListener] | list[CommandListener], lookout: Lookout) -> None:
    while lookout in listening:
        listening.remove(lookout)


def _may_hold_a_running_copy(newborn: object) -> bool:
    if threading.active_count() == 1:  # membrane's own threads are not of that module
        return False
    return any(events.is_running(copy) for copy in events.copies() if copy is not newborn)
