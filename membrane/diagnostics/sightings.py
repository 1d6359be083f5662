"""Decide which holders of a growing pile are to blame, and put that into words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..boundary.objects.bindings import Anchor
from ..boundary.wrapper import Wrapper
from ..registry import records
from ..registry.allocations import Allocation
from ..registry.records import Record
from ..registry.sites import Site
from . import remedies
from .bounds import Bounds, alike
from .chains import first_repeat, typical_path
from .growth import FEWEST, Run, keeps_growing
from .heap import Heap, lists_an_arrays_events
from .holders import Hold, holds
from .roots import Held
from .spelling import is_a
from .tallies import Holder, Sighting, Tally

Pile = dict[Record, list[Any]]  # each member, oldest first, with the objects that keep it


def sight(
    tally: Tally,
    pile: Pile,
    run: Run,
    heap: Heap,
    bounds: Bounds,
    outside: Mapping[Allocation, Site],
    is_midway: bool,
) -> Sighting:
    start, end = tally.start(tally.pile()), run.now
    if is_midway and len(pile) > 1 and (newest := list(pile)[-2:])[1].serial == end:
        end = newest[0].serial  # the last is still being made, and no holder has it yet
    found = [] if _are_distinct_kernels(pile) else list(holds(heap, pile, bounds))
    blamed = [hold for hold in found if keeps_growing(hold.steps, start, end)]
    if not blamed and not tally.deepest_fall():
        # A backlog turns over as it grows, so its members are all young.
        blamed = [
            hold
            for hold in found
            if 2 * len(hold.steps) >= len(pile) and 3 * hold.steps[-1] > start + 2 * end
        ]
    holders: dict[str, Holder] = {}
    for hold in blamed:
        holder = _describe(tally, hold, heap)
        holders.setdefault(holder.name, holder)
    kept = {member for hold in blamed for member in hold.members}
    is_shared = len(holders) > 1 and 2 * sum(len(hold.members) for hold in blamed) > 3 * len(kept)

    in_python = {member for hold in found for member in hold.members}
    owned = [m for m in pile if m.allocation in outside and m not in in_python and tally.size_of(m)]
    if keeps_growing([member.serial for member in owned], start, end):
        taken = Counter(outside[m.allocation] for m in owned if m.allocation).most_common(1)[0][0]
        words = remedies.OUTSIDE, remedies.NOT_FREED, remedies.RELEASE_OUTSIDE
        holders[remedies.OUTSIDE] = Holder(repr(taken), *words, is_unseen=True, exposed_at=taken)
        kept.update(owned)

    # While the program runs, the newest may be on its way to the holder.
    spared = [member for member in list(pile)[: len(pile) - is_midway] if member not in kept]
    labels = dict.fromkeys(m.label for m in pile if m.label is not None and m in kept)
    return Sighting(
        tuple(holders.values()),
        len(pile),
        tally.deepest_fall(),
        len(spared),
        sum(map(tally.size_of, spared)),
        tuple(labels)[:3],
        is_shared,
    )


def _are_distinct_kernels(pile: Pile) -> bool:
    """The kernels of one program all come from one call."""
    if next(iter(pile)).kind is not records.KERNEL:
        return False
    return max(Counter(alike(member.name) for member in pile).values()) < FEWEST


def _describe(tally: Tally, hold: Hold, heap: Heap) -> Holder:
    path = typical_path(hold.members, hold.path)
    member, node = hold.member_at(path), hold.above[-1]
    is_incidental = lists_an_arrays_events(path[:-1])
    if is_a(path[-1], Anchor) and any(is_a(obj, Wrapper) for obj in path):
        # The way from a wrapper to its anchor is membrane's own.
        path = path[: max(at for at, obj in enumerate(path) if is_a(obj, Wrapper)) + 1]
    above = set(map(id, hold.above[:-1]))
    chain = heap.spell(path).from_last_variable(above)
    start, _, repeats = first_repeat(chain.words)
    way = [text for obj, text in chain.steps[:start] if id(obj) in above]
    function = chain.function
    name = chain.before + "".join(way) + (f" in {function}" if function else chain.after)
    if hold.held is Held.CACHE:
        name = chain.after
    size = tally.size_of(member)
    problem, remedy = remedies.diagnose(member, size, path, node, hold.held, bool(repeats))
    is_unseen, is_in_threads = hold.held is Held.UNKNOWN, not heap.is_namespace(hold.above[0])
    words = name, chain.with_owner, problem, remedy
    return Holder(*words, is_incidental, is_unseen, function, bool(function) and is_in_threads)
