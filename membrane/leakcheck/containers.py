"""Tell a container in which objects can accumulate from a slot where each replaces the last.

This goes by the heap alone. A container accumulates if it is older than the test, has no bound, and
is longer than it was. One that the test has made and put in a slot goes when the next replaces it.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..boundary.reachable import records_in, referents
from ..registry import records
from ..registry.records import Record
from .growth import FEWEST, SEVERAL
from .holders import Tree, children_above, declares_bound
from .introspection import LruCache, attribute, is_a, package_of
from .lengths import SIZED, EarlierLengths, length_of
from .paths import PathFormatter, first_repeat


class Containers:
    """Judges paths to objects that were made after the tick `since`."""

    def __init__(self, graph: Graph, lengths: EarlierLengths, since: int) -> None:
        self._graph, self._lengths, self._since = graph, lengths, since
        self._formatter = PathFormatter()
        self._older: dict[int, list[Record]] = {}  # by the id of what holds them

    def growing_holder(self, record: Record, path: Sequence[Any]) -> Any:
        """Return the container on the path in which such objects can accumulate, or None."""
        is_namespace = type(path[0]) is dict
        module = path[0].get("__file__") if is_namespace else None
        site = record.site or ()
        position = {id(obj): at for at, obj in enumerate(path)}
        # What an import has made, or what lies below a bound, comes and goes as a whole.
        is_whole = any(file == module and function == "<module>" for file, _, function in site)
        steps = list(self._formatter.steps(path, is_namespace))
        start, _, repeats = first_repeat([text for _, text in steps])
        if repeats >= SEVERAL:  # a chain
            return steps[start][0]
        for obj, text in steps:
            at = position[id(obj)]
            if declares_bound(path[: at + 1]):
                is_whole = True
            elif _is_entry(text):
                if self._is_slot(obj, path[at + 1], [module, *(file for file, _, _ in site)]):
                    continue
                earlier = None if is_whole else self._earlier_length(obj, path[0])
                if self._has_piled_up(obj, record) if earlier is None else length_of(obj) > earlier:
                    return obj
            elif _is_link(obj) and self._has_piled_up(obj, record):
                return obj
        return None

    def _is_slot(self, container: Any, value: object, files: Sequence[object]) -> bool:
        if type(container) is LruCache:  # its dict is judged next
            return True
        items: list[tuple[object, object]] = (
            [*dict.items(container)] if is_a(container, dict) else []
        )
        key = next((key for key, each in items if each is value), None)
        # A program has only so many literals. () is the key of a function that takes no argument.
        if type(key) is str:
            return self._lengths.is_literal(key, files)
        return type(key) is tuple and not key

    def _earlier_length(self, container: object, root: object) -> int | None:
        """Return None unless the container is older than the test, or is made only once."""
        if not is_a(container, SIZED):
            return None
        parents = self._graph.parents(container)
        # An instance gets a dict of its own only when something asks for that.
        owners = (owner for p in parents if type(p) is dict for owner in self._graph.parents(p))
        earlier = self._lengths.of(container, [*parents, *owners], self._since)
        if earlier is None:
            if not parents or self._lengths.is_new_module(root, self._since):
                return 0
            return 0 if any(self._has_added_default(p, container, root) for p in parents) else None
        # A test's own value may have been replaced by one with the same id.
        is_same = earlier.is_original or not earlier.length or self._older_in(container)
        return earlier.length if is_same else None

    def _has_added_default(self, parent: Any, container: object, root: object) -> bool:
        """Tell whether it is an older defaultdict of such containers, and has gained a key."""
        if not is_a(parent, defaultdict) or parent.default_factory is not type(container):
            return False
        earlier = self._earlier_length(parent, root)
        return earlier is not None and length_of(parent) > earlier

    def _older_in(self, holder: object) -> list[Record]:
        if id(holder) not in self._older:
            self._older[id(holder)] = [r for r in records_in(holder) if r.serial < self._since]
        return self._older[id(holder)]

    def _has_piled_up(self, holder: object, record: Record) -> bool:
        """Tell whether it also holds several older objects from the same line."""
        if record.kind is records.KERNEL:  # one line makes all the kernels of a program
            return False
        return sum(origin(old) == origin(record) for old in self._older_in(holder)) >= FEWEST


def origin(record: Record) -> object:
    return record.kind, (record.site or ())[:1]


def _is_entry(text: str) -> bool:
    return text.startswith(("[", ".keys()", ".<")) and not text.startswith(".<closure")


def _is_link(obj: object) -> bool:
    """Tell whether it refers to another instance of its class, as in a linked list."""
    if is_a(obj, (dict, type)):
        return False
    near = referents(obj)
    near += [value for each in near if type(each) is dict for value in list(each.values())]
    return any(type(each) is type(obj) and each is not obj for each in near)


_CONTAINERS = (list, tuple, dict, set, frozenset, deque, np.ndarray)
RUNNERS = ("_pytest", "pluggy")


class Graph(Protocol):
    def parents(self, obj: Any) -> list[Any]: ...

    def path(self, target: Any) -> list[Any]:
        """Return the shortest path from a root."""

    def is_program_root(self, root: Any) -> bool: ...


class RetentionPath(NamedTuple):
    path: list[Any]
    holder: Any  # on the path


def is_static(obj: object) -> bool:
    """Tell whether it is part of the program's text, and so there however often it is listed."""
    if type(obj) is FunctionType:
        return "<" not in obj.__qualname__
    if type(obj) is LruCache:
        return "<" not in str(attribute(obj, "__qualname__"))
    return is_a(obj, (type, ModuleType))


def growing_paths(
    graph: Graph, targets: Mapping[Record, Any], lengths: EarlierLengths, since: int
) -> dict[Record, RetentionPath]:
    """Return a path through a container where they can accumulate, for the targets that have one.

    The shortest path will not do: an object in ``state.last`` may be in a list as well.
    """
    records_by_id = {id(wrapper): record for record, wrapper in targets.items()}
    nodes = {id(wrapper): wrapper for wrapper in targets.values()}
    toward: dict[int, Any] = {}  # the next object on a path down to some target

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
    containers, paths, blamed = (
        Containers(graph, lengths, since),
        dict[Record, RetentionPath](),
        set[int](),
    )
    # From the top down, since what is below a blamed entry is settled.
    for node in reversed(nodes.values()):
        for child in children.get(id(node), ()) if id(node) not in blamed else ():
            if id(child) in blamed or not (is_a(node, _CONTAINERS) or id(child) in records_by_id):
                continue
            above = graph.path(node)
            if not graph.is_program_root(above[0]) or _passes_through_runner(above):
                break
            path = [*above, *downward(child)]
            if len(set(map(id, path))) < len(path):
                continue  # it leads back up
            holder = containers.growing_holder(records_by_id[id(path[-1])], path)
            end = next((at + 1 for at, obj in enumerate(above) if obj is holder), 0)
            if end:
                below = Tree([path[end]], children, blamed, records_by_id)
                blamed.update(below.parent)
                for record, wrapper in below.found.items():
                    paths[record] = RetentionPath([*path[:end], *below.path(wrapper)], holder)
    return paths


def _passes_through_runner(path: Iterable[Any]) -> bool:
    return any(package_of(obj) in RUNNERS for obj in path)
