"""Which of the objects that a cell, a block or a test has left are findings."""

from __future__ import annotations

import gc
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ...boundary.objects.events import never_waiting
from ...registry import records
from ...registry.records import Kind, Record
from ..bounds import declares_bound
from ..heap import Heap
from ..holders import Tree, children_above
from ..roots import Held
from ..spelling import is_a
from ..values import Suspect
from .blame import Ways, by_holder, suspects, way_along
from .places import origin
from .spans import Span, is_live
from .teardowns import within_reach
from .vicinity import Landmarks, Vicinity
from .ways import growing_ways

_MOST_NOTED = 50
_BY_IPYTHON = (Held.OUTPUT, Held.TRACEBACK)
_WITHOUT_A_WAY = (Held.CYCLE, Held.UNKNOWN)


def collect(generation: int = 2) -> None:
    """Also due before a span whose replacements count: old garbage would seem to be replaced."""
    with never_waiting():
        gc.collect(generation)


def _outlast_a_collection(left: Iterable[Record], generation: int = 2) -> list[Record]:
    left = list(filter(is_live, left))
    if left:
        collect(generation)
    return list(filter(is_live, left))


def _wrappers(left: Iterable[Record]) -> dict[Record, Any]:
    return {record: wrapper for record in left if (wrapper := record()) is not None}


def _walk(left: Sequence[Record], excused: Iterable[Any] = ()) -> tuple[Heap, dict[Record, Any]]:
    return Heap.of(left, excused), _wrappers(left)


def _shortest_ways(heap: Heap, targets: dict[Record, Any], *held: Held) -> Ways:
    return {
        record: way_along(heap.path(wrapper), heap)
        for record, wrapper in targets.items()
        if heap.held(wrapper) in held and not heap.is_of_array(wrapper)
    }


def kept_by_ipython(since: int) -> tuple[Suspect, ...]:
    """Return the memory that only the output cache or the last traceback keeps."""
    heap, targets = _walk([r for r in records.live_records() if r.serial > since and r.allocation])
    return suspects(by_holder(_shortest_ways(heap, targets, *_BY_IPYTHON)), heap)


def left_by_cell(span: Span) -> tuple[Suspect, ...]:
    """Return all that it has left, but for what pyopencl caches."""
    if not (left := _outlast_a_collection(span.left())):
        return ()
    heap, targets = _walk(left)
    ways = _shortest_ways(heap, targets, Held.PROGRAM, *_BY_IPYTHON, *_WITHOUT_A_WAY)
    return suspects(by_holder(ways), heap)


def leaked_by_block(span: Span) -> tuple[Suspect, ...]:
    """Return all that it has left, unless that is under a bound or has replaced something."""
    if not (left := _outlast_a_collection(span.left())):
        return ()
    heap, targets = _walk(left)
    children = children_above(targets.values(), heap.parents)
    roots = [root for root, held in heap.roots if held is Held.PROGRAM]
    whole = Tree(roots, children, (), {})
    bounded = {id(node) for node in whole.order if declares_bound(heap.path(node, 4))}
    tree = Tree(roots, children, bounded, {id(each): record for record, each in targets.items()})
    ways = {record: way_along(tree.path(each), heap) for record, each in tree.found.items()}
    ways |= _shortest_ways(heap, targets, *_BY_IPYTHON, *_WITHOUT_A_WAY)
    # A bounded cache has its own reason to let go of older ones.
    cached = {origin(record) for record in left if record not in ways}
    ended = [record for record in span.ended() if origin(record) not in cached]
    return suspects(_not_replacing(ways, ended, Counter()), heap)


class SuiteCheck:
    """Judges the tests of one process, each after its teardown."""

    def __init__(self) -> None:
        self._passing: list[range] = []
        self._harmless: set[int] = set()  # serial numbers
        self._landmarks = Landmarks()

    def note_passing(self, ticks: range) -> None:
        """What was made then goes whatever a test does, so its end shows no replacement."""
        if len(ticks) > 1:
            self._passing.append(ticks)

    def leaked(
        self, span: Span, excused: Sequence[Any], finalizers: Callable[[], Iterable[object]]
    ) -> tuple[tuple[Suspect, ...], list[Record]]:
        """Return the leaks, and the objects to ask about again when `finalizers` have run."""
        span.overlook_teardown()
        left = span.left()
        for generation in (1, 2):
            if not left or self._is_harmless(left, excused, span):
                return (), []
            left = _outlast_a_collection(left, generation)
        if not left:
            return (), []
        heap, targets = _walk(left, excused)
        ways = growing_ways(heap, targets, span.ticks.start)
        ways |= _shortest_ways(heap, targets, *_WITHOUT_A_WAY)
        causes = self._causes(ways, left, span)
        blamed = {record for cause in causes for record in cause}
        cleared = [each for record, each in targets.items() if record not in blamed]
        for wrapper in cleared[:: len(cleared) // _MOST_NOTED + 1]:
            if heap.held(wrapper) is Held.PROGRAM:
                self._landmarks.note(heap.path(wrapper))
        reach = within_reach(finalizers()) if causes else set()
        now = [cause for cause in causes if not _is_within(cause, reach)]
        later = [record for cause in causes if _is_within(cause, reach) for record in cause]
        return suspects(now, heap), later

    def _is_harmless(self, left: list[Record], excused: Sequence[Any], span: Span) -> bool:
        vicinity = Vicinity(self._landmarks, excused)
        if not vicinity.accounts_for(left):
            return False
        ways = growing_ways(vicinity, _wrappers(left), span.ticks.start)
        return not self._causes(ways, left, span)

    def _causes(self, ways: Ways, left: list[Record], span: Span) -> list[Ways]:
        # A value that has been replaced may wait for the collector until some later test. So the
        # end of one that was in a harmless place speaks only for the next in such a place.
        harmless = [record for record in left if record not in ways]
        ended = span.ended(self._passing)
        spent = Counter(record.kind for record in ended if record.serial in self._harmless)
        self._harmless.update(record.serial for record in harmless)
        unexplained = Counter(record.kind for record in harmless) - spent
        others = [record for record in ended if record.serial not in self._harmless]
        return list(_not_replacing(ways, others, unexplained))


def _is_within(cause: Ways, reach: set[int]) -> bool:
    path, holder = next(iter(cause.values()))
    end = next(at for at, obj in enumerate(path) if obj is holder)
    return not reach.isdisjoint(map(id, path[: end + 1]))


def _not_replacing(ways: Ways, ended: list[Record], taken: Counter[Kind]) -> Iterator[Ways]:
    """Yield the causes, but for those whose objects have the places of some that have `ended`.

    So many of those places have been `taken` by other objects.
    """
    kinds, origins = Counter(record.kind for record in ended) - taken, Counter(map(origin, ended))
    for cause in sorted(by_holder(ways), key=len):
        wanted = Counter(record.kind for record in cause)
        # In a sequence the new one is an addition, unless one from the same line has been trimmed.
        is_sequence = is_a(next(iter(cause.values())).holder, (list, set, deque))
        if wanted <= kinds and (not is_sequence or Counter(map(origin, cause)) <= origins):
            kinds -= wanted
        else:
            yield cause
