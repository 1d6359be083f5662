"""Why pyopencl could not convert an argument. Its own word for that is often ``std::bad_cast``."""

from __future__ import annotations

import numpy as np

from ..boundary.objects.events import Event
from ..boundary.wrapper import class_of
from .refusal import Explanation, Refusal, a_type

_COUNTS = "offset", "src_offset", "dst_offset", "size", "origin", "row_pitch", "slice_pitch"
_TUPLES = "origin", "region", "shape", "pitches"  # the ends of their names


def not_a_size(value: object) -> str:
    """Say what a value is, unless it fits a size_t."""
    if isinstance(value, float | np.floating):
        return f"the float {value}"
    if not isinstance(value, int | np.integer):
        return a_type(value)
    return "" if 0 <= value <= np.iinfo(np.uintp).max else f"the number {value:,}"


def remedy_for(value: object) -> str:
    if isinstance(value, int | np.integer):
        return "Check the arithmetic behind it, since a size_t cannot hold that."
    return "Pass an integer" + ", and divide with //" * isinstance(value, float | np.floating) + "."


def not_sizes(refusal: Refusal) -> Explanation | None:
    for name, given in refusal.arguments.items():
        if str(name).endswith(_TUPLES) and isinstance(given, tuple | list):
            for each in filter(not_a_size, given):
                return Explanation(f"the {name} has {not_a_size(each)}", remedy_for(each))
        elif name in _COUNTS and isinstance(given, int | float | np.number) and not_a_size(given):
            return Explanation(f"the {name} is {not_a_size(given)}", remedy_for(given))
    return None


def not_events(refusal: Refusal) -> Explanation | None:
    given = refusal.get("wait_for")
    if issubclass(class_of(given) or type(given), Event):
        return Explanation("wait_for is one event", "Pass a list, [event].")
    for at, each in enumerate(given if type(given) is list else ()):
        if not issubclass(class_of(each) or type(each), Event):
            return Explanation(f"item {at} of the wait list is {a_type(each)}", "Pass only events.")
    return None
