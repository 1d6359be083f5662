"""Find NaNs and infinities among floating-point numbers, and say where the first is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .poison import is_poison

RULE = "nan"
REMEDY = (
    "Look for a division by zero, an overflow, or a root or a logarithm of a negative number. "
    "Later launches only pass it on."
)


def floats_in(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the floating-point fields of an array, or the array itself."""
    if values.dtype.names:
        for name in values.dtype.names:
            if not name.startswith("padding"):  # as in pyopencl's vectors of three
                yield from floats_in(values[name])
    elif values.dtype.kind == "c":
        yield from (values.real, values.imag)
    elif values.dtype.kind == "f" and values.dtype.itemsize <= 8:
        yield values


def has_nan(values: NDArray[Any]) -> bool:
    """Poison does not count."""
    return any(not is_poison(each[np.isnan(each)]).all() for each in floats_in(values))


def first_not_finite(pieces: Iterable[NDArray[Any]]) -> tuple[int, float] | None:
    """Return its index and its value, in the pieces of one array. Poison does not count."""
    start = 0
    for piece in pieces:
        found = []
        for field in floats_in(piece):
            if not (is_finite := np.isfinite(field)).all():
                places = np.argwhere(~is_finite & ~is_poison(field))
                found += [(start + int(at[0]), float(field[tuple(at)])) for at in places[:1]]
        if found:
            return min(found)
        start += len(piece)
    return None


def as_array(data: NDArray[np.uint8], dtype: np.dtype[Any]) -> NDArray[Any]:
    return data[: len(data) - len(data) % dtype.itemsize].view(dtype)


def noun(value: float) -> str:
    return "a NaN" if np.isnan(value) else "an infinity"


def message(argument: object, index: int, value: float) -> str:
    """Return what follows the kernel's name."""
    where = f"at index {index:,} of {argument}"
    return f"wrote {noun(value)} {where}, though all its inputs were finite"
