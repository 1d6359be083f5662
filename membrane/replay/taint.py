"""Taint: bytes that depend on memory which was never written.

Each such byte has two alternatives: what it would be if all new memory had held zeros, and if that
had held large numbers. Replaying a later launch with each shows exactly what depends on it in turn.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import define, evolve, frozen
from numpy.typing import NDArray

from ..findings.finding import Finding, Location, error_if
from .capture import Bytes, Mask
from .variant import LARGE_IN_MEMORY

RULE = "uninitialized"
UNWANTED = " All is well if its results are not wanted."
_FOLLOWED = 256  # later launches, each counted once more for every MiB of its arguments
_COSTLIEST = 16  # but no launch more often than this


@define(eq=False)
class UnwrittenUse:
    """The launch that first took bytes from memory that was never written."""

    note: Finding  # for a use whose results no download has fetched
    padding: float  # the share of a result that may come of padding, and be ignored by the host
    is_all_unwritten: bool  # no command has had the chance to write that memory
    is_cut: bool = False  # too many bytes depend on it, so only the first of them have a taint
    is_owed_note: bool = False  # a race was dropped in its favour, so its note must be given
    is_noted: bool = False  # its `note` is waiting for the end, or has been taken back
    allowance: int = _FOLLOWED

    @property
    def is_of_own_arrays(self) -> bool:
        """Tell whether the unwritten memory is an array that the kernel itself declares."""
        return not self.note.parameter

    def spend(self, size: int) -> bool:
        """Tell whether one more launch may be replayed, to follow what has come of this use."""
        self.allowance -= min(1 + (size >> 20), _COSTLIEST)
        return self.allowance >= 0


@frozen(eq=False)
class Taint:
    offsets: NDArray[np.int64]  # in order; in its segment, or in its allocation
    alternatives: Bytes  # two rows, each with a byte for each offset
    use: UnwrittenUse
    is_proved: bool = True  # if not, a launch that was not replayed may have overwritten it
    is_of_structs: bool = False

    def moved(self, distance: int) -> Taint:
        return evolve(self, offsets=self.offsets + distance)

    def _is_in(self, spans: Sequence[range]) -> Mask:
        ends = np.array([(each.start, each.stop) for each in spans]).ravel()
        return np.asarray(np.searchsorted(ends, self.offsets, "right") % 2 == 1)

    def _part(self, mask: Mask) -> Taint | None:
        if mask.all() or not mask.any():
            return self if mask[0] else None
        return evolve(self, offsets=self.offsets[mask], alternatives=self.alternatives[:, mask])

    def within(self, spans: Sequence[range]) -> Taint | None:
        """The spans are in order, here and in `without`."""
        return self._part(self._is_in(spans))

    def without(self, spans: Sequence[range]) -> Taint | None:
        return self._part(~self._is_in(spans))

    def without_padding(self, start: int, dtype: np.dtype[Any] | None) -> Taint | None:
        """Leave out the padding of elements of `dtype`, the first of which is at offset `start`."""
        if dtype is not None and dtype.fields:
            return self._part(_has_data(dtype)[(self.offsets - start) % dtype.itemsize])
        # Without their fields, all that is known of padding is that it shares 16 bytes with data.
        is_in_short_runs = np.unique(self.offsets // 16, return_counts=True)[1].max() < 16
        is_old_data = self.use.is_of_own_arrays or not self.is_computed
        return None if self.is_of_structs and is_in_short_runs and is_old_data else self

    @property
    def is_computed(self) -> bool:
        """Tell whether any of its bytes is more than a plain copy of an unwritten one."""
        zeros, large = self.alternatives
        return bool(zeros.any() or not np.isin(large, LARGE_IN_MEMORY).all())

    def finding(self, size: int, reader: Location) -> Finding:
        """Return the finding for a download or a map of `size` bytes that has this taint."""
        use, note = self.use, self.use.note
        if use.is_cut and not use.padding:
            size = min(size, int(self.offsets[-1] - self.offsets[0]))
        words = 1 + int(np.count_nonzero(np.diff(self.offsets // 8)))  # of 8 bytes, with a taint
        is_whole = 8 * words >= size
        if self.is_computed:
            padding = 1.0 if self.is_of_structs and use.is_of_own_arrays else use.padding
            is_error = is_whole or len(self.offsets) > math.ceil(padding * size)
        else:
            is_error = use.is_all_unwritten and is_whole
        remedy = note.remedy.removesuffix(UNWANTED)
        if not self.is_proved:
            remedy += " All is well if what came of it has been overwritten."
        elif not is_error:
            remedy += " All is well if those bytes are padding, which the host ignores."
        first, *others = note.locations
        return evolve(
            note,
            severity=error_if(self.is_proved and is_error),
            message=f"{note.message}, and what comes of that reaches the host",
            locations=(first, evolve(reader, is_effect=True), *others),
            remedy=remedy,
        )


def _has_data(dtype: np.dtype[Any]) -> Mask:
    """Tell which bytes of a type are not padding."""
    if not dtype.base.fields:
        return np.ones(dtype.itemsize, bool)
    mask = np.zeros(dtype.base.itemsize, bool)
    for kind, offset, *_ in dtype.base.fields.values():
        mask[offset : offset + kind.itemsize] |= _has_data(kind)
    return np.resize(mask, dtype.itemsize)
