"""Elements are paired by their place in memory, but lie in different orders."""

from __future__ import annotations

from typing import Any

from ...boundary.callers import arrays_in_call, is_called_from
from ...boundary.parameters import Parameters
from ...registry.listeners import Command
from ..contents import layout_of
from ..rule import Findings, Rule, at, located, made
from ..shadow import Accesses, ObservedAccess

_NAMES = "C order", "Fortran order"
_REMEDY = "Give them one order on the host, as with np.ascontiguousarray, before the upload."
_UNLESS = "All is well if the kernel allows for that."


def _strides(array: Any) -> list[float]:
    pairs = zip(array.strides, array.shape, strict=True)
    return [stride / array.dtype.itemsize for stride, length in pairs if length > 1]


def _order(access: ObservedAccess) -> str:
    flags = access.array.flags
    name = _NAMES[flags.f_contiguous] if flags.forc else f"strides {access.array.strides}"
    return f"{access.name} in {name}"


class Layout(Rule):
    name = "layout"

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        first: dict[object, ObservedAccess] = {}  # by shape
        for access in accesses:
            if access.array is not None and len(shape := access.array.shape) > 1:
                other = first.setdefault(shape, access)
                if _strides(access.array) != _strides(other.array):
                    # What a kernel of the program's own does with its indices is unknown.
                    is_proved = is_called_from("array.py")
                    message = (
                        f"{command} {'pairs' if is_proved else 'may pair'} the elements of arrays "
                        f"of shape {shape} by their place in memory, "
                        f"but has {_order(other)} and {_order(access)}"
                    )
                    both = made(other.record, "the first"), made(access.record, "the second")
                    remedy = _REMEDY if is_proved else f"{_REMEDY} {_UNLESS}"
                    yield self.finding(is_proved, message, at(command), both, remedy, command.name)

    def after(self, command: Command, accesses: Accesses) -> Findings:
        if command.kind != "download":
            return
        for access in accesses:
            content = access.shadow.contents.get(access.span)
            then, now = content and content.layout, layout_of(command.accesses[-1].host)
            if content is None or now is None or then is None or then[0] != now[0] or then == now:
                continue
            if any(layout_of(array) == now for array in arrays_in_call()):  # as for a.T.get()
                continue
            yield self.finding(
                False,
                f"{access} was uploaded in {_NAMES[then[1]]} and is downloaded in {_NAMES[now[1]]}",
                at(command),
                [located("it was uploaded", content.origin), made(access.record)],
                "Download into np.empty_like(source). All is well if a kernel has reordered it.",
            )
