"""Cross the boundary: check and unwrap going in, wrap coming out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..registry import accounting, lifecycle
from ..registry.journal import journal
from ..registry.timelines import Timeline
from . import errors
from .callers import as_caller
from .errors import in_forked_child
from .refused import on_error
from .wrapper import (
    NO_LISTS,
    InfoGetter,
    Lists,
    Wrapper,
    class_of,
    look_up,
    native_of,
    refuse,
    to_wrapper,
)

T = TypeVar("T")

# Types that are never handles, and so cross unchanged.
PLAIN = frozenset({int, bool, float, str, bytes, type(None), tuple, list, np.ndarray})

_PAIRED = ("properties", "headers")  # lists whose items are (key, object) pairs


class Call:
    """The objects of one native call, held for as long as it runs.

    Another thread may release any of them meanwhile, so nothing is read from a wrapper twice.
    """

    __slots__ = ("keep_alives", "may_warn", "natives", "operands", "operation", "timeline")

    def __init__(self, operation: str, timeline: Timeline | None = None) -> None:
        if in_forked_child:
            raise errors.forked(operation)
        if journal:
            accounting.catch_up()
        self.operation = operation
        self.timeline = timeline  # of the queue, if the call is a command
        self.operands: list[Wrapper] = []
        self.natives: list[object] = []
        self.keep_alives: list[object] = []
        self.may_warn = False

    def take(self, arg: object, role: str = "") -> Any:
        """Return what pyopencl's compiled layer is to see in place of `arg`."""
        if not isinstance(arg, Wrapper):
            if type(arg) in PLAIN or class_of(arg) is None:
                return arg
            return self.take(to_wrapper(arg, self.operation))
        # The keep-alive is read first. A release takes it away last, so it cannot be missed.
        keep_alive = getattr(arg, "_mb_keep_alive", None)
        if keep_alive is not None:
            arg._mb_prepare(self.timeline)
            self.keep_alives.append(keep_alive)
        native = getattr(arg, "_mb_native", None)
        if native is None:
            refuse(arg, self.operation, role)
        if arg._mb_has_ended:
            self.may_warn = True
        self.operands.append(arg)
        self.natives.append(native)
        return native

    def take_each(self, items: object, paired: bool = False) -> object:
        if type(items) is not list and not _is_iterable(items):
            return self.take(items)  # pyopencl raises its own error
        each: Iterable[object] = items  # type: ignore[assignment]
        if paired:
            return [tuple(map(self.take, x)) if isinstance(x, tuple) else x for x in each]
        return [self.take(item) for item in each]

    def cross(
        self, args: Sequence[object], kwargs: dict[str, Any], lists: Lists = NO_LISTS
    ) -> list[Any]:
        """Return the native form of `args`, and change `kwargs` to match."""
        crossed = list(args)
        for position, arg in enumerate(args):
            if type(arg) not in PLAIN:
                crossed[position] = self.take(arg)
        for name, value in kwargs.items():
            if type(value) not in PLAIN:
                kwargs[name] = self.take(value)
        for name, position in lists.items():
            if position < len(crossed):
                if crossed[position] is not None:
                    crossed[position] = self.take_each(crossed[position], name in _PAIRED)
            elif kwargs.get(name) is not None:
                kwargs[name] = self.take_each(kwargs[name], name in _PAIRED)
        return crossed

    def run(
        self, function: Callable[..., T], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> T:
        try:
            if self.may_warn:
                return as_caller(function, args, kwargs)
            return function(*args, **kwargs)
        except Exception as error:
            on_error(error, self.operation, partial(self.as_given, args, kwargs))
            raise

    def as_given(
        self, args: Sequence[object], kwargs: Mapping[str, object], names: Sequence[str] = ()
    ) -> dict[Any, Any]:
        """Undo `cross`. Positional arguments come under their `names`, or else their positions."""
        wrappers = dict(zip(map(id, self.natives), self.operands, strict=True))
        given: dict[Any, Any] = dict(zip(names or range(len(args)), args, strict=False))
        given.update(kwargs)
        return {
            name: [wrappers.get(id(x), x) for x in v] if type(v) is list else wrappers.get(id(v), v)
            for name, v in given.items()
        }

    def invoke(
        self,
        function: Callable[..., T],
        args: Sequence[object],
        kwargs: dict[str, object],
        lists: Lists = NO_LISTS,
    ) -> T:
        return self.run(function, self.cross(args, kwargs, lists), kwargs)


def _is_iterable(items: object) -> bool:
    if isinstance(items, str | bytes | Wrapper) or class_of(items) is not None:
        return False
    return hasattr(type(items), "__iter__") or hasattr(type(items), "__getitem__")


def wrap_result(value: object) -> Any:
    """Replace the native objects in the result of a query by their wrappers."""
    if type(value) is list or type(value) is tuple:
        return type(value)([wrap_result(item) for item in value])
    cls = None if type(value) in PLAIN else class_of(value)
    return value if cls is None else look_up(cls, value)


def argument(args: Sequence[object], kwargs: Mapping[str, object], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def as_size(size: object) -> int:
    """Return a size as an int. One that is not valid is left for pyopencl to refuse."""
    return int(size) if isinstance(size, int | np.integer) else 0


def wrap_callable(
    function: Callable[..., T],
    operation: str,
    lists: Lists = NO_LISTS,
    result: Callable[[T], object] = wrap_result,
) -> Callable[..., object]:
    """Return a checked form of a native function or method that enqueues nothing."""

    def wrapped(*args: object, **kwargs: object) -> object:
        return result(Call(operation).invoke(function, args, kwargs, lists))

    vars(wrapped)["_mb_lists"] = lists
    return wrapped


def constructor(cls: type, lists: Lists = NO_LISTS) -> Callable[..., None]:
    """Return an ``__init__`` that creates the native object and adopts it."""

    def __init__(self: Wrapper, *args: object, **kwargs: object) -> None:
        self._mb_attach(Call(cls.__name__).invoke(cls, args, kwargs, lists), True)
        lifecycle.adopt(self)

    return __init__


def info_getter(get_info: InfoGetter, param: int, operation: str) -> Callable[[Any], Any]:
    """Return the getter of an info attribute, for a wrapper or a native object alike."""

    def getter(self: Wrapper) -> object:
        native = getattr(self, "_mb_native", None)
        value = get_info(native_of(self, operation) if native is None else native, param)
        return value if type(value) is int else wrap_result(value)

    vars(getter)["_mb_takes_natives"] = True
    return getter
