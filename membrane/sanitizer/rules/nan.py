"""A kernel makes a NaN or an infinity. Finding that kernel takes a read of every argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...boundary.driver import typed
from ...boundary.objects.arguments import KernelBase, KernelState, Packed
from ...registry.listeners import Command
from ...registry.state import StateKey
from .. import contents, floats, reporting
from ..command_order import CommandOrder
from ..parameters import Parameters
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses, ObservedAccess, asked_size

_SUGGESTION = (
    "Run again with --nan, or check(nan=True), to name the first kernel that makes one. "
    "All is well if they mark missing values."
)


class NotFinite(Rule):
    name = floats.RULE
    description = "A kernel writes a NaN or an infinity from finite inputs"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        # On a shadow: it is known that no NaN from the host has led to what it holds.
        self._is_clean = StateKey[bool]()
        self._scalars = StateKey[dict[int, Any]]()  # on a kernel: its arguments that are not finite
        self._has_finite_inputs = StateKey[bool]()  # on a launch

    def allocated(self, memory: ObservedAccess) -> None:
        is_shared = memory.is_fine_grained or memory.is_on_host
        is_clean = not is_shared and (memory.host is None or not _may_bring_nan(memory.host))
        self._is_clean.set(memory.shadow, is_clean)

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        found = {i: each for i, each in command.arguments.items() if _is_not_finite(each)}
        kernel = _kernel_of(command)
        if found or self._scalars.get(kernel):
            old = self._scalars.get(kernel) or {}
            self._scalars.set(kernel, {i: old[i] for i in old.keys() - command.arguments} | found)
        return ()

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind == "launch" and reporting.options().nan:
            is_finite = not self._scalars.get(_kernel_of(command))
            is_finite = is_finite and all(each.reader and not _first(each) for each in accesses)
            self._has_finite_inputs.set(command, is_finite)

    def after(self, command: Command, accesses: Accesses) -> Findings:
        if self._has_finite_inputs.get(command):
            for access in accesses:
                if not access.is_const and (first := _first(access)):
                    message = f"{command} {floats.message(access, *first)}"
                    yield self.finding(
                        True, message, at(command), [made(access.record)], floats.REMEDY
                    )
                    return
        elif command.kind == "download" and accesses and not reporting.options().nan:
            (access, *_), target = accesses, command.accesses[-1]
            is_filled = (
                isinstance(host := target.host, np.ndarray) and len(target.spans[0]) == host.nbytes
            )
            is_exposed = access.record is not None and access.record.exposed
            if (
                is_filled
                and self._is_clean.get(access.shadow)
                and not (access.left_to_replay or is_exposed)
            ):
                if floats.has_nan(typed(host, np.ndarray)):
                    message = f"{command} of {access} has NaNs that no upload brought"
                    yield self.finding(
                        False, message, at(command), [made(access.record)], _SUGGESTION
                    )

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        is_clean = all(self._is_clean.get(access.shadow) for access in accesses)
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
    if type(value) is Packed:
        value = value.value
    if isinstance(value, float | np.floating):
        return bool(value - value)
    is_compound = isinstance(value, np.void | np.ndarray | np.complexfloating)
    return is_compound and floats.first_not_finite([np.atleast_1d(value)]) is not None


def _may_bring_nan(host: object) -> bool:
    """Plain bytes may stand for anything."""
    return not isinstance(host, np.ndarray | np.generic) or floats.has_nan(np.atleast_1d(host))


def _first(access: ObservedAccess) -> tuple[int, float] | None:
    """Return the first element of an argument that is not finite."""
    reader, dtype = access.reader, contents.element_type(access)
    if reader is None or dtype is None or not [*floats.floats_in(np.empty(0, dtype))]:
        return None
    span = access.span[: max(asked_size(access.allocation) - access.span.start, 0)]
    step = max(reader.chunk // dtype.itemsize, 1) * dtype.itemsize
    pieces = (reader.read(span[start : start + step]) for start in range(0, len(span), step))
    return floats.first_not_finite(floats.as_array(each, dtype) for each in pieces)
