"""Count views into their allocations. Called only by `lifecycle.catch_up`, under its lock.

Adding to several totals is not one step, and cannot safely be repeated. So the totals are a cache:
after an interruption they are worked out again from the views, which are the truth.
"""

from __future__ import annotations

from collections import deque

from .allocations import Allocation
from .records import HOLDER, WRAPPED, View
from .timelines import busy

changes: deque[View | Allocation] = deque()  # those whose counts are out of date; anyone may add
is_stale = False  # a recount is under way, or was itself interrupted


def apply_changes() -> None:
    while changes:
        change = changes[0]  # removed only afterwards: applying it twice does no harm
        if not isinstance(change, View):
            change.post()
        elif change in change.kind.members:
            count(change, change.allocation)
        changes.popleft()


def count(view: View, allocation: Allocation | None) -> None:
    """Count a view in `allocation`, and no longer where it was."""
    old = view.counted
    if old is not allocation:
        if old is not None:
            old.views -= 1
            old.post()
        if allocation is not None:
            allocation.views += 1
            allocation.post()
        view.counted = allocation


def recount() -> None:
    global is_stale
    is_stale = True
    kinds = (*WRAPPED, HOLDER)
    views = [each for kind in kinds for each in kind.members.copy() if isinstance(each, View)]
    found = {each for view in views for each in (view.counted, view.allocation) if each}
    found.update(each for each in changes.copy() if isinstance(each, Allocation))
    found.update(entry[3] for timeline in busy.copy() for entry in timeline.waiting)
    for allocation in found:
        for gauge in (*allocation.books.in_use, *allocation.books.pending):
            gauge.now = 0
        allocation.views, allocation.counted = 0, ()
    for view in views:
        if view.counted is not None:
            view.counted.views += 1
    for allocation in found:
        allocation.post()
    is_stale = False
