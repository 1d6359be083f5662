"""A kernel makes a NaN or an infinity. Finding that kernel takes a read of every argument."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...boundary.driver import typed
from ...boundary.objects.arguments import KernelBase, KernelState, Packed
from ...boundary.parameters import Parameters
from ...registry.listeners import Command
from ...registry.state import StateKey
from .. import contents, floats, reporting
from ..command_order import CommandOrder
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses, ObservedAccess, asked_size

_SUGGESTIONS = {
    False: "Run again with --nan, or check(nan=True), to name the first kernel that makes one.",
    True: "No launch has made one from finite inputs, so look for an infinity among those.",
}
_FLOATS = frozenset({float, np.float16, np.float32, np.float64})
_COMPOUND = frozenset({np.void, np.ndarray, np.complex64, np.complex128})
_MAY_BE_FLOAT = _FLOATS | _COMPOUND | {Packed}


class NotFinite(Rule):
    name = floats.RULE

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        # On a shadow: it is known that no NaN from the host has led to what it holds.
        self._is_clean = StateKey[bool]()
        self._scalars = StateKey[set[int]]()  # on a kernel: its arguments that are not finite
        self._has_finite_inputs = StateKey[bool]()  # on a launch

    def allocated(self, memory: ObservedAccess) -> None:
        is_shared = memory.is_fine_grained or memory.is_on_host
        is_clean = not is_shared and (memory.host is None or not _may_bring_nan(memory.host))
        self._is_clean.set(memory.shadow, is_clean)

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        kernel, given = _kernel_of(command), command.arguments
        found = {i for i, v in given.items() if type(v) in _MAY_BE_FLOAT and _is_not_finite(v)}
        if (old := self._scalars.get(kernel)) or found:
            self._scalars.set(kernel, (old or set()) - given.keys() | found)
        return ()

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind == "launch" and reporting.options().nan:
            is_finite = not self._scalars.get(_kernel_of(command))
            is_finite = is_finite and all(each.reader and not _first(each) for each in accesses)
            self._has_finite_inputs.set(command, is_finite)

    def after(self, command: Command, accesses: Accesses) -> Findings:
        if command.kind == "download" and accesses:
            return self._check_download(command, accesses[0])
        for access in accesses if self._has_finite_inputs.get(command) else ():
            if not access.is_const and (first := _first(access)):
                self._is_clean.set(access.shadow, False)  # a download need not say it again
                message, others = (
                    f"{command} {floats.message(access, *first)}",
                    [made(access.record)],
                )
                return [
                    self.finding(True, message, at(command), others, floats.REMEDY, *access.subject)
                ]
        return ()

    def _check_download(self, command: Command, access: ObservedAccess) -> Findings:
        target, is_exposed = command.accesses[-1], access.record is None or access.record.exposed
        if not self._is_clean.get(access.shadow) or is_exposed:
            return
        if isinstance(host := target.host, np.ndarray) and target.spans[:1] == [range(host.nbytes)]:
            if floats.has_nan(np.atleast_1d(np.asarray(host))):
                message = f"{command} of {access} has NaNs that no upload brought"
                remedy = f"{_SUGGESTIONS[reporting.options().nan]} All is well if they mark gaps."
                yield self.finding(False, message, at(command), [made(access.record)], remedy)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        is_clean = all(map(self._is_clean.get, [access.shadow for access in accesses]))
        if command.kind == "launch":
            is_clean = is_clean and not self._scalars.get(_kernel_of(command))
        elif is_clean and command.kind in ("upload", "copy"):
            source = command.accesses[0].host
            is_clean = source is None or not _may_bring_nan(source)
        elif command.kind == "fill":
            given = command.arguments
            is_clean = is_clean and not _may_bring_nan(given.get("pattern", given.get("color")))
        elif command.kind != "download":
            is_clean = False  # whatever the host writes to a map is unknown
        for access in () if is_clean else accesses:
            if access.writes and not access.is_const:
                self._is_clean.set(access.shadow, False)
        return ()


def _kernel_of(command: Command) -> KernelState:
    return typed(command.operands[0], KernelBase)._mb_state


def _is_not_finite(value: Any) -> bool:
    value = value.value if type(value) is Packed else value
    if type(value) in _FLOATS:
        return not math.isfinite(value)
    return type(value) in _COMPOUND and floats.first_not_finite([np.atleast_1d(value)]) is not None


def _may_bring_nan(host: object) -> bool:
    """Plain bytes may stand for anything."""
    is_typed = isinstance(host, np.ndarray | np.generic)
    return not is_typed or floats.has_nan(np.atleast_1d(np.asarray(host)))


def _first(access: ObservedAccess) -> tuple[int, float] | None:
    """Return the first element of an argument that is not finite."""
    reader, dtype = access.reader, contents.element_type(access)
    if reader is None or dtype is None or not [*floats.floats_in(np.empty(0, dtype))]:
        return None
    span = access.span[: max(asked_size(access.allocation) - access.span.start, 0)]
    step = max(reader.chunk // dtype.itemsize, 1) * dtype.itemsize
    pieces = (reader.read(span[start : start + step]) for start in range(0, len(span), step))
    return floats.first_not_finite(floats.as_array(each, dtype) for each in pieces)
