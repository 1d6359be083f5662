"""The elements of an array have another size than the struct or the vector that a kernel takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...boundary.driver import typed
from ...boundary.parameters import Parameter
from ...findings.finding import Finding
from ...registry.listeners import Command
from ...registry.state import StateKey
from .. import contents
from ..command_order import CommandOrder
from ..rule import Findings, Rule, at, located, made
from ..shadow import Accesses, Content, ObservedAccess

_OF_VECTOR = "A vector of three has room for four. Pad the data, as cl.cltypes does, or use vload3."
_OF_STRUCT = (
    "Give the dtype C's layout, with np.dtype(..., align=True) or "
    "cl.tools.match_dtype_to_c_struct, and check its fields against the struct's."
)


class ArgumentSize(Rule):
    name = "argument-type"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._mismatches = StateKey[tuple[Content, int]]()  # on an access, with the element's size

    def before(self, command: Command, accesses: Accesses) -> None:
        for access in accesses:
            parameter = access.parameter
            if parameter and parameter.size and (parameter.number is None or parameter.has_three):
                content = _declared(access)
                size = content and _element_size(parameter, content)
                if content and size and size != parameter.size:
                    self._mismatches.set(access, (content, size))
                    access.wants_comparison = True

    def launching(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if (found := self._mismatches.get(access)) and not found[0].is_used:
                yield self._finding(command, access, *found)

    def after(self, command: Command, accesses: Accesses) -> Findings:
        """Data that was read earlier may be done with, so a kernel may overwrite it."""
        for access in accesses:
            if (found := self._mismatches.get(access)) and found[0].is_used and not access.change:
                yield self._finding(command, access, *found)

    def _finding(
        self, command: Command, access: ObservedAccess, content: Content, size: int
    ) -> Finding:
        parameter = typed(access.parameter, Parameter)
        message = (
            f"{command} was given elements of {size:,} bytes for {parameter}, "
            f"whose elements have {parameter.size:,}"
        )
        remedy = _OF_VECTOR if parameter.has_three else _OF_STRUCT
        if not (is_proved := _is_wrong(parameter, size)):
            remedy += " All is well if the kernel is meant to regroup them."
        others = located("the data was written", content.origin), made(access.record)
        return self.finding(is_proved, message, at(command), others, remedy, *access.subject)


def _declared(access: ObservedAccess) -> Content | None:
    """Return the type that NumPy or an Array gave to an argument's data."""
    parts = contents.data_in(access)
    if not parts and access.shadow.declared is not None:
        return Content(access.shadow.declared, (), True)
    content = parts[0][1] if len(parts) == 1 and parts[0][0].start == access.span.start else None
    return content if content is not None and content.is_declared else None


def _element_size(parameter: Parameter, content: Content) -> int:
    """Return 0 unless the data has records, or rows of three numbers for a vector of three."""
    dtype: np.dtype[Any] = content.dtype
    if parameter.has_three and contents.number_of(dtype) != parameter.number:
        return 0  # that is for the rule on number types
    if dtype.fields:
        return dtype.itemsize
    shape, is_fortran = content.layout or ((), False)
    is_of_triples = parameter.has_three and shape[-1:] == (3,) and not is_fortran
    return 3 * dtype.itemsize if is_of_triples else 0


def _is_wrong(parameter: Parameter, size: int) -> bool:
    """A struct may hold several of the host's records, or be the head of one."""
    return bool(size % parameter.size and parameter.size % size)
