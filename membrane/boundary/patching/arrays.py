"""Find out which events belong to an Array."""

from __future__ import annotations

from functools import cache, wraps
from typing import Any

from ...registry import listeners


@cache
def mark_their_events() -> None:
    """From now on, mark the events that Arrays keep. Not done unasked: it is a hot path."""
    from pyopencl.array import Array

    plain = Array.add_event

    @wraps(plain)
    def add_event(self: Array, evt: Any) -> None:
        if listeners.of_objects and hasattr(evt, "_mb_record"):
            evt._mb_record.of_array = True
        plain(self, evt)

    Array.add_event = add_event  # type: ignore[method-assign]
