"""Find the bytes that a launch changes, by reading its arguments before it and after it."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from types import FunctionType
from typing import TypeVar

import numpy as np

from ..registry.listeners import Command
from ..registry.sites import format_site
from . import contents, probes
from .extents import Extent
from .probes import Bytes, Reader
from .shadow import Accesses, Change, ObservedAccess, Probe, Shadow

T = TypeVar("T")

# The first launches from each place are always compared, to learn which arguments they write.
_FIRST = 4
_SAMPLE = 1 << 20  # bytes of each argument that those launches compare
_COPIES = 64 << 20  # bytes that are copied, or the largest argument. The rest get checksums
_CALL = (lambda function: function()).__code__
_BLOCK = 64 << 10  # bytes for each checksum


class MemoryCopy:
    """What a span held: a copy, or to save memory only checksums."""

    def __init__(self, reader: Reader, span: range, copy: Bytes | None) -> None:
        self.reader, self.span, self._copy = reader, span, copy
        self._sums = self._checksums() if copy is None else []

    def _checksums(self) -> list[int]:
        pieces = self.reader.pieces([self.span])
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
        for piece in self.reader.pieces([span], start):
            differs = piece != copy[at : at + len(piece)]
            at += len(piece)
            changed += int(np.count_nonzero(differs.view(f"u{element}")))
            masks.append(np.packbits(differs, bitorder="little").data)
        if not changed:
            return None
        mask = b"".join(masks).rstrip(b"\0")
        trimmed, total = mask.lstrip(b"\0"), len(span) // element
        hull = span[8 * (len(mask) - len(trimmed)) : 8 * len(mask)]
        return Change(Extent([hull], trimmed), changed == total)

    def _rough_change(self) -> Change | None:
        pairs = zip(self._sums, self._checksums(), strict=True)
        blocks = [at for at, (old, new) in enumerate(pairs) if old != new]
        if not blocks:
            return None
        hull = self.span[blocks[0] * _BLOCK : (blocks[-1] + 1) * _BLOCK]
        return Change(Extent([hull], is_rough=True), False)


class LaunchHistory:
    """What the launches of one kernel from one place have done so far."""

    def __init__(self, command: Command) -> None:
        self.launches = 0
        self.changed: set[int | None] = set()  # the indices of parameters
        self.is_slow = False  # a launch has outlasted the longest wait for it
        # A crash prints the Python stack, and the name of this function then names the kernel.
        name = f"<launch of {command} at {format_site(command.site)}>"
        self._call = FunctionType(_CALL.replace(co_name=name), globals())

    def begin(self, accesses: Accesses) -> None:
        self.launches += 1
        for access in accesses:  # const can be cast away
            if access.reader is not None and not access.writes:
                access.writes = self.launches <= _FIRST or access.index in self.changed

    def run(self, launch: Callable[[], T]) -> T:
        result: T = self._call(launch)
        return result


class Comparison:
    """The arguments of one launch that are to be compared, as they were before it."""

    def __init__(self, accesses: Accesses, history: LaunchHistory) -> None:
        self._history = history
        spans: dict[ObservedAccess, range] = {}
        for access in accesses:
            if access.reader is None:
                continue
            if access.writes and access.wants_comparison:
                spans[access] = access.span
            elif history.launches <= _FIRST:
                spans[access] = access.span[:_SAMPLE]
        self._copies = self._copy(spans) if spans else []

    def _copy(
        self, spans: dict[ObservedAccess, range]
    ) -> list[tuple[MemoryCopy, list[ObservedAccess], Probe]]:
        alike: dict[tuple[Shadow, range], list[ObservedAccess]] = {}  # an argument may come twice
        for access in sorted(spans, key=self._likely_outputs_first):
            alike.setdefault((access.shadow, spans[access]), []).append(access)
        parts, room = [], max([_COPIES, *map(len, spans.values())])
        for (_, span), (access, *_) in alike.items():
            assert access.reader is not None
            parts.append((access.reader, span, len(span) <= room))
            room -= len(span) if len(span) <= room else 0
        data = iter(probes.read_all([(reader, span) for reader, span, fits in parts if fits]))
        return [
            (
                MemoryCopy(reader, span, next(data) if fits else None),
                same,
                same[0].read_after(span[:_SAMPLE]),
            )
            for (reader, span, fits), same in zip(parts, alike.values(), strict=True)
        ]

    def _likely_outputs_first(self, access: ObservedAccess) -> tuple[bool, bool]:
        return access.index not in self._history.changed, not access.shadow.is_blank

    def finish(self) -> None:
        """Give each compared access its `change`. Its probes have to have been read."""
        for copy, same, start in self._copies:
            change = copy.change(_element_size(same[0]), start.data)
            for access in same:
                access.is_compared, access.change = copy.span == access.span, change
            if change is not None and len(same) == 1:
                self._history.changed.add(same[0].index)


def _element_size(access: ObservedAccess) -> int:
    """Return the bytes of one number. A kernel may write only some fields of any other type."""
    number = access.parameter and access.parameter.number
    if number is None and (content := contents.content_of(access)) is not None:
        number = contents.number_of(content.dtype)
    return 1 if number is None else min(number.itemsize, 8)
