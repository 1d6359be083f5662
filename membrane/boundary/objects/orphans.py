"""Memory whose wrapper has ended, but which compiled code may still own. Only in debug mode.

The driver can be asked about an object only while it is valid. So membrane keeps one reference to
such an orphan, and its bytes in the totals, until the driver says that this is the last. A higher
count may also be queued work or a sub-buffer, so it is good for reports and for nothing else.
"""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress
from itertools import chain, islice

from ...registry import background
from ...registry.allocations import Allocation
from ...registry.sites import RawSite
from .. import driver
from .bindings import ParentReference

_AT_A_TIME = 64  # few, since every finish() and stats() runs the deferred tasks
_FOR_EACH_NEW_ONE = 8

# One reference for each address, or none would be the last. The next to ask about come first.
orphans: OrderedDict[int, ParentReference] = OrderedDict()


def adopt(parent_ref: ParentReference) -> bool:
    """The `on_end` task of a record whose address was given out."""
    _let_go_of_some(_FOR_EACH_NEW_ONE)  # or a fast loop would outrun the deferred task
    if driver.memory_count(parent_ref.native) > 1:
        orphans.setdefault(parent_ref.record.address, parent_ref)
        background.tasks.add(_ask_in_turn)
    return True


def _ask_in_turn() -> bool:
    while _let_go_of_some(_AT_A_TIME):
        pass
    return not orphans


def _let_go_of_some(most: int | None) -> bool:
    """Ask about the next few, and tell whether any had no other owner."""
    before = len(orphans)
    # `chain` makes the iterator inside `list`, so that no other thread runs between the two.
    for address in list(islice(chain(orphans), most)):
        with suppress(KeyError):  # another thread was first
            if driver.memory_count(orphans[address].native) == 1:
                del orphans[address]
            else:
                orphans.move_to_end(address)
    return len(orphans) < before


def owned_elsewhere() -> dict[Allocation, RawSite]:
    """Return the idle orphans that have another owner, with where each address was taken."""
    _let_go_of_some(None)
    records = [parent_ref.record for parent_ref in list(orphans.values())]
    return {
        record.allocation: record.exposed_at or ()
        for record in records
        if record.allocation is not None and not record.allocation.unfinished()
    }
