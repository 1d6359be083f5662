"""Write a chain of references as Python source, without running any of the user's code.

So: no ``isinstance`` (it reads ``__class__``), no ``getattr``, ``repr``, hashing or iteration of an
object whose class could override them. Only built-in descriptors and methods are called.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections import deque
from collections.abc import Container, Iterator, Sequence
from types import (
    AsyncGeneratorType,
    CellType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
)
from typing import Any

import numpy as np

from ..registry.sites import format_frame, ignoring

_SAFE_GETTERS = frozenset(
    "__dict__ __traceback__ __context__ __cause__ __defaults__ __kwdefaults__ __self__ args base "
    "cell_contents tb_next tb_frame f_back gi_frame cr_frame ag_frame obj".split()
)
_FRAME_OF = {id(GeneratorType): "gi_frame", id(CoroutineType): "cr_frame"}
_FRAME_OF[id(AsyncGeneratorType)] = "ag_frame"
LruCache = type(functools.lru_cache(lambda: None))
_PLUMBING = (dict, list, tuple, set, frozenset, deque, CellType, MethodType, functools.partial)
_LITERALS = {id(cls) for cls in (str, int, float, bool, bytes, type(None))}


def is_a(obj: object, classes: Any) -> bool:
    return issubclass(type(obj), classes)


def _of_type(cls: type, name: str) -> Any:
    return vars(type)[name].__get__(cls)


def type_name(obj: object) -> str:
    return str(_of_type(type(obj), "__name__"))


def _package(cls: type) -> str:
    module = _of_type(cls, "__module__")
    return module.partition(".")[0] if type(module) is str else ""


def package_of(obj: object) -> str:
    """Return the top-level package of an object's class."""
    return _package(type(obj))


def packages_of(obj: object) -> list[str]:
    """Return that of its class, and of each of its bases."""
    return list(map(_package, _of_type(type(obj), "__mro__")))


def attribute(obj: object, name: str) -> object:
    """Return what the instance dict has under `name`, or None."""
    found = next((value for each, value in _attributes(obj) if each == "__dict__"), None)
    return found.get(name) if type(found) is dict else None


def frame_of(obj: object) -> FrameType | None:
    """Return it if it is a frame, and the frame of a generator or coroutine that has not ended."""
    if id(type(obj)) in _FRAME_OF:
        obj = getattr(obj, _FRAME_OF[id(type(obj))])
    return obj if type(obj) is FrameType else None


def a_local_of(frame: FrameType) -> str:
    where = format_frame(frame.f_code.co_filename, frame.f_lineno or 0)
    return f" (a local of {frame.f_code.co_name}() at {where})"


def locals_of(frame: FrameType, held: Container[int] = ()) -> dict[str, Any]:
    """Return a function frame's variables, and leave no copy of them behind.

    `held` has the ids of the dicts that the caller holds.
    """
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    variables = frame.f_locals
    found = dict(variables)
    # Before 3.13 the frame keeps this dict, and so would keep objects that it later deletes.
    # More than three references mean that the program has it too, from locals().
    if type(variables) is dict and sys.getrefcount(variables) <= 3 + (id(variables) in held):
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return found


def _attributes(obj: object) -> Iterator[tuple[str, Any]]:
    """Yield slots, built-in attributes and the instance dict itself."""
    for cls in _of_type(type(obj), "__mro__"):
        for name, member in list(_of_type(cls, "__dict__").items()):
            kind = type(member)
            if kind is MemberDescriptorType or (
                kind is GetSetDescriptorType and name in _SAFE_GETTERS
            ):
                with ignoring(Exception):
                    yield name, member.__get__(obj)


def _key(key: Any) -> str:
    if id(type(key)) in _LITERALS:
        with ignoring(ValueError):  # an int too long to print
            text = repr(key)
            return text if len(text) <= 60 else text[:57] + "..."
    if type(key) is tuple and len(key) <= 4:
        return f"({', '.join(map(_key, key))}{',' * (len(key) == 1)})"
    return f"<{type_name(key)}>"


def _dotted(name: Any) -> str:
    return f".{name}" if type(name) is str and name.isidentifier() else f".__dict__[{_key(name)}]"


class Speller:
    """Remembers positions in containers, so that many chains through one take linear time."""

    def __init__(self) -> None:
        self._positions: dict[int, dict[int, Any]] = {}

    def steps(self, path: Sequence[Any], from_namespace: bool = False) -> Iterator[tuple[Any, str]]:
        """Yield the objects on a path that the user would name, each with the step from it."""
        at = 0
        if from_namespace and len(path) > 1:
            yield path[0], _dotted(self._position(path[0], path[1]))
            at = 1
        while at < len(path) - 1:
            text, length = self._step(path[at], path[at + 1 : at + 4])
            yield path[at], text
            at += length

    def _position(self, container: Any, item: object) -> Any:
        """Return the index or key of `item`, or `self` if it has none."""
        positions = self._positions.get(id(container))
        if positions is None:
            pairs: Any = ()
            if is_a(container, dict):
                pairs = list(dict.items(container))
            elif is_a(container, np.ndarray) and np.asarray(container).dtype == object:
                flat = np.asarray(container)
                pairs = [(at[0] if len(at) == 1 else at, flat[at]) for at in np.ndindex(flat.shape)]
            for cls in (list, tuple, deque):
                if is_a(container, cls):
                    pairs = list(enumerate(cls.__iter__(container)))
            positions = self._positions[id(container)] = {id(v): k for k, v in reversed(pairs)}
        return positions.get(id(item), self)

    def _step(self, parent: Any, rest: Sequence[Any]) -> tuple[str, int]:
        """Return the text of one step, and how many references it stands for."""
        child = rest[0]
        if type(parent) is FunctionType and child is parent.__closure__ and len(rest) == 3:
            name = parent.__code__.co_freevars[self._position(child, rest[1])]
            return f".<closure variable {name}>", 3
        if type(parent) is FrameType or id(type(parent)) in _FRAME_OF:
            step = self._local(parent, rest)
            if step is not None:
                return step
        position = self._position(parent, child)
        if position is not self:
            return f"[{_key(position)}]", 1
        is_namespace = is_a(parent, type) and type(child) is dict
        for name, value in _attributes(parent):
            if name == "__dict__" and type(value) is dict:
                is_namespace |= value is child
                if self._position(value, child) is not self:  # stored inline, with no dict between
                    return _dotted(self._position(value, child)), 1
            elif value is child:
                return "." + name.removeprefix("_mb_"), 1
        if is_namespace and len(rest) > 1:
            return _dotted(self._position(child, rest[1])), 2
        if type(parent) is LruCache:
            return ".<lru_cache>", 1
        if child is type(parent):
            return ".__class__", 1
        if is_a(parent, dict):
            return ".keys()", 1
        return (".<member>" if is_a(parent, (set, frozenset)) else f".<{type_name(child)}>"), 1

    def _local(self, parent: Any, rest: Sequence[Any]) -> tuple[str, int] | None:
        attribute, frame = _FRAME_OF.get(id(type(parent))), frame_of(parent)
        if frame is None or frame is rest[0]:
            return None
        length = 2 if type(rest[0]) in (CellType,) and len(rest) > 1 else 1
        for name, value in locals_of(frame).items():
            if value is rest[length - 1]:
                return f"{'.' + attribute if attribute else ''}.f_locals[{name!r}]", length
        return None

    def cycle(self, ring: Sequence[Any]) -> str:
        """Return a cycle, given without its first object repeated, as ``A -> attribute -> A``."""
        start = next((at for at, obj in enumerate(ring) if not is_a(obj, _PLUMBING)), 0)
        path = [*ring[start:], *ring[: start + 1]]
        words: list[str] = []
        for obj, text in self.steps(path):
            if not words or not is_a(obj, _PLUMBING):
                words += [type_name(obj), ""]
            if type(obj) is not MethodType:
                words[-1] += text
        words = [word.lstrip(".") for word in (*words, type_name(path[0])) if word]
        return " -> ".join(words if len(words) <= 13 else [*words[:10], "...", words[-1]])
