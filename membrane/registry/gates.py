"""Gates: events that the driver cannot finish by itself, such as unset user events.

Work behind a gate may be waiting for the very thread that would wait for it, and it fails if the
gate does. So membrane never waits for such work, nor makes another command wait for it.
"""

from __future__ import annotations

from collections.abc import Callable

from . import background
from .journal import clock

# The gates that a command was told to wait for: by address, a function that reads the status.
closed: dict[int, Callable[[], int]] = {}

_closed_at: dict[int, int] = {}  # by address, the tick at which a command first waited for it

_all_open_at = 0
_failed_at = 0


def add(address: int, status: Callable[[], int]) -> None:
    _closed_at.setdefault(address, next(clock))
    closed[address] = status
    check(address)
    # C code may open one unseen. Asking at each doubling keeps those from accumulating.
    if len(closed).bit_count() == 1:
        check_all()
    if background.wanted_by:
        background.wake()


def check(address: int) -> None:
    """Ask the driver whether one gate is still closed."""
    global _all_open_at, _failed_at
    read = closed.get(address)
    if read is None or (status := read()) > 0:
        return
    if status < 0:
        _failed_at = next(clock)
    closed.pop(address, None)
    _closed_at.pop(address, None)
    now = next(clock)
    if not closed:
        _all_open_at = now


def check_all() -> None:
    for address in closed.copy():
        check(address)


def oldest_closed() -> int | None:
    """Return the tick since which some gate has been holding work up."""
    return min(_closed_at.copy().values(), default=None)


def may_block(gated_at: int) -> bool:
    """Tell whether work that was put behind a gate at that tick may be waiting still."""
    return gated_at > _all_open_at


def may_fail(gated_at: int) -> bool:
    return gated_at > _all_open_at or 0 < gated_at < _failed_at
