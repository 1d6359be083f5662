"""The value of a kernel's argument is not of its parameter's type."""

from __future__ import annotations

import enum
import re
import struct
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ...boundary import driver
from ...boundary.api import is_array
from ...boundary.driver import native, typed
from ...boundary.objects.arguments import KernelBase, KernelState, Packed
from ...boundary.objects.memory import Memory, MemoryObject
from ...boundary.wrapper import class_of
from ...findings.finding import Finding
from ...registry.listeners import Command
from ...registry.records import IMAGE
from ...registry.sites import RawSite
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..contents import agree, number_of
from ..parameters import Parameter, Parameters
from ..reporting import refuse
from ..rule import Findings, Rule, at, located
from ..shadow import Accesses


class Consequence(enum.Enum):
    NOTE = enum.auto()
    ERROR = enum.auto()
    REFUSAL = enum.auto()  # an error if the driver takes it after all
    CRASH = enum.auto()


Forms = dict[int, Any]  # by index: the class of a value, or the code that it is packed with


class Mismatch(NamedTuple):
    consequence: Consequence
    text: str  # what the kernel "was given"
    remedy: str


class ArgumentValue(Rule):
    name = "argument-type"
    description = "The parameter's type changes a scalar's value, or cannot take the argument"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        # On each kernel: what is wrong with the arguments that it has now, and where each was set.
        self._wrong = StateKey[dict[int, tuple[Mismatch, RawSite]]]()
        self._fitting = StateKey[Forms]()  # on each kernel: the latest that fit whatever the values
        # On a command: its own mismatches, if the driver is expected to refuse one.
        self._doubted = StateKey[dict[int, Mismatch]]()

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        kernel, forms = _state_of(command), _forms_of(command.arguments)
        found = (
            {} if forms == self._fitting.get(kernel) else self._check(command, parameters, forms)
        )
        if not (found or self._wrong.get(kernel)):
            return ()
        for mismatch in found.values():
            if mismatch.consequence is Consequence.CRASH:
                code = cl.status_code.INVALID_MEM_OBJECT
                refuse(self._finding(command, mismatch), code, "clSetKernelArg")
        self._forget(kernel, command.arguments).update(
            {index: (mismatch, command.site) for index, mismatch in found.items()}
        )
        if any(mismatch.consequence is Consequence.REFUSAL for mismatch in found.values()):
            self._doubted.set(command, found)
            return ()
        return self._findings(command) if command.kind == "launch" else ()

    def _check(self, command: Command, parameters: Parameters, forms: Forms) -> dict[int, Mismatch]:
        doubtful = [
            index
            for index, form in forms.items()
            if isinstance(index, int) and 0 <= index < len(parameters)
            if not _always_fits(parameters[index], form)
        ]
        if not doubtful:
            self._fitting.set(_state_of(command), forms)
        found = {i: _check_value(parameters[i], command.arguments[i]) for i in doubtful}
        return {index: mismatch for index, mismatch in found.items() if mismatch is not None}

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        return self._findings(command) if self._doubted.get(command) else ()

    def refused(self, command: Command, parameters: Parameters, error: cl.LogicError) -> None:
        """Raise in place of the refusal of an argument. Leave any other error alone."""
        self._forget(_state_of(command), self._doubted.get(command) or ())
        what = driver.error_record(error)
        if what is None or "arg" not in what.routine().lower():
            return
        named = re.search(r"arg#(\d+)", what.what())  # only where several are set at once
        index = int(named[1]) - 1 if named else next(iter(command.arguments), 0)
        name = parameters[index] if 0 <= index < len(parameters) else f"argument {index}"
        found = self._check(command, parameters, _forms_of(command.arguments))
        mismatch = found.get(index) or Mismatch(
            Consequence.REFUSAL,
            f"something for {name} that it cannot take",
            "Check its type and size.",
        )
        # The program may expect this error, and so it alone does not fail the run.
        note = self._finding(command, mismatch._replace(consequence=Consequence.NOTE))
        refuse(note, error.code, error.routine, error)

    def _forget(
        self, kernel: KernelState, indices: Container[int]
    ) -> dict[int, tuple[Mismatch, RawSite]]:
        wrong = self._wrong.get(kernel) or {}
        return self._wrong.set(kernel, {i: each for i, each in wrong.items() if i not in indices})

    def _findings(self, command: Command) -> list[Finding]:
        return [
            self._finding(command, mismatch, () if site == command.site else site)
            for mismatch, site in (self._wrong.get(_state_of(command)) or {}).values()
        ]

    def _finding(self, command: Command, mismatch: Mismatch, set_at: RawSite = ()) -> Finding:
        is_error = mismatch.consequence is not Consequence.NOTE
        message = f"{command} was given {mismatch.text}"
        others = [located("the argument was set", set_at)]
        return self.finding(is_error, message, at(command), others, mismatch.remedy)


def _state_of(command: Command) -> KernelState:
    return typed(command.operands[0], KernelBase)._mb_state


def _forms_of(arguments: Mapping[int, object]) -> Forms:
    return {i: each.code if type(each) is Packed else type(each) for i, each in arguments.items()}


@lru_cache(maxsize=4096)
def _always_fits(parameter: Parameter, form: Any) -> bool:
    """Settle the usual cases by the form alone."""
    if isinstance(form, type) and not issubclass(form, np.number):
        is_global = parameter.is_pointer and not parameter.is_local
        return is_global and issubclass(form, Memory)
    is_scalar = parameter.width == 1 and not parameter.is_pointer
    return is_scalar and parameter.number is not None and parameter.number == form


def _check_value(parameter: Parameter, value: Any) -> Mismatch | None:
    if type(value) is Packed:
        try:
            value = np.frombuffer(struct.pack(*value), value.code)[0]
        except (struct.error, OverflowError):  # pyopencl raises its own error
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
        return Mismatch(Consequence.REFUSAL, f"an Array for {parameter}", "Pass its .data.")
    if isinstance(value, int | float | complex | list | tuple | str):
        return Mismatch(
            Consequence.REFUSAL,
            f"a Python {type(value).__name__} for {parameter}",
            _wanted(parameter),
        )
    if isinstance(value, native.LocalMemory) and not parameter.is_local:
        return Mismatch(Consequence.REFUSAL, f"LocalMemory for {parameter}", _wanted(parameter))
    return None


def _wanted(parameter: Parameter) -> str:
    """Return the remedy: what to pass for this parameter."""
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
        return Mismatch(Consequence.REFUSAL, text, _wanted(parameter))
    if parameter.type.startswith("image") and parameter.type.endswith("_t") and not is_image:
        return Mismatch(Consequence.CRASH, text, "Pass a cl.Image.")
    return None


def _spelt(value: Any) -> str:
    if value.ndim:
        return f"a host array of {value.nbytes:,} bytes"
    return (
        f"a struct of {value.nbytes} bytes" if value.dtype.fields else f"{value.dtype.name} {value}"
    )


def _for_pointer(parameter: Parameter, value: Any) -> Mismatch | None:
    """Judge a host value for a pointer. The driver takes one of a handle's size for a handle."""
    consequence = Consequence.REFUSAL
    if value.nbytes == np.dtype(np.intp).itemsize and not parameter.is_local:
        bits = int.from_bytes(value.tobytes(), "little")
        if value.size == 1 and value.dtype.kind in "iu":  # perhaps null, or a handle of C code's
            if MemoryObject._mb_find(bits) is not None or (
                not value.ndim and not 0 < bits < 1 << 16
            ):
                return None
        consequence = Consequence.CRASH
    return Mismatch(consequence, f"{_spelt(value)} for the pointer {parameter}", _wanted(parameter))


def _for_scalar(parameter: Parameter, value: Any) -> Mismatch | None:
    wanted, given = parameter.number, number_of(value.dtype)
    if wanted is None:
        if parameter.size in (0, value.nbytes):
            return None
        text = f"{_spelt(value)} for {parameter}, which has {parameter.size:,} bytes"
        return Mismatch(Consequence.REFUSAL, text, _wanted(parameter))
    if value.nbytes != wanted.itemsize * parameter.width:
        return Mismatch(Consequence.REFUSAL, f"{_spelt(value)} for {parameter}", _wanted(parameter))
    if agree(given, wanted) or not any(data := value.tobytes()):
        return None
    seen = np.frombuffer(data, wanted)
    text = f"{_spelt(value)} for {parameter}, and sees {seen[0] if len(seen) == 1 else seen}"
    is_error = given is not None and given.itemsize == wanted.itemsize  # else it may be packed
    return Mismatch(
        Consequence.ERROR
        if is_error or (parameter.width == 1 == value.size and not value.dtype.fields)
        else Consequence.NOTE,
        text,
        _wanted(parameter),
    )
