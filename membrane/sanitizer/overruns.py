"""What to say of an access beyond an end of an argument. A rule and replay both find those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

NEGATIVE = "An index is negative. Test it, or clamp it, at the edge of the data."
_TOO_LARGE = (
    "An index is too large, as i + 1 is for the last element. Test it, or clamp it, at the edge of "
    "the data, and check any length that the kernel is given."
)
_IN_BYTES = "A buffer's size is in bytes: multiply the number of elements by the size of one."
# An early return would do too, but not in a kernel with a barrier.
GUARD = "Guard the access with a test of the work-item's id"


class Overrun(NamedTuple):
    size: int  # of the argument, in bytes like the next
    element: int  # 0 if it is unknown
    grid: Sequence[int]
    offset: int | None = None  # of a byte that was reached: the furthest, unless `item` is known
    item: tuple[int, ...] | None = None  # the global id of the work-item that reached it

    def access(self, verb: str) -> str:
        """Return a clause to add to a message, with as much as is known."""
        who = work_item(self.item, self.grid) if self.item else "it"
        if self.offset is None or not (self.element or self.item):
            return ""
        if not self.element:
            return f"; {who} {verb} byte {self.offset:,}"
        index = f"{'' if self.item else 'up to '}index {self.offset // self.element:,}"
        return f"; {who} {verb} {index}, and the length is {self.size // self.element:,}"

    def remedy(self) -> str:
        """Return that for an access past the end."""
        items, length = math.prod(self.grid), self.size // (self.element or 1)
        if self.element > 1 and self.size == items:
            return _IN_BYTES
        if not self.element:
            return f"{GUARD}, and check each index against the size of the memory."
        if items <= length or (self.item and len(self.grid) == 1 and self.item[0] < length):
            return _TOO_LARGE
        sizes = f"The grid has {items:,} work-items for {length:,} elements."
        last = self.item[0] if self.item and len(self.grid) == 1 else items - 1
        if self.offset is not None and self.offset // self.element == last:
            return f"{sizes} {GUARD}, or make the memory larger."
        return f"{sizes} {GUARD}. If it has one, test or clamp the index at the edge of the data."


def work_item(item: Sequence[int], grid: Sequence[int]) -> str:
    ids = ",".join(map(str, item[: len(grid)]))
    return f"work-item {ids}" if len(grid) == 1 else f"work-item ({ids})"
