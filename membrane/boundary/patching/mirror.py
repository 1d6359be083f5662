"""Make a wrapper class and its native class behave alike.

`complete` gives the wrapper class the members that it does not define itself. `patches` leads the
native class back to the wrappers, for native objects that the user holds.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from ...registry import lifecycle
from ...registry.records import DEVICE, PLATFORM, POOLED_BUFFER
from .. import errors
from ..callers import is_ours
from ..crossing import Call, info_getter, wrap_callable
from ..driver import is_compiled, typed
from ..wrapper import (
    Lists,
    Pairing,
    Wrapper,
    WrapperType,
    class_of,
    classes,
    look_up,
    native_of,
    native_state_of,
    released_record,
    to_wrapper,
)

_NOT_COPIED = {
    "__dict__",
    "__weakref__",
    "__new__",
    "__init__",
    "__repr__",
    "__module__",
    "__doc__",
}
_RELEASING = ("release", "__enter__", "__exit__")


def complete(pairing: Pairing) -> dict[str, object]:
    """Complete a wrapper class. Return its members that differ from the native class's."""
    cls, native, info, lists, releasable = pairing
    title, members = native.__name__, dict(vars(native))
    if releasable:
        members |= {name: None for name in _RELEASING if name not in members}
    queries = {
        name.lower(): property(info_getter(info[0], param, f"{title}.{name.lower()}"))
        for name, param in (vars(info[1]).items() if info else ())
        if info and name.isupper() and not name.startswith("_")
    }
    changed = {}
    for name, member in members.items():
        if name not in _NOT_COPIED:
            ours = _own(cls, name) or queries.get(name)
            if ours is None:
                ours = _counterpart(cls, f"{title}.{name}", member, lists.get(name, {}))
            setattr(cls, name, ours)
            if ours is not member:
                _copy_docs(member, ours, native, name)
                changed[name] = ours
    if "__init__" in vars(cls):
        _copy_docs(members.get("__init__"), cls.__init__, native, "__init__")
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(cls, name, getattr(native, name))
    typed(cls, WrapperType)._mb_native_class = native
    return changed


def _own(cls: type, name: str) -> object:
    """Return what the class defines, itself or in a base that stands for no native class."""
    for base in cls.__mro__:
        if base is Wrapper or (base is not cls and base in classes.values()):
            break
        member = vars(base).get(name)
        if member is not None:  # a copy, since each class gives it a docstring of its own
            return _copy(member) if base is not cls and type(member) is FunctionType else member
    return None


def _counterpart(cls: type[Wrapper], operation: str, member: Any, lists: Lists) -> object:
    name = operation.rpartition(".")[2]
    if name == "release" or (name in _RELEASING and member is None):
        return _releasing(cls, operation)[name]
    if name == "__eq__":
        return _copy(_equals)
    if name == "__hash__":
        return _copy(_address_hash)
    if name == "int_ptr":
        return _int_ptr(operation)
    if name == "from_int_ptr":
        return staticmethod(_from_int_ptr(cls, member, operation))
    if is_compiled(member):
        wrapped = wrap_callable(member, operation, lists)
        return wrapped if type(member).__name__ == "nb_method" else staticmethod(wrapped)
    if isinstance(member, property) and member.fget is not None and is_compiled(member.fget):
        return property(wrap_callable(member.fget, operation))
    return member  # Python code, pyopencl's or a library's, works on wrappers as it is


def _copy(function: Any) -> FunctionType:
    return FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )


def _copy_docs(source: object, target: object, native: type, name: str) -> None:
    if source is None:
        return
    target = getattr(target, "__func__", target)
    with suppress(AttributeError):
        target.__doc__ = source.__doc__
    if isinstance(target, FunctionType):
        target.__name__ = getattr(source, "__name__", name)
        target.__qualname__ = f"{native.__name__}.{name}"
        target.__module__ = native.__module__


def _equals(self: object, other: object) -> bool:
    """A released wrapper equals only itself. Live objects are equal if their handles are."""
    if self is other:
        return True
    mine = _live_address(self)
    return bool(mine) and mine == _live_address(other)


def _live_address(obj: object) -> int | None:
    if isinstance(obj, Wrapper):
        return obj._mb_record.key if getattr(obj, "_mb_native", None) is not None else None
    cls = class_of(obj)
    return None if cls is None or released_record(obj) is not None else cls._mb_address(obj)


def _address_hash(self: Wrapper) -> int:
    return self._mb_record.key or 0


def _int_ptr(operation: str) -> property:
    def int_ptr(self: Wrapper) -> int:
        native_of(self, operation)
        self._mb_expose()
        return self._mb_record.address

    return property(int_ptr)


def _releasing(cls: type[Wrapper], operation: str) -> dict[str, Callable[..., object]]:
    may_refuse = cls._mb_check_releasable is not Wrapper._mb_check_releasable

    def release(self: Wrapper) -> None:
        """Give up this object's reference in the driver now. Any later use raises."""
        if may_refuse:
            self._mb_check_releasable(operation)
        if not lifecycle.release(self):
            raise errors.double_release(self._mb_record)

    def __enter__(self: Wrapper) -> Wrapper:
        self._mb_check_releasable(operation)
        native_of(self, operation)
        return self

    def __exit__(self: Wrapper, *exc_info: object) -> None:
        self._mb_record.is_protected = True
        lifecycle.release(self)

    return {"release": release, "__enter__": __enter__, "__exit__": __exit__}


def _from_int_ptr(
    cls: type[Wrapper], function: Callable[[int, bool], object], operation: str
) -> Callable[[int, bool], Wrapper]:
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> Wrapper:
        call = Call(operation)
        if isinstance(int_ptr_value, int) and not retain:
            _check_there_is_a_reference_to_take(cls, int_ptr_value, operation)
        # If a wrapper exists, dropping this native object gives the surplus reference back.
        native = call.run(function, (int_ptr_value, retain), {})
        wanted = classes[type(native)]
        wrapper = look_up(wanted, native)
        if not isinstance(wrapper, wanted):
            _widen(wrapper, wanted, native)
        wrapper._mb_expose()
        wrapper._mb_record.aliased = True
        return wrapper

    return from_int_ptr


def _check_there_is_a_reference_to_take(cls: type[Wrapper], address: int, operation: str) -> None:
    if cls._mb_type.kind in (PLATFORM, DEVICE):
        return
    found = cls._mb_find(address), POOLED_BUFFER.table.find(address)
    owners = [wrapper for wrapper in found if wrapper is not None]
    if owners and owners[0]._mb_driver_count() <= len(owners):
        raise errors.make(
            errors.OwnershipError,
            operation,
            f"retain=False hands over a reference, but the only one to {owners[-1]!r} "
            "is its wrapper's. Use retain=True, or have the C code retain it first.",
        )


_widened: dict[tuple[type, type], type] = {}


def _widen(wrapper: Wrapper, wanted: type[Wrapper], native: object) -> None:
    """Make the wrapper of a GL object the Buffer or Image that pyopencl would have returned too."""
    cls = type(wrapper)
    members = {"__slots__": (), "__module__": cls.__module__, "__doc__": cls.__doc__}
    both = _widened.setdefault((cls, wanted), WrapperType(cls.__name__, (cls, wanted), members))
    # GL's own methods take any memory object, but those of `wanted` take no GL object.
    vars(native)["_mb_gl"] = wrapper._mb_native
    wrapper._mb_native, wrapper.__class__ = native, both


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
