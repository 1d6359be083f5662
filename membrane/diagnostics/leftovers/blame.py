"""Put the ways by which objects are kept into words, one finding for each holder."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from ...registry import records
from ...registry.records import Record
from .. import remedies
from ..census import entries_of, group
from ..chains import first_repeat, typical_path
from ..heap import Heap
from ..roots import Held
from ..spelling import is_a
from ..values import Entry, Suspect, worst_first
from .ways import Way

Ways = dict[Record, Way]

_MOST_OUTPUTS = 10
_CONTAINERS = (list, set, deque, dict)


def way_along(path: list[Any], heap: Heap) -> Way:
    """The holder is the first container, or else the value of the variable."""
    if heap.held_from(path[0]) in (Held.OUTPUT, Held.TRACEBACK):
        return Way(path, heap.held_from(path[0]))  # IPython keeps them in several places
    named = [obj for obj in path if not heap.is_namespace(obj)]
    containers = (obj for obj in named[:-1] if is_a(obj, _CONTAINERS))
    return Way(path, next(containers, named[0]))


def by_holder(ways: Ways) -> list[Ways]:
    causes: dict[int, Ways] = {}
    for record, way in ways.items():
        causes.setdefault(id(way.holder), {})[record] = way
    return list(causes.values())


def suspects(causes: Iterable[Ways], heap: Heap) -> tuple[Suspect, ...]:
    # Of all that is alive, since bytes that objects share go to the oldest.
    entries = {entry.serial: entry for entry in entries_of(records.live_records())}
    live = ({r: way for r, way in cause.items() if r.serial in entries} for cause in causes)
    return worst_first(_suspect(cause, entries, heap) for cause in live if cause)


def _suspect(cause: Ways, entries: Mapping[int, Entry], heap: Heap) -> Suspect:
    groups = group(entries[record.serial] for record in cause)
    # All else without bytes depends on a context.
    main = max(groups, key=lambda each: (each.bytes, each.kind == "context"))
    members = [record for record in cause if record.kind.name == main.kind]
    path = typical_path(members, lambda record: cause[record].path)
    member = next(record for record in members if cause[record].path is path)
    held = heap.held_from(path[0])
    if held is Held.UNKNOWN:
        holder, problem, remedy = heap.chain(path[-1]), remedies.PILING_UP, ""
    else:
        chain, size = heap.spell(path), main.bytes // main.count
        is_chain, holder = bool(first_repeat(chain.words)[2]), chain.with_owner
        problem, remedy = remedies.diagnose(
            member, size, path, cause[member].holder, held, is_chain
        )
    if problem == remedies.PILING_UP:
        problem = "still alive"
        remedy = remedy if is_a(cause[member].holder, _CONTAINERS) else ""
    others = tuple(each for each in groups if each is not main)
    more = _other_outputs(cause, path, heap) if held is Held.OUTPUT else ()
    return Suspect(main, problem, holder, remedy, others, more)


def _other_outputs(cause: Ways, shown: list[Any], heap: Heap) -> tuple[str, ...]:
    """Return a chain through each of the cached values that keep most."""
    paths = {id(shown[1]): shown}
    for record in sorted(cause, key=lambda record: -record.size):
        paths.setdefault(id(cause[record].path[1]), cause[record].path)
    return tuple(heap.spell(path).with_owner for path in list(paths.values())[1:_MOST_OUTPUTS])
