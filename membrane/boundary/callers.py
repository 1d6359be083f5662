"""Make warnings point at the line they would point at without membrane's frames."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType, FunctionType
from typing import Any, TypeVar

from ..registry.sites import MEMBRANE, PYOPENCL, roles

T = TypeVar("T")

_TRAMPOLINE = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


def is_ours(frame: FrameType) -> bool:
    return roles[frame.f_code.co_filename] == MEMBRANE


def _frames_of_pyopencl() -> Iterator[FrameType]:
    """Yield those between the program's call and this one, innermost first."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and (role := roles[frame.f_code.co_filename]) in (MEMBRANE, PYOPENCL):
        if role == PYOPENCL:
            yield frame
        frame = frame.f_back


def is_called_from(file: str) -> bool:
    """Tell whether the present call comes by way of a file of pyopencl's."""
    return any(os.path.basename(each.f_code.co_filename) == file for each in _frames_of_pyopencl())


def arrays_in_call() -> list[Any]:
    """Return the Arrays that pyopencl is now launching on or downloading, in their order.

    Only their memory reaches membrane, so they are read from the frames of pyopencl that have them.
    """
    cls = getattr(sys.modules.get("pyopencl.array"), "Array", ())
    for frame in _frames_of_pyopencl() if cls else ():
        code, values = frame.f_code, list[object]()
        if "pyopencl invoker" in code.co_filename or code.co_name == "_get":
            values += frame.f_locals.values()
        elif code.co_filename.endswith("reduction.py"):
            values += frame.f_locals.get("vectors", ())
        if found := [value for value in values if isinstance(value, cls)]:
            return found
    return []


def as_caller(
    function: Callable[..., T], args: Sequence[object], kwargs: Mapping[str, object]
) -> T:
    """Call compiled code that may warn, from a frame that looks like membrane's caller."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame):
        frame = frame.f_back
    code = _TRAMPOLINE.replace(
        co_filename=frame.f_code.co_filename,
        co_name=frame.f_code.co_name,
        co_firstlineno=frame.f_lineno or 1,
    )
    result: T = FunctionType(code, frame.f_globals)(function, args, kwargs)
    return result


def warn(
    message: str, category: type[Warning] | None = None, stacklevel: int = 1, **kwargs: Any
) -> None:
    """Stand in for ``warnings.warn`` in pyopencl's modules, not counting membrane's frames."""
    frame, level = sys._getframe(1), 2
    while stacklevel > 1 and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
        stacklevel -= not is_ours(frame)
    warnings.warn(message, category, level, **kwargs)
