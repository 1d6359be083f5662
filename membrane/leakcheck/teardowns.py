"""Guess what a fixture's teardown may free, from the names that its code uses."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
)
from typing import Any

from ..boundary.reachable import referents
from ..registry import frames
from .containers import RUNNERS
from .introspection import is_a, locals_of, package_of

_MOST_STEPS = 20_000

Names = frozenset[str]


def within_reach(finalizers: Iterable[object]) -> set[int]:
    """Return the ids of the objects that these callables name, or those that they call do."""
    todo: list[tuple[Any, Names]] = [(finalizer, frozenset()) for finalizer in finalizers]
    seen: dict[tuple[int, Names], object] = {}
    while todo and len(seen) < _MOST_STEPS:
        obj, names = todo.pop()
        if (id(obj), names) not in seen:
            seen[id(obj), names] = obj
            todo += _named_by(obj, names)
    return {id(obj) for obj in seen.values() if not is_a(obj, (type, ModuleType))}


def _named_by(obj: Any, names: Names) -> Iterator[tuple[Any, Names]]:
    """`names` are those of the code that has named `obj`, and may be its attributes."""
    if type(obj) is FunctionType:
        yield from _of_code(obj.__code__, obj.__globals__, obj.__closure__ or ())
    elif type(obj) is GeneratorType and obj.gi_frame is not None:
        yield from _of_code(obj.gi_code, obj.gi_frame.f_globals, locals_of(obj.gi_frame).values())
    elif type(obj) is MethodType and type(obj.__func__) is FunctionType:
        yield from ((obj.__func__, names), (obj.__self__, _names_in(obj.__func__.__code__)))
    elif type(obj) is BuiltinMethodType:
        yield obj.__self__, frozenset()
    elif type(obj) is partial:
        yield from ((each, names) for each in (obj.func, *obj.args))
    elif type(obj) is CellType:
        yield from ((each, names) for each in referents(obj))
    elif package_of(obj) not in RUNNERS:
        for name in names:
            found = inspect.getattr_static(obj, name, None)
            if type(found) in (classmethod, staticmethod):
                found = found.__func__
            if type(found) is FunctionType and not is_a(obj, ModuleType):
                found = MethodType(found, obj)
            if found is not None:
                yield found, names


def _of_code(
    code: CodeType, namespace: dict[str, Any], variables: Iterable[Any]
) -> Iterator[tuple[Any, Names]]:
    is_runners = str(namespace.get("__name__")).partition(".")[0] in RUNNERS
    is_own = not is_runners and frames.roles[code.co_filename] in (frames.USER, frames.LIBRARY)
    names = _names_in(code) if is_own else frozenset()
    yield from ((value, names) for value in variables)
    yield from ((namespace[name], names) for name in names if name in namespace)


def _names_in(code: CodeType) -> Names:
    inner = (_names_in(each) for each in code.co_consts if type(each) is CodeType)
    return frozenset(code.co_names).union(*inner)
