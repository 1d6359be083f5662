"""Write a retention path as Python source, with its repeats folded. No user code runs."""

from __future__ import annotations

import functools
import re
from collections import Counter, deque
from collections.abc import Callable, Container, Iterator, Sequence
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..boundary.wrapper import Wrapper
from ..registry.frames import ignoring
from .introspection import (
    FRAME_OF,
    LruCache,
    a_local_of,
    attributes,
    frame_of,
    is_a,
    locals_of,
    package_of,
    type_name,
)

T = TypeVar("T")

_FEWEST_REPEATS = 4
_LONGEST_PERIOD = 8
_AT_EACH_END = 12
_FOREIGN = ("builtins", "pyopencl", "numpy", "functools", "collections")
_VARIABLE = re.compile(r"\.f_locals\['(\w+)'\]$")

_PLUMBING = (dict, list, tuple, set, frozenset, deque, CellType, MethodType, functools.partial)


_LITERALS = {id(cls) for cls in (str, int, float, bool, bytes, type(None))}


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


class PathFormatter:
    """Remembers positions in containers, so that many paths through one take linear time."""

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
        if type(parent) is FrameType or id(type(parent)) in FRAME_OF:
            step = self._local(parent, rest)
            if step is not None:
                return step
        position = self._position(parent, child)
        if position is not self:
            return f"[{_key(position)}]", 1
        is_namespace = is_a(parent, type) and type(child) is dict
        for name, value in attributes(parent):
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
        attribute, frame = FRAME_OF.get(id(type(parent))), frame_of(parent)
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


class PathText(NamedTuple):
    """A retention path in words."""

    before: str
    steps: list[tuple[object, str]]  # an object, and the step from it to the next
    after: str
    function: str  # whose variable it starts at, if any

    @property
    def words(self) -> list[str]:
        return [text for _, text in self.steps]

    @property
    def text(self) -> str:
        return (self.before + fold(self.words)).removeprefix(".") + self.after

    @property
    def with_owner(self) -> str:
        """The text, and the last ``Class.attribute`` of the program's own, if there is one."""
        for obj, text in reversed(self.steps):
            if text[1:].isidentifier() and not is_a(obj, (Wrapper, ModuleType, type)):
                if package_of(obj) not in _FOREIGN:
                    return f"{self.text} (through {type_name(obj)}{text})"
        return self.text

    def from_last_variable(self, among: Container[int]) -> PathText:
        """Return the path from the last function among these ids, as if that were running.

        Whether a scan finds it running, suspended or failed is chance, and must not change the
        holder, or a pattern would suppress it only in some runs.
        """
        for at, (obj, text) in reversed(list(enumerate(self.steps))):
            if id(obj) in among and (name := _VARIABLE.search(text)) and (frame := frame_of(obj)):
                steps = [(obj, "." + name[1]), *self.steps[at + 1 :]]
                return PathText("", steps, a_local_of(frame), frame.f_code.co_name)
        return self


def first_repeat(words: Sequence[str]) -> tuple[int, int, int]:
    """Return the start, the period and the count of the first repeat. With none, the count is 0."""
    for start in range(len(words)):
        for period in range(1, _LONGEST_PERIOD + 1):
            unit, count = words[start : start + period], 1
            while words[start + count * period : start + (count + 1) * period] == unit:
                count += 1
            if count >= _FEWEST_REPEATS:
                return start, period, count
    return len(words), 0, 0


def fold(words: Sequence[str]) -> str:
    """Join steps, as in ``.state(.previous 3,000 times).field``."""
    start, period, count = first_repeat(words)
    if count:
        repeat = f"({''.join(words[start : start + period])} {count:,} times)"
        words = [*words[:start], repeat, *words[start + count * period :]]
    if len(words) > 2 * _AT_EACH_END:  # long, but not regular
        gap = f"({len(words) - 2 * _AT_EACH_END:,} more steps)"
        words = [*words[:_AT_EACH_END], gap, *words[-_AT_EACH_END:]]
    return "".join(words)


def typical_path(targets: Sequence[T], path_of: Callable[[T], list[object]]) -> list[object]:
    """Return the first path of the commonest shape: the newest is often in a variable too."""
    paths = [path_of(target) for target in targets[:: max(len(targets) // 15, 1)]]
    # Without dicts, since an instance's may or may not lie on the path.
    shapes = [tuple(id(type(obj)) for obj in path if type(obj) is not dict) for path in paths]
    return paths[shapes.index(Counter(shapes).most_common(1)[0][0])]
