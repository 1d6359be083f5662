"""Which containers cannot grow without end. None of the user's code is run to find out."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from .growth import FEWEST, MANY
from .heap import Heap, lists_an_arrays_events
from .spelling import LruCache, attribute, is_a, packages_of

# Classes that keep their items in a plain container, and its bound in an attribute.
_BOUNDED_BY = {"queue": "maxsize", "asyncio": "_maxsize", "cachetools": "_Cache__maxsize"}
_NUMBERED = re.compile(r"\w*\d\w*")
_MOST_LENGTHS = 10_000

Lengths = dict[int, tuple[int, int]]  # by a container's id: its length, and since when


def alike(name: str) -> str:
    """Return what names have in common that differ only by a number."""
    return _NUMBERED.sub("0", name)


def declares_bound(path: Sequence[Any]) -> bool:
    """Tell whether a path ends at a container that has been given a largest size."""
    node = path[-1]
    if is_a(node, deque) and vars(deque)["maxlen"].__get__(node) is not None:
        return True
    # An lru_cache has some of its entries in a dict.
    for cache in path[-2:] if type(node) is dict else path[-1:]:
        if type(cache) is LruCache:
            return LruCache.cache_info(cache).maxsize is not None
    if not is_a(node, (list, dict, deque)):
        return False
    for owner in path[-3:-1]:  # its dict may lie between
        for package in _BOUNDED_BY.keys() & packages_of(owner):
            bound = attribute(owner, _BOUNDED_BY[package])
            if type(bound) is int and bound > 0:
                return True
    return lists_an_arrays_events(path)


class Bounds:
    """Remembers lengths from look to look, to know a container whose slots were there before."""

    def __init__(self, heap: Heap, lengths: Lengths, now: int) -> None:
        self._heap, self._lengths, self._now = heap, lengths, now
        self._caches = {id(root) for root in heap.caches}
        if len(lengths) > _MOST_LENGTHS:
            lengths.clear()

    def has_bound(self, node: Any, branches: Sequence[Any], ticks: Sequence[int]) -> bool:
        """`branches` lead from `node` to a pile. `ticks` are the births on all but the largest."""
        if declares_bound(self._heap.path(node, 3)):
            return True
        if len(branches) < FEWEST or type(node) is LruCache:
            return False
        if self._kept_its_length(node, ticks):
            return True
        return len(ticks) < MANY and (
            self._is_kernel_cache(node) or self._are_named(node, branches)
        )

    def _kept_its_length(self, node: Any, ticks: Sequence[int]) -> bool:
        cls: Any = next((cls for cls in (list, dict, np.ndarray) if is_a(node, cls)), None)
        if cls is None:
            return False
        length = cls.__len__(node)
        before, since = self._lengths.get(id(node), (-1, 0))
        if length != before:
            self._lengths[id(node)] = length, self._now
            return False
        return sum(tick > since for tick in ticks) >= FEWEST

    def _is_kernel_cache(self, node: object) -> bool:
        """One context's part of a cache of pyopencl's has an entry for each mix of types."""
        return any(id(parent) in self._caches for parent in self._heap.parents(node))

    def _are_named(self, node: object, branches: Sequence[object]) -> bool:
        steps = (next(self._heap.speller.steps([node, branch]))[1] for branch in branches)
        return len(set(map(alike, steps))) == len(branches)
