"""What all wrappers share: identity, printing, and the ways they come to be."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

from ..registry import errors, lifecycle, process
from ..registry.records import Handle, Kind, Record
from ..registry.storage import Storage
from .native import Original

if TYPE_CHECKING:
    from ..registry.lanes import Lane

W = TypeVar("W", bound="Wrapper")
R = TypeVar("R", bound=Record)

new = object.__new__

classes: dict[type, type[Wrapper]] = {}  # the wrapper class of each native class


class WrapperType(type):
    """Makes native objects, and subclasses from before the import, count as instances."""

    _mb_twin: Any = ()

    def __init__(cls, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        cls._mb_twin = ()  # not inherited: a native Buffer is no instance of a user's subclass

    def __instancecheck__(cls, obj: object) -> bool:
        if type(type(obj)) is WrapperType:
            return cls in type(obj).__mro__
        return type.__instancecheck__(cls, obj) or isinstance(obj, cls._mb_twin)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(cls, other) or issubclass(other, cls._mb_twin)

    def __setattr__(cls, name: str, value: object) -> None:
        # What a library adds to pyopencl's class has to reach objects from before the import too.
        if cls._mb_twin and not hasattr(cls, name):
            setattr(cls._mb_twin, name, value)
        super().__setattr__(name, value)


class Mark:
    """Sits in the dict of a native object that the user holds, and lives as long as that."""

    released: Record | None = None
    borrowed: weakref.ref[Any] | None = None

    def __init__(self) -> None:
        self.uses = Storage()  # takes the stamps of launches while there is no wrapper


class Wrapper(Handle, metaclass=WrapperType):
    __slots__ = ("__dict__", "__weakref__", "_mb_native", "_mb_record")

    _mb_original: ClassVar[Original]
    _mb_type: ClassVar[type[Record]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"{type(self).__module__}.{type(self).__name__}: no constructor defined!")

    def __getstate__(self) -> NoReturn:
        # Stops copy and pickle, as for a native object. A copy would be a twin.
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

    @classmethod
    def _mb_address(cls, native: Any) -> int:
        return cls._mb_original.int_ptr(native)  # type: ignore[no-any-return]

    @classmethod
    def _mb_find(cls, address: int) -> Any:
        return cls._mb_type.kind.table.find(address)

    @classmethod
    def _mb_wrap(cls, native: Any) -> Any:
        """Return the wrapper of a native object that the user holds."""
        return look_up(cls, native, borrowed=True)

    def _mb_attach(self, native: Any, created: bool) -> None:
        """Take `native`, and read what will be needed of it later. Subclasses add to this."""
        lifecycle.prepare(self, native, self._mb_type, self._mb_address(native))

    def _mb_borrow(self, native: Any) -> None:
        """Note that the native object just attached is also in the user's hands."""
        if hasattr(native, "__dict__"):
            self.__dict__ = native.__dict__
            for key in [key for key in vars(self) if key.startswith("_info_cache_")]:
                del self.__dict__[key]
        self._mb_lend(native)

    def _mb_lend(self, native: Any) -> None:
        """Note that the user has the native object, which can then outlive this wrapper."""
        self._mb_expose()
        if hasattr(native, "__dict__"):
            mark = weakref.ref(vars(native).setdefault("_mb_mark", Mark()))

            def survivor() -> Storage | None:
                found = mark()
                return None if found is None or found.released else found.uses

            record = self._mb_record
            if not record.lent:
                record.lent = True
                record.survivors += (survivor,)

    def _mb_expose(self) -> None:
        """Note that the address is about to be known outside membrane."""

    def _mb_claim(self, lane: Lane) -> None:
        """Get ready for a command on `lane`. Called only on wrappers that have a Storage."""

    def _mb_detach(self) -> object:
        native = self._mb_native
        mark = getattr(native, "_mb_mark", None)
        if mark is not None and native.__dict__ is self.__dict__:  # it is borrowed, not just lent
            mark.released = self._mb_record
        return super()._mb_detach()

    def _mb_driver_count(self) -> Any:
        return self.reference_count  # type: ignore[attr-defined]

    def _mb_check_releasable(self, operation: str) -> None:
        """Raise if this is something that has no reference to give up."""


def record_type(title: str, kind: Kind, base: type[R] = Record) -> type[R]:  # type: ignore[assignment]
    return type(f"{title}Record", (base,), {"__slots__": (), "title": title, "kind": kind})


def class_of(native: object) -> type[Wrapper] | None:
    """Return the wrapper class for a native object, or None for anything else."""
    for cls in type(native).__mro__:
        if cls in classes:
            return classes[cls]
    return None


def create(cls: type[W], native: Any) -> W:
    """Wrap an object that has just been created."""
    wrapper = new(cls)
    wrapper._mb_attach(native, True)
    lifecycle.adopt(wrapper)
    return wrapper


def look_up(cls: type[Wrapper], native: Any, borrowed: bool = False) -> Any:
    """Return the canonical wrapper of an object that existed already."""
    found = cls._mb_find(cls._mb_address(native))
    if found is None:
        wrapper = new(cls)
        wrapper._mb_attach(native, False)
        if borrowed:
            wrapper._mb_borrow(native)
        return lifecycle.offer(wrapper)
    if borrowed and found._mb_native is not native:
        for key, value in getattr(native, "__dict__", {}).items():
            if not key.startswith(("_mb_", "_info_cache_")):
                vars(found).setdefault(key, value)
    return found


def check_unreleased(native: Any, operation: str) -> None:
    """Raise if the user's own native object may no longer be used."""
    if process.forked:
        raise errors.forked(operation)
    mark = getattr(native, "_mb_mark", None)
    if mark is not None and mark.released is not None:
        raise errors.use_after_release(mark.released, operation)


def to_wrapper(obj: Any, operation: str) -> Any:
    """Return the wrapper of a native object from the user, and anything else as it is."""
    cls = None if isinstance(obj, Handle) else class_of(obj)
    if cls is None:
        return obj
    check_unreleased(obj, operation)
    return cls._mb_wrap(obj)


def native_of(obj: Any, operation: str, role: str = "") -> Any:
    """Return the native object to hand to pyopencl, or raise if it was released."""
    if not isinstance(obj, Handle):
        check_unreleased(obj, operation)
        return obj
    try:
        native = obj._mb_native
    except AttributeError:
        raise TypeError(
            f"{operation}: this {type(obj).__name__} was never initialized; "
            "does its __init__ call super().__init__()?"
        ) from None
    if native is None:
        raise errors.use_after_release(obj._mb_record, operation, role)
    return native


def equals(self: Any, other: Any) -> bool:
    """A released wrapper equals only itself. Live objects are equal if their handles are."""
    if self is other:
        return True
    mine = _live_address(self)
    return bool(mine) and mine == _live_address(other)


def _live_address(obj: Any) -> int | None:
    if isinstance(obj, Handle):
        return obj._mb_record.key if getattr(obj, "_mb_native", None) is not None else None
    cls = class_of(obj)
    if cls is None or getattr(getattr(obj, "_mb_mark", None), "released", None) is not None:
        return None
    return cls._mb_address(obj)


def address_hash(self: Wrapper) -> int:
    return self._mb_record.key or 0
