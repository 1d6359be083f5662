"""Release what was created inside a block."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import wraps
from numbers import Number
from typing import Any, TypeVar

from ..boundary.api import Selection
from ..boundary.arrays import mark_events_of_arrays
from ..boundary.callers import calling_library, filling_cache
from ..boundary.objects.events import never_waiting
from ..boundary.reachable import records_in
from ..registry import gates, lifecycle, records, sites
from ..registry.listeners import Listener
from ..registry.records import Record
from .blocks import Block, BlockStack

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MEMORY = tuple(kind.name for kind in records.LISTED if kind.is_memory)


class Scope(Block):
    """A block, or a decorator, that releases the objects created inside it."""

    def __init__(self, kinds: tuple[type | str, ...]) -> None:
        self._kinds = kinds
        self._selection = Selection(kinds or _MEMORY)
        self._records: dict[Record, str] = {}  # oldest first, with the library that made each
        self._prune_at = 256
        self._site: sites.RawSite = ()
        if records.EVENT in self._selection.kinds:
            mark_events_of_arrays()

    def __enter__(self) -> Scope:
        _scopes.open(self)
        self._site = self._site or sites.current_line()
        return self

    def __exit__(self, *exc_info: object) -> None:
        _scopes.close(self)
        # A copy may be waiting for a user event that the code after this block is to set.
        with never_waiting() if gates.closed else nullcontext():
            while self._records:
                record, library = self._records.popitem()
                wrapper = record()
                if wrapper is not None and not record.of_array:
                    wrapper._mb_record.is_protected = True
                    lifecycle.release(wrapper, self._cause(library))

    def _cause(self, library: str) -> str:
        cache = (
            f"{library}, which made it, has kept it in a cache" if library else "a cache kept it"
        )
        return (
            f"It was released at the end of the scope opened at {sites.format_site(self._site)}. "
            f"To use it afterwards, pass it to that scope's keep(). If {cache}, "
            "make the call that fills the cache once before the scope, or leave it out of scopes."
        )

    def keep(self, obj: T) -> T:
        """Pass an object, or all that a value holds, to the enclosing scope. Return it."""
        if self._owner is None:
            raise RuntimeError("keep() works only inside the scope's `with` block")
        if obj is None or isinstance(obj, str | bytes | bytearray | range | Number):
            name = type(obj).__name__
            raise TypeError(f"keep takes an OpenCL object, an Array or a container, not {name}")
        self._pass_on(obj)
        return obj

    def _pass_on(self, obj: object) -> None:
        mine = _scopes.mine()
        cut = mine.index(self) + 1 if self in mine else 0
        inner, outer = (mine[:cut], mine[cut:]) if cut else ([self], [])
        if not any(scope._records for scope in inner):
            return
        for record in records_in(obj):
            for scope in inner:
                library = scope._records.pop(record, None)
                if library is not None:
                    _give(record(), library, outer)

    def _add(self, record: Record, library: str) -> None:
        self._records[record] = library
        if len(self._records) > self._prune_at:  # a long block makes many that die by themselves
            for old in self._records.copy():
                if old() is None or not old.owners:
                    self._records.pop(old, None)
            self._prune_at = 256 + 2 * len(self._records)

    def __call__(self, function: F) -> F:
        """Run each call in a scope of its own, which keeps what the call returns."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a scope cannot decorate a generator: use `with` inside it")
        site = sites.current_line()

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


def _give(wrapper: Any, library: str, scopes: Iterable[Scope]) -> None:
    for scope in scopes:
        if wrapper is not None and wrapper in scope._selection:
            scope._add(wrapper._mb_record, library)
            return


class _Collector(Listener):
    def born(self, wrapper: object, record: Record, created: bool) -> None:
        if created and record.kind in records.LISTED and not record.cached:
            scopes = [scope for scope in _scopes.mine() if wrapper in scope._selection]
            if scopes and not (record.kind.is_memory and filling_cache()):
                scopes[0]._add(record, calling_library())


_scopes: BlockStack[Scope] = BlockStack("scope", _Collector())


def scope(*kinds: type | str) -> Scope:
    """Release, on exit, the objects of `kinds` that were created inside: by default, memory."""
    if len(kinds) == 1 and inspect.isfunction(kinds[0]):
        raise TypeError("call scope to decorate a function: @membrane.scope()")
    return Scope(kinds)
