"""Answer the question of why an object is alive."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ..boundary import api
from ..findings.finding import Group, SiteReader
from ..registry import records, upkeep
from ..registry.formatting import noun
from .census import Entry
from .heap import Heap
from .roots import WhyAliveCall

if TYPE_CHECKING:
    from ..boundary.api import Subject


def why_alive(obj: Subject | Entry | Group) -> str:
    """Return the shortest chain of references to an OpenCL object, or to an Array's buffer.

    An entry of a snapshot stands for its object, and a group for a typical one of its objects.
    """
    if isinstance(obj, Entry | Group):
        targets = _wrappers_of(obj)
        if not targets:
            number = f"#{obj.serial}" if isinstance(obj, Entry) else "of that site"
            return f"the {noun(obj.kind)} {number} is not alive"
        subjects = set(map(id, targets))
    else:
        targets = [api.subject_of(obj, "membrane.why_alive")]
        if targets[0] is None:
            return "an empty Array has no buffer"
        if api.is_released(targets[0]):
            return f"{targets[0]!r} is not alive"
        subjects = {id(targets[0]), id(obj)}
    heap = Heap(targets, asker=WhyAliveCall(sys._getframe(1), subjects))
    return heap.chain(heap.typical(targets))


def _wrappers_of(described: Entry | Group) -> list[Any]:
    upkeep.settle()
    sites = SiteReader()
    found = [
        record
        for record in records.live_records([k for k in records.LISTED if k.name == described.kind])
        if sites[record.site] == described.site  # an entry may be from another process
    ]
    if isinstance(described, Entry):
        found = [record for record in found if record.serial == described.serial]
    else:  # the snapshot may have been filtered
        labelled = [record for record in found if record.label in described.labels]
        found = labelled if len(labelled) >= described.count > 0 else found
    return [wrapper for record in found if (wrapper := record()) is not None]
