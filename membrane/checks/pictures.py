"""Find the bytes that a launch has changed, from what they were before it."""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np

from .extents import Extent
from .probes import Bytes, Window

_BLOCK = 64 << 10  # bytes for each checksum


class Change(NamedTuple):
    extent: Extent
    is_whole: bool  # one element may have kept its value by chance, as the first of a ramp does


class Picture:
    """What a span held: a copy, or to save memory only checksums."""

    def __init__(self, window: Window, span: range, copy: Bytes | None) -> None:
        self.window, self.span, self._copy = window, span, copy
        self._sums = self._checksums() if copy is None else []

    def _checksums(self) -> list[int]:
        pieces = self.window.scan([self.span])
        blocks = (
            piece[at : at + _BLOCK] for piece in pieces for at in range(0, len(piece), _BLOCK)
        )
        return [zlib.crc32(block.data) for block in blocks]

    def change(self, element: int, start: Bytes) -> Change | None:
        """Compare with what the span holds now, which begins with `start`.

        `element` is 1, 2, 4 or 8 bytes.
        """
        span, copy = self.span, self._copy
        if copy is None:
            return self._rough_change()
        element = element if len(span) % element == 0 else 1
        masks, at, changed = [], 0, 0
        for piece in self.window.scan([span], start):
            differs = piece != copy[at : at + len(piece)]
            at += len(piece)
            changed += int(np.count_nonzero(differs.view(f"u{element}")))
            masks.append(np.packbits(differs, bitorder="little").data)
        if not changed:
            return None
        mask = b"".join(masks).rstrip(b"\0")
        trimmed, total = mask.lstrip(b"\0"), len(span) // element
        hull = span[8 * (len(mask) - len(trimmed)) : 8 * len(mask)]
        return Change(Extent([hull], trimmed), changed >= total - (total > 16))

    def _rough_change(self) -> Change | None:
        pairs = zip(self._sums, self._checksums(), strict=True)
        blocks = [at for at, (old, new) in enumerate(pairs) if old != new]
        if not blocks:
            return None
        hull = self.span[blocks[0] * _BLOCK : (blocks[-1] + 1) * _BLOCK]
        return Change(Extent([hull], is_rough=True), False)
