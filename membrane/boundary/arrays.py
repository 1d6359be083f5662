"""Hooks in pyopencl's Array, which is a hot path. Each is put in only when a listener asks."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from ..registry import listeners


@cache
def mark_events_of_arrays() -> None:
    """From now on, mark the events that Arrays keep."""
    from pyopencl.array import Array

    plain = Array.add_event

    @wraps(plain)
    def add_event(self: Array, evt: Any) -> None:
        if listeners.of_objects and hasattr(evt, "_mb_record"):
            evt._mb_record.of_array = True
        plain(self, evt)

    Array.add_event = add_event  # type: ignore[method-assign]


@cache
def mark_views_of_arrays() -> None:
    """From now on, note on memory each other dtype that ``Array.view`` gives it."""
    from pyopencl.array import Array

    plain: Callable[..., Array] = Array.view

    @wraps(plain)
    def view(self: Array, *args: Any, **kwargs: Any) -> Array:
        result = plain(self, *args, **kwargs)
        record = getattr(self.base_data, "_mb_record", None)
        if record is not None and result.dtype not in (self.dtype, *record.viewed_as):
            record.viewed_as += (result.dtype,)
        return result

    Array.view = view  # type: ignore[method-assign]
