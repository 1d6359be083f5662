"""Host arrays: which allocation one lies in, and NumPy views of OpenCL memory."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...registry import allocations
from ...registry.allocations import Allocation
from ...registry.frames import ignoring
from ...registry.journal import Ref
from ..wrapper import Wrapper


class DeviceArrayBase:
    """The base of an array that shows a wrapper's memory, and keeps that valid."""

    def __init__(self, wrapper: Wrapper, parent_ref: object) -> None:
        self.wrapper, self.parent_ref = wrapper, parent_ref


def root_of(memory: object) -> object:
    """Return what owns the memory behind an array or a memoryview: perhaps a wrapper."""
    while True:
        base: object = None
        if isinstance(memory, np.ndarray):
            base = memory.base
        elif type(memory) is memoryview:
            base = memory.obj
        elif type(memory) is DeviceArrayBase:
            base = memory.wrapper
        if base is None:
            return memory
        memory = base


def allocation_of(memory: Any) -> Allocation | None:
    """Return what holding a host array keeps: a slice keeps its whole array."""
    if type(memory) is np.ndarray and memory.base is None:
        return allocations.of_host(id(memory), memory.nbytes)
    root: Any = root_of(memory)
    if isinstance(root, Wrapper):  # a map, or SVM
        return root._mb_record.allocation
    if isinstance(root, np.ndarray):
        return allocations.of_host(id(root), root.nbytes)
    try:
        size = memoryview(root).nbytes
    except TypeError:  # it offers only an array interface
        size = memory.nbytes
    return allocations.of_host(id(root), size)


HostPart = tuple[weakref.ref[object], int]  # the array that owns the memory, and an address in it


def part_of(memory: object) -> HostPart | None:
    """Identify an array, or a slice of one, without keeping it alive."""
    if not isinstance(memory, np.ndarray):
        return None
    owner = memory.base if isinstance(memory.base, np.ndarray) else memory
    return weakref.ref(owner), memory.__array_interface__["data"][0]


def bytes_of(memory: Any) -> NDArray[np.uint8] | None:
    """Return a flat view of a host array as it lies in memory, or None if it has gaps."""
    with ignoring(TypeError, ValueError, BufferError):
        if not isinstance(memory, np.ndarray):
            return np.frombuffer(memory, np.uint8)
        if memory.flags.forc:
            return np.asarray(memory).ravel("K").view(np.uint8)
    return None


def offset_of(memory: object) -> int:
    """Return where a host array starts in its allocation, or 0 if that is unknown."""
    root, outermost = root_of(memory), memory
    if root is memory:
        return 0
    while isinstance(outermost, np.ndarray) and isinstance(outermost.base, np.ndarray):
        outermost = outermost.base
    start = root._mb_offset() if isinstance(root, Wrapper) else 0
    part, whole = bytes_of(memory), bytes_of(outermost if isinstance(root, Wrapper) else root)
    if whole is None:
        whole = bytes_of(outermost)
    if part is not None and whole is not None:
        start += part.ctypes.data - whole.ctypes.data
    return start


class _ViewRef(Ref):
    __slots__ = ("keep_alive",)
    keep_alive: object


_view_refs: set[_ViewRef] = set()


def keep_alives_of(array: object) -> list[object]:
    """Return what `rebased` holds for as long as `array` lives."""
    return [ref.keep_alive for ref in weakref.getweakrefs(array) if type(ref) is _ViewRef]


# NumPy finds the description in an attribute of the base, which two threads must not set at once.
_describing = threading.RLock()


def rebased(array: NDArray[Any], base: object, keep_alive: object = None) -> NDArray[Any]:
    """Return a view of `array` whose base is `base`. It holds `keep_alive` while it lives."""
    interface = dict(array.__array_interface__)
    if array.dtype.kind == "V":
        interface["descr"] = array.dtype  # the list form loses alignment and padding
    attributes = vars(base)
    with _describing:
        earlier = attributes.get("__array_interface__")
        try:
            attributes["__array_interface__"] = interface
            view = np.asarray(base)
        finally:
            if earlier is None:
                attributes.pop("__array_interface__", None)
            else:
                attributes["__array_interface__"] = earlier
    if keep_alive is not None:
        view_ref = _ViewRef(view, _view_refs.discard)
        view_ref.keep_alive = keep_alive
        _view_refs.add(view_ref)
    return view
