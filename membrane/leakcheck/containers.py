"""Tell a container in which objects can accumulate from a slot where each replaces the last.

Which test fills a container first depends on their order, so its earlier contents do not count.
This goes by the shape of the path to the object, and by how the source writes to it.
"""

from __future__ import annotations

import linecache
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..boundary.reachable import records_in, referents
from ..registry import records
from ..registry.records import Record
from .growth import FEWEST, SEVERAL
from .holders import Tree, children_above, declares_bound
from .introspection import LruCache, attribute, is_a, package_of
from .paths import PathFormatter, first_repeat

_LITERAL_KEY = re.compile(r"""\[["']([^"'\n]*)["']\]\s*=(?!=)|\.setdefault\(["']([^"'\n]*)["']""")
_SET_BY_INDEX = re.compile(r"(\w+)\[[^:=\n]*\]\s*=(?!=)")
_GROWN = re.compile(r"(\w+)(?:\.(?:append|extend|insert)\b|\s*\+=)")


class _Writes(NamedTuple):
    """How one file of source writes to containers."""

    keys: set[str]  # those that it spells out, as in state["last"] = x
    set_by_index: set[str]
    grown: set[str]


@lru_cache(maxsize=256)
def _writes(file: str) -> _Writes:
    source = "".join(linecache.getlines(file))
    keys = {f"[{''.join(groups)!r}]" for groups in _LITERAL_KEY.findall(source)}
    return _Writes(keys, set(_SET_BY_INDEX.findall(source)), set(_GROWN.findall(source)))


class Containers:
    """Judges paths to objects that were made after the tick `since`."""

    def __init__(self, since: int) -> None:
        self._since, self._formatter = since, PathFormatter()
        self._older: dict[int, list[Record]] = {}  # by the id of what holds them

    def growing_holder(self, record: Record, path: Sequence[Any]) -> Any:
        """Return the container on the path in which such objects can accumulate, or None."""
        is_namespace = type(path[0]) is dict
        module = path[0].get("__file__") if is_namespace else None
        site = record.site or ()
        files = [_writes(f) for f in {module, *(at[0] for at in site)} if type(f) is str]
        lines = [linecache.getline(file, line).strip() for file, line, _ in site]
        position = {id(obj): at for at, obj in enumerate(path)}
        # Containers come and go with a whole value: below a bound or a name that was assigned to,
        # and when an import has made them.
        is_whole = any(file == module and function == "<module>" for file, _, function in site)
        steps, name = list(self._formatter.steps(path, is_namespace)), ""
        start, _, repeats = first_repeat([text for _, text in steps])
        if repeats >= SEVERAL:  # a chain
            return steps[start][0]
        for obj, text in steps:
            if declares_bound(path[: position[id(obj)] + 1]):
                is_whole = True
            elif _is_entry(text) and not _is_slot(obj, text, name, files):
                if not (is_whole or is_a(obj, tuple)) or self._has_piled_up(obj, record):
                    return obj
            elif _is_link(obj) and self._has_piled_up(obj, record):
                return obj
            else:
                is_whole = is_whole or _is_assigned(text, obj is path[0], lines)
            name = _name(text)
        return None

    def _has_piled_up(self, holder: object, record: Record) -> bool:
        """Tell whether it also holds several older objects from the same line."""
        if record.kind is records.KERNEL:  # one line makes all the kernels of a program
            return False
        if id(holder) not in self._older:
            self._older[id(holder)] = [r for r in records_in(holder) if r.serial < self._since]
        return sum(origin(old) == origin(record) for old in self._older[id(holder)]) >= FEWEST


def origin(record: Record) -> object:
    return record.kind, (record.site or ())[:1]


def _name(text: str) -> str:
    return text.removeprefix(".<closure variable ").strip(".>")


def _is_entry(text: str) -> bool:
    return text.startswith(("[", ".keys()", ".<")) and not text.startswith(".<closure")


def _is_slot(container: object, text: str, name: str, files: Sequence[_Writes]) -> bool:
    if type(container) is LruCache:  # its dict is judged next
        return True
    if is_a(container, dict):  # () is the key of a cached function that takes no argument
        return text == "[()]" or any(text in file.keys for file in files)
    is_grown = any(name in file.grown for file in files)
    return any(name in file.set_by_index for file in files) and not is_grown


def _is_assigned(text: str, is_global: bool, lines: Sequence[str]) -> bool:
    if text.startswith("["):
        target = r"\[[^=]*\]"
    else:
        is_variable = is_global or text.startswith(".<")
        target = (r"(^|\.)" if is_variable else r"\.") + re.escape(_name(text))
    return any(re.search(target + r"\s*(:[^=]+)?=(?!=)", line) for line in lines)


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
    graph: Graph, targets: Mapping[Record, Any], since: int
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
    containers, paths, blamed = Containers(since), dict[Record, RetentionPath](), set[int]()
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
