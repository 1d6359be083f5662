"""Give a wrapper class the members of its native class, and lead the native class back to it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar

from ..registry import errors, lifecycle, process
from ..registry.records import DEVICE, PLATFORM, POOLED_BUFFER, Handle
from .callers import is_ours
from .crossing import NO_LISTS, Call, Lists, guard, wrap_result
from .native import Original, is_compiled
from .wrapper import (
    Wrapper,
    address_hash,
    classes,
    equals,
    look_up,
    native_of,
    to_wrapper,
)

C = TypeVar("C", bound=type[Wrapper])

_NOT_COPIED = {"__dict__", "__weakref__", "__new__", "__init__", "__repr__", "__module__"}
_RELEASING = ("release", "__enter__", "__exit__")

# What installation sets on the native classes: class, name, value.
native_patches: list[tuple[type, str, Any]] = []


def mirror(
    original: Original,
    *,
    info: tuple[Any, type] | None = None,
    lists: dict[str, Lists] | None = None,
    releasable: bool = False,
) -> Callable[[C], C]:
    """Complete a wrapper class with every member of `original` that it does not define itself.

    `info` is the native getter and the constants behind the class's info attributes, and `lists`
    names the parameters of each method that hold several objects.
    """

    def complete(cls: C) -> C:
        queries = _info_properties(original, *info) if info else {}
        members = dict(original.members)
        if releasable:
            members |= {name: None for name in _RELEASING if name not in members}
        for name, member in members.items():
            if name in _NOT_COPIED or name == "__doc__":
                continue
            ours = vars(cls).get(name) or queries.get(name)
            if ours is None:
                ours = _counterpart(cls, original, name, member, (lists or {}).get(name, {}))
            setattr(cls, name, ours)
            if ours is not member:
                _copy_docs(member, ours, original, name)
                _lead_back(cls, original, name, ours)
        if "__init__" in vars(cls):
            _copy_docs(original.members.get("__init__"), cls.__init__, original, "__init__")
        if is_compiled(original.members.get("__init__")):
            _patch(original, "__init__", _native_init(original, (lists or {}).get("__init__", {})))
        if releasable:
            _patch(original, "__repr__", _native_repr(original.cls.__repr__))
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(cls, name, getattr(original.cls, name))
        cls._mb_original = original
        cls._mb_twin = original.cls
        classes[original.cls] = cls
        return cls

    return complete


def _counterpart(
    cls: type[Wrapper], original: Original, name: str, member: Any, lists: Lists
) -> Any:
    operation = f"{original.title}.{name}"
    if name == "release" or (name in _RELEASING and member is None):
        return _releasing(operation)[name]
    if name == "__eq__":
        return _copy(equals)
    if name == "__hash__":
        return _copy(address_hash)
    if name == "int_ptr":
        return _int_ptr(operation)
    if name == "from_int_ptr":
        return staticmethod(_from_int_ptr(cls, member, operation))
    if is_compiled(member):
        guarded = guard(member, operation, lists)
        return guarded if type(member).__name__ == "nb_method" else staticmethod(guarded)
    if isinstance(member, property) and is_compiled(member.fget):
        return property(guard(member.fget, operation))
    return member  # Python code, pyopencl's or a library's, works on wrappers as it is


def _copy(function: Any) -> Any:
    return FunctionType(function.__code__, function.__globals__)


def _copy_docs(source: Any, target: Any, original: Original, name: str) -> None:
    if source is None:
        return
    target = getattr(target, "__func__", target)
    with suppress(AttributeError):
        target.__doc__ = source.__doc__
    if isinstance(target, FunctionType):
        target.__name__ = getattr(source, "__name__", name)
        target.__qualname__ = f"{original.title}.{name}"
        target.__module__ = original.cls.__module__


def _info_properties(original: Original, get_info: Any, constants: type) -> dict[str, property]:
    return {
        name.lower(): property(info_getter(get_info, param, f"{original.title}.{name.lower()}"))
        for name, param in vars(constants).items()
        if name.isupper() and not name.startswith("_")
    }


def info_getter(get_info: Any, param: int, operation: str) -> Callable[[Any], Any]:
    def checked(self: Any) -> Any:
        return wrap_result(get_info(native_of(self, operation), param))

    def getter(self: Any) -> Any:
        try:
            value = get_info(self._mb_native, param)
        except (TypeError, AttributeError):  # released, or never initialized
            pass
        else:
            return value if type(value) is int else wrap_result(value)
        return checked(self)

    getter._mb_for_native = checked  # type: ignore[attr-defined]
    return getter


def _int_ptr(operation: str) -> property:
    def int_ptr(self: Wrapper) -> int:
        native_of(self, operation)
        self._mb_expose()
        return self._mb_record.address

    return property(int_ptr)


def _releasing(operation: str) -> dict[str, Any]:
    def release(self: Wrapper) -> None:
        """Give up this object's reference in the driver now. Any later use raises."""
        self._mb_check_releasable(operation)
        lifecycle.release(self)

    def __enter__(self: Wrapper) -> Wrapper:
        self._mb_check_releasable(operation)
        native_of(self, operation)
        return self

    def __exit__(self: Wrapper, *exc_info: object) -> None:
        lifecycle.release_if_live(self)

    return {"release": release, "__enter__": __enter__, "__exit__": __exit__}


def _from_int_ptr(cls: type[Wrapper], function: Any, operation: str) -> Any:
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> Any:
        call = Call(operation)
        known = isinstance(int_ptr_value, int) and not retain
        if known and cls._mb_type.kind not in (PLATFORM, DEVICE):
            found = cls._mb_find(int_ptr_value), POOLED_BUFFER.table.find(int_ptr_value)
            owners = [wrapper for wrapper in found if wrapper is not None]
            if owners and owners[0]._mb_driver_count() <= len(owners):
                raise errors.make(
                    errors.OwnershipError,
                    operation,
                    f"retain=False hands over a reference, but the only one to {owners[-1]!r} "
                    "is its wrapper's. Use retain=True, or have the C code retain it first.",
                )
        # If a wrapper exists, dropping this native object gives the surplus reference back.
        native = call.run(function, (int_ptr_value, retain), {})
        wrapper = look_up(classes[type(native)], native)
        wrapper._mb_expose()
        wrapper._mb_record.aliased = True
        if wrapper._mb_native is native and retain:
            wrapper._mb_record.foreign = True
        return wrapper

    return from_int_ptr


def constructor(original: Original, lists: Lists = NO_LISTS) -> Any:
    """Return an ``__init__`` that creates the native object and adopts it."""

    def __init__(self: Wrapper, *args: Any, **kwargs: Any) -> None:
        self._mb_attach(Call(original.title).invoke(original.cls, args, kwargs, lists), True)
        lifecycle.adopt(self)

    __init__._mb_lists = lists  # type: ignore[attr-defined]
    return __init__


def _patch(original: Original, name: str, value: Any) -> None:
    if original.exists:
        native_patches.append((original.cls, name, value))


def _lead_back(cls: type[Wrapper], original: Original, name: str, ours: Any) -> None:
    """Make a member of the native class do what the wrapper's does."""
    if name == "__hash__":
        return
    operation = f"{original.title}.{name}"
    patch = ours
    if isinstance(ours, property) and not callable(ours):
        getter = getattr(ours.fget, "_mb_for_native", None)
        patch = property(getter or _through_wrapper(ours.fget, operation), doc=ours.__doc__)
    elif name == "release":
        patch = _native_release(ours, operation)
    elif name != "__eq__" and not isinstance(ours, staticmethod):
        patch = _through_wrapper(ours, operation)
    _patch(original, name, patch)


def _through_wrapper(function: Any, operation: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(to_wrapper(self, operation), *args, **kwargs)

    method.__doc__, method.__name__ = function.__doc__, operation.rpartition(".")[2]
    return method


def release_native(native: Any, release: Callable[[Any], Any]) -> Any:
    """Release through the user's own native object, and mark that as released too."""
    mark = getattr(native, "_mb_mark", None)
    if mark is not None and mark.released is not None:
        raise errors.double_release(mark.released)
    wrapper = to_wrapper(native, "release")
    wrapper._mb_lend(native)
    result = release(wrapper)
    if wrapper._mb_native is None and hasattr(native, "__dict__"):
        native._mb_mark.released = wrapper._mb_record
    return result


def _native_release(function: Any, operation: str) -> Any:
    def release(self: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, Handle):
            return function(self, *args, **kwargs)
        return release_native(self, lambda wrapper: function(wrapper, *args, **kwargs))

    release.__doc__ = function.__doc__
    return release


def _native_init(original: Original, lists: Lists) -> Any:
    init = original.members["__init__"]

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if is_ours(sys._getframe(1)):  # older nanobind comes here even for a direct call
            init(self, *args, **kwargs)
            return
        call = Call(original.title)
        call.may_warn = True
        call.run(init, [self, *call.cross(args, kwargs, lists)], kwargs)

    __init__.__doc__ = init.__doc__
    return __init__


def _native_repr(function: Any) -> Any:
    def __repr__(self: Any) -> Any:
        released = getattr(getattr(self, "_mb_mark", None), "released", None)
        if released is not None:
            return released.describe()
        return object.__repr__(self) if process.forked else function(self)

    return __repr__
