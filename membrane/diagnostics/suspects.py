"""Decide what leaked. docs/leaks.md gives these rules to users."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from attrs import evolve

from ..boundary.objects.events import is_running
from ..registry import records
from ..registry.formatting import format_size
from ..registry.journal import clock
from ..registry.pools import all_pools
from ..registry.records import Record
from .heap import Heap, Held
from .history import History, Key, Tally
from .snapshots import group
from .values import Entry, Group, SiteReader, Suspect

SEVERAL = 8  # fewer objects from one site are "a few"
MANY = 32
_ABANDONED_CONTEXTS = 3
_SMALLEST_HOARD = 1 << 20

COLLECTED = "freed only by the cycle collector"
_CLEAR_CACHES = "Call pyopencl.tools.clear_first_arg_caches()"
_BREAK_CYCLE = "Break the cycle (with weakref, say), or release them when their work is done."

Member = tuple[Any, Entry]


def piles_up(tally: Tally, count: int, first_tick: int, last_tick: int) -> bool:
    """Tell a leak from a working set that was built at the start, or that turns over."""
    span = max(last_tick - first_tick, 1)
    still_growing = tally.high_at - first_tick >= span / 2
    if count < SEVERAL or (not still_growing and tally.since_high >= tally.high):
        return False
    grew_for_long = tally.high_at - tally.first >= span / 10
    return still_growing + grew_for_long + (count >= MANY) >= 2


def holder_of(heap: Heap, wrappers: Sequence[Any]) -> str:
    """Return the chain of a typical one: the newest is often also in a variable of its own."""
    sample = wrappers[:: max(len(wrappers) // 15, 1)]
    # Without dicts, since an instance's may or may not lie on the way.
    shapes = [
        tuple(id(type(obj)) for obj in heap.path(wrapper) if type(obj) is not dict)
        for wrapper in sample
    ]
    typical = sample[shapes.index(Counter(shapes).most_common(1)[0][0])]
    owner = heap.owner(typical)
    return heap.chain(typical) + (owner and f" (through {owner})")


def _may_leak(record: Record) -> bool:
    return not record.cached and record.kind not in (records.PLATFORM, records.DEVICE)


def walk_heap(live: list[Any], everything: list[object]) -> Heap:
    """Find the holders of all that an Inquiry asks about."""
    of_pools = [wrapper for pool in all_pools() if (wrapper := pool.record()) is not None]
    suspected = [wrapper for wrapper in live if _may_leak(wrapper._mb_record)]
    return Heap(suspected + of_pools, everything=everything)


class Inquiry:
    """Sorts the live objects, and those that the collector freed, into leaks and the rest."""

    def __init__(self, history: History, heap: Heap, members: Iterable[Member]) -> None:
        self._history, self._heap, self._sites = history, heap, SiteReader()
        self._last_tick = next(clock)
        self._kept: dict[Key, list[Member]] = {}
        self._garbage: dict[Key, list[Member]] = {}
        self._abandoned: dict[Key, list[Member]] = {}
        for member in members:
            record, held = member[0]._mb_record, heap.held(member[0])
            if not _may_leak(record):
                continue
            if held is Held.CYCLE:
                into = self._garbage
            elif held is Held.CACHE and record.kind is records.CONTEXT:
                into = self._abandoned
            else:
                into = self._kept
            into.setdefault((record.kind, record.site), []).append(member)

    def note_cycles(self) -> None:
        """Remember each site's cycle, which can be seen only until it is collected."""
        for key, members in self._garbage.items():
            tally = self._history.tallies.get(key)
            if tally is not None and not tally.cycle:
                tally.cycle = self._heap.chain(members[0][0])

    def suspects(self) -> tuple[list[Suspect], list[Suspect]]:
        """Return the leaks, and the sites that only now and then needed the cycle collector."""
        collected = list(self._collected())
        leaks = [*self._piles(), *self._contexts(), *self._hoards()]
        leaks += [suspect for suspect in collected if suspect.group.count >= SEVERAL]
        rare = [suspect for suspect in collected if suspect.group.count < SEVERAL]
        for suspects in (leaks, rare):
            suspects.sort(key=lambda suspect: (-suspect.group.bytes, -suspect.group.count))
        return leaks, rare

    def _suspect(self, members: list[Member], problem: str, remedy: str) -> Suspect:
        holder = holder_of(self._heap, [wrapper for wrapper, _ in members])
        return Suspect(group(entry for _, entry in members)[0], problem, holder, remedy)

    def _piles(self) -> Iterator[Suspect]:
        for key, members in self._kept.items():
            tally = self._history.tallies.get(key)
            if tally is None or len(members) < SEVERAL:
                continue
            if key[0] is records.EVENT:
                members = self._own_events(members)
            if piles_up(tally, self._alike(members), self._history.first_tick, self._last_tick):
                yield self._suspect(members, *self._diagnosis(members))

    def _alike(self, members: list[Member]) -> int:
        """Count the members that repeat one another.

        One call into a library can make a dozen objects, each with a name of its own.
        """
        if members and members[0][1].kind == "kernel":
            names = [kernel._mb_record.name for kernel, _ in members]
            return Counter(re.sub(r"\d+", "", name) for name in names).most_common(1)[0][1]
        if not SEVERAL <= len(members) < MANY:
            return len(members)
        chains = [self._heap.chain(wrapper) for wrapper, _ in members]
        words = Counter(frozenset(re.findall(r"\b[^\W\d]+\b", chain)) for chain in chains)
        # A leak's newest objects are often reached by a shorter way.
        return len(members) if 2 * words.most_common(1)[0][1] > len(members) else 0

    def _own_events(self, members: list[Member]) -> list[Member]:
        """Leave out the few events that each Array keeps, unless many Arrays pin memory so."""
        arrays = [self._heap.array_of(event) for event, _ in members]
        pairs = list(zip(members, arrays, strict=True))
        pinning = {id(array) for (_, e), array in pairs if array is not None and e.host_bytes}
        return [member for member, array in pairs if array is None or len(pinning) >= SEVERAL]

    def _diagnosis(self, members: list[Member]) -> tuple[str, str]:
        wrapper, entry = members[0]
        pinned = sum(entry.host_bytes for _, entry in members)
        if entry.kind == "event" and pinned:
            finished = not any(is_running(event) for event, _ in members)
            problem = f"{'finished, but ' * finished}pinning {format_size(pinned)} of host arrays"
            if self._heap.array_of(wrapper) is not None:
                return problem, "Call finish() on the Arrays that keep these events."
            return problem, "Call wait() on them, which frees the arrays, or keep only timings."
        if self._heap.held(wrapper) is Held.CACHE:
            return "piling up in pyopencl's caches", f"{_CLEAR_CACHES}."
        return "piling up", "Keep fewer of them, or release those that are no longer needed."

    def _contexts(self) -> Iterator[Suspect]:
        if sum(map(len, self._abandoned.values())) >= _ABANDONED_CONTEXTS:
            for members in self._abandoned.values():
                remedy = f"{_CLEAR_CACHES}, or make one context and reuse it."
                yield self._suspect(members, "held only by pyopencl's kernel caches", remedy)

    def _hoards(self) -> Iterator[Suspect]:
        for pool in all_pools():
            # Up to what was in use at once, unused blocks are what a pool is for.
            if pool.unused >= max(2 * pool.leased.peak, _SMALLEST_HOARD):
                wrapper = pool.record()
                most = format_size(pool.leased.peak)
                yield Suspect(
                    Group("pool", self._sites[pool.record.site], 1, pool.unused),
                    f"held unused, with at most {most} ever in use at once",
                    "its leased blocks" if wrapper is None else holder_of(self._heap, [wrapper]),
                    "Call free_held() on the pool to return them, or use fewer distinct sizes.",
                )

    def _collected(self) -> Iterator[Suspect]:
        found = []
        for key, tally in self._history.tallies.copy().items():
            waiting = self._garbage.get(key, [])
            size = tally.collected_bytes + sum(e.device_bytes + e.host_bytes for _, e in waiting)
            if size:
                cycle = self._heap.chain(waiting[0][0]) if waiting else tally.cycle
                whole = Group(
                    key[0].name, self._sites[key[1]], tally.collected + len(waiting), size
                )
                if waiting:
                    whole = evolve(whole, labels=group(e for _, e in waiting)[0].labels)
                holder = cycle or "a cycle that was collected before it could be seen"
                found.append(Suspect(whole, COLLECTED, holder, _BREAK_CYCLE))
        # An Array's events go with its buffer, and say nothing new.
        with_memory = {suspect.group.site for suspect in found if suspect.group.kind != "event"}
        for suspect in found:
            of_array = suspect.group.site in with_memory or ".events[" in suspect.holder
            if suspect.group.kind != "event" or not of_array:
                yield suspect
