"""An argument is not of its parameter's type: as a value, or in the memory that it points to."""

from __future__ import annotations

import enum
import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...boundary.api import is_array
from ...boundary.driver import native
from ...boundary.objects.arguments import Packed
from ...boundary.objects.memory import Memory, MemoryObject
from ...boundary.wrapper import class_of
from ...registry.records import IMAGE
from ..contents import agree, content_of, number_of, put
from ..findings import Finding, Mention, made
from ..operations import Call, Deed, Use
from ..parameters import Parameter, Parameters

RULE = "argument-type"


class Outcome(enum.Enum):
    NOTE = enum.auto()
    ERROR = enum.auto()
    REFUSAL = enum.auto()  # an error if the driver takes it after all
    CRASH = enum.auto()


class Mismatch(NamedTuple):
    outcome: Outcome
    text: str  # what the kernel "was given"
    remedy: str

    def finding(self, deed: Call, *mentions: Mention) -> Finding:
        is_error = self.outcome is not Outcome.NOTE
        return Finding(RULE, is_error, f"{deed} was given {self.text}", deed, mentions, self.remedy)


def check_values(parameters: Parameters, arguments: Mapping[int, object]) -> dict[int, Mismatch]:
    found = {}
    for index, value in arguments.items():
        if isinstance(index, int) and 0 <= index < len(parameters):
            form: Any = value.code if type(value) is Packed else type(value)
            if not _always_fits(parameters[index], form):
                if mismatch := _check_value(parameters[index], value):
                    found[index] = mismatch
    return found


@lru_cache(maxsize=4096)
def _always_fits(parameter: Parameter, form: Any) -> bool:
    """Settle the usual cases by the class of the value, or the code that it is packed with."""
    if isinstance(form, type) and not issubclass(form, np.number):
        is_global = parameter.is_pointer and not parameter.is_local
        return is_global and issubclass(form, Memory)
    is_scalar = parameter.width == 1 and not parameter.is_pointer
    return is_scalar and parameter.number is not None and parameter.number == form


def _check_value(parameter: Parameter, value: Any) -> Mismatch | None:
    if type(value) is Packed:
        try:
            value = np.frombuffer(struct.pack(*value), value.code)[0]
        except (struct.error, OverflowError):  # pyopencl has its own complaint
            return None
    if isinstance(value, np.generic | np.ndarray):
        return (
            _for_pointer(parameter, value)
            if parameter.is_pointer
            else _for_scalar(parameter, value)
        )
    if isinstance(value, Memory) or issubclass(class_of(value) or object, Memory):
        return _check_memory(parameter, value)
    if is_array(value):
        return Mismatch(Outcome.REFUSAL, f"an Array for {parameter}", "Pass its .data.")
    if isinstance(value, int | float | complex | list | tuple | str):
        return Mismatch(
            Outcome.REFUSAL, f"a Python {type(value).__name__} for {parameter}", _wanted(parameter)
        )
    if isinstance(value, native.LocalMemory) and not parameter.is_local:
        return Mismatch(Outcome.REFUSAL, f"LocalMemory for {parameter}", _wanted(parameter))
    return None


def _wanted(parameter: Parameter) -> str:
    if parameter.is_pointer:
        return (
            "Pass cl.LocalMemory(size)."
            if parameter.is_local
            else "Copy the data to a cl.Buffer, and pass that."
        )
    if parameter.number is None or parameter.width > 1:
        return f"Pass a value that is laid out as {parameter.type}."
    return (
        f"Pass np.{parameter.number.name}(value), or declare the types with set_scalar_arg_dtypes."
    )


def _check_memory(parameter: Parameter, memory: object) -> Mismatch | None:
    is_image = isinstance(memory, native.Image) or (
        isinstance(memory, Memory) and memory._mb_record.kind is IMAGE
    )
    text = f"{'an image' if is_image else 'device memory'} for {parameter}"
    if parameter.is_local or (parameter.number is not None and not parameter.is_pointer):
        return Mismatch(Outcome.REFUSAL, text, _wanted(parameter))
    if parameter.type.startswith("image") and parameter.type.endswith("_t") and not is_image:
        return Mismatch(Outcome.CRASH, text, "Pass a cl.Image.")
    return None


def _spelt(value: Any) -> str:
    if value.ndim:
        return f"a host array of {value.nbytes:,} bytes"
    return (
        f"a struct of {value.nbytes} bytes" if value.dtype.fields else f"{value.dtype.name} {value}"
    )


def _for_pointer(parameter: Parameter, value: Any) -> Mismatch | None:
    """The driver takes anything as large as a handle for one."""
    outcome = Outcome.REFUSAL
    if value.nbytes == np.dtype(np.intp).itemsize and not parameter.is_local:
        bits = int.from_bytes(value.tobytes(), "little")
        if value.size == 1 and value.dtype.kind in "iu":  # perhaps null, or a handle of C code's
            if MemoryObject._mb_find(bits) is not None or (
                not value.ndim and not 0 < bits < 1 << 16
            ):
                return None
        outcome = Outcome.CRASH
    return Mismatch(outcome, f"{_spelt(value)} for the pointer {parameter}", _wanted(parameter))


def _for_scalar(parameter: Parameter, value: Any) -> Mismatch | None:
    wanted, given = parameter.number, number_of(value.dtype)
    if wanted is None:
        return None
    if value.nbytes != wanted.itemsize * parameter.width:
        return Mismatch(Outcome.REFUSAL, f"{_spelt(value)} for {parameter}", _wanted(parameter))
    if agree(given, wanted) or not any(data := value.tobytes()):
        return None
    seen = np.frombuffer(data, wanted)
    text = f"{_spelt(value)} for {parameter}, and sees {seen[0] if len(seen) == 1 else seen}"
    is_error = given is not None and given.itemsize == wanted.itemsize  # else it may be packed
    return Mismatch(
        Outcome.ERROR
        if is_error or (parameter.width == 1 == value.size and not value.dtype.fields)
        else Outcome.NOTE,
        text,
        _wanted(parameter),
    )


def is_suspect(use: Use) -> bool:
    """Tell, before a launch, whether an argument points to data of another type."""
    content, parameter = content_of(use), use.parameter
    if content is None or parameter is None or use.window is None or not parameter.is_pointer:
        return False
    if agree(number_of(content.dtype), parameter.number):
        return False
    if use.declared is None and not any(piece.any() for piece in use.window.scan([use.span])):
        put(use.shadow, use.span, None)  # zeros are zeros in every type
        return False
    return True


def check_data(deed: Deed, use: Use) -> Iterator[Finding]:
    content, parameter = content_of(use), use.parameter
    assert content is not None and parameter is not None and parameter.number is not None
    if (
        use.change is not None
        and use.declared is None
        and (content.is_used or not content.is_declared)
    ):
        return  # the memory has been put to another use
    is_packed_half = (
        parameter.number.itemsize == content.dtype.itemsize == 2
    )  # a usual way to store it
    is_error = content.is_declared and parameter.number.kind == "f" and not is_packed_half
    text = f"{deed} was given {content.dtype.name} data for {parameter}"
    remedy = f"Convert the data with astype(np.{parameter.number.name}), or change the parameter."
    origin = [Mention("the data was written", content.origin)] if content.origin else []
    if not is_error:
        remedy += " All is well if the kernel is meant to see the bits."
    yield Finding(RULE, is_error, text, deed, [*origin, *made(use)], remedy)


def check_download(deed: Deed, use: Use, host: object) -> Iterator[Finding]:
    content = content_of(use)
    if content is not None and not content.is_declared and isinstance(host, np.ndarray):
        number = number_of(host.dtype)
        if (
            number is not None
            and number.kind == content.dtype.kind == "f"
            and number != content.dtype
        ):
            text = (
                f"{use} was written as {content.dtype.name} and is downloaded as {host.dtype.name}"
            )
            mentions = [Mention("the data was written", content.origin), *made(use)]
            yield Finding(
                RULE, False, text, deed, mentions, "Download into an array of the kernel's type."
            )
