"""State that a listener keeps on one of the registry's objects."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from itertools import filterfalse
from types import MappingProxyType
from typing import Generic, TypeVar

T = TypeVar("T")

_dereference = weakref.ref.__call__


class Stateful:
    """An object that can carry state. The state goes when the object does, and no code runs."""

    __slots__ = ()  # a subclass has to have an instance dict

    states: Mapping[Callable[[], object], object] = MappingProxyType({})  # by a `StateKey`, weakly


class StateKey(Generic[T]):
    """One kind of state, apart from that of every other key.

    A listener makes its own keys, so two listeners never see each other's state, and a new one
    starts with none. The state of a key that has died is dropped when the object next gets some.
    """

    def __init__(self) -> None:
        self._ref = weakref.ref(self)

    def get(self, owner: Stateful) -> T | None:
        return owner.states.get(self._ref)  # type: ignore[return-value]

    def set(self, owner: Stateful, value: T) -> T:
        states = owner.__dict__.setdefault("states", {})
        if self._ref not in states and not all(map(_dereference, known := [*states])):
            for key in filterfalse(_dereference, known):
                states.pop(key, None)
        states[self._ref] = value
        return value
