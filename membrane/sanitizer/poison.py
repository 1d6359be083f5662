"""Poison: the pattern that fills new memory, and what is known of where it is left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..registry.listeners import Command
from ..registry.sites import RawSite
from .extents import common

POISON = 0x7FF9A5C3  # a NaN as a float, and twice over as a double
WORD = POISON.to_bytes(4, "little")
REMEDY = "Write it or fill it first. New memory holds old data, and is zero only by chance."
_MOST_SPANS = 64
# Without the sign, by size: itself, and what a conversion from the other size makes of it.
_AS_FLOATS = {4: (POISON, 0x7FCD2E1B), 8: (POISON << 32 | POISON, 0x7FFF34B860000000)}


class Poisoned:
    """The parts of an allocation that may still hold poison. No copy or fill has written them."""

    def __init__(self, spans: list[range], unit: int) -> None:
        self.spans = spans
        # The fewest bytes that a kernel or the host may have stored there unseen, or 0 if neither
        # has had the chance. A store of one or two bytes often equals the poison that it replaces.
        self.unit = unit
        self.writer: Command | None = None  # the latest that may have written a part of it
        self.element = 0  # the bytes in one of that command's numbers, if they are known
        self.copied_from: RawSite = ()  # where the memory was made from which a copy has brought it

    def note_writer(self, unit: int) -> None:
        self.unit = min(self.unit or 4, unit)

    def replace(self, spans: list[range]) -> None:
        if len(spans) > _MOST_SPANS:
            spans, self.unit = [range(spans[0].start, spans[-1].stop)], 1
        self.spans = spans

    def certain_spans(self, span: range) -> list[range]:
        """Return the parts of a span in which `poison_mask` shows what was never written."""
        parts = list(common(self.spans, [span]))
        return whole_words(parts) if self.unit else parts


def whole_words(spans: Sequence[range]) -> list[range]:
    """Return the whole words in some spans. Fewer bytes could equal the poison by chance."""
    return [words for span in spans if (words := range(span.start + 3 & ~3, span.stop & ~3))]


def poison_mask(data: NDArray[np.uint8], start: int) -> NDArray[np.bool_]:
    """Tell which bytes are in a word of poison. They begin at byte `start` of their memory."""
    lead, trail, size = start % 4, -(start + len(data)) % 4, len(data)
    if lead or trail:
        data = np.frombuffer(b"".join([WORD[:lead], data.data, WORD[4 - trail :]]), np.uint8)
    flags: NDArray[np.uint32] = (data.view("<u4") == POISON) * np.uint32(0x01010101)
    return flags.view(np.bool_)[lead : lead + size]


def is_poison(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Tell which floating-point numbers are poison. Arithmetic keeps that, on most devices."""
    size = values.dtype.itemsize
    if size not in _AS_FLOATS:
        return np.asarray(np.isin(values.view(np.uint16), [POISON >> 16]))
    return np.isin(values.view(f"u{size}") & (1 << 8 * size - 1) - 1, _AS_FLOATS[size])


def left_unwritten(writer: object, hull: range, count: int, element: int) -> str:
    """Return such as ``kernel 'f' left elements 40 to 99 unwritten``, of `count` bytes."""
    noun, element = ("element", element) if element else ("byte", 1)
    first, last = hull.start // element, (hull.stop - 1) // element
    which = f"{noun} {first:,}" if first == last else f"{noun}s {first:,} to {last:,}"
    return f"{writer} left {'' if count == len(hull) else 'some of '}{which} unwritten"
