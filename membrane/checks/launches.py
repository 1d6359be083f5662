"""Watch one launch: what to read before it and after it, and which rules hear of that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TypeVar

from ..registry.sites import format_site
from . import probes
from .findings import Finding
from .operations import Deed, Operation, Shadow, Use
from .pictures import Picture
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
        name = f"<launch of {deed} at {format_site(deed.site)}>"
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
        self._pictures = self._take_pictures(spans) if spans else []

    def _take_pictures(self, spans: dict[Use, range]) -> list[tuple[Picture, list[Use]]]:
        alike: dict[tuple[Shadow, range], list[Use]] = {}  # an argument may come twice
        for use in sorted(spans, key=self._likely_outputs_first):
            alike.setdefault((use.shadow, spans[use]), []).append(use)
        parts, room = [], max([_COPIES, *map(len, spans.values())])
        for (_, span), (use, *_) in alike.items():
            assert use.window is not None
            parts.append((use.window, span, len(span) <= room))
            room -= len(span) if len(span) <= room else 0
        copies = iter(probes.read_all([(window, span) for window, span, fits in parts if fits]))
        pictures = (
            Picture(window, span, next(copies) if fits else None) for window, span, fits in parts
        )
        return list(zip(pictures, alike.values(), strict=True))

    def _likely_outputs_first(self, use: Use) -> tuple[bool, bool]:
        return use.index not in self._habit.changes, not use.shadow.is_blank

    def _wants_comparison(self, use: Use) -> bool:
        return (
            use in self._mistyped
            or access.wants_comparison(use)
            or host_memory.wants_comparison(use)
        )

    def after(self) -> Iterator[Finding]:
        deed, glances = self._operation.deed, uninitialized.glances(self._operation.uses)
        parts = [(picture.window, picture.span[:_SAMPLE]) for picture, _ in self._pictures]
        found = iter(probes.read_all([*parts, *(each[1:] for each in glances), *self._zones.parts]))
        for picture, uses in self._pictures:
            change = picture.change(_element(uses[0]), next(found))
            for use in uses:
                use.is_compared, use.change = picture.span == use.span, change
            if change is not None and len(uses) == 1:
                self._habit.changes.add(uses[0].index)
        for use, _, _ in glances:
            yield from uninitialized.check_argument(deed, use, next(found))
        yield from self._zones.check([deed], list(found))
        for use in self._mistyped:
            yield from argument_type.check_data(deed, use)


def _element(use: Use) -> int:
    number = use.array.dtype if use.array is not None else use.parameter and use.parameter.number
    return 4 if number is None else min(number.itemsize & -number.itemsize, 8)
