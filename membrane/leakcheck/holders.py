"""Find the holders of a site's members, and tell which containers have a bound.

A holder is where the references to the members fan out most. It is then left out, and the
search repeated: if the members can still be reached, emptying it alone would free nothing.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..registry.formatting import without_numbers
from ..registry.records import Record
from .growth import FEWEST, MANY
from .heap import Heap, lists_an_arrays_events
from .introspection import LruCache, attribute, is_a, packages_of
from .lengths import length_of
from .roots import RootKind

_MOST_HOLDERS = 8
_BLAMED = (
    RootKind.PROGRAM,
    RootKind.CACHE,
    RootKind.UNKNOWN,
)  # what IPython keeps is found without growth

Children = Mapping[int, list[Any]]


class Tree:
    """The shortest paths from some objects down to a site's members."""

    def __init__(
        self,
        tops: Iterable[Any],
        children: Children,
        blocked: Container[int],
        records_by_id: dict[int, Record],
    ) -> None:
        self.order = [top for top in tops if id(top) not in blocked]
        self.parent: dict[int, Any] = dict.fromkeys(map(id, self.order))
        self.found: dict[Record, Any] = {}  # several objects may stand for one member
        for node in self.order:
            if id(node) in records_by_id:
                self.found.setdefault(records_by_id[id(node)], node)
            for child in children.get(id(node), ()):
                if id(child) not in self.parent and id(child) not in blocked:
                    self.parent[id(child)] = node
                    self.order.append(child)

    def path(self, node: Any) -> list[Any]:
        path = [node]
        while (above := self.parent[id(path[-1])]) is not None:
            path.append(above)
        return path[::-1]

    def widest_fork(self, is_namespace: Callable[[Any], bool]) -> Any:
        """Follow the largest branches down, and return the node that leaves most to its others."""
        counts = dict.fromkeys(map(id, self.found.values()), 1)
        largest: dict[int, Any] = {}
        for node in reversed(self.order):
            if id(node) in counts:
                above = id(self.parent[id(node)])
                counts[above] = counts.get(above, 0) + counts[id(node)]
                if above not in largest or counts[id(node)] >= counts[id(largest[above])]:
                    largest[above] = node
        best, most, node = None, 0, largest.get(id(None))
        while node is not None:
            below = largest.get(id(node))
            rest = 0 if below is None else counts[id(below)]
            # Two lists in one module are two holders, but a variable for each object is one.
            is_candidate = counts[id(node)] >= FEWEST and not (
                is_namespace(node) and rest >= FEWEST
            )
            if is_candidate and counts[id(node)] - rest > most:
                best, most = node, counts[id(node)] - rest
            node = below
        return best


class HolderTree:
    """A holder, with the members under it."""

    def __init__(self, above: list[Any], below: Tree, root_kind: RootKind, bounds: Bounds) -> None:
        self.above, self.root_kind = above, root_kind  # the path from a root to the holder
        self._below = below
        self.members = sorted(below.found, key=lambda record: record.serial)
        self.steps = sorted(self._free_steps(bounds))

    def path(self, member: Record) -> list[Any]:
        return self.above[:-1] + self._below.path(self._below.found[member])

    def member_at(self, path: list[Any]) -> Record:
        return next(member for member, node in self._below.found.items() if node is path[-1])

    def _free_steps(self, bounds: Bounds) -> list[int]:
        """Return the births of its members, but for those that only fill a bounded container.

        Of such a container the largest branch counts, since that may grow, and the rest as one.
        """
        tree = self._below
        own = {id(node): record.serial for record, node in tree.found.items()}
        below: dict[int, list[tuple[Any, list[int]]]] = {}
        steps: list[int] = []
        for node in reversed(tree.order):
            branches = below.pop(id(node), [])
            if len(branches) > 1:
                branches.sort(key=lambda branch: (len(branch[1]), -branch[1][0]))
                steps, rest = branches[-1][1], [t for _, each in branches[:-1] for t in each]
                is_bounded = bounds.has_bound(node, [branch for branch, _ in branches], rest)
                steps += [min(rest)] if is_bounded else rest
            else:
                steps = branches[0][1] if branches else []
            if id(node) in own:
                steps.append(own[id(node)])
            if steps:
                below.setdefault(id(tree.parent[id(node)]), []).append((node, steps))
        return steps


def children_above(targets: Iterable[Any], parents: Callable[[Any], Iterable[Any]]) -> Children:
    """Return the references that lead to `targets`, however far away."""
    todo = list(targets)
    children: dict[int, list[Any]] = {}
    known = set(map(id, todo))
    for node in todo:
        for parent in parents(node):
            if id(parent) not in known:
                known.add(id(parent))
                todo.append(parent)
            children.setdefault(id(parent), []).append(node)
    return children


def holder_trees(
    heap: Heap, members: Mapping[Record, list[Any]], bounds: Bounds
) -> Iterator[HolderTree]:
    """Yield the holders of some members, each given with the objects that keep it."""
    records_by_id = {id(target): member for member, each in members.items() for target in each}
    children = children_above((t for each in members.values() for t in each), heap.parents)
    roots = {
        id(root): (root, root_kind)
        for root, root_kind in heap.roots
        if (id(root) in children or id(root) in records_by_id) and root_kind in _BLAMED
    }
    removed: set[int] = set()
    for _ in range(_MOST_HOLDERS):
        tree = Tree((root for root, _ in roots.values()), children, removed, records_by_id)
        holder = tree.widest_fork(heap.is_namespace)
        if holder is None:
            return
        above = tree.path(holder)
        root_kind = roots[id(above[0])][1]
        below = Tree([holder], children, removed | set(map(id, above[:-1])), records_by_id)
        yield HolderTree(above, below, root_kind, bounds)
        removed.add(id(holder))
        if root_kind is RootKind.CACHE:  # they are all emptied together
            removed.update(map(id, heap.caches))


# Classes that keep their items in a plain container, and its bound in an attribute.
_BOUNDED_BY = {"queue": "maxsize", "asyncio": "_maxsize", "cachetools": "_Cache__maxsize"}
_MOST_LENGTHS = 10_000

Lengths = dict[int, tuple[int, int]]  # by a container's id: its length, and since when


def declares_bound(path: Sequence[Any]) -> bool:
    """Tell whether a path ends at a container that has been given a largest size."""
    node = path[-1]
    if is_a(node, deque) and vars(deque)["maxlen"].__get__(node) is not None:
        return True
    # An lru_cache has some of its entries in a dict.
    for cache in path[-2:] if type(node) is dict else path[-1:]:
        if type(cache) is LruCache:
            return LruCache.cache_info(cache).maxsize is not None
    if not is_a(node, (list, dict, deque)):
        return False
    for owner in path[-3:-1]:  # its dict may lie between
        for package in _BOUNDED_BY.keys() & packages_of(owner):
            bound = attribute(owner, _BOUNDED_BY[package])
            if type(bound) is int and bound > 0:
                return True
    return lists_an_arrays_events(path)


class Bounds:
    """Remembers lengths from scan to scan, to know a container whose slots were there before."""

    def __init__(self, heap: Heap, lengths: Lengths, now: int) -> None:
        self._heap, self._lengths, self._now = heap, lengths, now
        self._caches = {id(root) for root in heap.caches}
        if len(lengths) > _MOST_LENGTHS:
            lengths.clear()

    def has_bound(self, node: Any, branches: Sequence[Any], ticks: Sequence[int]) -> bool:
        """`branches` lead from `node` to members. `ticks` are the births on all but the largest."""
        if declares_bound(self._heap.path(node, 3)):
            return True
        if len(branches) < FEWEST or type(node) is LruCache:
            return False
        if self._kept_its_length(node, ticks):
            return True
        return len(ticks) < MANY and (
            self._is_kernel_cache(node) or self._are_named(node, branches)
        )

    def _kept_its_length(self, node: Any, ticks: Sequence[int]) -> bool:
        if not is_a(node, (list, dict, np.ndarray)):
            return False
        length = length_of(node)
        before, since = self._lengths.get(id(node), (-1, 0))
        if length != before:
            self._lengths[id(node)] = length, self._now
            return False
        return sum(tick > since for tick in ticks) >= FEWEST

    def _is_kernel_cache(self, node: object) -> bool:
        """One context's part of a cache of pyopencl's has an entry for each mix of types."""
        return any(id(parent) in self._caches for parent in self._heap.parents(node))

    def _are_named(self, node: object, branches: Sequence[object]) -> bool:
        steps = (next(self._heap.formatter.steps([node, branch]))[1] for branch in branches)
        return len(set(map(without_numbers, steps))) == len(branches)
