"""Which launches are replayed, when that is not all of them."""

from __future__ import annotations

from collections.abc import Hashable

from ..boundary.driver import typed
from ..boundary.objects.arguments import KernelBase
from ..registry.listeners import Command
from .skips import Skip

LARGE = 64 << 20  # bytes of arguments, above which replays are costly and so come less often
MOST_SIZES = 32  # from one place that are each replayed. Further ones count like launches
_MOST_PLACES = 4096
_MOST_REMEMBERED = 1024  # sizes, for one place


class Place:
    """The launches of one kernel from one line, by way of the same callers."""

    def __init__(self) -> None:
        self.launches = self.new_sizes = 0
        self.sizes: set[Hashable] = set()
        self.is_owed = False  # the latest launch that was due has been refused, or went unprobed
        self.hang: Skip | None = None  # a copy of it has not ended, so no other is tried
        self.is_slow_on_oclgrind = False
        self.differs = False  # from the device to compare with

    def is_due(self, sizes: Hashable, memory: int) -> bool:
        """Count a launch that has `memory` bytes of arguments, and tell whether to replay it."""
        self.launches += 1
        is_due = self.launches.bit_count() == 1
        if memory > LARGE and self.launches > 2:
            is_due &= self.launches.bit_length() % 2 == 1  # a power of four
        is_due |= self.is_owed
        if sizes not in self.sizes:
            if len(self.sizes) >= _MOST_REMEMBERED:
                self.sizes.clear()
            self.sizes.add(sizes)
            self.new_sizes += 1
            return is_due or self.new_sizes <= MOST_SIZES or self.new_sizes.bit_count() == 1
        return is_due


class Schedule:
    def __init__(self) -> None:
        self._places: dict[Hashable, Place] = {}

    def place_of(self, command: Command) -> Place:
        inputs = typed(command.operands[0], KernelBase)._mb_state.build_inputs
        key = command.name, command.site, inputs and hash(inputs[:2])  # its source and options
        if (place := self._places.get(key)) is None:
            if len(self._places) >= _MOST_PLACES:
                self._places.clear()
            place = self._places[key] = Place()
        return place
