"""One heap scan. What it finds is left in the site histories as text, and nothing is held."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..boundary.objects import orphans
from ..boundary.objects.bindings import ParentReference
from ..boundary.objects.events import NannyEvent
from ..boundary.wrapper import Wrapper
from ..registry import records, upkeep
from ..registry.allocations import Allocation
from ..registry.formatting import without_numbers
from ..registry.records import Record
from ..registry.sites import RawSite
from . import remedies
from .growth import FEW, FEWEST, MANY, RunTicks, keeps_growing, peters_out
from .heap import Heap, hold_everything, lists_an_arrays_events
from .holders import Bounds, HolderTree, Lengths, holder_trees
from .introspection import is_a
from .paths import first_repeat, typical_path
from .roots import RootKind
from .site_history import Holder, ScanResult, SiteHistory
from .tracker import Tracker

_VIEWING = (*(kind for kind in records.LISTED if kind.is_memory), records.HELPER, records.INTERNAL)


def scan_heap(
    tracker: Tracker,
    lengths: Lengths,
    newest: object = None,
    is_wanted: Callable[[], object] = lambda: True,
) -> int:
    """Return the number of objects on the heap, or 0 if a collection has left no reason to scan.

    `newest` is a wrapper that the program has not been given yet.
    """
    upkeep.settle()
    outside = orphans.owned_elsewhere()  # first, or what it lets go of would be held too
    # Before the wrappers, or they would outlast their cycles. And outside the function that works
    # on them, or its closures would seem to be holders.
    everything = hold_everything()
    upkeep.settle()
    if not is_wanted():
        everything.clear()
        return 0
    size = len(everything)
    _scan(tracker, lengths, newest, everything, outside)
    return size


def _scan(
    tracker: Tracker,
    lengths: Lengths,
    newest: object,
    everything: list[object],
    outside: Mapping[Allocation, RawSite],
) -> None:
    run, histories = tracker.run(), list(tracker.histories.copy().values())
    standing = (history for history in histories if not history.is_gone)
    growing = [each for each in standing if each.is_growing(run) or each.is_left_unused(run)]
    views = _views_of(growing)
    members_by_site = {history: _members_of(history, views, newest) for history in growing}
    pool_growths = [
        (pool_growth, pool_growth.record()) for pool_growth in tracker.pool_growths.copy().values()
    ]
    targets = [
        target
        for members in members_by_site.values()
        for each in members.values()
        for target in each
    ]
    targets += [
        w for history in histories if history.bytes for w in _wrappers(history) if w is not newest
    ]
    targets += [pool for _, pool in pool_growths if pool is not None]
    heap = Heap(targets, [orphans.orphans], everything=everything, whole=bool(members_by_site))

    for history in histories:
        _note_garbage(history, heap)
        if reallocation := history.reallocation:
            held = [each for each in _wrappers(history) if heap.root_kind(each) is RootKind.PROGRAM]
            reallocation.holder = heap.holder_of(held[-1:]) if held else reallocation.holder
    bounds = Bounds(heap, lengths, run.now)
    for history, members in members_by_site.items():
        if 2 * len(history.garbage) < len(members):
            history.scan_result = _find_holders(
                history, members, run, heap, bounds, outside, newest is not None
            )
        elif history.scan_result is None:  # else the function that held it has just returned
            history.scan_result = ScanResult((), len(members), history.deepest_fall())
    for pool_growth, pool in pool_growths:
        if heap.root_kind(pool) is RootKind.PROGRAM:
            pool_growth.holder = heap.holder_of([pool])


def _wrappers(history: SiteHistory) -> list[Any]:
    found = (record() for record in history.members.copy() if record.owners)
    return [wrapper for wrapper in found if wrapper is not None]


def _views_of(histories: Iterable[SiteHistory]) -> dict[Allocation | None, list[Any]]:
    """Return all that shows the memory of these sites' members, if more than a wrapper does."""
    views: dict[Allocation | None, list[Any]] = {
        record.allocation: []
        for history in histories
        if history.kind.is_memory
        for record, sized in history.members.copy().items()
        if sized and record.allocation
        if record.allocation.views > 1 or record not in record.kind.members
    }
    for record in records.live_records(_VIEWING) if views else ():
        if record.allocation in views:
            views[record.allocation].append(record())
    return views


def _members_of(
    history: SiteHistory, views: dict[Allocation | None, list[Any]], newest: object
) -> Members:
    def targets(record: Record) -> list[Any]:
        found = views.get(record.allocation) if history.size_of(record) else None
        return [each for each in found or [record()] if each is not None and each is not newest]

    return {record: targets(record) for record in history.members.copy()}


def _note_garbage(history: SiteHistory, heap: Heap) -> None:
    """Remember a site's cycle, which can be seen only until it is collected."""
    sized = [record for record, sized in history.members.copy().items() if sized]
    history.garbage = [record for record in sized if heap.root_kind(record()) is RootKind.CYCLE]
    if history.garbage:
        history.cycle = heap.chain(history.garbage[0]())


Members = dict[Record, list[Any]]  # each member, oldest first, with the objects that keep it


def _find_holders(
    history: SiteHistory,
    members: Members,
    run: RunTicks,
    heap: Heap,
    bounds: Bounds,
    outside: Mapping[Allocation, RawSite],
    is_midway: bool,
) -> ScanResult:
    start, end = history.start(history.standing_steps()), run.now
    if is_midway and len(members) > 1 and (last_two := list(members)[-2:])[1].serial == end:
        end = last_two[0].serial  # the last is still being made, and no holder has it yet
    is_borrowed = _pin_held_arrays(history, members, heap)
    is_harmless = _are_distinct_kernels(members) or (is_borrowed and len(members) < MANY)
    is_harmless = is_harmless or ((is_borrowed or not history.bytes) and _copy_chunks(members))
    found = [] if is_harmless else list(holder_trees(heap, members, bounds))
    trees = [each for each in found if not peters_out([*map(history.size_of, each.members)])]
    blamed = [holder_tree for holder_tree in trees if keeps_growing(holder_tree.steps, start, end)]
    if not history.is_growing(run):  # it is left unused
        blamed = [holder_tree for holder_tree in trees if len(holder_tree.steps) >= FEW]
    elif not blamed and not history.deepest_fall():
        # A queue of unhandled work turns over as it grows, so its members are all young.
        blamed = [
            holder_tree
            for holder_tree in trees
            if len(holder_tree.steps) >= max(len(members) / 2, FEWEST)
            and 3 * holder_tree.steps[-1] > start + 2 * end
        ]
    holders: dict[str, Holder] = {}
    for holder_tree in blamed:
        holder = _describe(history, holder_tree, heap, is_borrowed)
        holders.setdefault(holder.name, holder)
    kept = {member for holder_tree in blamed for member in holder_tree.members}
    is_shared = len(holders) > 1 and 2 * sum(
        len(holder_tree.members) for holder_tree in blamed
    ) > 3 * len(kept)

    in_python = {member for holder_tree in found for member in holder_tree.members}
    owned = [
        m for m in members if m.allocation in outside and m not in in_python and history.size_of(m)
    ]
    if keeps_growing([member.serial for member in owned], start, end):
        taken = Counter(outside[m.allocation] for m in owned if m.allocation).most_common(1)[0][0]
        words = remedies.OUTSIDE, remedies.NOT_FREED, remedies.RELEASE_OUTSIDE
        holders[remedies.OUTSIDE] = Holder(repr(taken), *words, is_unseen=True, exposed_at=taken)
        kept.update(owned)

    # While the program runs, the newest may be on its way to the holder.
    spared = [member for member in list(members)[: len(members) - is_midway] if member not in kept]
    labels = dict.fromkeys(m.label for m in members if m.label is not None and m in kept)
    return ScanResult(
        tuple(holders.values()),
        len(members),
        history.deepest_fall(),
        len(spared),
        sum(map(history.size_of, spared)),
        tuple(labels)[:3],
        is_shared,
        is_borrowed,
    )


def _pin_held_arrays(history: SiteHistory, members: Members, heap: Heap) -> bool:
    """Tell whether they are events whose host arrays would stay alive without them."""
    if history.kind is not records.EVENT:
        return False
    found = (event for each in members.values() for event in each if is_a(event, NannyEvent))
    paths = [heap.path(array) for event in found if (array := event._mb_pinned()) is not None]
    return bool(paths) and all(
        heap.is_program_root(path[0]) and not any(is_a(obj, NannyEvent) for obj in path)
        for path in paths
    )


def _copy_chunks(members: Members) -> bool:
    """Tell whether they are the events of copies, each of another part of the program's arrays.

    The number of such events is bounded by the size of those arrays.
    """
    addresses = Counter[int]()
    for event in (event for each in members.values() for event in each):
        part = event._mb_host_part if is_a(event, NannyEvent) else None
        if part is None or part[0]() is None:
            return False
        addresses[part[1]] += 1
    return 0 < max(addresses.values(), default=0) < FEWEST


def _are_distinct_kernels(members: Members) -> bool:
    """Tell whether they are different kernels: those of one program, or each with its own name."""
    if next(iter(members)).kind is not records.KERNEL:
        return False
    builds = {kernel._mb_state.build_inputs for each in members.values() for kernel in each}
    # Numbers in the names of many programs' kernels show that those are generated.
    names = (m.name if len(builds) < FEWEST else without_numbers(m.name) for m in members)
    return max(Counter(names).values()) < FEWEST


def _describe(
    history: SiteHistory, holder_tree: HolderTree, heap: Heap, is_borrowed: bool
) -> Holder:
    path = typical_path(holder_tree.members, holder_tree.path)
    member, node = holder_tree.member_at(path), holder_tree.above[-1]
    is_incidental = lists_an_arrays_events(path[:-1])
    if is_a(path[-1], ParentReference) and any(is_a(obj, Wrapper) for obj in path):
        # The path from a wrapper to its parent reference is membrane's own.
        path = path[: max(at for at, obj in enumerate(path) if is_a(obj, Wrapper)) + 1]
    above = set(map(id, holder_tree.above[:-1]))
    chain = heap.format_path(path).from_last_variable(above)
    start, _, repeats = first_repeat(chain.words)
    way = [text for obj, text in chain.steps[:start] if id(obj) in above]
    function = chain.function
    name = chain.before + "".join(way) + (f" in {function}" if function else chain.after)
    if holder_tree.root_kind is RootKind.CACHE:
        name = chain.after
    size = 0 if is_borrowed else history.size_of(member)
    problem, remedy = remedies.diagnose(
        member, size, path, node, holder_tree.root_kind, bool(repeats)
    )
    is_unseen = holder_tree.root_kind is RootKind.UNKNOWN
    is_in_threads = not heap.is_namespace(holder_tree.above[0])
    words = name, chain.with_owner, problem, remedy
    return Holder(*words, is_incidental, is_unseen, function, bool(function) and is_in_threads)
