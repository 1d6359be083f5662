"""The general way across the boundary: unwrap and check going in, wrap coming out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ..registry import errors, process, usage
from ..registry.lanes import Stamp
from ..registry.records import Handle, Record, clock
from ..registry.storage import Storage
from . import relations
from .callers import as_caller
from .native import raw
from .wrapper import class_of, look_up, native_of, to_wrapper

# Types that can be seen at a glance to be no handle.
PLAIN = frozenset({int, bool, float, str, bytes, type(None), tuple, list, np.ndarray})

# Parameters that hold several objects: name, then position. Each may be any iterable.
Lists = Mapping[str, int]
NO_LISTS: Lists = {}
_PAIRED = ("properties", "headers")  # their items are (key, object) pairs

_ErrorRecord = raw._ErrorRecord.cls


class Call:
    """The objects of one native call, held for as long as it runs."""

    __slots__ = (
        "fences", "held", "may_warn", "operands", "operation", "queue", "storages", "unguarded",
    )  # fmt: skip

    def __init__(self, operation: str, queue: Any = None) -> None:
        """With a `queue` the call is a command, and the memory it takes is stamped."""
        if process.forked:
            raise errors.forked(operation)
        self.operation = operation
        self.operands: list[Any] = []
        self.held: list[object] = []
        self.storages: list[Storage] = []
        self.unguarded: list[Record] = []  # memory that the driver keeps safe by itself
        self.fences: list[Any] = []  # native events that the command has to wait for as well
        self.may_warn = False
        self.queue = None
        if queue is not None:
            queue = to_wrapper(queue, operation)
            if hasattr(type(queue), "_mb_lane"):
                self.queue = (queue, native_of(queue, operation))

    def take(self, arg: Any, role: str = "") -> Any:
        """Return what pyopencl's compiled layer is to see in place of `arg`."""
        if type(arg) in PLAIN:
            return arg
        if not isinstance(arg, Handle):
            arg = to_wrapper(arg, self.operation)
            if not isinstance(arg, Handle):
                return arg
        # The Storage is read first. A release takes it away last, so it cannot be missed.
        storage = getattr(arg, "_mb_storage", None)
        if storage is not None and self.queue is not None:
            arg._mb_claim(self.queue[0]._mb_lane)  # type: ignore[attr-defined]
            storage = arg._mb_storage
        native = native_of(arg, self.operation, role)
        self.operands.append(arg)
        self.held.append(native)
        if storage is not None:
            self.use(storage)
        elif arg._mb_type.kind.is_memory:  # type: ignore[attr-defined]
            self.unguarded.append(arg._mb_record)
        elif getattr(arg, "_mb_open", native) is None:
            self.may_warn = True  # a queue whose `with` block has ended
        return native

    def use(self, storage: Storage) -> None:
        self.storages.append(storage)
        if self.queue is not None:
            lane = self.queue[0]._mb_lane
            storage.begin(lane)
            if storage.earlier is not None and storage.conflicts_with(lane):
                fence = storage.earlier[0].cover(storage.earlier[1])
                if fence is not None:
                    self.fences.append(fence.native)

    def take_bound(self, record: Record, role: str) -> None:
        """Check and hold an object that a kernel or descriptor names without keeping it alive."""
        wrapper = record()
        if wrapper is not None:
            self.take(wrapper, role)
            return
        for survivor in record.survivors if record.owners else ():
            storage = survivor()
            if storage is not None:
                self.use(storage)
                return
        raise errors.use_after_release(record, self.operation, role)

    def take_each(self, items: Any, paired: bool = False) -> Any:
        if isinstance(items, str | bytes | Handle):
            return items
        try:
            iterator: Iterable[Any] = iter(items)
        except TypeError:
            return items  # pyopencl has its own complaint
        if paired:
            return [tuple(map(self.take, x)) if isinstance(x, tuple) else x for x in iterator]
        return [self.take(item) for item in iterator]

    def cross(self, args: Sequence[Any], kwargs: dict[str, Any], lists: Lists) -> list[Any]:
        """Return the native form of `args`, and change `kwargs` to match."""
        crossed = [arg if type(arg) in PLAIN else self.take(arg) for arg in args]
        for name, value in kwargs.items():
            kwargs[name] = self.take(value)
        for name, position in lists.items():
            if position < len(crossed):
                if crossed[position] is not None:
                    crossed[position] = self.take_each(crossed[position], name in _PAIRED)
            elif kwargs.get(name) is not None:
                kwargs[name] = self.take_each(kwargs[name], name in _PAIRED)
        return crossed

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            if self.may_warn:
                return as_caller(function, args, kwargs)
            return function(*args, **kwargs)
        except cl.Error as error:
            self._explain(error)
            raise

    def invoke(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], lists: Lists = NO_LISTS
    ) -> Any:
        return self.run(function, self.cross(args, kwargs, lists), kwargs)

    def stamp(self) -> Stamp:
        """Note that the command has been enqueued."""
        assert self.queue is not None
        queue, native = self.queue
        stamp = queue._mb_lane, next(clock)
        for record in self.unguarded:
            record.stamp = stamp
        if self.storages:
            queue._mb_guard(self.storages, stamp, native)
        return stamp

    def _explain(self, error: Exception) -> None:
        what = error.args[0] if error.args else None
        if not isinstance(what, _ErrorRecord):
            return
        if what.code() == cl.status_code.INVALID_CONTEXT:
            extra = "these objects belong to these contexts:" + relations.by_context(self.operands)
        elif what.is_out_of_memory():
            extra = "memory that membrane knows of:" + usage.summary()
        else:
            return
        text = "; ".join(filter(None, [what.what(), extra]))
        error.args = (_ErrorRecord(what.routine(), what.code(), text),)


def wrap_result(value: Any) -> Any:
    """Replace the native objects in the result of a query by their wrappers."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([wrap_result(item) for item in value])
    cls = None if kind in PLAIN else class_of(value)
    return value if cls is None else look_up(cls, value)


def argument(args: Sequence[Any], kwargs: Mapping[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def guard(
    function: Any,
    operation: str,
    lists: Lists = NO_LISTS,
    result: Callable[[Any], Any] = wrap_result,
) -> Any:
    """Return a checked form of a native function or method that enqueues nothing."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        return result(Call(operation).invoke(function, args, kwargs, lists))

    guarded._mb_lists = lists  # type: ignore[attr-defined]
    return guarded
