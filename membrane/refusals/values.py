"""Tell whether a kernel's parameter can take a value at all."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ..boundary.api import is_array
from ..boundary.driver import native
from ..boundary.objects.arguments import Packed
from ..boundary.objects.contexts import Sampler
from ..boundary.objects.images import Image
from ..boundary.objects.memory import Memory, MemoryObject
from ..boundary.parameters import Parameter
from ..boundary.wrapper import class_of
from .refusal import a_type, flag_names, flags_of


class Misfit(NamedTuple):
    text: str  # what the kernel "was given"
    remedy: str
    may_crash: bool = False  # a driver that does not refuse it takes it for a handle


def unpacked(value: Any) -> Any:
    """Return a scalar of a declared type as NumPy's, or as it is if that type cannot hold it."""
    if type(value) is not Packed:
        return value
    try:
        return np.frombuffer(struct.pack(*value), value.code)[0]
    except (struct.error, OverflowError):
        return value


def spelt(value: Any) -> str:
    """Describe an argument."""
    cls = class_of(value) or type(value)
    if isinstance(value, np.ndarray) and value.ndim:
        return f"a host array of {value.nbytes:,} bytes"
    if isinstance(value, np.generic | np.ndarray):
        is_struct = value.dtype.fields
        return f"a struct of {value.nbytes} bytes" if is_struct else f"{value.dtype.name} {value}"
    if issubclass(cls, Memory):
        return "an image" if issubclass(cls, Image) else "device memory"
    if isinstance(value, int | float | complex | list | tuple | str):
        return f"a Python {cls.__name__}"
    if isinstance(value, bytes | bytearray):
        return f"{len(value):,} bytes"
    return "LocalMemory" if isinstance(value, native.LocalMemory) else a_type(value)


def wanted(parameter: Parameter) -> str:
    """Return the remedy: what to pass for this parameter."""
    if parameter.is_local:
        return "Pass cl.LocalMemory(size)."
    if parameter.is_pointer:
        return "Copy the data to a cl.Buffer, and pass that."
    if parameter.is_image or parameter.is_sampler:
        return f"Pass a cl.{'Image' if parameter.is_image else 'Sampler'}."
    if parameter.number is None or parameter.width > 1:
        return f"Pass a value that is laid out as {parameter.type}."
    return (
        f"Pass np.{parameter.number.name}(value), or declare the types with set_scalar_arg_dtypes."
    )


def misfit(parameter: Parameter, given: Any) -> Misfit | None:
    """Return None if it fits, or if that cannot be told."""
    value = unpacked(given)
    cls = class_of(value) or type(value)
    found = Misfit(f"{spelt(value)} for {parameter}", wanted(parameter))
    if cls is Packed:  # pyopencl cannot convert it, whatever the parameter is
        return None
    if is_array(value):
        return found._replace(remedy="Pass its .data.")
    if isinstance(value, np.generic | np.ndarray):
        if type(given) is Packed:
            right = parameter.number is not None and not parameter.is_pointer
            declaration = f"np.{parameter.number}" if right else "None"
            found = found._replace(remedy=f"Declare it as {declaration} in set_scalar_arg_dtypes.")
        return _of_host_value(parameter, value, found)
    if isinstance(value, native.LocalMemory):
        if parameter.is_local and not value.size:
            return Misfit(f"LocalMemory(0) for {parameter}", "Give it at least one element.")
        return None if parameter.is_local else found
    if value is None or issubclass(cls, Memory | Sampler):
        return _of_handle(parameter, value, cls, found)
    return None if _has_bytes(value) or class_of(value) else found


def _has_bytes(value: Any) -> bool:
    try:
        memoryview(value)
    except TypeError:
        return False
    return True


def _of_host_value(parameter: Parameter, value: Any, found: Misfit) -> Misfit | None:
    if parameter.is_pointer:
        found = found._replace(text=f"{spelt(value)} for the pointer {parameter}")
    if not (parameter.is_pointer or parameter.is_image or parameter.is_sampler):
        if parameter.size in (0, value.nbytes):
            return None
        size = f", which has {parameter.size:,} bytes" * (parameter.number is None)
        return found._replace(text=found.text + size)
    if value.nbytes != np.dtype(np.intp).itemsize or parameter.is_local:
        return found
    if value.size == 1 and value.dtype.kind in "iu":  # perhaps null, or a handle of C code's
        bits = int.from_bytes(value.tobytes(), "little")
        if MemoryObject._mb_find(bits) is not None or (not value.ndim and not 0 < bits < 1 << 16):
            return None
    return found._replace(may_crash=True)


def _of_handle(parameter: Parameter, value: object, cls: type, found: Misfit) -> Misfit | None:
    if parameter.is_sampler:
        return None if issubclass(cls, Sampler) else found
    if parameter.is_image:
        if not _is_image(value, cls):
            return found._replace(may_crash=True)
        barred = {"read_only": "WRITE_ONLY", "write_only": "READ_ONLY"}.get(parameter.access, "")
        for flag in flag_names(flags_of(value), barred):
            text = f"a {flag} image for the {parameter.access} parameter {parameter}"
            return Misfit(text, "Make the image with other flags.")
        return None
    if parameter.is_local or (parameter.number is not None and not parameter.is_pointer):
        return found
    if parameter.is_pointer and (issubclass(cls, Sampler) or _is_image(value, cls)):
        return found._replace(may_crash=issubclass(cls, Sampler))
    return None


def _is_image(value: object, cls: type) -> bool:
    """A render buffer of OpenGL's is one too, though its class does not say so."""
    return issubclass(cls, Image) or isinstance(value, getattr(cl, "GLRenderBuffer", ()))
