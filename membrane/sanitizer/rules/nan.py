"""Where a NaN or an infinity comes from: a kernel, a scalar argument, or the host's data.

To tell that takes a read of every argument before and after each launch, so it needs ``--nan``.
Without that option, only a download is searched, and only for NaNs that the host cannot have sent.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...boundary.driver import typed
from ...boundary.objects.arguments import KernelBase, KernelState, Packed
from ...boundary.objects.images import Image
from ...boundary.parameters import Parameters
from ...findings.finding import Finding
from ...registry.listeners import Command
from ...registry.sites import RawSite
from ...registry.state import StateKey
from .. import contents, floats, reporting
from ..command_order import CommandOrder
from ..reporting import Gap
from ..rule import Findings, Rule, at, located, made
from ..shadow import Accesses, ObservedAccess, asked_size

_MOST_PLACES = 4096  # beyond that, a scalar that is not finite may get only a note
_FLOATS = frozenset({float, np.float16, np.float32, np.float64})
_COMPOUND = frozenset({np.void, np.ndarray, np.complex64, np.complex128})
_IF_MARKS = "All is well if such values are meant, as marks for missing data are."
_OF_HOST = "Look at how the host has computed or read it. Later launches only pass it on."


class _Scalar(NamedTuple):
    """A kernel's argument that is not finite."""

    name: str
    value: float
    site: RawSite  # where it was set
    is_computed: bool  # as far as can be told, it is no constant such as np.nan


class NotFinite(Rule):
    name = floats.RULE

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        # On a shadow: it is known that no NaN from the host has led to what it holds.
        self._is_clean = StateKey[bool]()
        self._is_reported = StateKey[bool]()  # on a shadow: a finding says where its NaNs are from
        self._scalars = StateKey[dict[int, _Scalar]]()  # on a kernel, by index
        self._were_finite: set[tuple[str, int, RawSite]] = set()  # kernel, index and place
        self._has_finite_memory = StateKey[bool]()  # on a launch, as it was before that

    def allocated(self, memory: ObservedAccess) -> None:
        is_shared = memory.is_fine_grained or memory.is_on_host
        is_clean = not is_shared and (memory.host is None or not _may_bring_nan(memory.host))
        self._is_clean.set(memory.shadow, is_clean)

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        kernel, site = _kernel_of(command), command.site
        scalars = self._scalars.get(kernel) or {}
        for index, given in command.arguments.items():
            scalars.pop(index, None)
            if (value := _value_of(given)) is None:
                continue
            if math.isfinite(value):
                if len(self._were_finite) < _MOST_PLACES:
                    self._were_finite.add((command.name, index, site))
                continue
            # x86 gives a minus sign to the NaN of an invalid operation. np.nan has none.
            is_negative_nan = math.isnan(value) and math.copysign(1, value) < 0
            is_computed = is_negative_nan or (command.name, index, site) in self._were_finite
            name = parameters[index].name if index in range(len(parameters)) else f"#{index}"
            scalars[index] = _Scalar(name, value, site, is_computed)
        self._scalars.set(kernel, scalars)
        return ()

    def launching(self, command: Command, accesses: Accesses) -> Findings:
        if not reporting.options().nan:
            return
        self._has_finite_memory.set(command, True)
        for access in accesses:
            if not _can_be_searched(access):
                access.gap = access.gap or Gap.NO_NUMBERS
            elif (first := _first_not_finite(access)) is None:
                self._is_reported.set(access.shadow, False)
            else:
                self._has_finite_memory.set(command, False)
                if not self._is_reported.get(access.shadow):
                    self._note_reported(access)
                    yield self._given_by_host(command, access, *first)

    def _given_by_host(
        self, command: Command, access: ObservedAccess, index: int, value: float
    ) -> Finding:
        """The host has written it unseen: at its creation, through a map, or as plain bytes."""
        message = f"{command} was given {floats.noun(value)} at index {index:,} of {access}"
        message += ", which no launch was seen to make"
        content = contents.content_of(access)
        others = [made(access.record)]
        if content and access.record and content.origin != access.record.site:
            others.insert(0, located("the data was written", content.origin))
        remedy = f"{_OF_HOST} {_IF_MARKS}"
        return self.finding(False, message, at(command), others, remedy, *access.subject)

    def after(self, command: Command, accesses: Accesses) -> Findings:
        if command.kind == "download" and accesses:
            return self._check_download(command, accesses[0])
        if not (reporting.options().nan and accesses):
            return ()
        if command.kind == "launch":
            return self._check_launch(command, accesses)
        return self._check_upload(command, accesses[-1])

    def _check_launch(self, command: Command, accesses: Accesses) -> Findings:
        outputs = [each for each in accesses if not each.is_const]
        scalars = [*(self._scalars.get(_kernel_of(command)) or {}).values()]
        scalar = max(scalars, key=lambda each: each.is_computed, default=None)
        if self._has_finite_memory.get(command):
            for access in outputs:
                if first := _first_not_finite(access):
                    self._note_reported(*outputs)
                    return [self._written(command, access, scalar, *first)]
        else:
            self._note_reported(*outputs)
        if scalar is not None and scalar.is_computed:
            return [self._of_scalar(command, scalar, is_proved=False)]
        return ()

    def _written(
        self,
        command: Command,
        access: ObservedAccess,
        scalar: _Scalar | None,
        index: int,
        value: float,
    ) -> Finding:
        if scalar is not None:
            effect = f", and wrote {floats.noun(value)} at index {index:,} of {access}"
            return self._of_scalar(command, scalar, scalar.is_computed, effect)
        message, others = f"{command} {floats.message(access, index, value)}", [made(access.record)]
        return self.finding(True, message, at(command), others, floats.REMEDY, *access.subject)

    def _of_scalar(
        self, command: Command, scalar: _Scalar, is_proved: bool, effect: str = ""
    ) -> Finding:
        message = f"{command} was given {floats.noun(scalar.value)} for {scalar.name!r}{effect}"
        others = [] if scalar.site == command.site else [located("it was set", scalar.site)]
        remedy = _OF_HOST if is_proved else f"{_OF_HOST} {_IF_MARKS}"
        subject = command.name, scalar.name
        return self.finding(is_proved, message, at(command), others, remedy, *subject)

    def _check_upload(self, command: Command, target: ObservedAccess) -> Findings:
        """A fill counts as an upload of its pattern."""
        source = _host_data(command)
        if not (isinstance(source, np.ndarray | np.generic) and target.writes):
            return
        if command.kind != "fill" and command.accesses[0].spans != [range(source.nbytes)]:
            return  # only a rectangle of that array is sent
        if first := floats.first_not_finite([np.asarray(source).ravel("K")]):
            self._note_reported(target)
            where = "" if command.kind == "fill" else f", at index {first[0]:,} of its array,"
            message = f"{command} brings {floats.noun(first[1])}{where} into {target}"
            remedy = f"{_OF_HOST} {_IF_MARKS}"
            yield self.finding(False, message, at(command), [made(target.record)], remedy)

    def _check_download(self, command: Command, access: ObservedAccess) -> Findings:
        target, is_exposed = command.accesses[-1], access.record is None or access.record.exposed
        if not self._is_clean.get(access.shadow) or is_exposed:
            return
        if isinstance(host := target.host, np.ndarray) and target.spans[:1] == [range(host.nbytes)]:
            if floats.has_nan(np.atleast_1d(np.asarray(host))):
                message = f"{command} of {access} has NaNs that no upload brought"
                advice = "Run again with --nan, or check(nan=True), to name where they begin."
                if reporting.options().nan:
                    advice = "Look at the kernels that write it, whose numbers could not be read."
                remedy = f"{advice} {_IF_MARKS}"
                yield self.finding(False, message, at(command), [made(access.record)], remedy)

    def _note_reported(self, *accesses: ObservedAccess) -> None:
        for access in accesses:
            self._is_reported.set(access.shadow, True)
            self._is_clean.set(access.shadow, False)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        is_clean = all(map(self._is_clean.get, [access.shadow for access in accesses]))
        if command.kind == "launch":
            is_clean = is_clean and not self._scalars.get(_kernel_of(command))
        elif command.kind in ("upload", "copy", "fill"):
            source = _host_data(command)
            is_clean = is_clean and (source is None or not _may_bring_nan(source))
        elif command.kind != "download":
            is_clean = False  # whatever the host writes to a map is unknown
        if is_clean:
            return ()
        for access in accesses:
            if access.writes and not access.is_const:
                self._is_clean.set(access.shadow, False)
        if command.kind == "copy" and accesses and self._is_reported.get(accesses[0].shadow):
            self._note_reported(*accesses)
        return ()


def _kernel_of(command: Command) -> KernelState:
    return typed(command.operands[0], KernelBase)._mb_state


def _host_data(command: Command) -> object:
    """Return the array or the pattern that a command takes from the host, if there is one."""
    if command.kind == "fill":
        return command.arguments.get("pattern", command.arguments.get("color"))
    return command.accesses[0].host


def _value_of(argument: Any) -> float | None:
    """Return None unless it may hold floats. Of several, one that is not finite is chosen."""
    argument = argument.value if type(argument) is Packed else argument
    if type(argument) in _FLOATS:
        return float(argument)
    if type(argument) not in _COMPOUND:
        return None
    first = floats.first_not_finite([np.atleast_1d(argument)])
    return 0.0 if first is None else first[1]


def _may_bring_nan(host: object) -> bool:
    """Plain bytes may stand for anything."""
    is_typed = isinstance(host, np.ndarray | np.generic)
    return not is_typed or floats.has_nan(np.atleast_1d(np.asarray(host)))


def _can_be_searched(access: ObservedAccess) -> bool:
    """An image without a type of its own has pixels that are integers."""
    has_type = contents.element_type(access) is not None or isinstance(access.operand, Image)
    return has_type and access.reader is not None


def _first_not_finite(access: ObservedAccess) -> tuple[int, float] | None:
    reader, dtype = access.reader, contents.element_type(access)
    if reader is None or dtype is None or not [*floats.floats_in(np.empty(0, dtype))]:
        return None
    span = access.span[: max(asked_size(access.allocation) - access.span.start, 0)]
    step = max(reader.chunk // dtype.itemsize, 1) * dtype.itemsize
    pieces = (reader.read(span[start : start + step]) for start in range(0, len(span), step))
    return floats.first_not_finite(floats.as_array(each, dtype) for each in pieces)
