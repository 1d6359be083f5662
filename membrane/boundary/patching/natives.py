"""Lead the native classes back to the wrappers, for native objects that the user holds."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from .. import errors
from ..callers import is_ours
from ..crossing import Call
from ..driver import is_compiled
from ..wrapper import (
    Lists,
    Pairing,
    Wrapper,
    native_state_of,
    released_record,
    to_wrapper,
)

Method = Callable[..., object]


def patches(pairing: Pairing, changed: Mapping[str, object]) -> dict[str, object]:
    """Return what to set on a native class, given the members in which its wrapper differs."""
    native = pairing.native
    found = {
        name: _lead_back(ours, f"{native.__name__}.{name}")
        for name, ours in changed.items()
        if name != "__hash__"
    }
    if is_compiled(vars(native).get("__init__")):
        found["__init__"] = _init(native, pairing.lists.get("__init__", {}))
    if pairing.releasable:
        found["__repr__"] = _repr(native.__repr__)
    return found


def _lead_back(ours: Any, operation: str) -> object:
    """Make a member of the native class do what the wrapper's does."""
    if isinstance(ours, property):
        getter: Any = ours.fget
        if not hasattr(getter, "_mb_takes_natives"):
            getter = _through_wrapper(getter, operation)
        return property(getter, doc=ours.__doc__)
    if operation.endswith(".release"):
        return _release(ours)
    if operation.endswith(".__eq__") or isinstance(ours, staticmethod):
        return ours
    return _through_wrapper(ours, operation)


def _through_wrapper(function: Method, operation: str) -> Method:
    def method(self: object, *args: object, **kwargs: object) -> object:
        return function(to_wrapper(self, operation), *args, **kwargs)

    method.__doc__, method.__name__ = function.__doc__, operation.rpartition(".")[2]
    return method


def release_native(native: object, release: Callable[[Wrapper], object]) -> object:
    """Release through the user's own native object, and mark that as released too."""
    record = released_record(native)
    if record is not None:
        raise errors.double_release(record)
    wrapper = to_wrapper(native, "release")
    wrapper._mb_lend(native)
    result = release(wrapper)
    state = native_state_of(native)
    if wrapper._mb_native is None and state is not None:
        state.released = wrapper._mb_record
    return result


def _release(function: Method) -> Method:
    def release(self: object, *args: object, **kwargs: object) -> object:
        if isinstance(self, Wrapper):
            return function(self, *args, **kwargs)
        return release_native(self, lambda wrapper: function(wrapper, *args, **kwargs))

    release.__doc__ = function.__doc__
    return release


def _init(native: type, lists: Lists) -> Method:
    init = vars(native)["__init__"]

    def __init__(self: object, *args: object, **kwargs: object) -> None:
        if is_ours(sys._getframe(1)):  # older nanobind comes here even for a direct call
            init(self, *args, **kwargs)
            return
        call = Call(native.__name__)
        call.may_warn = True
        call.run(init, [self, *call.cross(args, kwargs, lists)], kwargs)

    __init__.__doc__ = init.__doc__
    return __init__


def _repr(function: Method) -> Method:
    def __repr__(self: object) -> object:
        record = released_record(self)
        if record is not None:
            return record.describe()
        return object.__repr__(self) if errors.in_forked_child else function(self)

    return __repr__
