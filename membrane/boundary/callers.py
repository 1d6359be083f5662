"""Make warnings point at the line they would point at without membrane's frames."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, FunctionType
from typing import Any, TypeVar

from ..registry.sites import MEMBRANE, roles

T = TypeVar("T")

_TRAMPOLINE = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


def is_ours(frame: FrameType) -> bool:
    return roles[frame.f_code.co_filename] == MEMBRANE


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
