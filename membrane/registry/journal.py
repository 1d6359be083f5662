"""The journal of deaths, and the weak tables that write to it.

Python swallows whatever is raised in the callback of a weak reference, a signal handler's exception
too. So no callback of membrane's is Python code: it appends to the journal, which
`accounting.catch_up` applies later.
"""

from __future__ import annotations

import _weakref
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

V = TypeVar("V")

# One clock gives serial numbers and orders commands, so serial numbers have gaps.
clock = itertools.count(1)

# Removes a dict's entry if it is there and dead, in one step: the address may be in use again.
remove_if_dead: Callable[[object, Hashable], None] = vars(_weakref)["_remove_dead_weakref"]


class Ref(weakref.ref[Any]):
    """A weak reference that is compared by identity, so that its object's code never runs."""

    __slots__ = ()
    __hash__ = object.__hash__
    __eq__ = object.__eq__


class TableEntry(Ref):
    """The place of an object in a table."""

    __slots__ = ("key", "table")

    key: int
    table: Table[Any]


journal: deque[Ref] = deque()
note_death = journal.append


class Table(weakref.WeakValueDictionary[int, V]):
    """Objects by address. Dead entries stay until the journal is applied."""

    data: dict[int, Callable[[], V | None]]

    def __init__(self) -> None:
        super().__init__()
        self._remove = note_death

    def find(self, key: int) -> V | None:
        entry = self.data.get(key)
        return None if entry is None else entry()

    def entry(self, key: int, value: V) -> TableEntry:
        entry = TableEntry(value, note_death)
        entry.key = key
        entry.table = self
        return entry

    def claim(self, key: int, value: V, entry: Ref | None = None) -> V:
        """Enter `value`, unless a living one is there. Return the one that stays."""
        entry = entry or self.entry(key, value)
        while (found := self.data.setdefault(key, entry)()) is None:
            remove_if_dead(self.data, key)
        return found

    def living(self) -> list[V]:
        return [value for entry in self.data.copy().values() if (value := entry()) is not None]
