"""A chain of references in words, with its repeats folded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from types import ModuleType
from typing import NamedTuple, TypeVar

from ..boundary.wrapper import Wrapper
from .spelling import a_local_of, frame_of, is_a, package_of, type_name

T = TypeVar("T")

_FEWEST_REPEATS = 4
_LONGEST_PERIOD = 8
_AT_EACH_END = 12
_FOREIGN = ("builtins", "pyopencl", "numpy", "functools", "collections")
_VARIABLE = re.compile(r"\.f_locals\['(\w+)'\]$")


class Chain(NamedTuple):
    before: str
    steps: list[tuple[object, str]]  # an object, and the way from it to the next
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

    def from_last_variable(self, among: Container[int]) -> Chain:
        """Start at the last function among these ids, as if it were running.

        Whether a look finds it running, suspended or failed is chance, and must not change the
        holder, or a pattern would excuse it only in some runs.
        """
        for at, (obj, text) in reversed(list(enumerate(self.steps))):
            if id(obj) in among and (name := _VARIABLE.search(text)) and (frame := frame_of(obj)):
                steps = [(obj, "." + name[1]), *self.steps[at + 1 :]]
                return Chain("", steps, a_local_of(frame), frame.f_code.co_name)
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
    # Without dicts, since an instance's may or may not lie on the way.
    shapes = [tuple(id(type(obj)) for obj in path if type(obj) is not dict) for path in paths]
    return paths[shapes.index(Counter(shapes).most_common(1)[0][0])]
