"""Count views into their allocations. Called only by `lifecycle.catch_up`, under its lock.

Adding to several totals is not one step, and cannot safely be repeated. So the totals are a cache:
after an interruption they are worked out again from the views, which are the truth.
"""

from __future__ import annotations

from collections import deque

from .allocations import Allocation
from .records import INTERNAL, WRAPPED, View
from .timelines import busy

changes: deque[View | Allocation] = deque()  # those whose counts are out of date; anyone may add
is_stale = False  # a recount is due, under way, or was itself interrupted


def count(view: View) -> None:
    """Count a view in the allocation that it names now, and no longer where it was."""
    allocation = view.allocation
    if view.counted is not allocation and view in view.kind.members:
        uncount(view)
        if allocation is not None:
            allocation.views += 1
            allocation.update_gauges()
            view.counted = allocation


def uncount(view: View) -> None:
    allocation = view.counted
    if allocation is not None:
        allocation.views -= 1
        allocation.update_gauges()
        view.counted = None


def recount() -> None:
    global is_stale
    is_stale = True
    kinds = (*WRAPPED, INTERNAL)
    views = [each for kind in kinds for each in kind.members.copy() if isinstance(each, View)]
    found = {each for view in views for each in (view.counted, view.allocation) if each}
    found.update(each for each in changes.copy() if isinstance(each, Allocation))
    found.update(entry[3] for timeline in busy.copy() for entry in timeline.waiting)
    for allocation in found:
        for gauge in (*allocation.counters.in_use, *allocation.counters.pending):
            gauge.now = 0
        allocation.views, allocation.counted = 0, ()
    for view in views:
        if view.counted is not None:
            view.counted.views += 1
    for allocation in found:
        allocation.update_gauges()
    is_stale = False
