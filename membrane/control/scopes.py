"""Release what was created inside a block."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from ..boundary import arrays
from ..boundary.api import is_array, is_opencl
from ..boundary.kinds import Selection
from ..boundary.svm import owner_of
from ..registry import lanes, lifecycle, records, sites
from ..registry.hooks import Observer
from ..registry.records import Record
from .blocks import Block, Nest

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MEMORY = tuple(kind.name for kind in records.LISTED if kind.is_memory)


class Scope(Block):
    """A block, or a decorator, that releases the objects created inside it."""

    def __init__(self, kinds: tuple[type | str, ...]) -> None:
        self._kinds = kinds
        self._selection = Selection(kinds or _MEMORY)
        self._records: dict[Record, None] = {}  # weak, oldest first
        self._prune_at = 256
        self._site: sites.Site = ()
        if records.EVENT in self._selection.kinds:
            arrays.mark_their_events()

    def __enter__(self) -> Scope:
        _scopes.open(self)
        self._site = self._site or sites.capture()[:1]
        return self

    def __exit__(self, *exc_info: object) -> None:
        _scopes.close(self)
        cause = (
            f"It was released at the end of the scope opened at {sites.format_site(self._site)}. "
            "To use it afterwards, pass it to that scope's keep()."
        )
        # A copy may be waiting for a user event that the code after this block is to set.
        with lanes.never_waiting() if lanes.gates else nullcontext():
            while self._records:
                record, _ = self._records.popitem()
                wrapper = record()
                if wrapper is not None and not record.of_array:
                    lifecycle.release_if_live(wrapper, cause)

    def keep(self, obj: T) -> T:
        """Pass an object, an Array or a container of them to the enclosing scope. Return it."""
        if self._owner is None:
            raise RuntimeError("keep() works only inside the scope's `with` block")
        if not (is_opencl(obj) or is_array(obj) or isinstance(obj, Collection)) or _is_text(obj):
            name = type(obj).__name__
            raise TypeError(f"keep takes an OpenCL object, an Array or a container, not {name}")
        self._pass_on(obj)
        return obj

    def _pass_on(self, obj: object) -> None:
        mine = list(_scopes.mine())
        cut = mine.index(self) + 1 if self in mine else 0
        inner, outer = (mine[:cut], mine[cut:]) if cut else ([self], [])
        for wrapper in _wrappers_in(obj, set()):
            for scope in inner:
                if scope._records.pop(wrapper._mb_record, False) is None:
                    _give(wrapper, outer)

    def _add(self, record: Record) -> None:
        self._records[record] = None
        if len(self._records) > self._prune_at:  # a long block makes many that die by themselves
            for old in self._records.copy():
                if old() is None or not old.owners:
                    self._records.pop(old, None)
            self._prune_at = 256 + 2 * len(self._records)

    def __call__(self, function: F) -> F:
        """Run each call in a scope of its own, which keeps what the call returns."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a scope cannot decorate a generator: use `with` inside it")
        site = sites.capture()[:1]

        def fresh() -> Scope:
            scope = Scope(self._kinds)
            scope._site = site
            return scope

        @wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with fresh() as scope:
                result = function(*args, **kwargs)
                scope._pass_on(result)
                return result

        @wraps(function)
        async def scoped_async(*args: Any, **kwargs: Any) -> Any:
            with fresh() as scope:
                result = await function(*args, **kwargs)
                scope._pass_on(result)
                return result

        return scoped_async if inspect.iscoroutinefunction(function) else scoped  # type: ignore[return-value]


def _is_text(obj: object) -> bool:
    return isinstance(obj, str | bytes | bytearray | memoryview | range)


def _wrappers_in(obj: Any, seen: set[int]) -> Iterator[Any]:
    if is_array(obj):
        yield from _wrappers_in(obj.base_data, seen)
    elif is_opencl(obj):
        record = getattr(obj, "_mb_record", None)
        if record is not None:
            yield record() or obj  # for an SVM tag, the allocation behind it
    elif isinstance(obj, np.ndarray) and obj.dtype != object:
        yield from _wrappers_in(owner_of(obj), seen)
    elif isinstance(obj, Collection) and not _is_text(obj) and id(obj) not in seen:
        seen.add(id(obj))
        if isinstance(obj, Mapping):
            obj = [*obj, *obj.values()]
        for item in obj.flat if isinstance(obj, np.ndarray) else obj:
            yield from _wrappers_in(item, seen)


def _give(wrapper: Any, scopes: Any) -> None:
    for scope in scopes:
        if wrapper in scope._selection:
            scope._add(wrapper._mb_record)
            return


class _Collector(Observer):
    def born(self, wrapper: Any, record: Record, created: bool) -> None:
        if created and record.kind.is_listed and not record.cached:
            if not (record.kind.is_memory and sites.filling_cache()):
                _give(wrapper, _scopes.mine())


_scopes: Nest[Scope] = Nest("scope", _Collector())


def scope(*kinds: type | str) -> Scope:
    """Release, on exit, the objects of `kinds` that were created inside: by default, memory."""
    if len(kinds) == 1 and inspect.isfunction(kinds[0]):
        raise TypeError("call scope to decorate a function: @membrane.scope()")
    return Scope(kinds)
