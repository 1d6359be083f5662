"""How the upper layers learn of births and deaths."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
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


# Held by a walk of the heap that runs beside the program. Until it ends nothing can be freed.
heap_walk = threading.RLock()


class Watch:
    """Keeps an observer listed for as long as anyone needs it."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._users = observer, 0

    def start(self) -> None:
        self._users += 1
        if self._observer not in observers: observers.append(self._observer)

    def stop(self) -> None:
        self._users -= 1
        if not self._users and self._observer in observers: observers.remove(self._observer)


def admission(size: int, account: Gauge) -> AbstractContextManager[object]:
    """Enter every limit for an allocation that is made, and counted, inside the block."""
    if not limits or size <= 0:
        return nullcontext()
    with ExitStack() as stack:
        for limit in limits[:]:
            stack.enter_context(limit(size, account))
        return stack.pop_all()
