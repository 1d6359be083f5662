"""Bring the counts up to date with what has happened to wrappers and to queued work.

A wrapper can die in any thread and at any line, so its death only goes into the journal. The next
call of membrane's ends its record here, under a lock, and moves its bytes between the totals.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from . import background, listeners, records
from .allocations import Allocation, pending
from .background import DeferredTask
from .journal import TableEntry, journal, remove_if_dead
from .locks import holding, new_lock
from .records import INTERNAL, WRAPPED, Record, View
from .timelines import Timeline, busy

BRIEFLY = 0.05  # seconds to wait for the lock, where the program would notice a longer wait
_lock = new_lock()
changes: deque[View | Allocation] = deque()  # those whose counts are out of date; anyone may add
_is_stale = False  # a recount is due, under way, or was itself interrupted
_due: set[DeferredTask] = set()  # those of records that have ended, and not yet tried
_listeners = listeners.of_objects


def start_afresh() -> None:
    """Forget, in a forked child, all that the parent had yet to apply."""
    for collection in (journal, changes, _due):
        collection.clear()
    _lock._at_fork_reinit()


def is_catching_up() -> bool:
    """Tell whether this thread has interrupted its own `catch_up`, so that the counts lag."""
    return _lock._is_owned()


def enable_total(context_total: records.ContextTotal) -> None:
    """Count a context's bytes together from now on, those that it has already too."""
    global _is_stale
    if not context_total.is_enabled:
        with holding(_lock, 5.0):
            _is_stale = True
            context_total.enable()


def catch_up(timeout: float = 0, observed: Iterable[Timeline] = ()) -> None:
    """End the records in the journal, clear the `observed` timelines, and update the counts.

    One thread does this at a time. Another waits for at most `timeout` seconds, and else leaves
    its entries to the first: that one may be in a finalizer which is waiting for it.
    """
    if _lock._is_owned():
        return
    to_drop: list[object] = []  # native objects, which must not be dropped under the lock
    try:
        if _lock.acquire(False) or (timeout and _lock.acquire(True, timeout)):
            _apply(observed, to_drop)
            _lock.release()
    except BaseException:
        _repair()
        raise
    if _due:
        _start_due_tasks()


def _apply(observed: Iterable[Timeline], to_drop: list[object]) -> None:
    if _is_stale:
        _recount()
    # An entry is removed only after it was applied, and applying it twice does no harm.
    while journal:
        _end(journal[0])
        journal.popleft()
    for timeline in observed:
        pending.now -= timeline.clear_ended(changes, to_drop)
    while changes:
        changes[0].update_gauges()
        changes.popleft()
    if observed:
        listeners.counted()


def _recount() -> None:
    """Work out the byte totals afresh from the views, which are the truth.

    Adding to several totals is not one step, and cannot safely be repeated after an interruption.
    """
    global _is_stale
    _is_stale = True
    kinds = (*WRAPPED, INTERNAL)
    views = [each for kind in kinds for each in kind.members.copy() if isinstance(each, View)]
    found = {each for view in views for each in (view.counted, view.allocation) if each}
    found.update(each for each in changes.copy() if isinstance(each, Allocation))
    found.update(entry[3] for timeline in busy.copy() for entry in timeline.waiting)
    for allocation in found:
        for gauge in (*allocation.counters.in_use, *allocation.counters.pending):
            gauge.now = 0
        allocation.views, allocation.counted = 0, ()
    pending.now = sum(size for timeline in busy.copy() for _, size in timeline.dropped)
    for view in views:
        if view.counted is not None:
            view.counted.views += 1
    for allocation in found:
        allocation.update_gauges()
    _is_stale = False


def _repair() -> None:
    if _lock._is_owned():
        try:
            _recount()
        finally:
            _lock.release()


def _end(ref: object) -> None:
    if not isinstance(ref, Record):
        if isinstance(ref, TableEntry) and hasattr(ref, "table"):
            remove_if_dead(ref.table.data, ref.key)
        return
    kind = ref.kind
    if ref not in kind.members:
        return
    remove_if_dead(kind.table.data, ref.key)
    if isinstance(ref, View):
        ref.uncount()
    if ref.on_end is not None:
        background.tasks.add(ref.on_end)
        _due.add(ref.on_end)
        ref.on_end = None
    kind.members.discard(ref)
    if _listeners:
        for listener in _listeners[:]:
            listener.died(ref)


def _start_due_tasks() -> None:
    """Run the tasks of the records that have just ended. They may free memory, so hold no lock."""
    due = _due.copy()
    _due.difference_update(due)
    background.run_tasks(due)
