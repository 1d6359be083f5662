"""Read objects and frames without running any of the user's code.

So: no ``isinstance`` (it reads ``__class__``), no ``getattr``, ``repr``, hashing or iteration of an
object whose class could override them. Only built-in descriptors and methods are called.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Container, Iterator
from types import (
    AsyncGeneratorType,
    CoroutineType,
    FrameType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
)
from typing import Any

from ..registry.frames import ignoring
from ..registry.sites import format_frame

_SAFE_GETTERS = frozenset(
    "__dict__ __traceback__ __context__ __cause__ __defaults__ __kwdefaults__ __self__ args base "
    "cell_contents tb_next tb_frame f_back gi_frame cr_frame ag_frame obj".split()
)
FRAME_OF = {id(GeneratorType): "gi_frame", id(CoroutineType): "cr_frame"}
FRAME_OF[id(AsyncGeneratorType)] = "ag_frame"
LruCache = type(functools.lru_cache(lambda: None))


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
    found = next((value for each, value in attributes(obj) if each == "__dict__"), None)
    return found.get(name) if type(found) is dict else None


def frame_of(obj: object) -> FrameType | None:
    """Return it if it is a frame, and the frame of a generator or coroutine that has not ended."""
    if id(type(obj)) in FRAME_OF:
        obj = getattr(obj, FRAME_OF[id(type(obj))])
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


def attributes(obj: object) -> Iterator[tuple[str, Any]]:
    """Yield slots, built-in attributes and the instance dict itself."""
    for cls in _of_type(type(obj), "__mro__"):
        for name, member in _of_type(cls, "__dict__").copy().items():
            kind = type(member)
            if kind is MemberDescriptorType or (
                kind is GetSetDescriptorType and name in _SAFE_GETTERS
            ):
                with ignoring(Exception):
                    yield name, member.__get__(obj)
