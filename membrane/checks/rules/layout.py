"""Elements are paired by their place in memory, but lie in different orders."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...boundary.callers import arrays_in_call
from ..contents import layout_of
from ..findings import Finding, Mention, made
from ..operations import Operation, Use

_NAMES = "C order", "Fortran order"
_REMEDY = "Give them one order on the host, as with np.ascontiguousarray, before the upload."


def _strides(array: Any) -> list[float]:
    pairs = zip(array.strides, array.shape, strict=True)
    return [stride / array.dtype.itemsize for stride, length in pairs if length > 1]


def _order(use: Use) -> str:
    flags = use.array.flags
    name = _NAMES[flags.f_contiguous] if flags.forc else f"strides {use.array.strides}"
    return f"{use.name} in {name}"


def check_operands(operation: Operation) -> Iterator[Finding]:
    first: dict[object, Use] = {}  # by shape
    for use in operation.uses:
        if use.array is not None and len(use.array.shape) > 1:
            other = first.setdefault(use.array.shape, use)
            if _strides(use.array) != _strides(other.array):
                text = (
                    f"{operation.deed} pairs the elements of arrays of shape {use.array.shape} by "
                    f"their place in memory, but has {_order(other)} and {_order(use)}"
                )
                mentions = [*made(other, "the first"), *made(use, "the second")]
                yield Finding("layout", True, text, operation.deed, mentions, _REMEDY)


def check_download(operation: Operation, use: Use, host: object) -> Iterator[Finding]:
    content, now = use.shadow.contents.get(use.span), layout_of(host)
    then = content and content.layout
    if content is None or now is None or then is None or then[0] != now[0] or then == now:
        return
    if any(layout_of(array) == now for array in arrays_in_call()):  # as for a.T.get()
        return
    text = f"{use} was uploaded in {_NAMES[then[1]]} and is downloaded in {_NAMES[now[1]]}"
    remedy = "Download into np.empty_like(source). All is well if a kernel has reordered it."
    mentions = [Mention("it was uploaded", content.origin), *made(use)]
    yield Finding("layout", False, text, operation.deed, mentions, remedy)
