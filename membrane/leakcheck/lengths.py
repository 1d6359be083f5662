"""The lengths that containers had before a test, which tell one that it has added to from a slot.

Lists and dicts take no weak reference, and to hold them would prolong their lives. So each is known
by its id together with that of an object which refers to it.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..boundary.reachable import all_objects
from ..registry.journal import clock
from .introspection import is_a
from .roots import namespace_of

SIZED = (list, dict, set, deque, np.ndarray)


def length_of(container: object) -> int:
    """This runs no code of a subclass."""
    cls: Any = next(cls for cls in SIZED if is_a(container, cls))
    return int(
        vars(cls)["size"].__get__(container) if cls is np.ndarray else cls.__len__(container)
    )


class Earlier(NamedTuple):
    length: int
    is_original: bool  # it was there before the first test, and so is no test's own value
    tick: int  # when it was first seen: a test may be judged again after later updates


class EarlierLengths:
    def __init__(self) -> None:
        self._known: dict[tuple[int, int], Earlier] = {}
        self._namespaces: dict[int, int] = {}  # the tick at which each module was first seen
        self._modules = 0
        self._literals: dict[str, set[str]] | None = None
        self.is_stale = True  # set this when containers may have been made that are to last

    def update(self) -> None:
        """Go through the heap if it may have changed much. A length that is known can only fall."""
        if not self.is_stale and self._modules == len(sys.modules):
            return
        known, is_first, now = {}, not self._known, next(clock)
        is_sized: dict[int, bool] = {}  # by the id of a class
        todo = all_objects()
        for parent in todo:
            for child in gc.get_referents(parent):
                if (cls := type(child)) is tuple:
                    if gc.is_tracked(child) and type(parent) is not tuple:
                        todo.append(child)
                    continue
                if (sized := is_sized.get(id(cls))) is None:
                    sized = is_sized[id(cls)] = issubclass(cls, SIZED)
                if sized and child is not todo:
                    key, length = (id(parent), id(child)), length_of(child)
                    old = self._known.get(key)
                    if old is None or length < old.length:
                        old = Earlier(length, is_first, old.tick if old else now)
                    known[key] = old
        todo.clear()  # it may have this frame, which would make a cycle
        modules = [each for each in list(sys.modules.values()) if is_a(each, ModuleType)]
        keys = (id(namespace_of(module)) for module in modules)
        self._namespaces = {key: self._namespaces.get(key, now) for key in keys}
        self._known, self._modules, self._literals = known, len(sys.modules), None
        self.is_stale = False

    def of(self, container: object, parents: Iterable[object], tick: int) -> Earlier | None:
        """Return None for a container that had not been seen in its place by this tick."""
        found = (self._known.get((id(parent), id(container))) for parent in parents)
        return next((each for each in found if each and each.tick < tick), None)

    def is_new_module(self, root: object, tick: int) -> bool:
        is_module = type(root) is dict and "__spec__" in root
        return is_module and self._namespaces.get(id(root), tick) >= tick

    def is_literal(self, key: str, files: Iterable[object]) -> bool:
        """Tell whether a function from one of these files has a key among its constants."""
        if self._literals is None or self._modules != len(sys.modules):
            self._literals = {}
            for each in all_objects():
                if type(each) is FunctionType:
                    _add_literals(each.__code__, self._literals)
        return any(key in self._literals.get(file, ()) for file in files if type(file) is str)


def _add_literals(code: CodeType, by_file: dict[str, set[str]]) -> None:
    literals = by_file.setdefault(code.co_filename, set())
    for constant in code.co_consts:
        if type(constant) is str:
            literals.add(constant)
        elif type(constant) is CodeType:
            _add_literals(constant, by_file)
