"""The value of a kernel's argument is not of its parameter's type."""

from __future__ import annotations

import enum
import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ...boundary import driver
from ...boundary.driver import typed
from ...boundary.objects.arguments import KernelBase, KernelState, Packed
from ...boundary.objects.memory import Memory
from ...boundary.parameters import Parameter, Parameters
from ...findings.finding import Finding
from ...refusals.arguments import SETTERS, why_refused
from ...refusals.values import misfit, spelt, unpacked, wanted
from ...registry.listeners import Command
from ...registry.sites import RawSite
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..contents import agree, number_of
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
    parameter: str = ""


class ArgumentValue(Rule):
    name = "argument-type"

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
        return {i: each._replace(parameter=parameters[i].name) for i, each in found.items() if each}

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        return self._findings(command) if self._doubted.get(command) else ()

    def refused(self, command: Command, parameters: Parameters, error: cl.LogicError) -> None:
        """Raise in place of the refusal of an argument. Leave any other error alone."""
        self._forget(_state_of(command), self._doubted.get(command) or ())
        what = driver.error_record(error)
        if what is None or not re.fullmatch(SETTERS, what.routine()):
            return
        kernel = typed(command.operands[0], KernelBase)
        found = why_refused(kernel, parameters, command.arguments, what.code(), what.what())
        # The program may expect this error, and so it alone does not fail the run.
        note = self._finding(command, Mismatch(Consequence.NOTE, found.text, found.remedy))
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
        subject = command.name, mismatch.parameter
        return self.finding(is_error, message, at(command), others, mismatch.remedy, *subject)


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


def _check_value(parameter: Parameter, given: Any) -> Mismatch | None:
    if (found := misfit(parameter, given)) is not None:
        consequence = Consequence.CRASH if found.may_crash else Consequence.REFUSAL
        return Mismatch(consequence, found.text, found.remedy)
    value, number = unpacked(given), parameter.number
    if number is None or parameter.is_pointer or not isinstance(value, np.generic | np.ndarray):
        return None
    own = number_of(value.dtype)
    if agree(own, number) or not any(data := value.tobytes()):
        return None
    seen = np.frombuffer(data, number)
    text = f"{spelt(value)} for {parameter}, and sees {seen[0] if len(seen) == 1 else seen}"
    is_error = own is not None and own.itemsize == number.itemsize  # else it may be packed
    return Mismatch(
        Consequence.ERROR
        if is_error or (parameter.width == 1 == value.size and not value.dtype.fields)
        else Consequence.NOTE,
        text,
        wanted(parameter),
    )
