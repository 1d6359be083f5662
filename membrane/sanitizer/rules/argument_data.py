"""The data in some memory is not of the type that a kernel, or a download, takes it for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from attrs import evolve

from ...boundary.driver import typed
from ...boundary.parameters import Parameter, Parameters
from ...findings.finding import Finding, Location, Severity
from ...registry.listeners import Command
from ...registry.state import StateKey
from .. import contents, mapped_data
from ..command_order import CommandOrder
from ..contents import agree, number_of
from ..probes import Reader
from ..reporting import record
from ..rule import Findings, Rule, at, located, made
from ..shadow import EMPTY, Accesses, Content, ObservedAccess

_MOST_DOUBTS = 256


class _Mistyped(NamedTuple):
    content: Content
    is_alone: bool  # it starts the argument, which has no data of the parameter's type

    @property
    def may_be_overwritten(self) -> bool:
        """A kernel that changes such data has only put the memory to another use."""
        return self.content.is_used or not self.content.is_declared


class _Doubt(NamedTuple):
    """A kernel has changed data of another type: it may have read that, or only overwritten it."""

    note: Finding
    number: np.dtype[Any] | None  # of the data


class ArgumentData(Rule):
    name = "argument-type"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._mistyped = StateKey[_Mistyped | None]()  # on an access, as it was before the launch
        self._doubts = StateKey[_Doubt | None]()  # on a shadow, until a download settles it
        self._notes: list[Finding] = []  # of the doubts that are not settled
        self._if_refused = StateKey[list[Finding]]()  # on a launch

    def before(self, command: Command, accesses: Accesses) -> None:
        for access in accesses:
            parameter, reader = access.parameter, access.reader
            if parameter is not None and reader is not None and parameter.is_pointer:
                if (mistyped := _mistyped_data(access, reader, parameter.number)) is not None:
                    self._mistyped.set(access, mistyped)
                    access.wants_comparison = True

    def launching(self, command: Command, accesses: Accesses) -> Findings:
        """Report an input before the launch, since data of the wrong size may crash that."""
        notes = []
        for access in accesses:
            if (mistyped := self._mistyped.get(access)) is None:
                continue
            if access.is_const or access.declared is not None:
                self._mistyped.set(access, None)
                yield from self._check_argument(command, access, mistyped)
            elif not mistyped.may_be_overwritten:
                notes.append(self._finding(command, access, mistyped, may_be_output=True))
        if notes:
            self._if_refused.set(command, notes)

    def refused(self, command: Command, parameters: Parameters, error: cl.LogicError) -> None:
        """Report mistyped data for a launch that was stopped, since it is the likely cause."""
        record(map(_as_note, self._if_refused.get(command) or ()))

    def after(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if (mistyped := self._mistyped.get(access)) is not None:
                yield from self._check_argument(command, access, mistyped)
            elif (dtype := contents.read_as(command)) is not None and access.reads:
                yield from self._check_read(command, access, dtype)
            elif access.writes and access.index is None and self._doubts.get(access.shadow):
                self._doubts.set(access.shadow, None)  # the kernel's result is being replaced

    def concluded(self) -> Findings:
        notes, self._notes = self._notes, []
        return notes

    def _check_argument(
        self, command: Command, access: ObservedAccess, found: _Mistyped
    ) -> Findings:
        may_be_output = access.change is not None and access.declared is None
        if may_be_output and found.may_be_overwritten:
            return
        finding = self._finding(command, access, found, may_be_output)
        if may_be_output and _is_wrong(typed(access.parameter, Parameter).number, found):
            self._doubts.set(access.shadow, _Doubt(finding, number_of(found.content.dtype)))
            self._notes.append(_as_note(finding))
            if len(self._notes) > _MOST_DOUBTS:
                yield self._notes.pop(0)
        else:
            yield finding

    def _finding(
        self, command: Command, access: ObservedAccess, found: _Mistyped, may_be_output: bool
    ) -> Finding:
        parameter, content = access.parameter, found.content
        assert parameter is not None and parameter.number is not None
        is_wrong = _is_wrong(parameter.number, found)
        message = f"{command} was given {content.dtype.name} data for {parameter}"
        if parameter.is_typedef and content.dtype.itemsize != parameter.size:
            message += f": an element has {content.dtype.itemsize} bytes, and not {parameter.size}"
        remedy = (
            f"Convert the data with astype(np.{parameter.number.name}), or change the parameter."
        )
        if not is_wrong:
            remedy += " All is well if the kernel is meant to see the bits, or skips that data."
        is_proved, others = is_wrong and not may_be_output, _origins(access, content)
        return self.finding(is_proved, message, at(command), others, remedy, *access.subject)

    def _check_read(
        self, command: Command, access: ObservedAccess, dtype: np.dtype[Any]
    ) -> Findings:
        number, content = number_of(dtype), contents.content_of(access)
        if (doubt := self._doubts.get(access.shadow)) is not None:
            self._doubts.set(access.shadow, None)
            if (note := _as_note(doubt.note)) in self._notes:
                self._notes.remove(note)
            # The host takes the result for the old type, so it cannot have been meant to change.
            is_old = number is not None and number.itemsize > 1 and agree(number, doubt.number)
            is_changed = content is not None and not agree(number, number_of(content.dtype))
            yield evolve(doubt.note, severity=Severity.ERROR) if is_old and is_changed else note
        elif content is not None and not content.is_declared and command.kind == "download":
            if number is not None and number.kind == content.dtype.kind == "f":
                if number != content.dtype:
                    written = f"{access} was written as {content.dtype.name}"
                    message = f"{written} and is downloaded as {dtype.name}"
                    remedy = "Download into an array of the kernel's type."
                    yield self.finding(
                        False, message, at(command), _origins(access, content), remedy
                    )


def _is_wrong(number: np.dtype[Any] | None, found: _Mistyped) -> bool:
    if number is None or number.kind != "f":
        return False
    # Halves are usually stored as 16-bit integers.
    is_packed_half = number.itemsize == found.content.dtype.itemsize == 2
    return found.is_alone and found.content.is_declared and not is_packed_half


def _as_note(finding: Finding) -> Finding:
    return evolve(finding, remedy=f"{finding.remedy} All is well if the kernel only writes there.")


def _mistyped_data(
    access: ObservedAccess, reader: Reader, number: np.dtype[Any] | None
) -> _Mistyped | None:
    """Return the first data in an argument, if it is not of the parameter's number type."""
    parts = contents.data_in(access)
    for at_part, (span, content) in enumerate(parts):
        if content is None or agree(number_of(content.dtype), number):
            return None
        if access.declared is not None:
            return _Mistyped(content, True)
        if any(agree(number_of(each), number) for each in getattr(access.record, "viewed_as", ())):
            return None
        data = next((piece for piece in reader.pieces([span]) if piece.any()), None)
        if data is not None:
            if content.is_mapped and content.is_declared and number is not None:
                likely = mapped_data.likelier_type(data, content, number)
                if likely is number:
                    return None
                content = content._replace(is_declared=likely is not None)
            rest = (each for _, each in parts[at_part + 1 :] if each is None or not each.is_stale)
            may_fit = any(each is None or agree(number_of(each.dtype), number) for each in rest)
            return _Mistyped(content, span.start == access.span.start and not may_fit)
        contents.put(access.shadow, span, EMPTY)  # zeros are zeros in every type
    return None


def _origins(access: ObservedAccess, content: Content) -> list[Location]:
    return [located("the data was written", content.origin), made(access.record)]
