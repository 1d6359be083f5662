"""Taint: bytes that depend on memory which was never written.

Each such byte has two alternatives: what it would be if all new memory had held zeros, and if that
had held large numbers. Replaying a later launch with each shows exactly what depends on it in turn.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from attrs import define, evolve, frozen

from ..findings.finding import Finding, Location, Severity, error_if
from .capture import Bytes, Capture, Mask

RULE = "uninitialized"
LOCAL_REMEDY = (
    "Write each element before it is read, with a barrier between the two. "
    "Local memory starts with old data."
)
LARGE_BYTES = range(0x70, 0x7F)  # they are large as numbers of any type
_FOLLOWED = 256  # later launches, each counted once for every MiB of its arguments


@define(eq=False)
class UnwrittenUse:
    """The launch that first took bytes from memory that was never written."""

    message: str
    locations: tuple[Location, ...]
    remedy: str
    padding: float  # the share of a result that may come of padding, and be ignored by the host
    is_all_unwritten: bool  # no command has had the chance to write that memory
    capture: Capture | None = None  # kept only to be saved
    is_noted: bool = False  # its `note` is waiting for the end, or has been taken back
    allowance: int = _FOLLOWED

    def spend(self, size: int) -> bool:
        """Tell whether one more launch may be replayed, to follow what has come of this use."""
        self.allowance -= 1 + (size >> 20)
        return self.allowance >= 0

    def note(self) -> Finding:
        """Return the finding for a use whose results no download has fetched."""
        remedy = f"{self.remedy} All is well if its results are not wanted."
        return Finding(RULE, Severity.NOTE, self.message, self.locations, remedy)


@frozen(eq=False)
class Taint:
    start: int  # in its segment, or in its allocation
    mask: Mask
    alternatives: Bytes  # two rows, each like the mask
    use: UnwrittenUse
    is_proved: bool = True  # if not, a launch that was not replayed may have overwritten it

    def within(self, span: range, start: int = 0) -> Taint | None:
        """Return its part in a span, counted as if that began at `start`."""
        first, last = max(span.start - self.start, 0), max(span.stop - self.start, 0)
        mask = self.mask[first:last]
        if not mask.any():
            return None
        first, last = first + int(mask.argmax()), first + len(mask) - int(mask[::-1].argmax())
        return evolve(
            self,
            start=self.start + first - span.start + start,
            mask=self.mask[first:last],
            alternatives=self.alternatives[:, first:last],
        )

    def without(self, spans: Iterable[range]) -> Taint | None:
        mask = self.mask.copy()
        for span in spans:
            mask[max(span.start - self.start, 0) : max(span.stop - self.start, 0)] = False
        return evolve(self, mask=mask) if mask.any() else None

    def applied_to(self, data: Bytes, which: int) -> Bytes:
        """Return a segment's bytes with one of the alternatives."""
        data = data.copy()
        part = data[self.start : self.start + len(self.mask)]
        np.copyto(part, self.alternatives[which], where=self.mask)
        return data

    @property
    def is_computed(self) -> bool:
        """If not, all its bytes are plain copies of unwritten ones."""
        zeros, large = self.alternatives
        is_copy = (zeros == 0) & (large >= LARGE_BYTES.start) & (large < LARGE_BYTES.stop)
        return bool((self.mask & ~is_copy).any())

    def finding(self, size: int, reader: Location) -> Finding:
        """The host has read it, among `size` bytes."""
        use, end = self.use, self.start + len(self.mask)
        words = np.pad(self.mask, (self.start % 8, -end % 8)).view(np.uint64)
        is_whole = 8 * int(np.count_nonzero(words)) >= size
        if self.is_computed:
            is_error = is_whole or int(self.mask.sum()) > math.ceil(use.padding * size)
        else:
            is_error = use.is_all_unwritten and is_whole
        remedy = use.remedy
        if not self.is_proved:
            remedy += " All is well if what came of it has been overwritten."
        elif not is_error:
            remedy += " All is well if those bytes are padding, which the host ignores."
        severity, (first, *others) = error_if(self.is_proved and is_error), use.locations
        message = f"{use.message}, and what comes of that reaches the host"
        return Finding(RULE, severity, message, (first, reader, *others), remedy)
