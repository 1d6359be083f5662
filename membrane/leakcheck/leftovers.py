"""What one test, block or cell has left behind, and which of that is a finding.

So short a time shows no growth. Only the way in which the objects are held can tell.
"""

from __future__ import annotations

import gc
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from ..boundary.objects.events import never_waiting
from ..findings.finding import Finding, leak_finding, worst_first
from ..registry import records
from ..registry.journal import clock
from ..registry.records import Kind, Record
from . import remedies
from .census import Entry, entries_of, groups_of
from .containers import RetentionPath, growing_paths, origin
from .heap import Heap
from .holders import Tree, children_above, declares_bound
from .introspection import is_a
from .lengths import EarlierLengths
from .local_scan import LocalScan, ScanStarts
from .paths import first_repeat, typical_path
from .roots import RootKind

_MOST_NOTED = 50
_BY_IPYTHON = (RootKind.OUTPUT, RootKind.TRACEBACK)
_WITHOUT_A_PATH = (RootKind.CYCLE, RootKind.UNKNOWN)


def collect(generation: int = 2) -> None:
    """Collect garbage. Do so before an interval too, or old garbage would seem to be replaced."""
    with never_waiting():
        gc.collect(generation)


def _outlast_a_collection(left: Iterable[Record], generation: int = 2) -> list[Record]:
    left = list(filter(is_live, left))
    if left:
        collect(generation)
    return list(filter(is_live, left))


def _wrappers(left: Iterable[Record]) -> dict[Record, Any]:
    return {record: wrapper for record in left if (wrapper := record()) is not None}


def _walk(left: Sequence[Record], ignored: Iterable[Any] = ()) -> tuple[Heap, dict[Record, Any]]:
    return Heap.of(left, ignored), _wrappers(left)


def _shortest_paths(heap: Heap, targets: dict[Record, Any], *root_kind: RootKind) -> Paths:
    return {
        record: _with_holder(heap.path(wrapper), heap)
        for record, wrapper in targets.items()
        if heap.root_kind(wrapper) in root_kind and not heap.is_of_array(wrapper)
    }


def kept_by_ipython(since: int) -> tuple[Finding, ...]:
    """Return the memory that only the output cache or the last traceback keeps."""
    heap, targets = _walk([r for r in records.live_records() if r.serial > since and r.allocation])
    return _findings_of(by_holder(_shortest_paths(heap, targets, *_BY_IPYTHON)), heap)


def left_by_cell(interval: Interval) -> tuple[Finding, ...]:
    """Return all that a cell has left, but for what pyopencl caches."""
    if not (left := _outlast_a_collection(interval.left())):
        return ()
    heap, targets = _walk(left)
    paths = _shortest_paths(heap, targets, RootKind.PROGRAM, *_BY_IPYTHON, *_WITHOUT_A_PATH)
    return _findings_of(by_holder(paths), heap)


def leaked_by_block(interval: Interval) -> tuple[Finding, ...]:
    """Return all that a block has left, unless that is under a bound or has replaced something."""
    if not (left := _outlast_a_collection(interval.left())):
        return ()
    heap, targets = _walk(left)
    children = children_above(targets.values(), heap.parents)
    roots = [root for root, root_kind in heap.roots if root_kind is RootKind.PROGRAM]
    whole = Tree(roots, children, (), {})
    bounded = {id(node) for node in whole.order if declares_bound(heap.path(node, 4))}
    tree = Tree(roots, children, bounded, {id(each): record for record, each in targets.items()})
    paths = {record: _with_holder(tree.path(each), heap) for record, each in tree.found.items()}
    paths |= _shortest_paths(heap, targets, *_BY_IPYTHON, *_WITHOUT_A_PATH)
    # A bounded cache has its own reason to let go of older ones.
    cached = {origin(record) for record in left if record not in paths}
    ended = [record for record in interval.ended() if origin(record) not in cached]
    return _findings_of(_not_replacing(paths, ended, Counter()), heap)


class SuiteLeftovers:
    """Judges the tests of one process, each after its teardown."""

    def __init__(self) -> None:
        self._passing: list[range] = []
        self._harmless: set[int] = set()  # serial numbers
        self._starts = ScanStarts()
        self.lengths = EarlierLengths()  # to be updated before each test

    def note_passing(self, ticks: range) -> None:
        """Note ticks whose objects end whatever a test does, so that their end replaces nothing."""
        if len(ticks) > 1:
            self._passing.append(ticks)

    def leaked(
        self, interval: Interval, ignored: Sequence[Any]
    ) -> tuple[tuple[Finding, ...], list[Record]]:
        """Return the leaks, and their objects."""
        interval.overlook_teardown()
        left = interval.left()
        for generation in (1, 2):
            if not left or self._is_harmless(left, ignored, interval):
                return (), []
            left = _outlast_a_collection(left, generation)
        if not left:
            return (), []
        heap, targets = _walk(left, ignored)
        paths = growing_paths(heap, targets, self.lengths, interval.ticks.start)
        paths |= _shortest_paths(heap, targets, *_WITHOUT_A_PATH)
        causes = self._causes(paths, left, interval)
        blamed = {record for cause in causes for record in cause}
        cleared = [each for record, each in targets.items() if record not in blamed]
        for wrapper in cleared[:: len(cleared) // _MOST_NOTED + 1]:
            if heap.root_kind(wrapper) is RootKind.PROGRAM:
                self._starts.note(heap.path(wrapper))
        self.lengths.is_stale |= bool(cleared)  # what holds them may have further containers
        return _findings_of(causes, heap), list(blamed)

    def _is_harmless(self, left: list[Record], ignored: Sequence[Any], interval: Interval) -> bool:
        local_scan = LocalScan(self._starts, ignored)
        if not local_scan.accounts_for(left):
            return False
        paths = growing_paths(local_scan, _wrappers(left), self.lengths, interval.ticks.start)
        return not self._causes(paths, left, interval)

    def _causes(self, paths: Paths, left: list[Record], interval: Interval) -> list[Paths]:
        # A value that has been replaced may wait for the collector until some later test. So the
        # end of one that was in a harmless place speaks only for the next in such a place.
        harmless = [record for record in left if record not in paths]
        ended = interval.ended(self._passing)
        spent = Counter(record.kind for record in ended if record.serial in self._harmless)
        self._harmless.update(record.serial for record in harmless)
        unexplained = Counter(record.kind for record in harmless) - spent
        others = [record for record in ended if record.serial not in self._harmless]
        return list(_not_replacing(paths, others, unexplained))


def _not_replacing(paths: Paths, ended: list[Record], taken: Counter[Kind]) -> Iterator[Paths]:
    """Yield the causes, but for those whose objects have the places of some that have `ended`.

    So many of those places have been `taken` by other objects.
    """
    kinds, origins = Counter(record.kind for record in ended) - taken, Counter(map(origin, ended))
    for cause in sorted(by_holder(paths), key=len):
        wanted = Counter(record.kind for record in cause)
        # In a sequence the new one is an addition, unless one from the same line has been trimmed.
        is_sequence = is_a(next(iter(cause.values())).holder, (list, set, deque))
        if wanted <= kinds and (not is_sequence or Counter(map(origin, cause)) <= origins):
            kinds -= wanted
        else:
            yield cause


def _objects() -> list[Record]:
    """Return the listed objects, and the maps, since one may be all that keeps its buffer."""
    helpers = records.live_records([records.HELPER])
    return records.live_records() + [each for each in helpers if each.title == "MemoryMap"]


def is_live(record: Record) -> bool:
    return bool(record.owners) and record() is not None


def is_made(record: Record) -> bool:
    """Tell whether the program made or adopted it, and not for one of pyopencl's caches."""
    return not record.cached and (record.aliased or not record.found)


class Interval:
    """The objects that were made, and the older ones that ended, between two moments."""

    def __init__(self) -> None:
        self._older = list(filter(is_live, _objects()))  # the journal may lag
        self.ticks = range(next(clock), 1 << 62)
        self._outlasting: set[Record] = set()
        self._narrowed: list[Record] | None = None
        self.exempt: list[range] = []

    def close(self) -> None:
        self.ticks = range(self.ticks.start, next(clock))
        self._outlasting = set(filter(is_live, self._older))

    def overlook_teardown(self) -> None:
        """Forget the older objects that have ended since the close: nothing here replaced them."""
        self._older = [r for r in self._older if is_live(r) or r not in self._outlasting]

    def narrow(self, kept: Collection[Record]) -> None:
        """Leave only these to be judged again. They have replaced nothing."""
        self._narrowed, self._older = list(kept), []

    def left(self) -> list[Record]:
        """Return what was made in it and is alive now."""
        known = _objects() if self._narrowed is None else self._narrowed
        made = (r for r in known if r.serial in self.ticks and is_made(r))
        return [r for r in made if is_live(r) and not _is_among(r, self.exempt)]

    def ended(self, passing: Iterable[range] = ()) -> list[Record]:
        """Return the older objects that have gone, but for those made at `passing` ticks."""
        gone = (record for record in self._older if not is_live(record) and is_made(record))
        return [record for record in gone if not _is_among(record, passing)]


def _is_among(record: Record, ticks: Iterable[range]) -> bool:
    return any(record.serial in each for each in ticks)


Paths = dict[Record, RetentionPath]

_MOST_OUTPUTS = 10
_CONTAINERS = (list, set, deque, dict)


def _with_holder(path: list[Any], heap: Heap) -> RetentionPath:
    """Add the holder to a path: its first container, or else the value of the variable."""
    if (root_kind := heap.kind_of_root(path[0])) in _BY_IPYTHON:
        return RetentionPath(path, root_kind)  # IPython keeps them in several places
    named = [obj for obj in path if not heap.is_namespace(obj)]
    containers = (obj for obj in named[:-1] if is_a(obj, _CONTAINERS))
    return RetentionPath(path, next(containers, named[0]))


def by_holder(paths: Paths) -> list[Paths]:
    causes: dict[int, Paths] = {}
    for record, retention in paths.items():
        causes.setdefault(id(retention.holder), {})[record] = retention
    return list(causes.values())


def _findings_of(causes: Iterable[Paths], heap: Heap) -> tuple[Finding, ...]:
    # Of all that is alive, since bytes that objects share go to the oldest.
    entries = {entry.serial: entry for entry in entries_of(_objects())}
    live = (
        {r: retention for r, retention in cause.items() if r.serial in entries} for cause in causes
    )
    return worst_first(_finding(cause, entries, heap) for cause in live if cause)


def _finding(cause: Paths, entries: Mapping[int, Entry], heap: Heap) -> Finding:
    groups = groups_of(entries[record.serial] for record in cause)
    # All else without bytes depends on a context.
    main = max(groups, key=lambda each: (each.bytes, each.kind == "context"))
    members = [record for record in cause if record.kind.name == main.kind]
    path = typical_path(members, lambda record: cause[record].path)
    member = next(record for record in members if cause[record].path is path)
    root_kind = heap.kind_of_root(path[0])
    if root_kind is RootKind.UNKNOWN:
        holder, problem, remedy = heap.chain(path[-1]), remedies.PILING_UP, ""
    else:
        chain, size = heap.format_path(path), main.bytes // main.count
        is_chain, holder = bool(first_repeat(chain.words)[2]), chain.with_owner
        problem, remedy = remedies.diagnose(
            member, size, path, cause[member].holder, root_kind, is_chain
        )
    if problem == remedies.PILING_UP:
        problem = "still alive"
        remedy = remedy if is_a(cause[member].holder, _CONTAINERS) else ""
    ranked = [main, *(each for each in groups if each is not main)]
    named = [
        evolve(each, kind="map") if each.kind == records.HELPER.name else each for each in ranked
    ]
    more = _other_outputs(cause, path, heap) if root_kind is RootKind.OUTPUT else ()
    return leak_finding(named, problem, [holder, *more], remedy)


def _other_outputs(cause: Paths, shown: list[Any], heap: Heap) -> tuple[str, ...]:
    """Return a chain through each of the cached values that keep most."""
    paths = {id(shown[1]): shown}
    for record in sorted(cause, key=lambda record: -record.size):
        paths.setdefault(id(cause[record].path[1]), cause[record].path)
    return tuple(
        heap.format_path(path).with_owner for path in list(paths.values())[1:_MOST_OUTPUTS]
    )
