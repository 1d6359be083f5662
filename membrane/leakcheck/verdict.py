"""The verdict on growth, from the site histories and their scan results.

It touches no object and no driver, so any thread may ask for it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import evolve

from ..findings.finding import (
    CYCLE,
    LEAK,
    UNUSED,
    Finding,
    Group,
    Severity,
    SiteReader,
    error_if,
    largest_first,
    leak_finding,
    worst_first,
)
from ..findings.summary import RunSummary
from ..registry import records
from ..registry.formatting import format_size
from . import gated, remedies
from .census import faults
from .growth import FEW, FEWEST, LARGE, MANY, RunTicks, is_enough
from .memory_profile import Layers, series_of
from .section import LeakSection, MemoryUse, WorkSeen
from .site_history import Holder, ScanResult, SiteHistory
from .tracker import Tracker


def summarize(
    tracker: Tracker, program: str, is_over: bool = True, more: Iterable[Finding] = ()
) -> RunSummary:
    """`more` are findings from elsewhere."""
    reading, histories = tracker.profile.read(), tracker.histories.copy().values()
    most = max((history.made for history in histories), default=0)
    without_bytes: Layers = {each: (len(each.members), 0) for each in histories if each.members}
    findings = worst_first([*_findings(tracker, is_over), *more])
    found = {(group.kind, group.site) for each in findings for group in each.retained.groups}
    memory = MemoryUse(
        peak_bytes=reading.peak_bytes,
        peak_seconds=reading.peak_seconds,
        at_peak=groups_in(reading.at_peak),
        at_end=groups_in(without_bytes | reading.at_end),
        times=tuple(round(seconds, 6) for seconds, _ in reading.samples),
        series=series_of([layers for _, layers in reading.samples], found),
        unexplained_bytes=tracker.resident.unexplained(
            reading.peak_bytes, sum(kind.peak for kind in records.LISTED)
        ),
    )
    section = LeakSection(
        findings=findings,
        seen=WorkSeen.ENOUGH if most >= FEW else WorkSeen.TOO_LITTLE if most else WorkSeen.NOTHING,
        memory=memory,
        rebuilds=tracker.builds.repeated(),
    )
    return RunSummary(program, reading.samples[-1][0], (section,), tuple(faults()))


def groups_in(layers: Layers) -> tuple[Group, ...]:
    """Totals that have no site appear under their name, with a count of zero."""
    sites = SiteReader()
    return largest_first(
        Group(key, (), 0, size)
        if isinstance(key, str)
        else Group(key.noun, sites[key.site], count, size, key.labels())
        for key, (count, size) in layers.items()
    )


COLLECTED = "freed only by the cycle collector"
_UNSEEN = "something that could not be looked at in time"


class _Growth(NamedTuple):
    history: SiteHistory
    group: Group
    holders: tuple[Holder, ...]
    is_shared: bool


def _findings(tracker: Tracker, is_over: bool) -> Iterator[Finding]:
    """While the program goes on, growth that it has freed is no finding, unless it was a local."""
    run, histories, sites = tracker.run(), list(tracker.histories.copy().values()), SiteReader()
    growths: list[_Growth] = []
    for history in histories:
        if history.before_threads_ended and history.is_gone:
            history = history.before_threads_ended
        if not history.is_growing(run):
            continue
        if (result := history.valid_scan()) is not None:
            holders = [each for each in result.holders if _stands(each, history, histories, run)]
            if history.is_gone and not is_over:
                holders = [holder for holder in holders if holder.local_of]
            growths += _growth_of(history, result, tuple(holders), sites)
        elif history.collected.count or history.grew_by_orphans():
            continue
        elif history.exceeds_one_array(len(history.standing_steps())):
            if is_over or not history.is_gone:
                group = Group(history.noun, sites[history.site], *_extent(history))
                yield leak_finding([group], remedies.PILING_UP, [_UNSEEN], "", (), Severity.NOTE)
    yield from (_finding(cause, sites) for cause in _by_cause(growths))
    explained = {growth.history for growth in growths}
    rest = [history for history in histories if history not in explained]
    yield from _reallocated(rest, run, sites)
    yield from _grown_pools(tracker, run, sites)
    yield from _cycles(rest, run, sites)
    yield from _behind_gates(tracker, run)
    yield from _unused(rest, run, sites)


def _extent(history: SiteHistory) -> tuple[int, int]:
    return len(history.standing_steps()), history.top_bytes if history.is_gone else history.bytes


def _stands(
    holder: Holder, history: SiteHistory, histories: Iterable[SiteHistory], run: RunTicks
) -> bool:
    """Tell whether a holder is still to blame. Members that are gone may have been one batch."""
    if not history.is_gone:
        return True
    if holder.is_unseen:  # a finished comprehension, or C code that waited for its own commands
        return False
    # A variable lasts as long as its function, which may have done other work first.
    in_function = (t for t in histories if any(at[2] == holder.local_of for at in t.site or ()))
    return run.is_mostly_since(min(each.first for each in (history, *in_function)))


def _growth_of(
    history: SiteHistory, scan_result: ScanResult, holders: tuple[Holder, ...], sites: SiteReader
) -> Iterator[_Growth]:
    count, size = _extent(history)
    count, size = count - scan_result.spared, max(size - scan_result.spared_bytes, 0)
    size *= not scan_result.is_borrowed
    if holders and count >= FEWEST and (size or not holders[0].is_incidental):
        group = Group(history.noun, sites[history.site], count, size, scan_result.labels)
        yield _Growth(history, group, holders, scan_result.is_shared)


def _by_cause(growths: Iterable[_Growth]) -> list[list[_Growth]]:
    """Join the sites that have a holder in common, each cause's largest first."""
    causes: list[tuple[set[str], list[_Growth]]] = []
    for growth in growths:
        names, members = {holder.name for holder in growth.holders}, [growth]
        for other in [cause for cause in causes if cause[0] & names]:
            causes.remove(other)
            names, members = names | other[0], other[1] + members
        causes.append((names, members))
    return [
        sorted(members, key=_rank)
        for _, members in causes
        if not all(holder.is_incidental for growth in members for holder in growth.holders)
    ]


def _rank(growth: _Growth) -> tuple[bool, int, bool, int]:
    is_context = growth.history.kind is records.CONTEXT  # all else without bytes depends on one
    return growth.holders[0].is_incidental, -growth.group.bytes, not is_context, -growth.group.count


def _is_enough(cause: list[_Growth]) -> bool:
    own = [growth for growth in cause if not growth.holders[0].is_incidental] or cause
    is_heavy = (
        sum(growth.group.bytes for growth in cause) >= LARGE
        or sum(growth.group.count for growth in own) >= MANY
        or any(growth.history.is_heavy and growth.group.bytes for growth in own)
        or any(growth.history.kind is records.CONTEXT for growth in own)
    )
    return is_enough(max(growth.group.count for growth in own), is_heavy)


def _finding(cause: list[_Growth], sites: SiteReader) -> Finding:
    main, holders = cause[0], dict[str, Holder]()
    for growth in cause:
        for holder in growth.holders:
            holders.setdefault(holder.name, holder)
    advice = [holder.remedy for holder in holders.values()]
    if main.is_shared:
        advice.insert(0, "Each of these holders keeps them, so emptying one frees nothing.")
    exposed = next((h.exposed_at for h in holders.values() if h.exposed_at), ())
    return leak_finding(
        [main.group, *largest_first(growth.group for growth in cause[1:])],
        next(iter(holders.values())).problem,
        [holder.chain for holder in holders.values()],
        " ".join(dict.fromkeys(advice)),
        sites[exposed],
        error_if(_is_enough(cause)),
    )


def _behind_gates(tracker: Tracker, run: RunTicks) -> Iterator[Finding]:
    waiting = tracker.gated.waiting()
    if run.shows_growth([each.serial for each in waiting]):
        is_heavy = sum(each.size for each in waiting) >= LARGE
        steps = max(Counter((each.kind, each.site) for each in waiting).values())
        if steps >= FEWEST:
            yield gated.finding_of(waiting, is_enough(steps, is_heavy))


def _unused(
    histories: Iterable[SiteHistory], run: RunTicks, sites: SiteReader
) -> Iterator[Finding]:
    growths: list[_Growth] = []
    for history in histories:
        if history.is_left_unused(run) and (result := history.valid_scan()):
            holders = tuple(holder for holder in result.holders if not holder.is_unseen)
            growths += _growth_of(history, result, holders, sites)
    for cause in _by_cause(growths):
        if (found := _finding(cause, sites)).retained.bytes >= LARGE:
            message = "piled up early, and never used again"
            yield evolve(found, rule=UNUSED, severity=Severity.NOTE, message=message)


def _reallocated(
    histories: Iterable[SiteHistory], run: RunTicks, sites: SiteReader
) -> Iterator[Finding]:
    for history in histories:
        reallocation = history.reallocation
        if reallocation and reallocation.is_leak(run, None if history.members else history.fell_at):
            yield leak_finding(
                [Group(history.noun, sites[history.site], 1, reallocation.size)],
                f"copied into a larger one {reallocation.steps.count:,} times",
                [reallocation.holder or _UNSEEN],
                "Keep only the part that is still needed, or move finished parts to the host.",
            )


def _grown_pools(tracker: Tracker, run: RunTicks, sites: SiteReader) -> Iterator[Finding]:
    for pool_growth in tracker.pool_growths.copy().values():
        if pool_growth.is_leak(run):
            peak = format_size(pool_growth.leased.peak)
            yield leak_finding(
                [Group("pool", sites[pool_growth.record.site], 1, pool_growth.unused)],
                f"held unused, with at most {peak} ever in use at once",
                [pool_growth.holder or _UNSEEN],
                "Call free_held() on the pool to return them, or use fewer distinct sizes.",
            )


def _cycles(
    histories: Iterable[SiteHistory], run: RunTicks, sites: SiteReader
) -> Iterator[Finding]:
    """Yield the objects of each cycle: as a leak if they keep coming, and else as a note."""
    by_cycle: dict[object, list[tuple[Group, str, bool]]] = {}
    for history in histories:
        waiting = [record for record in history.garbage if record in history.members]
        count = history.collected.count + len(waiting)
        size = history.collected_bytes + sum(map(history.size_of, waiting))
        if size:
            labels = tuple(dict.fromkeys(r.label for r in waiting if r.label is not None))[:3]
            births = sorted(
                history.collected.ticks + [r.serial for r in waiting][:: history.collected.stride]
            )
            is_leak = is_enough(count, size >= LARGE) and history.high >= FEW
            by_cycle.setdefault(history.cycle.partition(", in the")[2] or history.site, []).append(
                (
                    Group(history.noun, sites[history.site], count, size, labels),
                    history.cycle or "a cycle that was collected before it could be seen",
                    is_leak and run.shows_growth(births),
                )
            )
    for found in by_cycle.values():
        found.sort(key=lambda each: (each[0].kind == "event", -each[0].bytes))
        is_leak = any(is_leak for _, _, is_leak in found)
        groups, cycle = [group for group, _, _ in found], found[0][1]
        rule = LEAK if is_leak else CYCLE
        yield leak_finding(
            groups, COLLECTED, [cycle], remedies.BREAK_CYCLE, (), error_if(is_leak), rule
        )
