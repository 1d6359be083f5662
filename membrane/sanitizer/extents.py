"""Sets of bytes in one allocation, and where two of them meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence


class Extent:
    """All the bytes of some spans, which are in order, or those of one span that a mask marks."""

    __slots__ = ("is_rough", "mask", "spans", "start", "stop")

    def __init__(self, spans: Sequence[range], mask: bytes = b"", is_rough: bool = False) -> None:
        self.spans, self.start, self.stop = spans, spans[0].start, spans[-1].stop
        self.mask = mask  # a bit for each byte, lowest first
        self.is_rough = is_rough  # some of these bytes, and which is not known

    def blur(self) -> None:
        """Give up the mask, to save memory."""
        self.is_rough, self.mask = True, b""

    @property
    def is_solid(self) -> bool:
        return len(self.spans) == 1 and not self.mask and not self.is_rough

    def covers(self, other: Extent | range) -> bool:
        return self.start <= other.start and other.stop <= self.stop and self.is_solid

    def bits(self, span: range) -> int:
        """Return the mask of a part of it, as a number. Without a mask every bit is set."""
        if not self.mask:
            return -1
        first, last = span.start - self.start, span.stop - self.start
        bits = int.from_bytes(self.mask[first // 8 : last // 8 + 1], "little")
        return bits >> first % 8 & (1 << len(span)) - 1


def overlap(a: Extent, b: Extent) -> range | None:
    """Return from the first byte that they share to the last, if they surely share one."""
    if (a.is_rough and not b.covers(a)) or (b.is_rough and not a.covers(b)):
        return None
    if a.stop <= b.start or b.stop <= a.start:
        return None
    found: list[range] = []
    for span in common(a.spans, b.spans):
        bits = a.bits(span) & b.bits(span)
        if bits > 0:
            found.append(span[(bits & -bits).bit_length() - 1 : bits.bit_length()])
        elif bits:
            found.append(span)
    return range(found[0].start, found[-1].stop) if found else None


def common(a: Sequence[range], b: Sequence[range]) -> Iterator[range]:
    i = j = 0
    while i < len(a) and j < len(b):
        if span := range(max(a[i].start, b[j].start), min(a[i].stop, b[j].stop)):
            yield span
        if a[i].stop < b[j].stop:
            i += 1
        else:
            j += 1


def without(spans: Sequence[range], removed: Sequence[range]) -> list[range]:
    """Return the parts of some spans that are in none of `removed`. Both are in order."""
    if not spans:
        return []
    starts = (spans[0].start, *(span.stop for span in removed))
    stops = (*(span.start for span in removed), spans[-1].stop)
    return list(common(spans, [gap for gap in map(range, starts, stops) if gap]))
