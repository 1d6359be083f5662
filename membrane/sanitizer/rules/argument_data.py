"""The data in some memory is not of the type that a kernel, or a download, takes it for."""

from __future__ import annotations

import numpy as np

from ...findings.finding import Location
from ...registry.listeners import Command
from ...registry.state import StateKey
from .. import contents
from ..command_order import CommandOrder
from ..contents import agree, number_of
from ..rule import Findings, Rule, at, located, made
from ..shadow import Accesses, Content, ObservedAccess


class ArgumentData(Rule):
    name = "argument-type"
    description = "A pointer is given data of another number type"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._mistyped = StateKey[Content]()  # on an access: what it held before the launch

    def before(self, command: Command, accesses: Accesses) -> None:
        for access in accesses:
            parameter, reader = access.parameter, access.reader
            if parameter is None or reader is None or not parameter.is_pointer:
                continue
            content = contents.content_of(access)
            if content is None or agree(number_of(content.dtype), parameter.number):
                continue
            if access.declared is None and not any(p.any() for p in reader.pieces([access.span])):
                contents.put(access.shadow, access.span, None)  # zeros are zeros in every type
            else:
                self._mistyped.set(access, content)
                access.wants_comparison = True

    def after(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if command.kind == "download":
                yield from self._check_download(command, access, command.accesses[-1].host)
            elif (content := self._mistyped.get(access)) is not None:
                yield from self._check_argument(command, access, content)

    def _check_argument(
        self, command: Command, access: ObservedAccess, content: Content
    ) -> Findings:
        parameter = access.parameter
        assert parameter is not None and parameter.number is not None
        may_be_free = content.is_used or not content.is_declared
        if access.change is not None and access.declared is None and may_be_free:
            return  # the memory has been put to another use
        # Halves are usually stored as 16-bit integers.
        is_packed_half = parameter.number.itemsize == content.dtype.itemsize == 2
        is_error = content.is_declared and parameter.number.kind == "f" and not is_packed_half
        message = f"{command} was given {content.dtype.name} data for {parameter}"
        remedy = (
            f"Convert the data with astype(np.{parameter.number.name}), or change the parameter."
        )
        if not is_error:
            remedy += " All is well if the kernel is meant to see the bits."
        yield self.finding(is_error, message, at(command), _origins(access, content), remedy)

    def _check_download(self, command: Command, access: ObservedAccess, host: object) -> Findings:
        content = contents.content_of(access)
        if content is None or content.is_declared or not isinstance(host, np.ndarray):
            return
        number, dtype = number_of(host.dtype), content.dtype
        if number is not None and number.kind == dtype.kind == "f" and number != dtype:
            message = f"{access} was written as {dtype.name} and is downloaded as {host.dtype.name}"
            remedy = "Download into an array of the kernel's type."
            yield self.finding(False, message, at(command), _origins(access, content), remedy)


def _origins(access: ObservedAccess, content: Content) -> list[Location]:
    return [located("the data was written", content.origin), made(access.record)]
