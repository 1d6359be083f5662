"""The slices of a timeline, thinned to a bounded number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

MOST = 40_000

Slice = tuple[int, int, int, int]  # the index of its row and of its track, its start, its length


class _Numbered(NamedTuple):
    number: int  # among the slices of its row and track
    slice: Slice


class SliceSample:
    """Keeps all slices until there are too many. Then it keeps the longest, and every n-th."""

    def __init__(self) -> None:
        self._kept: list[_Numbered] = []
        self._counts: Counter[tuple[int, int]] = Counter()
        self._stride, self._long = 1, 0

    @property
    def is_thinned(self) -> bool:
        return self._stride > 1

    def slices(self) -> list[Slice]:
        return sorted((each.slice for each in self._kept), key=lambda each: each[2])

    def add(self, slices: Iterable[Slice]) -> None:
        counts = self._counts
        for each in slices:
            number = counts[each[:2]]
            counts[each[:2]] = number + 1
            if number % self._stride == 0 or each[3] > self._long:
                self._kept.append(_Numbered(number, each))
                if len(self._kept) > MOST:
                    self._thin()

    def _thin(self) -> None:
        lengths = sorted((each.slice[3] for each in self._kept), reverse=True)
        self._stride, self._long = 2 * self._stride, max(self._long, lengths[MOST // 8])
        kept = [e for e in self._kept if e.number % self._stride == 0 or e.slice[3] > self._long]
        if len(kept) > MOST * 7 // 8:  # most are the first of their row and track
            kept = sorted(kept, key=lambda each: -each.slice[3])[: MOST * 3 // 4]
        self._kept = kept


def in_lanes(slices: Iterable[Slice]) -> dict[tuple[int, int], list[Slice]]:
    """Return sorted slices by their track and a lane in it, in which none overlaps another."""
    lanes: dict[tuple[int, int], list[Slice]] = {}
    for each in slices:
        _, track, start, _ = each
        lane = 0
        while (earlier := lanes.setdefault((track, lane), [])) and sum(earlier[-1][2:]) > start:
            lane += 1
        earlier.append(each)
    return dict(sorted(lanes.items()))
