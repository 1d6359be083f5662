"""Follow references between Python objects, without running any of their code."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain, compress, repeat
from operator import is_not
from types import CodeType, FunctionType, ModuleType

import numpy as np

from ..registry.locks import new_lock
from ..registry.records import Record
from .objects.hosts import keep_alives_of
from .objects.programs import Program
from .objects.svm import SVM
from .wrapper import Wrapper

# These lead to everything in the process, or to nothing.
_NOT_FOLLOWED = (type, ModuleType, CodeType, str, bytes, int, float)

# Held by a walk of the heap. Until that ends, nothing that the program drops can be freed.
heap_walk = new_lock()


def records_in(value: object) -> Iterator[Record]:
    """Yield the records of the wrappers that `value` holds, however deep, and use nothing up."""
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
                attributes = vars(obj).copy().items()
                todo += [each for name, each in attributes if not name.startswith("_mb_")]
        elif type(obj) is FunctionType:
            todo += (obj.__closure__, obj.__defaults__, obj.__kwdefaults__, vars(obj))
        elif not (type(obj) is dict and "__builtins__" in obj):  # a module's globals
            todo += referents(obj)


def referents(obj: object) -> list[object]:
    found = gc.get_referents(obj)
    if issubclass(type(obj), np.ndarray):  # the collector does not look into these
        found.append(vars(np.ndarray)["base"].__get__(obj))
        found += keep_alives_of(obj)
        if vars(np.ndarray)["dtype"].__get__(obj) == np.dtype(object):
            found += np.asarray(obj).flat
    return found


def all_objects() -> list[object]:
    """Return all that the collector knows, but for tuples.

    Another thread may be building one, which fails if anything else refers to it. So compiled code
    fills and filters the list, in one step that no thread can interrupt.
    """
    found: list[object] = []
    others = compress(found, map(is_not, map(type, found), repeat(tuple)))
    fill = map(found.extend, map(gc.get_objects, [None]))
    keep_others = map(partial(found.__setitem__, slice(None)), [others])
    try:
        list(chain(fill, keep_others))
        return found.copy()
    finally:
        found.clear()  # it has itself


def pyopencl_caches() -> dict[str, object]:
    """Return pyopencl's caches of kernels, each under the expression that reaches it."""
    name = "_first_arg_dependent_caches"
    caches = getattr(sys.modules.get("pyopencl.tools"), name, ())
    return {f"pyopencl.tools.{name}[{at}]": cache for at, cache in enumerate(caches)}
