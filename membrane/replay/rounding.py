"""Tell a difference between two results from the effects of rounding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from ..sanitizer.floats import as_array
from .capture import Bytes, Source
from .variant import Edit, Nudge, Variant

_NUDGES = range(2, 7)  # units in the last place, by which inputs are changed to imitate rounding
_MARGIN = 8  # times the effect of that is still rounding
_STEPS = 16  # units in the last place by which two versions of a function may differ
_BY_CHANCE = 8  # elements that rounding may move, for each one like them that a nudge has moved

SMALL_NUDGES = [Nudge(seed, sign) for seed in range(2) for sign in (1, -1)]
LARGE_NUDGES = [Nudge(2, 256), Nudge(2, -256)]

Numbers = NDArray[Any]


def numbers_in(data: Bytes, number: str) -> Numbers:
    return as_array(data, np.dtype(number or np.uint8))


def nudge(data: Bytes, number: str, how: Nudge, argument: int) -> Bytes:
    """Give each floating-point number a rounding error, in place. Each argument gets others."""
    if (values := numbers_in(data, number)).dtype.kind == "f":
        rng, count = np.random.default_rng([how.seed, argument]), min(len(values), 4093)
        steps = rng.choice(_NUDGES, count) * rng.choice([-1, 1], count) * how.scale
        errors = np.clip(steps * np.finfo(values.dtype).eps, -0.01, 0.01)  # a half has few digits
        factors = (1 + errors).astype(values.dtype)
        with np.errstate(all="ignore"):
            values *= np.resize(factors, len(values))
    return data


def nudged(variant: Variant, how: Nudge) -> Variant:
    """Return it with a rounding error in each floating-point input."""
    capture, arguments = variant.capture, []
    segments = range(len(capture.segments))
    for index, each in enumerate(capture.arguments, len(segments)):
        value = nudge(np.array([*each.value], np.uint8), each.number, how, index)
        arguments.append(evolve(each, value=value.tobytes()))
    edits = {at: variant.edits.get(at, Edit())._replace(nudge=how) for at in segments}
    return variant._replace(capture=evolve(capture, arguments=tuple(arguments)), edits=edits)


def effects(own: Numbers, near: Sequence[Numbers]) -> Numbers:
    """Return how far rounding may move each element, by the results of some `nudged` runs."""
    with np.errstate(all="ignore"):
        moves = [np.abs(each.astype(float) - own.astype(float)) for each in (own, *near)]
        return np.asarray(_MARGIN * np.nan_to_num(np.array(moves), posinf=0).max(axis=0))


def roughness(own: Numbers, up: Numbers, down: Numbers) -> Numbers:
    """Return the effects of rounding that the runs with `LARGE_NUDGES` show.

    Their smooth effects are opposite, and cancel. What is left is rounding inside the kernel, also
    where a small nudge is too little to change that.
    """
    with np.errstate(all="ignore"):
        rest = np.abs(up.astype(float) + down.astype(float) - 2 * own.astype(float))
        return np.asarray(_MARGIN * np.nan_to_num(rest, posinf=0))


def beyond_rounding(own: Numbers, excess: Numbers, effects: Numbers) -> NDArray[np.bool_]:
    """Tell which elements have an `excess` over their tolerance that rounding does not explain.

    Each is allowed its own effect. But rounding moves some results only now and then, as at a
    threshold or in a cancellation, and the nudges can miss one by chance. So an element that they
    have moved also excuses a few others of about its size.
    """
    is_beyond = excess > np.maximum(effects, _of_cancellation(own, effects))
    with np.errstate(all="ignore"):  # numbers within a factor of 16 get the same size
        sizes = np.where(own == 0, np.iinfo(np.int32).min, np.frexp(own.astype(float))[1] // 4)
    for size in np.unique(sizes[is_beyond]):
        suspects = np.flatnonzero(is_beyond & (sizes == size))
        suspects = suspects[np.argsort(-excess[suspects])]
        allowed = np.sort(effects[sizes == size])[::-1][np.arange(len(suspects)) // _BY_CHANCE]
        is_beyond[suspects] = excess[suspects] > allowed
    return is_beyond


def _of_cancellation(own: Numbers, effects: Numbers) -> float:
    """Return what is allowed to every element, if several have lost half of their digits.

    1 - cos(x) has the rounding error of 1, however small it is, and no nudge moves the smallest. A
    leap as large as the results themselves, as at a threshold, is no such error.
    """
    if own.dtype.kind != "f":
        return 0.0
    sizes = np.abs(np.nan_to_num(own, posinf=0, neginf=0))
    cancelled = effects[effects > np.finfo(own.dtype).eps ** 0.5 * sizes]
    if len(cancelled) < _BY_CHANCE:
        return 0.0
    error = float(min(_STEPS * np.quantile(cancelled, 0.1), cancelled.max()))
    return error if error < sizes.max() else 0.0


class Tolerance(NamedTuple):
    absolute: float
    relative: float
    of_typical: float = 0.0  # the `relative` tolerance of a typical element

    @classmethod
    def of(cls, source: Source, own: Numbers, noise: float, digits: float) -> Tolerance:
        """Beyond the `noise`, that share of the `digits` has to agree."""
        if own.dtype.kind != "f":
            return cls(noise + source.mentions("float|double"), 0.0)
        coarsest = np.float32 if source.mentions("float") else own.dtype
        unit = float(max(np.finfo(own.dtype).eps, np.finfo(coarsest).eps))
        flushed = float(np.finfo(own.dtype).tiny)  # a GPU may make zero of less
        sizes = np.abs(own[np.isfinite(own) & (own != 0)]).astype(float)
        precision = unit**digits
        if not len(sizes):
            return cls(noise + flushed, precision)
        near_zero = _near_zero(sizes, unit, precision)
        return cls(noise + near_zero + flushed, precision, precision * float(np.median(sizes)))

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


def _near_zero(sizes: Numbers, unit: float, precision: float) -> float:
    """Return the error that a small result may have from larger numbers, as sin(pi) has.

    No nudge shows that if those come from the work-item's id, so it is told from the other results.
    """
    small, typical = np.quantile(sizes, [0.1, 0.5])
    step = np.diff(np.unique(sizes), prepend=0).min()  # a cancellation leaves few distinct values
    of_cancellation = min(_STEPS * step, precision * typical)
    return float(max(precision * small, _MARGIN * unit * typical, of_cancellation))
