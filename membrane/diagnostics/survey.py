"""One look at the heap. What it finds is left in the history as text, and nothing is held."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..boundary.objects import orphans
from ..registry import records, upkeep
from ..registry.allocations import Allocation
from ..registry.records import Record
from ..registry.sites import Site
from .bounds import Bounds, Lengths
from .heap import Heap, hold_everything
from .history import History
from .roots import Held
from .sightings import Pile, sight
from .tallies import Sighting, Tally

_VIEWING = (*(kind for kind in records.LISTED if kind.is_memory), records.HELPER, records.HOLDER)


def survey(
    history: History,
    lengths: Lengths,
    newborn: object = None,
    is_wanted: Callable[[], object] = lambda: True,
) -> int:
    """Return the number of objects on the heap, or 0 if a collection has left no reason to look.

    `newborn` is a wrapper that the program has not been given yet.
    """
    upkeep.settle()
    outside = orphans.owned_elsewhere()  # first, or the anchors that it drops would be held too
    # Before the wrappers, or they would outlast their cycles. And outside the function that works
    # on them, or its closures would seem to be holders.
    everything = hold_everything()
    upkeep.settle()
    if not is_wanted():
        everything.clear()
        return 0
    size = len(everything)
    _survey(history, lengths, newborn, everything, outside)
    return size


def _survey(
    history: History,
    lengths: Lengths,
    newborn: object,
    everything: list[object],
    outside: Mapping[Allocation, Site],
) -> None:
    run, tallies = history.run(), list(history.tallies.copy().values())
    growing = [tally for tally in tallies if not tally.is_gone and tally.is_growing(run)]
    views = _views_of(growing)
    piles = {tally: _pile(tally, views, newborn) for tally in growing}
    hoards = [(hoard, hoard.record()) for hoard in history.hoards.copy().values()]
    targets = [target for pile in piles.values() for each in pile.values() for target in each]
    targets += [w for tally in tallies if tally.bytes for w in _wrappers(tally) if w is not newborn]
    targets += [pool for _, pool in hoards if pool is not None]
    heap = Heap(targets, [orphans.orphans], everything=everything, whole=bool(piles))

    for tally in tallies:
        _note_garbage(tally, heap)
        if regrowth := tally.regrowth:
            held = [each for each in _wrappers(tally) if heap.held(each) is Held.PROGRAM]
            regrowth.holder = heap.holder_of(held[-1:]) if held else regrowth.holder
    bounds = Bounds(heap, lengths, run.now)
    for tally, pile in piles.items():
        if 2 * len(tally.garbage) < len(pile):
            tally.sighting = sight(tally, pile, run, heap, bounds, outside, newborn is not None)
        elif tally.sighting is None:  # else the function that held it has just returned
            tally.sighting = Sighting((), len(pile), tally.deepest_fall())
    for hoard, pool in hoards:
        if heap.held(pool) is Held.PROGRAM:
            hoard.holder = heap.holder_of([pool])


def _wrappers(tally: Tally) -> list[Any]:
    found = (record() for record in tally.members.copy() if record.owners)
    return [wrapper for wrapper in found if wrapper is not None]


def _views_of(tallies: Iterable[Tally]) -> dict[Allocation | None, list[Any]]:
    """Return all that shows the memory of these tallies' members, if more than a wrapper does."""
    views: dict[Allocation | None, list[Any]] = {
        record.allocation: []
        for tally in tallies
        if tally.kind.is_memory
        for record, sized in tally.members.copy().items()
        if sized and record.allocation
        if record.allocation.views > 1 or record not in record.kind.members
    }
    for record in records.live_records(_VIEWING) if views else ():
        if record.allocation in views:
            views[record.allocation].append(record())
    return views


def _pile(tally: Tally, views: dict[Allocation | None, list[Any]], newborn: object) -> Pile:
    def targets(record: Record) -> list[Any]:
        found = views.get(record.allocation) if tally.size_of(record) else None
        return [each for each in found or [record()] if each is not None and each is not newborn]

    return {record: targets(record) for record in tally.members.copy()}


def _note_garbage(tally: Tally, heap: Heap) -> None:
    """Remember a site's cycle, which can be seen only until it is collected."""
    sized = [record for record, sized in tally.members.copy().items() if sized]
    tally.garbage = [record for record in sized if heap.held(record()) is Held.CYCLE]
    if tally.garbage:
        tally.cycle = heap.chain(tally.garbage[0]())
