"""Programs.

``cl.Program`` is a Python class that libraries subclass, so it is patched in place and is its own
wrapper. The handle inside it, made only at the build, has a wrapper too, which is not listed.
"""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Protocol

import pyopencl as cl

from ...registry import lifecycle, listeners, records
from ...registry.backlog import BUILD
from ...registry.frames import ignoring
from ...registry.records import PROGRAM, Record
from .. import driver, errors
from ..build_inputs import BuildInputs
from ..callers import BuildStack, builder, filling_cache
from ..crossing import Call, argument, constructor, wrap_callable
from ..driver import native, typed
from ..observing import observed
from ..refused import on_error
from ..wrapper import (
    Wrapper,
    WrapperType,
    classes,
    create,
    native_of,
    record_type,
    to_wrapper,
    wraps_native,
)

Program = cl.Program
_Record: type[Record] = record_type("Program", PROGRAM)
_plain_getattr, _plain_build, _plain_compile = Program.__getattr__, Program.build, Program.compile
_CONSTRUCTOR_LISTS = {"devices": 1}


def build_inputs_of(program: object) -> BuildInputs | None:
    """Return what a native program was built from, unless that was a binary or a link."""
    known = vars(program)
    if "_mb_source" in known and "_mb_build" in known:
        return BuildInputs(known["_mb_source"], *known["_mb_build"])
    return None


def devices_left_out_of(program: object) -> frozenset[int]:
    """Return those of its context that no build of a native program was for, as root addresses."""
    left_out: frozenset[int] = vars(program).get("_mb_left_out", frozenset())
    return left_out


def _note_devices(program: native._Program, given: Any) -> None:
    """PoCL crashes in a launch on any other device, and cannot be asked which those are."""
    context = typed(driver.program_info(program, cl.program_info.CONTEXT), native.Context)
    devices = typed(driver.context_info(context, cl.context_info.DEVICES), list)
    own = given or typed(driver.program_info(program, cl.program_info.DEVICES), list)
    built = {driver.root_address(getattr(each, "_mb_native", each)) for each in own}
    earlier = vars(program).get("_mb_left_out", frozenset(map(driver.root_address, devices)))
    vars(program)["_mb_left_out"] = earlier - built


def native_of_program(program: object) -> native._Program | None:
    """Return None unless a Program has a handle, and that is not released."""
    return getattr(getattr(program, "__dict__", {}).get("_prg"), "_mb_native", None)


def created(program: object) -> ProgramHandle:
    handle: ProgramHandle = create(ProgramHandle, program)
    return handle


def _link(*args: Any, **kwargs: Any) -> object:
    with observed(BUILD):
        return driver.link_program(*args, **kwargs)


@wraps_native(
    native._Program,
    lists={
        "__init__": _CONSTRUCTOR_LISTS,
        "_build": {"devices": 2},
        "compile": {"devices": 2, "headers": 3},
    },
    releasable=True,
)
class ProgramHandle(Wrapper, metaclass=WrapperType):
    __slots__ = ()
    _mb_type = record_type("Program", records.PROGRAM_HANDLE)

    __init__ = constructor(native._Program, _CONSTRUCTOR_LISTS)

    link = staticmethod(
        wrap_callable(_link, "link_program", {"programs": 1, "devices": 3}, created)
    )
    create_with_built_in_kernels = staticmethod(
        wrap_callable(driver.built_in_program, "Program", {"devices": 1}, created)
    )

    def all_kernels(self) -> list[Wrapper]:
        call = Call("Program.all_kernels")
        natives = call.invoke(driver.all_kernels, (self,), {})
        kernels: list[Any] = [create(classes[type(kernel)], kernel) for kernel in natives]
        program = call.natives[0]
        for kernel in kernels:
            kernel._mb_note_build(build_inputs_of(program), devices_left_out_of(program))
        return kernels

    def build(self: Any, *args: Any, **kwargs: Any) -> object:
        options = argument(args, kwargs, 0, "options_bytes")
        program = native_of(self, "Program.build")
        vars(program)["_mb_build"] = options, time.time(), builder(), BuildStack()
        built = driver.build_program(self, *args, **kwargs)
        devices = argument(args, kwargs, 1, "devices")
        with ignoring(cl.Error):  # a driver may not give back a context that was dropped
            _note_devices(program, devices if isinstance(devices, list | tuple) else None)
        return built

    def _mb_driver_count(self) -> int:
        count = driver.program_info(native_of(self, "Program"), cl.program_info.REFERENCE_COUNT)
        return typed(count, int)


class _Patched(Protocol):
    """A Program, with what the patches below add to it."""

    _mb_record: Record
    # There may be no handle yet, so this only says whether it is released: then it is None.
    _mb_native: bool | None
    _prg: ProgramHandle | None

    def _get_prg(self) -> ProgramHandle: ...

    def _mb_detach(self) -> object: ...


def program_of(handle: ProgramHandle) -> Any:
    """Return the one Program around a handle."""
    found = PROGRAM.table.find(handle._mb_record.address)
    if found is not None:
        return found
    program: Any = object.__new__(Program)
    _attach(program, handle._mb_record.address)
    Program.__init__(program, typed(handle, native._Program))
    return lifecycle.offer(program)


def _attach(program: _Patched, address: int | None) -> None:
    program._mb_native = True
    program._mb_record = lifecycle.new_record(_Record, program, address)


def _get_prg(self: _Patched) -> object:
    if self._mb_native is None:
        raise errors.use_after_release(self._mb_record, "Program")
    return vars(self).get("_prg")


def _set_prg(self: _Patched, handle: object) -> None:
    if "_mb_record" not in vars(self):
        _attach(self, None)
        self._mb_record.cached = filling_cache()
        lifecycle.adopt(self, created="_prg" not in vars(self))
    handle = vars(self)["_prg"] = to_wrapper(handle, "Program")
    if isinstance(handle, ProgramHandle) and self._mb_record.key != handle._mb_record.key:
        if "_source" in vars(self) and handle._mb_native is not None:
            vars(handle._mb_native)["_mb_source"] = vars(self)["_source"]
        lifecycle.publish(self, handle._mb_record.address)


def _new(cls: type, *args: object, **kwargs: object) -> object:
    if cls is Program and len(args) == 1 and not kwargs and isinstance(args[0], ProgramHandle):
        return program_of(to_wrapper(args[0], "Program"))
    return object.__new__(cls)


def _getattr(self: _Patched, attr: str) -> object:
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
    return _plain_getattr(typed(self, Program), attr)


@wraps(_plain_build)
def _build(self: Any, *args: Any, **kwargs: Any) -> object:
    source = vars(self).get("_source")  # a binary has none
    try:
        options = argument(args, kwargs, 0, "options")
        with observed(BUILD, subject=(self, source, options)):
            if not listeners.of_objects:
                return _plain_build(self, *args, **kwargs)
            inputs = source or self._mb_record.serial, options
            with listeners.building(self._mb_record, hash(repr(inputs))):
                return _plain_build(self, *args, **kwargs)
    except cl.RuntimeError as error:  # only here has pyopencl added all that it adds
        on_error(error, "Program.build", partial(dict, source=source))
        raise


@wraps(_plain_compile)
def _compile(self: Any, *args: Any, **kwargs: Any) -> object:
    try:
        with observed(BUILD):
            return _plain_compile(self, *args, **kwargs)
    except cl.RuntimeError as error:
        log = ""  # pyopencl leaves it out of this error
        with ignoring(cl.Error):
            log = "\n".join(each or "" for _, each in self._prg._get_build_logs())
        on_error(error, "Program.compile", partial(dict, source=vars(self).get("_source"), log=log))
        raise


def _detach(self: _Patched) -> object:
    self._mb_native = None
    attributes = vars(self)
    return attributes.pop("_prg", None), attributes.pop("_context", None)


def _release(self: _Patched) -> None:
    """Give up this program's reference in the driver now. Any later use raises."""
    if not lifecycle.release(self):
        raise errors.double_release(self._mb_record)


class _Release:
    """``program.release`` is the method, unless the program has a kernel of that name."""

    def __get__(self, program: Any, owner: object = None) -> object:
        if program is None:
            return _release
        handle = vars(program).get("_prg")
        if handle is not None and program._mb_native is not None:
            with suppress(cl.Error):  # not built
                if "release" in handle.get_info(cl.program_info.KERNEL_NAMES).split(";"):
                    return program.__getattr__("release")
        return _release.__get__(program)


def _enter(self: _Patched) -> object:
    _get_prg(self)
    return self


def _exit(self: _Patched, *exc_info: object) -> None:
    lifecycle.release(self)


def _eq(self: _Patched, other: Any) -> bool:
    if self is other:
        return True
    if not issubclass(type(other), Program) or None in (self._mb_native, other._mb_native):
        return False
    return bool(self._get_prg() == other._get_prg())


def _hash(self: _Patched) -> int:
    if self._mb_native is not None:
        self._get_prg()
    return int(self._mb_record.key or self._mb_record.serial)


def _repr(self: _Patched) -> str:
    record = getattr(self, "_mb_record", None)
    return object.__repr__(self) if record is None else str(record.describe())


def _str(self: _Patched) -> str:
    record = getattr(self, "_mb_record", None)
    own_repr: object = type(self).__repr__
    return repr(self) if record is None or own_repr is not _repr else record.brief()


def _from_int_ptr(int_ptr_value: int, retain: bool = True) -> object:
    program = program_of(vars(ProgramHandle)["from_int_ptr"](int_ptr_value, retain))
    program._mb_record.aliased = True
    return program


_from_int_ptr.__doc__, _from_int_ptr.__name__ = Program.from_int_ptr.__doc__, "from_int_ptr"
_new.__wrapped__ = Program.__init__  # type: ignore[attr-defined]

PATCHES: dict[str, object] = {
    "_prg": property(_get_prg, _set_prg),
    "_mb_release": _release,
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
    "build": _build,
    "compile": _compile,
    "from_int_ptr": staticmethod(_from_int_ptr),
    "release": _Release(),
}
