"""Read the stack for who is calling, and hide membrane's frames from warnings."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress, repeat
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

import numpy as np
import pyopencl

from ..registry.frames import (
    LAUNCHER,
    LIBRARY,
    MEMBRANE,
    PYOPENCL,
    STANDARD,
    USER,
    assign_role,
    ignoring,
    roles,
)

T = TypeVar("T")

_TRAMPOLINE = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
_INVOKER = "pyopencl invoker"  # in the file name of generated code
_BUILDING_FOR_OTHERS = "__init__.py", "_monkeypatch.py", "cache.py", "tools.py", "elementwise.py"
PYOPENCL_FOLDER = os.path.dirname(pyopencl.__file__) + os.sep
assign_role(_INVOKER, PYOPENCL)
assign_role(PYOPENCL_FOLDER, PYOPENCL)
assign_role("<generated", STANDARD)  # any other code that pytools has made, as for loopy


def is_ours(frame: FrameType) -> bool:
    return roles[frame.f_code.co_filename] == MEMBRANE


def is_called_by_pyopencl() -> bool:
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame):
        frame = frame.f_back
    return roles[frame.f_code.co_filename] == PYOPENCL


def is_called_from(file: str) -> bool:
    """Tell whether the present call comes by way of a file of pyopencl's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (role := roles[frame.f_code.co_filename]) in (MEMBRANE, PYOPENCL):
        if role == PYOPENCL and os.path.basename(frame.f_code.co_filename) == file:
            return True
        frame = frame.f_back
    return False


def builder() -> int:
    """Return the role of the code whose source is being built.

    An elementwise kernel is little but its caller's code. pyopencl's other kernels are its own.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        role, file = roles[frame.f_code.co_filename], os.path.basename(frame.f_code.co_filename)
        if role in (USER, LIBRARY) or (role == PYOPENCL and file not in _BUILDING_FOR_OTHERS):
            return role
        frame = frame.f_back
    return USER


class BuildStack:
    """Where a program is being built, as is needed to find its source later. It holds no frame."""

    def __init__(self) -> None:
        self.frames: list[tuple[CodeType, int]] = []  # each with its line, innermost first
        self.folder = os.curdir
        with ignoring(OSError):  # it has been removed
            self.folder = os.getcwd()
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and (role := roles[frame.f_code.co_filename]) != LAUNCHER:
            if role in (USER, LIBRARY, PYOPENCL):
                self.frames.append((frame.f_code, frame.f_lineno or 0))
            frame = frame.f_back

    def passes_through(self, file: str) -> bool:
        """Tell whether one of its frames is in that file of pyopencl's."""
        return any(code.co_filename == PYOPENCL_FOLDER + file for code, _ in self.frames)


def arrays_in_call() -> list[Any]:
    """Return the Arrays that pyopencl is now launching on or downloading, in their order.

    Only their memory reaches membrane, so they are read from the frames of pyopencl that have them.
    """
    cls = getattr(sys.modules.get("pyopencl.array"), "Array", ())
    frame: FrameType | None = sys._getframe(1) if cls else None
    while frame is not None and (role := roles[frame.f_code.co_filename]) in (MEMBRANE, PYOPENCL):
        if role == PYOPENCL and (values := _operands_in(frame)):
            if found := [*compress(values, map(isinstance, values, repeat(cls)))]:
                return found
        frame = frame.f_back
    return []


def dtype_of_new_array() -> np.dtype[Any] | None:
    """Return the dtype of the Array that is making its memory now, or None if none is."""
    cls = getattr(sys.modules.get("pyopencl.array"), "Array", None)
    frame: FrameType | None = sys._getframe(1) if cls else None
    while frame is not None and roles[frame.f_code.co_filename] in (MEMBRANE, PYOPENCL):
        if frame.f_code is getattr(cls.__init__, "__code__", None):  # type: ignore[misc]
            return dtype if isinstance(dtype := frame.f_locals.get("dtype"), np.dtype) else None
        frame = frame.f_back
    return None


def _operands_in(frame: FrameType) -> Collection[object]:
    code = frame.f_code
    if _INVOKER in code.co_filename or code.co_name in ("_get", "_fill"):
        return [*frame.f_locals.values()]
    return frame.f_locals.get("vectors", ()) if code.co_filename.endswith("reduction.py") else ()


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


def entry_point() -> str | None:
    """Name the Python function of pyopencl that the user called, if one is running."""
    name = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and roles[frame.f_code.co_filename] in (PYOPENCL, MEMBRANE):
        code = frame.f_code
        if code.co_filename.startswith(PYOPENCL_FOLDER) and "<locals>" not in _qualname(code):
            name = _qualname(code)
        frame = frame.f_back
    return name


def _qualname(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name)


def filling_cache() -> bool:
    """Tell whether a memoizing decorator of pyopencl or pytools is computing a value."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in ("wrapper", "new_nested_func", "new_inner") and (
            frame.f_globals.get("__name__") in ("pyopencl.tools", "pytools")
        ):
            return True
        frame = frame.f_back
    return False


def calling_library() -> str:
    """Name the installed package that the user's code has called and that is calling pyopencl."""
    name = ""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (role := roles[frame.f_code.co_filename]) not in (USER, LAUNCHER):
        if role == LIBRARY:
            name = str(frame.f_globals.get("__name__")).partition(".")[0]
        frame = frame.f_back
    return name
