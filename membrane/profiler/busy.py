"""When a device was busy, in bounded memory.

The times are sorted spans that do not overlap. At first each is busy throughout. Old ones are
joined with their neighbours, and then say only how much of their length was busy. So the total is
exact, unless a span arrives that overlaps joined ones. Their busy time is then taken to be even.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence

Span = tuple[int, int, int]  # its start, its end, and its busy time, in nanoseconds

COARSE = 1000  # spans, for a whole run
_MOST_EXACT = 4096


def union(spans: Iterable[Span]) -> list[Span]:
    found: list[Span] = []
    for span in sorted(spans):
        if not found or span[0] >= found[-1][1]:
            found.append(span)
            continue
        (start, end, busy), (first, last, before) = span, found[-1]
        if end > start:
            shared = (min(end, last) - start) * busy * before // ((end - start) * (last - first))
            last = max(end, last)
            found[-1] = first, last, min(before + busy - shared, last - first)
    return found


def coarsened(spans: Sequence[Span]) -> list[Span]:
    """Join neighbours, so that at most about twice `COARSE` are left."""
    if len(spans) <= 2 * COARSE:
        return [*spans]
    width, found = (spans[-1][1] - spans[0][0]) // COARSE, [spans[0]]
    for span in spans[1:]:
        first, _, before = found[-1]
        if span[1] - first <= width:
            found[-1] = first, span[1], before + span[2]
        else:
            found.append(span)
    return found


def total(spans: Iterable[Span]) -> int:
    return sum(busy for _, _, busy in spans)


class BusyTimes:
    def __init__(self) -> None:
        self.spans: list[Span] = []

    def _first_after(self, moment: int) -> int:
        return bisect_left(self.spans, moment, key=lambda span: span[1])

    def add(self, new: Sequence[Span]) -> None:
        at = self._first_after(min(new)[0])
        self.spans[at:] = union([*self.spans[at:], *new])
        if len(self.spans) > 2 * _MOST_EXACT:
            self.spans[:-_MOST_EXACT] = coarsened(self.spans[:-_MOST_EXACT])

    def between(self, start: int, end: int) -> int:
        """Return the busy time within a span."""
        found = 0
        for at in range(self._first_after(start), len(self.spans)):
            first, last, busy = self.spans[at]
            if first >= end:
                break
            found += busy * (min(last, end) - max(first, start)) // max(last - first, 1)
        return found
