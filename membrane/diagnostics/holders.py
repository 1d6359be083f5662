"""Find what holds a pile.

The holder is where the references to the pile's members fan out most. It is then left out, and the
search repeated: if the members can still be reached, emptying it alone would free nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from ..registry.records import Record
from .bounds import Bounds
from .growth import FEWEST
from .heap import Heap
from .roots import Held

_MOST_HOLDERS = 8
_BLAMED = (Held.PROGRAM, Held.CACHE, Held.UNKNOWN)  # what IPython keeps is found without growth

Children = Mapping[int, list[Any]]


class Tree:
    """The shortest ways from some objects down to a pile's members."""

    def __init__(
        self,
        tops: Iterable[Any],
        children: Children,
        blocked: Container[int],
        pile: dict[int, Record],
    ) -> None:
        self.order = [top for top in tops if id(top) not in blocked]
        self.parent: dict[int, Any] = dict.fromkeys(map(id, self.order))
        self.found: dict[Record, Any] = {}  # several objects may stand for one member
        for node in self.order:
            if id(node) in pile:
                self.found.setdefault(pile[id(node)], node)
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


class Hold:
    """A holder, with the members under it."""

    def __init__(self, above: list[Any], below: Tree, held: Held, bounds: Bounds) -> None:
        self.above, self.held = above, held  # the path from a root to the holder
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


def holds(heap: Heap, members: Mapping[Record, list[Any]], bounds: Bounds) -> Iterator[Hold]:
    """Yield the holders of some members, each given with the objects that keep it."""
    pile = {id(target): member for member, each in members.items() for target in each}
    children = children_above((t for each in members.values() for t in each), heap.parents)
    roots = {
        id(root): (root, held)
        for root, held in heap.roots
        if (id(root) in children or id(root) in pile) and held in _BLAMED
    }
    removed: set[int] = set()
    for _ in range(_MOST_HOLDERS):
        tree = Tree((root for root, _ in roots.values()), children, removed, pile)
        holder = tree.widest_fork(heap.is_namespace)
        if holder is None:
            return
        above = tree.path(holder)
        held = roots[id(above[0])][1]
        below = Tree([holder], children, removed | set(map(id, above[:-1])), pile)
        yield Hold(above, below, held, bounds)
        removed.add(id(holder))
        if held is Held.CACHE:  # they are all emptied together
            removed.update(map(id, heap.caches))
