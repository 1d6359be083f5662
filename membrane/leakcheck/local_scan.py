"""Account for new objects without a walk of the whole heap, which takes longer than most tests.

The walk starts at what has held new objects harmlessly before. Reference counts then show, as they
do for the cycle collector, that nothing else leads to the objects.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from types import CodeType, ModuleType
from typing import Any

from ..boundary.reachable import pyopencl_caches, referents
from ..boundary.wrapper import Wrapper
from ..registry.frames import ignoring
from ..registry.records import Record
from .containers import RUNNERS, is_static
from .holders import children_above, declares_bound
from .introspection import is_a, package_of
from .roots import namespace_of

_MOST_STARTS = 100
_ATOMS = (int, float, str, bytes, type(None), CodeType, Record)


class ScanStarts:
    """Variables and objects on the harmless paths of earlier tests. It keeps none alive."""

    def __init__(self) -> None:
        self._variables: dict[tuple[str, str], None] = {}  # module and name; newest last
        self._objects: dict[int, weakref.ref[Any]] = {}

    def note(self, path: Sequence[Any]) -> None:
        if type(path[0]) is dict and len(path) > 1 and type(path[0].get("__name__")) is str:
            for name in [name for name, value in path[0].copy().items() if value is path[1]][:1]:
                self._variables[path[0]["__name__"], name] = None
        for at, obj in enumerate(path[:-1]):
            if not is_a(obj, Wrapper):
                with ignoring(TypeError):
                    self._objects[id(obj)] = weakref.ref(obj)
            if declares_bound(path[: at + 1]):
                break
        for known in (self._variables, self._objects):
            for key in list(known)[:-_MOST_STARTS]:
                del known[key]  # type: ignore[arg-type]

    def variables(self) -> list[tuple[dict[str, Any], str]]:
        found = ((sys.modules.get(module), name) for module, name in self._variables)
        return [(namespace_of(m), name) for m, name in found if m and is_a(m, ModuleType)]

    def objects(self) -> list[Any]:
        return [obj for ref in self._objects.values() if (obj := ref()) is not None]


class LocalScan:
    """What lies below the starts and the `ignored` objects, all of which are older."""

    def __init__(self, starts: ScanStarts, ignored: Iterable[Any]) -> None:
        self._nodes: dict[int, Any] = {}
        self._parents: dict[int, list[int]] = {}  # ids, so that this adds one reference to each
        self._is_followed: dict[int, bool] = {}  # by the id of a class
        ignored = [*ignored, *pyopencl_caches().values()]
        objects = starts.objects()
        self._ignored = set(map(id, ignored))
        self._old = self._ignored | set(map(id, objects))
        self._roots = set(self._ignored)
        for namespace, name in starts.variables():
            self._nodes[id(namespace)] = namespace
            self._roots.add(id(namespace))
            self._old.add(id(namespace))
            if name in namespace and self._link(namespace, namespace[name]):
                self._walk(namespace[name])
        for top in (*objects, *ignored):
            if id(top) not in self._nodes and self._follows(top):
                self._nodes[id(top)] = top
                self._roots.add(id(top))
                self._walk(top)

    def _follows(self, obj: object) -> bool:
        if id(type(obj)) not in self._is_followed:
            is_leaf = is_a(obj, (*_ATOMS, ModuleType)) or package_of(obj) in RUNNERS
            self._is_followed[id(type(obj))] = not is_leaf
        return self._is_followed[id(type(obj))]

    def _link(self, parent: object, child: Any) -> bool:
        """Note a reference, and tell whether it leads to something new that is worth entering."""
        if not self._follows(child) or id(child) in self._roots:
            return False
        if id(child) not in self._old and (
            is_static(child) or (type(child) is dict and ("__spec__" in child or "len" in child))
        ):
            return False  # it leads to everything
        self._parents.setdefault(id(child), []).append(id(parent))
        is_new = id(child) not in self._nodes
        self._nodes[id(child)] = child
        return is_new

    def _walk(self, top: Any) -> None:
        todo = [top]
        for obj in todo:
            todo += [child for child in referents(obj) if self._link(obj, child)]

    def accounts_for(self, targets: Collection[Record]) -> bool:
        """Tell whether this has every path to these objects. The caller must not hold them."""
        keys = [id(record()) for record in targets]
        if not all(key in self._nodes for key in keys):
            return False
        keys += children_above([self._nodes[key] for key in keys], self._parents_of_new)
        self._nodes[0] = []  # its count is that of an object which only this dict refers to
        counts = Counter({key: sys.getrefcount(self._nodes[key]) for key in (0, *keys)})
        new = (key for key in keys if key not in self._old)
        return all(counts[key] - counts[0] == len(self._parents[key]) for key in new)

    def _parents_of_new(self, obj: Any) -> list[Any]:
        return [] if id(obj) in self._old else self.parents(obj)

    def parents(self, obj: Any) -> list[Any]:
        return [self._nodes[key] for key in self._parents.get(id(obj), ())]

    def path(self, target: Any) -> list[Any]:
        path = [target]
        while id(path[-1]) in self._parents:
            path.append(self._nodes[self._parents[id(path[-1])][0]])
        return path[::-1]

    def is_program_root(self, root: Any) -> bool:
        return id(root) not in self._ignored
