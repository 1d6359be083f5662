"""How the upper layers learn of births and deaths."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from .ledger import Gauge
from .records import Record


class Observer:
    """Called in whichever thread the event happens, perhaps from inside a collection."""

    def born(self, wrapper: Any, record: Record, created: bool) -> None:
        """A wrapper was made: for a new object if `created`, else for one that existed."""

    def released(self, record: Record, remains: object) -> None:
        """A wrapper was revoked. Holding `remains` holds the driver's reference."""

    def unpinned(self, record: Record) -> None:
        """An event that lives on let go of its host array."""

    def died(self, record: Record) -> None:
        """A wrapper was released or dropped."""


# Hot paths test these lists for emptiness, so they are changed in place. Iterate over a copy.
observers: list[Observer] = []

# Each is entered around an allocation, with its size and its context's gauge, and may refuse it.
limits: list[Callable[[int, Gauge], AbstractContextManager[object]]] = []


def admission(size: int, account: Gauge) -> ExitStack:
    """Enter every limit for an allocation that is made, and counted, inside the block."""
    with ExitStack() as stack:
        for limit in limits[:] if size > 0 else ():
            stack.enter_context(limit(size, account))
        return stack.pop_all()
