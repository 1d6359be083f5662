"""What all wrappers share: identity, printing, and how they are made or found."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

from ..registry import lifecycle
from ..registry.allocations import Allocation
from ..registry.records import Kind, Record
from ..registry.timelines import Stamp, Timeline
from . import driver, errors

W = TypeVar("W", bound="Wrapper")
C = TypeVar("C", bound="type[Wrapper]")

new = object.__new__

# Parameters that hold several objects: name, then position. Each may be any iterable.
Lists = Mapping[str, int]
NO_LISTS: Lists = {}


class NativeState:
    """What is known of a native object that the user holds. It lies in that object's dict."""

    released: Record | None = None
    allocation: Allocation | None = None  # shared by the wrappers that it gets, one after another


def native_state_of(native: object) -> NativeState | None:
    return getattr(native, "_mb_native_state", None)


def released_record(native: object) -> Record | None:
    state = native_state_of(native)
    return None if state is None else state.released


def _state_if_unreleased(ref: weakref.ref[NativeState]) -> NativeState | None:
    state = ref()
    return None if state is None or state.released is not None else state


class Wrapper:
    """The one Python object of an OpenCL object. It holds the native object until it is released.

    The prefix keeps these names apart from those that libraries put on pyopencl's objects.
    """

    __slots__ = ("__dict__", "__weakref__", "_mb_native", "_mb_record")

    _mb_type: ClassVar[type[Record]]

    _mb_native: object
    _mb_record: Record
    _mb_keep_alive: object = None  # what unfinished work needs, if the driver does not see to that
    _mb_binding: Any = None  # what kernels remember it by, once it has been an argument
    _mb_timeline: Timeline | None = None  # of a queue
    _mb_has_ended = False  # a queue whose `with` block is over: using it makes pyopencl warn

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(f"{type(self).__module__}.{type(self).__name__}: no constructor defined!")

    def __getstate__(self) -> NoReturn:
        # Stops copy and pickle, as for a native object. A copy would be a second wrapper.
        raise TypeError(f"cannot pickle '{type(self).__module__}.{type(self).__name__}' object")

    def __repr__(self) -> str:
        record = self._mb_described()
        return object.__repr__(self) if record is None else record.describe()

    def __str__(self) -> str:
        if type(self).__repr__ is not Wrapper.__repr__:  # a subclass has its own
            return repr(self)
        record = self._mb_described()
        return object.__repr__(self) if record is None else record.brief()

    def _mb_described(self) -> Record | None:
        return getattr(self, "_mb_record", None)

    @staticmethod
    def _mb_address(native: Any, /) -> int:
        """Read the handle of a native object. One that has none is known by its identity."""
        return id(native)

    @classmethod
    def _mb_find(cls, address: int) -> Wrapper | None:
        found: Wrapper | None = cls._mb_type.kind.table.find(address)
        return found

    @classmethod
    def _mb_wrap(cls, native: object) -> Wrapper:
        """Return the wrapper of a native object that the user holds."""
        return look_up(cls, native, borrowed=True)

    @classmethod
    def _mb_of_command(cls, native: Any, stamp: Stamp, blocks: bool) -> Wrapper:
        """Adopt the event of a command."""
        raise NotImplementedError

    def _mb_attach(self, native: Any, created: bool) -> None:
        """Take `native`, and read what will be needed of it later. Subclasses add to this."""
        self._mb_record = lifecycle.new_record(self._mb_type, self, self._mb_address(native))
        self._mb_native = native

    def _mb_borrow(self, native: Any) -> None:
        """Note that the native object just attached is also in the user's hands."""
        if hasattr(native, "__dict__"):
            self.__dict__ = native.__dict__
            for key in [key for key in vars(self).copy() if key.startswith("_info_cache_")]:
                self.__dict__.pop(key, None)
        self._mb_lend(native)

    def _mb_lend(self, native: object) -> None:
        """Note that the user has the native object, which can then outlive this wrapper."""
        if hasattr(native, "__dict__"):
            state = vars(native).setdefault("_mb_native_state", NativeState())
            record = self._mb_record
            state.allocation = state.allocation or record.allocation
            record.survivor = partial(_state_if_unreleased, weakref.ref(state))

    def _mb_expose(self) -> None:
        """Note that the address is about to be known outside membrane."""

    def _mb_prepare(self, timeline: Timeline | None) -> None:
        """Get memory with a keep-alive ready for a command on `timeline`, or on any if None."""

    def _mb_offset(self) -> int:
        """Return where in its allocation this memory starts."""
        return self._mb_record.offset

    def _mb_size(self) -> int:
        return self._mb_record.size

    def _mb_host(self) -> object:
        """Return the plain host array that this only tags, if it does."""
        return None

    def _mb_precede(self, timeline: Timeline) -> None:
        """Note that a command on `timeline` is to wait for this event."""

    def _mb_detach(self) -> object:
        native = self._mb_native
        if self._mb_record.survivor is not None:
            self._mb_mark_released(native)
        self._mb_native = None
        return native

    def _mb_mark_released(self, native: object) -> bool:
        """Mark the native object as released too, if the user had it before this wrapper."""
        state = native_state_of(native)
        if state is None or native.__dict__ is not self.__dict__:
            return False
        state.released = self._mb_record
        return True

    def _mb_release(self) -> None:
        if not lifecycle.release(self):
            raise errors.double_release(self._mb_record)

    def _mb_driver_count(self) -> int:
        return int(self.reference_count)  # type: ignore[attr-defined]

    def _mb_check_releasable(self, operation: str) -> None:
        """Raise if this is something that has no reference to give up."""


class WrapperType(type):
    """Makes native objects, and subclasses from before the import, count as instances."""

    _mb_native_class: type | tuple[()] = ()

    def __init__(cls, *args: Any, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        cls._mb_native_class = ()  # a native Buffer is no instance of a user's subclass

    def __instancecheck__(cls, obj: object) -> bool:
        if type(type(obj)) is WrapperType:
            return cls in type(obj).__mro__
        return isinstance(obj, cls._mb_native_class) or type.__instancecheck__(cls, obj)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(cls, other) or issubclass(other, cls._mb_native_class)

    def __setattr__(cls, name: str, value: object) -> None:
        # What a library adds to pyopencl's class has to reach objects from before the import too.
        if cls._mb_native_class and not hasattr(cls, name):
            setattr(cls._mb_native_class, name, value)
        super().__setattr__(name, value)


InfoGetter = Callable[[Any, Any], object]


class Pairing(NamedTuple):
    """A wrapper class, and what `patching.mirror` needs to complete it from its native class."""

    cls: type[Wrapper]
    native: type
    info: tuple[InfoGetter, type] | None  # the getter and the constants behind info attributes
    lists: Mapping[str, Lists]  # by method
    releasable: bool


pairings: list[Pairing] = []
classes: dict[type, type[Wrapper]] = {}  # the wrapper class of each native class


def wraps_native(
    native: type,
    *,
    info: tuple[InfoGetter, type] | None = None,
    lists: Mapping[str, Lists] | None = None,
    releasable: bool = False,
) -> Callable[[C], C]:
    def register(cls: C) -> C:
        pairings.append(Pairing(cls, native, info, lists or {}, releasable))
        classes[native] = cls
        if "int_ptr" in vars(native):
            type.__setattr__(cls, "_mb_address", staticmethod(driver.address_getter(native)))
        return cls

    return register


def record_type(title: str, kind: Kind, base: type = Record) -> Any:
    """Return a subclass of `base`, since a class holds these two facts at no cost per record."""
    return type(f"{title}Record", (base,), {"__slots__": (), "title": title, "kind": kind})


def class_of(native: object) -> type[Wrapper] | None:
    """Return the wrapper class for a native object, or None for anything else."""
    for cls in type(native).__mro__:
        if cls in classes:
            return classes[cls]
    return None


def create(cls: type[W], native: object) -> W:
    """Wrap an object that has just been created."""
    wrapper = new(cls)
    wrapper._mb_attach(native, True)
    lifecycle.adopt(wrapper)
    return wrapper


def look_up(cls: type[W], native: object, borrowed: bool = False) -> W:
    """Return the one wrapper of an object that existed already."""
    found: W | None = cls._mb_find(cls._mb_address(native))  # type: ignore[assignment]
    if found is None:
        wrapper = new(cls)
        wrapper._mb_attach(native, False)
        if borrowed:
            wrapper._mb_borrow(native)
        return lifecycle.offer(wrapper)
    if borrowed and found._mb_native is not native:
        for key, value in getattr(native, "__dict__", {}).copy().items():
            if not key.startswith(("_mb_", "_info_cache_")):
                vars(found).setdefault(key, value)
    return found


def check_unreleased(native: object, operation: str) -> None:
    """Raise if the user's own native object may no longer be used."""
    if errors.in_forked_child:
        raise errors.forked(operation)
    record = released_record(native)
    if record is not None:
        raise errors.use_after_release(record, operation)


def to_wrapper(obj: object, operation: str) -> Any:
    """Return the wrapper of a native object from the user, and anything else as it is."""
    cls = None if isinstance(obj, Wrapper) else class_of(obj)
    if cls is None:
        return obj
    check_unreleased(obj, operation)
    return cls._mb_wrap(obj)


def refuse(wrapper: Wrapper, operation: str, role: str = "") -> NoReturn:
    """Raise the error for a wrapper that has no native object."""
    if hasattr(wrapper, "_mb_native"):
        raise errors.use_after_release(wrapper._mb_record, operation, role)
    raise TypeError(
        f"{operation}: this {type(wrapper).__name__} was never initialized; "
        "does its __init__ call super().__init__()?"
    )


def native_of(obj: object, operation: str) -> Any:
    """Return the native object to hand to pyopencl, or raise if it was released."""
    if not isinstance(obj, Wrapper):
        check_unreleased(obj, operation)
        return obj
    native = getattr(obj, "_mb_native", None)
    if native is None:
        refuse(obj, operation)
    return native
