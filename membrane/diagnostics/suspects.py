"""The verdict, from the tallies and what the looks have left in them. It touches no object."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import evolve

from ..registry import records
from ..registry.formatting import format_size
from . import remedies
from .growth import FEW, FEWEST, LARGE, MANY, Run, is_enough
from .history import History
from .tallies import Holder, Sighting, Tally
from .values import Group, Seen, SiteReader, Suspect, largest_first, worst_first

COLLECTED = "freed only by the cycle collector"
_UNSEEN = "something that could not be looked at in time"


class Verdict(NamedTuple):
    leaks: tuple[Suspect, ...]
    undecided: tuple[Suspect, ...]
    collected: tuple[Suspect, ...]
    seen: Seen


class _Pile(NamedTuple):
    tally: Tally
    group: Group
    holders: tuple[Holder, ...]
    is_shared: bool


def judge(history: History, is_over: bool) -> Verdict:
    """While the program goes on, a pile that it has freed is no finding, unless it was a local."""
    run, tallies, sites = history.run(), list(history.tallies.copy().values()), SiteReader()
    leaks: list[Suspect] = []
    undecided: list[Suspect] = []
    collected: list[Suspect] = []
    piles: list[_Pile] = []
    for tally in tallies:
        if tally.before_threads_ended and tally.is_gone:
            tally = tally.before_threads_ended
        if tally.is_growing(run):
            sighting = tally.valid_sighting()
            if sighting is not None:
                holders = [h for h in sighting.holders if _stands(h, tally, tallies, run)]
                if tally.is_gone and not is_over:
                    holders = [holder for holder in holders if holder.local_of]
                piles += _pile(tally, sighting, tuple(holders), sites)
            elif tally.collected.count or tally.needs_the_drivers_word():
                continue
            elif tally.could_show(len(tally.pile())) and (is_over or not tally.is_gone):
                group = Group(tally.noun, sites[tally.site], *_extent(tally))
                undecided.append(Suspect(group, remedies.PILING_UP, _UNSEEN, ""))
    for cause in _by_cause(piles):
        (leaks if _is_enough(cause) else undecided).append(_suspect(cause, sites))
    explained = {pile.tally for pile in piles}
    rest = [tally for tally in tallies if tally not in explained]
    leaks += [*_regrown(rest, run, sites), *_hoards(history, run, sites)]
    for suspect, is_leak in _cycles(rest, run, sites):
        (leaks if is_leak else collected).append(suspect)
    most = max((tally.made for tally in tallies), default=0)
    seen = Seen.ENOUGH if most >= FEW else Seen.TOO_LITTLE if most else Seen.NOTHING
    return Verdict(worst_first(leaks), worst_first(undecided), worst_first(collected), seen)


def _extent(tally: Tally) -> tuple[int, int]:
    return len(tally.pile()), tally.top_bytes if tally.is_gone else tally.bytes


def _stands(holder: Holder, tally: Tally, tallies: Iterable[Tally], run: Run) -> bool:
    """Tell whether a holder is still to blame. A pile that is gone may have been one batch."""
    if not tally.is_gone:
        return True
    if holder.is_unseen:  # a finished comprehension, or C code that waited for its own commands
        return False
    # A variable lasts as long as its function, which may have done other work first.
    in_function = (t for t in tallies if any(at[2] == holder.local_of for at in t.site or ()))
    return run.is_mostly_since(min(each.first for each in (tally, *in_function)))


def _pile(
    tally: Tally, sighting: Sighting, holders: tuple[Holder, ...], sites: SiteReader
) -> Iterator[_Pile]:
    count, size = _extent(tally)
    count, size = count - sighting.spared, max(size - sighting.spared_bytes, 0)
    if holders and count >= FEWEST and (size or not holders[0].is_incidental):
        group = Group(tally.noun, sites[tally.site], count, size, sighting.labels)
        yield _Pile(tally, group, holders, sighting.is_shared)


def _by_cause(piles: Iterable[_Pile]) -> list[list[_Pile]]:
    """Join the piles that have a holder in common, each cause's largest first."""
    causes: list[tuple[set[str], list[_Pile]]] = []
    for pile in piles:
        names, members = {holder.name for holder in pile.holders}, [pile]
        for other in [cause for cause in causes if cause[0] & names]:
            causes.remove(other)
            names, members = names | other[0], other[1] + members
        causes.append((names, members))
    return [
        sorted(members, key=_rank)
        for _, members in causes
        if not all(holder.is_incidental for pile in members for holder in pile.holders)
    ]


def _rank(pile: _Pile) -> tuple[bool, int, bool, int]:
    is_context = pile.tally.kind is records.CONTEXT  # all else without bytes depends on one
    return pile.holders[0].is_incidental, -pile.group.bytes, not is_context, -pile.group.count


def _is_enough(cause: list[_Pile]) -> bool:
    own = [pile for pile in cause if not pile.holders[0].is_incidental] or cause
    is_heavy = (
        sum(pile.group.bytes for pile in cause) >= LARGE
        or sum(pile.group.count for pile in own) >= MANY
        or any(pile.tally.is_heavy for pile in own)
    )
    return is_enough(max(pile.group.count for pile in own), is_heavy)


def _suspect(cause: list[_Pile], sites: SiteReader) -> Suspect:
    main, holders = cause[0], dict[str, Holder]()
    for pile in cause:
        for holder in pile.holders:
            holders.setdefault(holder.name, holder)
    first, *others = holders.values()
    advice = [holder.remedy for holder in holders.values()]
    if main.is_shared:
        advice.insert(0, "Each of these holders keeps them, so emptying one frees nothing.")
    exposed = next((h.exposed_at for h in holders.values() if h.exposed_at), ())
    return Suspect(
        main.group,
        first.problem,
        first.chain,
        " ".join(dict.fromkeys(advice)),
        largest_first(pile.group for pile in cause[1:]),
        tuple(holder.chain for holder in others),
        sites[exposed],
    )


def _regrown(tallies: Iterable[Tally], run: Run, sites: SiteReader) -> Iterator[Suspect]:
    for tally in tallies:
        regrowth = tally.regrowth
        if regrowth and regrowth.is_leak(run, None if tally.members else tally.fell_at):
            yield Suspect(
                Group(tally.noun, sites[tally.site], 1, regrowth.size),
                f"copied into a larger one {regrowth.steps.count:,} times",
                regrowth.holder or _UNSEEN,
                "Keep only the part that is still needed, or move finished parts to the host.",
            )


def _hoards(history: History, run: Run, sites: SiteReader) -> Iterator[Suspect]:
    for hoard in history.hoards.copy().values():
        if hoard.is_leak(run):
            yield Suspect(
                Group("pool", sites[hoard.record.site], 1, hoard.unused),
                f"held unused, with at most {format_size(hoard.leased.peak)} ever in use at once",
                hoard.holder or _UNSEEN,
                "Call free_held() on the pool to return them, or use fewer distinct sizes.",
            )


def _cycles(
    tallies: Iterable[Tally], run: Run, sites: SiteReader
) -> Iterator[tuple[Suspect, bool]]:
    """Yield each cycle's objects, and whether they are a leak."""
    by_cycle: dict[object, list[tuple[Group, str, bool]]] = {}
    for tally in tallies:
        waiting = [record for record in tally.garbage if record in tally.members]
        count = tally.collected.count + len(waiting)
        size = tally.collected_bytes + sum(map(tally.size_of, waiting))
        if size:
            labels = tuple(dict.fromkeys(r.label for r in waiting if r.label is not None))[:3]
            births = sorted(
                tally.collected.ticks + [r.serial for r in waiting][:: tally.collected.stride]
            )
            is_leak = is_enough(count, size >= LARGE) and tally.high >= FEW
            by_cycle.setdefault(tally.cycle.partition(", in the")[2] or tally.site, []).append(
                (
                    Group(tally.noun, sites[tally.site], count, size, labels),
                    tally.cycle or "a cycle that was collected before it could be seen",
                    is_leak and run.shows_growth(births),
                )
            )
    for found in by_cycle.values():
        found.sort(key=lambda each: (each[0].kind == "event", -each[0].bytes))
        group, cycle, _ = found[0]
        suspect = Suspect(group, COLLECTED, cycle, remedies.BREAK_CYCLE)
        others = tuple(group for group, _, _ in found[1:])
        yield evolve(suspect, other_groups=others), any(is_leak for _, _, is_leak in found)
