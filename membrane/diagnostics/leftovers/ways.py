"""Find the ways by which new objects are kept, in a graph of references."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...registry.records import Record
from ..holders import Tree, children_above
from ..spelling import LruCache, attribute, is_a, package_of
from .places import Places

_CONTAINERS = (list, tuple, dict, set, frozenset, deque, np.ndarray)
RUNNERS = ("_pytest", "pluggy")


class Graph(Protocol):
    def parents(self, obj: Any) -> list[Any]: ...

    def path(self, target: Any) -> list[Any]:
        """Return the shortest way from a root."""

    def is_the_programs(self, root: Any) -> bool: ...


class Way(NamedTuple):
    path: list[Any]
    holder: Any  # on the path


def is_static(obj: object) -> bool:
    """Tell whether it is part of the program's text, and so there however often it is listed."""
    if type(obj) is FunctionType:
        return "<" not in obj.__qualname__
    if type(obj) is LruCache:
        return "<" not in str(attribute(obj, "__qualname__"))
    return is_a(obj, (type, ModuleType))


def growing_ways(graph: Graph, targets: Mapping[Record, Any], since: int) -> dict[Record, Way]:
    """Return a way through a place where they can pile up, for the targets that have one.

    The shortest way will not do: an object in ``state.last`` may be in a list as well.
    """
    pile = {id(wrapper): record for record, wrapper in targets.items()}
    nodes = {id(wrapper): wrapper for wrapper in targets.values()}
    toward: dict[int, Any] = {}  # the next object on a way down to some target

    def parents(obj: Any) -> list[Any]:
        found = [] if is_static(obj) else graph.parents(obj)
        for parent in found:
            if id(parent) not in nodes:
                nodes[id(parent)], toward[id(parent)] = parent, obj
        return found

    def downward(node: Any) -> Iterator[Any]:
        yield node
        while id(node) in toward:
            yield (node := toward[id(node)])

    children = children_above(targets.values(), parents)
    places, ways, blamed = Places(since), dict[Record, Way](), set[int]()
    # From the top down, since what is below a blamed entry needs no look.
    for node in reversed(nodes.values()):
        for child in children.get(id(node), ()) if id(node) not in blamed else ():
            if id(child) in blamed or not (is_a(node, _CONTAINERS) or id(child) in pile):
                continue
            above = graph.path(node)
            if not graph.is_the_programs(above[0]) or _is_the_runners(above):
                break
            path = [*above, *downward(child)]
            if len(set(map(id, path))) < len(path):
                continue  # it leads back up
            holder = places.growing_holder(pile[id(path[-1])], path)
            end = next((at + 1 for at, obj in enumerate(above) if obj is holder), 0)
            if end:
                below = Tree([path[end]], children, blamed, pile)
                blamed.update(below.parent)
                for record, wrapper in below.found.items():
                    ways[record] = Way([*path[:end], *below.path(wrapper)], holder)
    return ways


def _is_the_runners(path: Iterable[Any]) -> bool:
    return any(package_of(obj) in RUNNERS for obj in path)
