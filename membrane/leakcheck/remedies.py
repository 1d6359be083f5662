"""Say what is wrong with objects that accumulate, and what to do, from their retention path."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType, TracebackType
from typing import Any

import numpy as np

from ..boundary import api
from ..boundary.objects.buffers import Buffer
from ..boundary.objects.events import is_running
from ..boundary.objects.maps import MemoryMap
from ..registry import records
from ..registry.frames import ipython_shell
from ..registry.records import Record
from .introspection import LruCache, attribute, is_a
from .roots import RootKind

PILING_UP = "piling up"
OUTSIDE = "compiled code: the driver counts an owner that is no Python object"
NOT_FREED = "released or dropped, but not freed"
RELEASE_OUTSIDE = (
    "Have the code that retained them release them. If it handed them over to Python, "
    "from_int_ptr may have wanted retain=False."
)
BREAK_CYCLE = "Break the cycle (with weakref, say), or release them when their work is done."

_CLEAR_CACHES = "Call pyopencl.tools.clear_first_arg_caches()"
_COPY = "Copy the slice with .copy(), since a slice keeps the whole."
_UNMAP = "Unmap with array.base.release(), and drop the array."


def diagnose(
    member: Record, size: int, path: Sequence[Any], holder: Any, root_kind: RootKind, is_chain: bool
) -> tuple[str, str]:
    """Return the problem and the remedy. `path` leads through `holder` to a typical member."""
    if root_kind is RootKind.CACHE:
        more = ", or make one context and reuse it" * (member.kind is records.CONTEXT)
        return "piling up in pyopencl's kernel caches", f"{_CLEAR_CACHES}{more}."
    if root_kind is RootKind.OUTPUT:
        return "kept only by IPython's output cache", _of_output(path[0])
    if root_kind is RootKind.TRACEBACK:
        return "kept only by the last traceback", (
            "IPython keeps the last error, with its functions' variables, for %debug. "
            "Replace it with one that holds nothing: run 1/0 in a cell, and then gc.collect()."
        )
    below = path[next((at for at, obj in enumerate(path) if obj is holder), 0) :]
    if any(is_a(obj, (TracebackType, FrameType)) for obj in below):
        return "kept by tracebacks", (
            "Drop the traceback, which keeps its functions' variables: "
            "keep str(error), or error.with_traceback(None)."
        )
    if member.kind is records.EVENT and size:
        problem = f"{'finished, but ' * (not is_running(path[-1]))}pinning host arrays"
        if any(map(api.is_array, below)):
            return problem, "Call finish() on the Arrays that keep these events."
        return problem, "Call wait() on them, which frees the arrays, or keep only timings."
    return _of_views(member, size, below) or (PILING_UP, _of_container(path, holder, is_chain))


def _of_output(root: object) -> str:
    if root is attribute(ipython_shell(), "user_ns_hidden"):
        return (
            "IPython has the last three outputs there even after %reset -f out. "
            "Drop them with %xdel -n _, and the same for __ and ___."
        )
    return (
        "Drop output N with %xdel _N, or all but the last three with %reset -f out. "
        "A semicolon at the end of a cell keeps its value out of the cache."
    )


def _of_views(member: Record, size: int, below: Sequence[Any]) -> tuple[str, str] | None:
    state = "kept" if member.owners and member() is not None else "released or dropped, but kept"
    is_slice = any(0 < 2 * _bytes_shown(obj) <= size for obj in below)
    if any(is_a(obj, MemoryMap) for obj in below):
        if is_slice:
            return (
                f"{state} by slices of their maps",
                f"{_COPY} Then unmap with array.base.release().",
            )
        return (f"{state} by their maps" if size else "never unmapped"), _UNMAP
    if is_slice:
        return f"{state} by slices", _COPY
    if any(is_a(obj, Buffer) and obj is not member() and obj._mb_size() < size for obj in below):
        return f"{state} by sub-buffers", (
            "Copy the part into a buffer of its own, since a sub-buffer keeps its whole parent."
        )
    if state != "kept":
        return f"{state} by views", "Drop the views too, or keep copies instead."
    return None


def _bytes_shown(obj: object) -> int:
    if is_a(obj, np.ndarray) and vars(np.ndarray)["dtype"].__get__(obj) != np.dtype(object):
        return int(vars(np.ndarray)["nbytes"].__get__(obj))
    size = attribute(obj, "nbytes") if api.is_array(obj) else 0
    return int(size) if isinstance(size, int | np.integer) else 0


def _of_container(path: Sequence[Any], holder: object, is_chain: bool) -> str:
    if is_chain:
        return "Cut the chain: each link keeps all the earlier ones."
    if any(type(obj) is LruCache for obj in path):
        return "Bound the cache, as with lru_cache(maxsize=...), or call its cache_clear()."
    if is_a(holder, dict):
        return "Bound the cache, or remove the entries that will not be needed again."
    return "Keep fewer of them, or release those that are no longer needed."
