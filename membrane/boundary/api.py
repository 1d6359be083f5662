"""The public functions on objects, and the choice of objects by their kind."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ..registry import lifecycle, records
from ..registry.records import Kind
from . import errors
from .driver import typed
from .objects.programs import Program, ProgramHandle, program_of
from .patching.mirror import release_native
from .wrapper import Wrapper, class_of, classes, native_of, released_record, to_wrapper

if TYPE_CHECKING:
    # To a type checker a wrapper is the pyopencl class that it stands for, as it is to isinstance.
    from typing import TypeAlias

    import pyopencl as cl
    from pyopencl._cl import MemoryMap, MemoryPool, SVMPool, _Program
    from pyopencl.array import Array
    from pyopencl.tools import AllocatorBase, SVMAllocator

    AnyMemory: TypeAlias = cl.MemoryObjectHolder | cl.SVMPointer
    AnyProgram: TypeAlias = cl.Program | _Program
    _Other: TypeAlias = (
        cl.Platform | cl.Device | cl.Context | cl.CommandQueue | cl.Sampler | cl.Kernel | cl.Event
    )
    _Helper: TypeAlias = MemoryMap | MemoryPool | SVMPool | AllocatorBase | SVMAllocator

    Listed: TypeAlias = AnyMemory | cl.Program | _Other  # what live() returns
    Plain: TypeAlias = AnyMemory | _Other | _Helper  # those whose native object has the same class
    Subject: TypeAlias = Plain | AnyProgram | Array
    Subjects: TypeAlias = Subject | Sequence[Subject | Sequence[Subject]]

P = TypeVar("P", bound="Plain")
S = TypeVar("S", bound="Subject")
T = TypeVar("T", bound="Subjects")


def is_array(obj: object) -> bool:
    module = sys.modules.get("pyopencl.array")
    return issubclass(type(obj), getattr(module, "Array", ()))


def is_opencl(obj: object) -> bool:
    return isinstance(obj, Wrapper | Program) or class_of(obj) is not None


def _refuse(obj: object, operation: str) -> TypeError:
    name = f"{type(obj).__module__}.{type(obj).__qualname__}".removeprefix("builtins.")
    return TypeError(f"{operation} takes an OpenCL object or a pyopencl Array, not {name}")


def subject_of(obj: Any, operation: str) -> Any:
    """Return `obj`, or the memory of an Array, which is None if the Array is empty."""
    if is_array(obj):
        if obj.base_data is None:
            return None
        obj = obj.base_data
    if not is_opencl(obj):
        raise _refuse(obj, operation)
    return obj


def wrap(obj: T, *, label: str | None = None) -> T:
    """Return the one wrapper of an OpenCL object, and give it `label` if there is one.

    A list or tuple gives a list or tuple of wrappers. An Array is returned as it is, with its
    buffer wrapped and labelled.
    """
    if label is not None and not isinstance(label, str):
        raise TypeError(f"membrane.wrap: label must be a str, not {type(label).__name__}")
    _check_wrappable(obj)  # first, so that a refused list is left unlabelled
    return _wrap(obj, label)  # type: ignore[no-any-return]


def _check_wrappable(obj: object) -> None:
    if isinstance(obj, list | tuple):
        for item in obj:
            _check_wrappable(item)
    else:
        subject_of(obj, "membrane.wrap")


def _like(sequence: Any, items: list[object]) -> object:
    return sequence._make(items) if hasattr(sequence, "_make") else type(sequence)(items)


def _wrap(obj: Any, label: str | None) -> Any:
    if isinstance(obj, list | tuple):
        return _like(obj, [_wrap(item, label) for item in obj])
    if is_array(obj):
        if obj.base_data is not None:
            obj.base_data = _wrap(obj.base_data, label)
        return obj
    wrapper = to_wrapper(obj, "membrane.wrap")
    if isinstance(wrapper, ProgramHandle):
        wrapper = program_of(wrapper)
    if label is not None:
        wrapper._mb_record.label = label
    return wrapper


@overload
def unwrap(obj: Array) -> AnyMemory | None: ...
@overload
def unwrap(obj: AnyProgram) -> _Program: ...
@overload
def unwrap(obj: P) -> P: ...
@overload
def unwrap(obj: list[P]) -> list[P]: ...
@overload
def unwrap(obj: tuple[P, ...]) -> tuple[P, ...]: ...
@overload
def unwrap(obj: Sequence[Subjects]) -> Sequence[object]: ...
def unwrap(obj: Any) -> object:
    """Return pyopencl's native object behind a wrapper, for code that membrane cannot reach.

    The native object holds the driver's reference for as long as you hold it.
    """
    if isinstance(obj, list | tuple):
        return _like(obj, [unwrap(item) for item in obj])
    obj = subject_of(obj, "membrane.unwrap")
    if isinstance(obj, Program):
        obj = obj._get_prg()
    if obj is None:
        return None
    if isinstance(obj, Wrapper) and getattr(obj, "_mb_keep_alive", None) is not None:
        obj._mb_prepare(None)
    native = native_of(obj, "membrane.unwrap")
    if native is not obj:
        obj._mb_lend(native)
    return native


def _release(wrapper: Any) -> None:
    if not isinstance(wrapper, Program):
        wrapper._mb_check_releasable("membrane.release")
    wrapper._mb_record.is_protected = True
    wrapper._mb_release()


def release(obj: Subject) -> None:
    """Take one owner from an object, or from an Array's buffer. With the last it is released."""
    subject = subject_of(obj, "membrane.release")
    if isinstance(subject, Wrapper | Program):
        _release(subject)
    elif subject is not None:
        release_native(subject, _release)


def retain(obj: S) -> S:
    """Add an owner, so that one more release is needed. Return the wrapper."""
    subject_of(obj, "membrane.retain")
    obj = wrap(obj)
    wrapper = subject_of(obj, "membrane.retain")
    if wrapper is not None:
        if not isinstance(wrapper, Program):
            wrapper._mb_check_releasable("membrane.retain")
        if not lifecycle.retain(wrapper):
            raise errors.use_after_release(wrapper._mb_record, "membrane.retain")
    return obj


def is_released(obj: Subject) -> bool:
    """Tell whether an object, or an Array's buffer, has been released."""
    subject = subject_of(obj, "membrane.is_released")
    if not isinstance(subject, Wrapper | Program):
        return released_record(subject) is not None
    record = typed(subject, Wrapper)._mb_record
    return not record.owners and record.cause is not lifecycle.FORKED


L = TypeVar("L", bound="Listed")
U = TypeVar("U", bound="Listed")
KindSpec = type | str | tuple[type | str, ...]


def kinds_of(kind: object) -> set[Kind]:
    """Return the kinds that a pyopencl class, a kind's name, or a tuple of them stands for."""
    if isinstance(kind, tuple):
        return set().union(*map(kinds_of, kind))
    found: set[Kind] = set()
    if isinstance(kind, str):
        name = kind.lower().replace(" ", "_")
        found = {known for known in records.LISTED if known.name == name}
        named = [cls for native, cls in classes.items() if native.__name__.lower() == name]
        found = found or kinds_of(tuple(named))
        if not found:
            names = ", ".join(known.name for known in records.LISTED)
            raise ValueError(f"{kind!r} is not a kind of OpenCL object; the kinds are {names}")
    elif isinstance(kind, type):
        kind = classes.get(kind, kind)
        related = [c for c in (*classes.values(), kind) if issubclass(c, kind)]
        found = {c._mb_type.kind for c in related if hasattr(c, "_mb_type")} & {*records.LISTED}
        if issubclass(kind, Program):
            found = {records.PROGRAM}
    if not found:
        raise TypeError(f"a kind is a class such as cl.Buffer or a name such as 'buffer': {kind!r}")
    return found


class Selection:
    """Tests wrappers against a `KindSpec`. A class selects its instances."""

    def __init__(self, kind: KindSpec) -> None:
        wanted = kind if isinstance(kind, tuple) else (kind,)
        self.kinds = kinds_of(wanted)
        self._named = kinds_of(tuple(each for each in wanted if isinstance(each, str)))
        self._types = tuple(classes.get(each, each) for each in wanted if isinstance(each, type))

    def __contains__(self, wrapper: Any) -> bool:
        return wrapper._mb_record.kind in self._named or isinstance(wrapper, self._types)


@overload
def live(kind: type[L]) -> list[L]: ...
@overload
def live(kind: tuple[type[L], type[U]]) -> list[L | U]: ...
@overload
def live(kind: KindSpec | None = None) -> list[Listed]: ...
def live(kind: KindSpec | None = None) -> list[Any]:
    """Return the live wrappers, oldest first: all, or those of a class or a kind's name."""
    if kind is None:
        return records.wrappers()
    selection = Selection(kind)
    return [wrapper for wrapper in records.wrappers(selection.kinds) if wrapper in selection]
