"""Watch one launch: what to read before it and after it, and which rules hear of that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TypeVar

from ..registry.sites import format_site
from . import probes
from .findings import Finding
from .operations import Deed, Operation, Use
from .probes import Picture
from .rules import access, argument_type, host_memory, overflow, uninitialized

T = TypeVar("T")

# Even with one queue, the first launches from each place are compared, since another may come.
_FIRST = 4
_SAMPLE = 1 << 20  # bytes of each argument, for that
_COPIES = 64 << 20  # bytes, or the largest argument; for the others checksums have to do
_CALL = (lambda function: function()).__code__


class Habit:
    """What the launches of one kernel from one place have done so far."""

    def __init__(self, deed: Deed) -> None:
        self.launches = 0
        self.changes: set[int | None] = set()  # the indices of parameters
        self.is_slow = False  # one was waited for in vain
        # A crash prints the Python stack, in which the name of this function is the last word.
        name = f"<{deed} was running, launched at {format_site(deed.site)}>"
        self._call = FunctionType(_CALL.replace(co_name=name), globals())

    def run(self, launch: Callable[[], T]) -> T:
        result: T = self._call(launch)
        return result


class Watch:
    """Made before the launch."""

    def __init__(self, operation: Operation, habit: Habit, is_concurrent: bool) -> None:
        self._operation, self._habit = operation, habit
        uses = [use for use in operation.uses if use.window is not None]
        habit.launches += 1
        is_early = habit.launches <= _FIRST
        for use in uses:  # const can be cast away
            use.writes = use.writes or is_early or use.index in habit.changes
        self._mistyped = [use for use in uses if argument_type.is_suspect(use)]
        self._zones = overflow.Zones(uses)
        spans: dict[Use, range] = {}
        for use in uses:
            if use.writes and (is_concurrent or self._wants_comparison(use)):
                spans[use] = use.span
            elif is_early:
                spans[use] = use.span[:_SAMPLE]
        self._pictures: dict[object, tuple[Picture, list[Use]]] = {}  # an argument may come twice
        room = max([_COPIES, *map(len, spans.values())])
        for use in sorted(spans, key=self._likely_outputs_first):
            span = spans[use]
            if (use.shadow, span) not in self._pictures and use.window is not None:
                is_copy = len(span) <= room
                room -= len(span) * is_copy
                self._pictures[use.shadow, span] = Picture(use.window, span, is_copy), []
            self._pictures[use.shadow, span][1].append(use)

    def _likely_outputs_first(self, use: Use) -> tuple[bool, bool]:
        return use.index not in self._habit.changes, not use.shadow.is_blank

    def _wants_comparison(self, use: Use) -> bool:
        return (
            use in self._mistyped
            or access.wants_comparison(use)
            or host_memory.wants_comparison(use)
        )

    def after(self) -> Iterator[Finding]:
        operation, deed = self._operation, self._operation.deed
        for picture, uses in self._pictures.values():
            change = picture.change(_element(uses[0]))
            for use in uses:
                use.is_compared, use.change = picture.span == use.span, change
            if change is not None and len(uses) == 1:
                self._habit.changes.add(uses[0].index)
        glances, zones = uninitialized.glances(operation.uses), self._zones.parts
        found = probes.read_all([*zones, *(each[1:] for each in glances)])
        yield from self._zones.check([deed], found)
        for (use, _, _), glance in zip(glances, found[len(zones) :], strict=True):
            yield from uninitialized.check_argument(deed, use, glance)
        for use in self._mistyped:
            yield from argument_type.check_data(deed, use)


def _element(use: Use) -> int:
    number = use.array.dtype if use.array is not None else use.parameter and use.parameter.number
    return 4 if number is None else min(number.itemsize & -number.itemsize, 8)
