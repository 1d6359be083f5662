"""Find the wrappers that a value holds, without running any of its code."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import numpy as np

from ..registry.records import Record
from .objects.programs import Program
from .objects.svm import SVM
from .wrapper import Wrapper

# These lead to everything in the process, or to nothing.
_NOT_FOLLOWED = (type, ModuleType, CodeType, str, bytes, int, float)


def records_in(value: object) -> Iterator[Record]:
    """Iterating would use up a generator, and recursion would overflow on a long chain."""
    seen: dict[int, object] = {}
    todo = [value]
    while todo:
        obj = todo.pop()
        cls = type(obj)
        if id(obj) in seen or issubclass(cls, _NOT_FOLLOWED):
            continue
        seen[id(obj)] = obj
        if issubclass(cls, Wrapper | Program):
            record = getattr(obj, "_mb_record", None)  # for an SVM tag, that of the allocation
            if record is not None:
                yield record
            if not issubclass(cls, SVM):
                todo += [each for name, each in vars(obj).items() if not name.startswith("_mb_")]
        elif type(obj) is FunctionType:
            todo += (obj.__closure__, obj.__defaults__, obj.__kwdefaults__, vars(obj))
        elif not (type(obj) is dict and "__builtins__" in obj):  # a module's globals
            todo += referents(obj)


def referents(obj: object) -> list[object]:
    found = gc.get_referents(obj)
    if issubclass(type(obj), np.ndarray):  # the collector does not look into these
        found.append(vars(np.ndarray)["base"].__get__(obj))
        if vars(np.ndarray)["dtype"].__get__(obj) == np.dtype(object):
            found += np.asarray(obj).flat
    return found
