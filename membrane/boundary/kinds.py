"""Choose wrappers by kind, given as a pyopencl class or by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, overload

from ..registry import records
from ..registry.records import Kind
from .objects.programs import Program
from .wrapper import classes

if TYPE_CHECKING:
    from .hints import Listed

T = TypeVar("T", bound="Listed")
U = TypeVar("U", bound="Listed")
KindSpec = type | str | tuple[type | str, ...]


def kinds_of(kind: object) -> set[Kind]:
    """Return the kinds that a pyopencl class, a kind's name, or a tuple of them stands for."""
    if isinstance(kind, tuple):
        return set().union(*map(kinds_of, kind))
    found: set[Kind] = set()
    if isinstance(kind, str):
        name = kind.lower().replace(" ", "_")
        found = {known for known in records.LISTED if known.name == name}
        named = [cls for native, cls in classes.items() if native.__name__.lower() == name]
        found = found or kinds_of(tuple(named))
        if not found:
            names = ", ".join(known.name for known in records.LISTED)
            raise ValueError(f"{kind!r} is not a kind of OpenCL object; the kinds are {names}")
    elif isinstance(kind, type):
        kind = classes.get(kind, kind)
        related = [c for c in (*classes.values(), kind) if issubclass(c, kind)]
        found = {c._mb_type.kind for c in related if hasattr(c, "_mb_type")} & {*records.LISTED}
        if issubclass(kind, Program):
            found = {records.PROGRAM}
    if not found:
        raise TypeError(f"a kind is a class such as cl.Buffer or a name such as 'buffer': {kind!r}")
    return found


class Selection:
    """Tests wrappers against a `KindSpec`. A class selects its instances."""

    def __init__(self, kind: KindSpec) -> None:
        wanted = kind if isinstance(kind, tuple) else (kind,)
        self.kinds = kinds_of(wanted)
        self._named = kinds_of(tuple(each for each in wanted if isinstance(each, str)))
        self._types = tuple(classes.get(each, each) for each in wanted if isinstance(each, type))

    def __contains__(self, wrapper: Any) -> bool:
        return wrapper._mb_record.kind in self._named or isinstance(wrapper, self._types)


@overload
def live(kind: type[T]) -> list[T]: ...
@overload
def live(kind: tuple[type[T], type[U]]) -> list[T | U]: ...
@overload
def live(kind: KindSpec | None = None) -> list[Listed]: ...
def live(kind: KindSpec | None = None) -> list[Any]:
    """Return the live wrappers, oldest first: all, or those of a class or a kind's name."""
    if kind is None:
        return records.wrappers()
    selection = Selection(kind)
    return [wrapper for wrapper in records.wrappers(selection.kinds) if wrapper in selection]
