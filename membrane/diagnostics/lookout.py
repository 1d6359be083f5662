"""Look at the heap while the program runs, without changing what it does.

A walk of the heap holds the program's objects, and dropping the event of a copy waits for it only
if that is the last reference. So the walk runs in the program's own thread, inside a call that
makes an OpenCL object. Other threads are held up at their next such call or command, and there is
no walk while one of them may have a copy running.
"""

from __future__ import annotations

import threading
import time

from ..boundary.objects import events
from ..registry import listeners, records, upkeep
from ..registry.listeners import Command, CommandListener, ObjectListener
from ..registry.locks import heap_walk, holding
from ..registry.records import Record
from ..registry.sites import is_our_own
from .heap import hold_everything
from .history import History, Tally
from .snapshots import entries_of
from .suspects import SEVERAL, Inquiry, walk_heap
from .values import Suspect

THREAD_NAME = "membrane --every"

_SHARE = 0.05  # of the run, that may go on looking
_HEAD_START = 0.5  # seconds more, for piles and cycles
_WARM_UP = 0.05  # seconds less for a look that is only asked for, so none comes at the start
_LONGEST_HOLD_UP = 60.0  # seconds
_RETRY = 0.01  # seconds
_MOST_TRIES = 3  # to find the cycle of one site

Verdict = tuple[list[Suspect], list[Suspect]]  # the leaks, and the rare cycles


def look(history: History, newborn: object = None) -> Verdict:
    """Walk the heap once. Note the cycles that it shows, and return the verdict so far."""
    # The program may drop a copy's event while it is held here.
    with holding(heap_walk, _LONGEST_HOLD_UP), events.never_waiting():
        return _look(history, newborn)


def _look(history: History, newborn: object) -> Verdict:
    everything = hold_everything()  # before the wrappers, or they would outlast their cycles
    upkeep.settle()
    live = [wrapper for wrapper in records.wrappers() if wrapper is not newborn]
    heap = walk_heap(live, everything)
    entries = entries_of(wrapper._mb_record for wrapper in live)
    inquiry = Inquiry(history, heap, zip(live, entries, strict=True))
    inquiry.note_cycles()
    return inquiry.suspects()


class Lookout(ObjectListener, CommandListener):
    """Looks when a pile doubles, when a site's cycle is wanted, and when it is asked to."""

    def __init__(self, history: History, every_pile: bool) -> None:
        """Without `every_pile` it looks only for cycles, which a collection would take away."""
        self.verdict: Verdict = [], []
        self.is_asked = False
        self._history, self._every_pile = history, every_pile
        self._is_looking = False
        self._spent = self._not_before = 0.0

    def submitting(self, command: Command) -> None:
        self._give_way()

    def _give_way(self) -> None:
        with holding(heap_walk, _LONGEST_HOLD_UP):
            pass

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        if self._is_looking:
            self._give_way()
            return
        tally = self._history.tallies.get((record.kind, record.site))
        if tally is None:
            return
        is_urgent = self._wants_a_look(tally)
        if is_urgent or self.is_asked:
            start = time.monotonic()
            allowed = _SHARE * self._history.seconds() + (_HEAD_START if is_urgent else -_WARM_UP)
            if self._spent < allowed and start >= self._not_before:
                self._try_to_look(wrapper, tally)
                self._spent += time.monotonic() - start

    def _wants_a_look(self, tally: Tally) -> bool:
        if tally.count > max(SEVERAL, 2 * tally.looked_at):
            return self._every_pile or bool(tally.bytes and not tally.cycle)
        return (
            bool(tally.collected and not tally.cycle)
            and tally.count > 1
            and tally.tries < _MOST_TRIES
        )

    def _try_to_look(self, newborn: object, tally: Tally) -> None:
        with holding(heap_walk, 0) as has_turn:
            try:
                if not has_turn:
                    return
                self._is_looking = True
                listeners.of_commands.append(self)
                if _may_hold_a_running_copy(newborn):
                    self._not_before = time.monotonic() + _RETRY
                    return
                self.is_asked, tally.looked_at = False, max(tally.count, tally.looked_at)
                tally.tries += bool(tally.collected)
                self.verdict = look(self._history, newborn)
            except (RuntimeError, LookupError, AttributeError) as error:
                # Other threads changed the heap under the walk. That must not fail this call.
                if not is_our_own(error):
                    raise
            finally:
                if has_turn:
                    self._is_looking = False
                    if self in listeners.of_commands:
                        listeners.of_commands.remove(self)


def _may_hold_a_running_copy(newborn: object) -> bool:
    if sum(thread.name != THREAD_NAME for thread in threading.enumerate()) == 1:
        return False
    return any(events.is_running(copy) for copy in events.copies() if copy is not newborn)
