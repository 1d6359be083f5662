"""Tell a difference between two results from the effects of rounding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from ..sanitizer.floats import as_array
from .capture import Bytes, Source
from .variant import Edit, Variant

_NUDGE = 4  # units in the last place, by which inputs are changed to see what rounding can do
_MARGIN = 8  # times that effect is still rounding
_NUDGED_RUNS = 3

Numbers = NDArray[Any]


def numbers_in(data: Bytes, number: str) -> Numbers:
    return as_array(data, np.dtype(number or np.uint8))


def nudge(data: Bytes, number: str, seed: int) -> Bytes:
    """Give each floating-point number a rounding error, in place."""
    if (values := numbers_in(data, number)).dtype.kind == "f":
        signs = np.random.default_rng(seed).choice([-_NUDGE, _NUDGE], min(len(values), 4093))
        factors = (1 + signs * np.finfo(values.dtype).eps).astype(values.dtype)
        with np.errstate(all="ignore"):
            values *= np.resize(factors, len(values))
    return data


def nudged(variant: Variant) -> list[Variant]:
    """Return some that have a rounding error in each floating-point input."""
    found, capture = [], variant.capture
    for seed in range(_NUDGED_RUNS):
        arguments = tuple(
            evolve(
                each, value=nudge(np.array([*each.value], np.uint8), each.number, seed).tobytes()
            )
            for each in capture.arguments
        )
        edits = {
            at: variant.edits.get(at, Edit())._replace(nudge=seed)
            for at in range(len(capture.segments))
        }
        found.append(variant._replace(capture=evolve(capture, arguments=arguments), edits=edits))
    return found


def effects(own: Numbers, near: Sequence[Numbers]) -> Numbers:
    """Return how far rounding may move each element, by the results of some `nudged` runs."""
    with np.errstate(all="ignore"):
        moves = [np.abs(each.astype(float) - own.astype(float)) for each in (own, *near)]
        return np.asarray(_MARGIN * np.nan_to_num(np.array(moves), posinf=0).max(axis=0))


class Tolerance(NamedTuple):
    absolute: float
    relative: float

    @classmethod
    def of(cls, source: Source, own: Numbers, noise: float, digits: float) -> Tolerance:
        """Beyond the `noise`, that share of the `digits` has to agree."""
        if own.dtype.kind != "f":
            return cls(noise + source.mentions("float|double"), 0.0)
        coarsest = np.float32 if source.mentions("float") else own.dtype
        precision = float(max(np.finfo(own.dtype).eps, np.finfo(coarsest).eps)) ** digits
        sizes = np.abs(own[np.isfinite(own) & (own != 0)]).astype(float)
        typical = float(np.median(sizes)) if len(sizes) else 0.0
        flushed = float(np.finfo(own.dtype).tiny)  # a GPU may make zero of less
        return cls(noise + precision * typical + flushed, precision)

    def excess(self, own: Numbers, other: Numbers) -> Numbers:
        """Return by how much each element differs beyond it."""
        with np.errstate(all="ignore"):
            first, second = own.astype(float), other.astype(float)
            distance = np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf)
            if own.dtype.kind != "f":
                distance = np.maximum(distance, 1)  # large integers are equal as floats
            allowed = self.absolute + self.relative * np.where(np.isfinite(first), np.abs(first), 0)
            is_equal = (own == other) | (np.isnan(first) & np.isnan(second))
            return np.where(is_equal, 0, np.maximum(distance - allowed, 0))
