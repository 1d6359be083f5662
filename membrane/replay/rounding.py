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

_NUDGES = range(2, 7)  # units in the last place, by which inputs are changed to imitate rounding
_MARGIN = 8  # times the effect of that is still rounding
_BY_CHANCE = 8  # elements that rounding may move, for each one like them that a nudge has moved

Numbers = NDArray[Any]


def numbers_in(data: Bytes, number: str) -> Numbers:
    return as_array(data, np.dtype(number or np.uint8))


def nudge(data: Bytes, number: str, seed: int, argument: int) -> Bytes:
    """Give each floating-point number a rounding error, in place.

    Each argument gets errors of its own. An odd seed has the opposite errors of the seed before it.
    """
    if (values := numbers_in(data, number)).dtype.kind == "f":
        rng, count = np.random.default_rng([seed // 2, argument]), min(len(values), 4093)
        steps = rng.choice(_NUDGES, count) * rng.choice([-1, 1], count) * (-1) ** seed
        factors = (1 + steps * np.finfo(values.dtype).eps).astype(values.dtype)
        with np.errstate(all="ignore"):
            values *= np.resize(factors, len(values))
    return data


def nudged(variant: Variant, count: int) -> list[Variant]:
    """Return variants that have a rounding error in each floating-point input."""
    found, capture = [], variant.capture
    segments = len(capture.segments)
    for seed in range(count):
        arguments = []
        for index, each in enumerate(capture.arguments, segments):
            value = nudge(np.array([*each.value], np.uint8), each.number, seed, index)
            arguments.append(evolve(each, value=value.tobytes()))
        edits = {at: variant.edits.get(at, Edit())._replace(nudge=seed) for at in range(segments)}
        changed = evolve(capture, arguments=tuple(arguments))
        found.append(variant._replace(capture=changed, edits=edits))
    return found


def effects(own: Numbers, near: Sequence[Numbers]) -> Numbers:
    """Return how far rounding may move each element, by the results of some `nudged` runs."""
    with np.errstate(all="ignore"):
        moves = [np.abs(each.astype(float) - own.astype(float)) for each in (own, *near)]
        return np.asarray(_MARGIN * np.nan_to_num(np.array(moves), posinf=0).max(axis=0))


def beyond_rounding(own: Numbers, excess: Numbers, effects: Numbers) -> NDArray[np.bool_]:
    """Tell which elements have an `excess` over their tolerance that rounding does not explain.

    Each is allowed its own effect. But rounding moves some results only now and then, as at a
    threshold or in a cancellation, and the nudges can miss one by chance. So an element that they
    have moved also excuses a few others of about its size.
    """
    is_beyond = excess > effects
    sizes = np.where(own == 0, np.iinfo(np.int32).min, np.frexp(own.astype(float))[1] // 4)
    for size in np.unique(sizes[is_beyond]):
        suspects = np.flatnonzero(is_beyond & (sizes == size))
        suspects = suspects[np.argsort(-excess[suspects])]
        allowed = np.sort(effects[sizes == size])[::-1][np.arange(len(suspects)) // _BY_CHANCE]
        is_beyond[suspects] = excess[suspects] > allowed
    return is_beyond


class Tolerance(NamedTuple):
    absolute: float
    relative: float

    @classmethod
    def of(cls, source: Source, own: Numbers, noise: float, digits: float) -> Tolerance:
        """Beyond the `noise`, that share of the `digits` has to agree."""
        if own.dtype.kind != "f":
            return cls(noise + source.mentions("float|double"), 0.0)
        coarsest = np.float32 if source.mentions("float") else own.dtype
        unit = float(max(np.finfo(own.dtype).eps, np.finfo(coarsest).eps))
        # A result near zero has the errors of the larger numbers that it comes from, as sin(pi)
        # has. No nudge shows that if those come from the work-item's id.
        sizes = np.abs(own[np.isfinite(own) & (own != 0)]).astype(float)
        small, typical = np.quantile(sizes, [0.1, 0.5]) if len(sizes) else (0.0, 0.0)
        near_zero = max(unit**digits * small, _MARGIN * unit * typical)
        flushed = float(np.finfo(own.dtype).tiny)  # a GPU may make zero of less
        return cls(noise + near_zero + flushed, unit**digits)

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
