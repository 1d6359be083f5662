"""Checked forms of the native functions that enqueue a command."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..registry.lanes import Stamp
from ..registry.records import clock
from . import events
from .crossing import Call, Lists, argument


def enqueue(
    call: Call, function: Any, args: Sequence[Any], kwargs: dict[str, Any], lists: Lists
) -> tuple[Any, int, Stamp]:
    """Run a command. Return its native result, a tick from before it, and its stamp."""
    crossed = call.cross(args, kwargs, lists)
    if call.fences:
        position = lists["wait_for"]
        waits = [*(argument(crossed, kwargs, position, "wait_for") or ()), *call.fences]
        if position < len(crossed):
            crossed[position] = waits
        else:
            kwargs["wait_for"] = waits
    before = next(clock)
    result = call.run(function, crossed, kwargs)
    return result, before, call.stamp()


def is_blocking(args: Sequence[Any], kwargs: dict[str, Any], position: int | None) -> bool:
    if position is None:
        return False
    return bool(args[position] if position < len(args) else kwargs.get("is_blocking", True))


def command(
    function: Any,
    operation: str,
    lists: Lists,
    blocking_at: int | None = None,
    queue_at: int = 0,
    before: Callable[[Call, Sequence[Any], dict[str, Any]], None] | None = None,
) -> Any:
    """Return a checked form of a function that takes a queue and returns an event, or nothing."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        call = Call(operation, argument(args, kwargs, queue_at, "queue"))
        if before is not None:
            before(call, args, kwargs)
        native, serial, stamp = enqueue(call, function, args, kwargs, lists)
        if native is None:
            return None
        return events.of_command(native, serial, stamp, is_blocking(args, kwargs, blocking_at))

    guarded._mb_lists = lists  # type: ignore[attr-defined]
    return guarded
