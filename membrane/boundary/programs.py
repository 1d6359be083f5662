"""Programs.

``cl.Program`` is a Python class that libraries subclass, so it is patched in place and is its own
wrapper. The handle inside it, made only at the build, has a wrapper too, which is not listed.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pyopencl as cl

from ..registry import errors, lifecycle, records, sites
from ..registry.records import PROGRAM, Record
from .crossing import guard
from .mirror import constructor, mirror
from .native import raw
from .wrapper import Wrapper, classes, create, native_of, record_type, to_wrapper

Program: Any = cl.Program
_Native = raw._Program
_Record: type[Record] = record_type("Program", PROGRAM)
_plain_getattr = Program.__getattr__
_CONSTRUCTOR_LISTS = {"devices": 1}


def created(native: Any) -> Any:
    return create(ProgramHandle, native)


@mirror(
    _Native,
    lists={
        "__init__": _CONSTRUCTOR_LISTS,
        "_build": {"devices": 2},
        "compile": {"devices": 2, "headers": 3},
    },
    releasable=True,
)
class ProgramHandle(Wrapper):
    __slots__ = ()
    _mb_type = record_type("Program", records.PROGRAM_HANDLE)

    __init__ = constructor(_Native, _CONSTRUCTOR_LISTS)

    link = staticmethod(guard(_Native.link, "link_program", {"programs": 1, "devices": 3}, created))
    create_with_built_in_kernels = staticmethod(
        guard(_Native.create_with_built_in_kernels, "Program", {"devices": 1}, created)
    )
    all_kernels = guard(
        _Native.all_kernels,
        "Program.all_kernels",
        result=lambda natives: [create(classes[type(native)], native) for native in natives],
    )

    def _mb_driver_count(self) -> Any:
        return _Native.get_info(native_of(self, "Program"), cl.program_info.REFERENCE_COUNT)


def program_of(handle: Any) -> Any:
    """Return the one Program around a handle."""
    found = PROGRAM.table.find(handle._mb_record.address)
    if found is not None:
        return found
    program = object.__new__(Program)
    lifecycle.prepare(program, True, _Record, handle._mb_record.address)
    Program.__init__(program, handle)
    return lifecycle.offer(program)


def _enrol(program: Any, created: bool) -> None:
    # There may be no handle yet, so a Program's `_mb_native` only says that it is not released.
    lifecycle.prepare(program, True, _Record, None).cached = sites.filling_cache()
    lifecycle.adopt(program, created)


def _get_prg(self: Any) -> Any:
    if self._mb_native is None:
        raise errors.use_after_release(self._mb_record, "Program")
    return vars(self).get("_prg")


def _set_prg(self: Any, handle: Any) -> None:
    if "_mb_record" not in vars(self):
        _enrol(self, "_prg" not in vars(self))
    handle = vars(self)["_prg"] = to_wrapper(handle, "Program")
    if isinstance(handle, ProgramHandle) and self._mb_record.key != handle._mb_record.key:
        lifecycle.publish(self, handle._mb_record.address)


def _new(cls: Any, *args: Any, **kwargs: Any) -> Any:
    if cls is Program and len(args) == 1 and not kwargs and isinstance(args[0], ProgramHandle):
        return program_of(to_wrapper(args[0], "Program"))
    return object.__new__(cls)


def _getattr(self: Any, attr: str) -> Any:
    attributes = vars(self)
    if attr.startswith("_mb_"):
        if "_prg" in attributes and "_mb_record" not in attributes:  # from before the import
            self._prg = attributes["_prg"]
            return getattr(self, attr)
        raise AttributeError(attr)
    if attributes.get("_mb_native", True) is None:
        if attr.startswith(("__", "_repr_", "_ipython_")):
            raise AttributeError(attr)
        # pyopencl would turn this into "not found".
        raise errors.use_after_release(self._mb_record, f"Program.{attr}")
    return _plain_getattr(self, attr)


def _detach(self: Any) -> object:
    self._mb_native = None
    attributes = vars(self)
    return attributes.pop("_prg", None), attributes.pop("_context", None)


def _release(self: Any) -> None:
    """Give up this program's reference in the driver now. Any later use raises."""
    lifecycle.release(self)


class _Release:
    """``program.release`` is the method, unless the program has a kernel of that name."""

    def __get__(self, program: Any, owner: object = None) -> Any:
        if program is None:
            return _release
        handle = vars(program).get("_prg")
        if handle is not None and program._mb_native is not None:
            with suppress(cl.Error):  # not built
                if "release" in handle.get_info(cl.program_info.KERNEL_NAMES).split(";"):
                    return program.__getattr__("release")
        return _release.__get__(program)


def _enter(self: Any) -> Any:
    _get_prg(self)
    return self


def _exit(self: Any, *exc_info: object) -> None:
    lifecycle.release_if_live(self)


def _eq(self: Any, other: Any) -> bool:
    if self is other:
        return True
    if not isinstance(other, Program) or self._mb_native is None or other._mb_native is None:
        return False
    return bool(self._get_prg() == other._get_prg())


def _hash(self: Any) -> int:
    if self._mb_native is not None:
        self._get_prg()
    return int(self._mb_record.key or self._mb_record.serial)


def _repr(self: Any) -> str:
    record = getattr(self, "_mb_record", None)
    return object.__repr__(self) if record is None else str(record.describe())


def _str(self: Any) -> str:
    record = getattr(self, "_mb_record", None)
    own_repr: object = type(self).__repr__
    return repr(self) if record is None or own_repr is not _repr else record.brief()


def _from_int_ptr(int_ptr_value: int, retain: bool = True) -> Any:
    program = program_of(ProgramHandle.from_int_ptr(int_ptr_value, retain))
    program._mb_record.aliased = True
    return program


_from_int_ptr.__doc__, _from_int_ptr.__name__ = Program.from_int_ptr.__doc__, "from_int_ptr"
_new.__wrapped__ = Program.__init__  # type: ignore[attr-defined]

PATCHES: dict[str, Any] = {
    "_prg": property(_get_prg, _set_prg),
    "_mb_storage": None,
    "_mb_pin": None,
    "_mb_detach": _detach,
    "__new__": staticmethod(_new),
    "__getattr__": _getattr,
    "__enter__": _enter,
    "__exit__": _exit,
    "__eq__": _eq,
    "__ne__": object.__ne__,  # pyopencl 2025.1 has its own, which asks for the handle
    "__hash__": _hash,
    "__repr__": _repr,
    "__str__": _str,
    "from_int_ptr": staticmethod(_from_int_ptr),
    "release": _Release(),
}
