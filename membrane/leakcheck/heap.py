"""One walk of the heap that finds what holds each of many objects."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Sequence
from types import CodeType, FrameType
from typing import Any

from ..boundary import api
from ..boundary.objects.bindings import ParentReference, parent_refs
from ..boundary.parents import parents
from ..boundary.reachable import all_objects, referents
from ..boundary.wrapper import Wrapper, classes
from ..registry import frames, records
from ..registry.allocations import Allocation
from ..registry.records import Record
from .introspection import attribute, is_a, type_name
from .lengths import EarlierLengths
from .paths import PathFormatter, PathText, fold, typical_path
from .roots import RootKind, RootName, Roots, WhyAliveCall, bundle

_LEAVES = {id(cls) for cls in (int, float, complex, bool, str, bytes, type(None), CodeType)}
_LEAVES |= {id(cls._mb_type) for cls in classes.values() if hasattr(cls, "_mb_type")}
_LEAVES |= {id(cls) for cls in (Allocation, *Allocation.__subclasses__())}
_LEAVES |= {id(EarlierLengths)}  # its tables are large, and hold only numbers and text
_NATIVES = {id(cls) for cls in classes}
_NATIVES_AND_PARENT_REFS = _NATIVES | {id(ParentReference)}
_ROOT = object()
_UNSEEN = "nothing that Python can see: compiled code, or an expression being evaluated"


def hold_everything() -> list[object]:
    """Return all that the collector knows, so that a collection meanwhile frees nothing.

    One would take cycles from under a walk, or run a finalizer inside ``sys._current_frames``,
    which can deadlock. Disabling the collector instead could undo the program's own setting.
    """
    return all_objects()


class Heap:
    """Shortest retention paths to `targets`. It holds all that it has seen, so drop it soon.

    What is reached only through an `ignored` object is told apart. A `whole` walk does not stop at
    the last target, and notes every reference, not only the first.
    """

    def __init__(
        self,
        targets: Collection[Any],
        ignored: Iterable[Any] = (),
        asker: WhyAliveCall | None = None,
        everything: list[object] | None = None,
        whole: bool = False,
    ) -> None:
        self._missing = {id(target): target for target in targets}
        # Native objects are a quarter of a large heap, and lead only to parent references.
        is_native = not _NATIVES_AND_PARENT_REFS.isdisjoint(map(id, map(type, targets)))
        self._leaves = _LEAVES if is_native else _LEAVES | _NATIVES
        self._parent: dict[int, Any] = {}
        self._further_parents: dict[int, list[Any]] | None = {} if whole else None
        self._root_kinds: dict[int, RootKind] = {}
        self._kinds_of_roots: dict[int, RootKind] = {}  # by a root's id
        self.roots: list[
            tuple[Any, RootKind]
        ] = []  # those the user would think of first come first
        self._native: dict[int, str] = {}  # the attribute that leads from a native child
        self._garbage: dict[int, Any] = {}  # a holder for each object on or below a cycle
        self._seen: list[Any] = []  # so that no id is reused
        self.formatter = PathFormatter()
        self._everything = everything or hold_everything()
        try:
            self._search(ignored, asker)
        finally:
            self._everything.clear()  # the list includes this object, which would make a cycle

    @classmethod
    def of(cls, live: Iterable[Record], ignored: Iterable[Any] = ()) -> Heap:
        """Walk the whole heap for the wrappers of some records."""
        everything = hold_everything()  # first, or the list of them would seem to be a holder
        targets = [wrapper for record in live if (wrapper := record()) is not None]
        return cls(targets, ignored, everything=everything, whole=True)

    def _search(self, ignored: Iterable[Any], asker: WhyAliveCall | None) -> None:
        held_dicts = {id(obj) for obj in self._everything if type(obj) is dict}
        roots = Roots(ignored, asker, held_dicts, _LEAVES)
        self._names, self.caches = roots.names, roots.caches
        self._seen += roots.blocked.values()
        self._parent.update(dict.fromkeys(roots.blocked, _ROOT))
        tiers = [(roots.tiers[tier], tier.root_kind) for tier in sorted(roots.tiers)]
        for level, root_kind in tiers:
            if root_kind is not RootKind.CALLER:
                self._walk(level, root_kind)
        if self._missing:
            self._garbage, unheld = find_garbage(
                self._everything, self._missing, self._parent, self._leaves, self
            )
            for key in self._garbage.keys() & self._missing.keys():
                del self._missing[key]
                self._root_kinds[key] = RootKind.CYCLE
            if self._further_parents is not None:
                for obj in unheld:
                    self._names[id(obj)] = RootName(f"<{type_name(obj)}>", f" (held by {_UNSEEN})")
                self._walk([bundle(unheld)], RootKind.UNKNOWN)
        for level, root_kind in tiers:
            if root_kind is RootKind.CALLER:
                self._walk(level, root_kind)

    def _walk(self, level: list[Any], root_kind: RootKind) -> None:
        parent, missing, leaves = self._parent, self._missing, self._leaves
        further = None if root_kind is RootKind.UNKNOWN else self._further_parents
        start = len(self._seen)
        self.roots += [(root, root_kind) for root in level]
        self._kinds_of_roots.update(dict.fromkeys(map(id, level), root_kind))
        parent.update(dict.fromkeys(map(id, level), _ROOT))
        while level and (missing or further is not None):
            self._seen += level
            for key in missing.keys() & map(id, level):
                del missing[key]
                self._root_kinds[key] = root_kind
            following = []
            for obj in level:
                for child in referents(obj):
                    if id(type(child)) in leaves:
                        continue
                    if (key := id(child)) not in parent:
                        parent[key] = obj
                        following.append(child)
                    elif further is not None and parent[key] is not _ROOT:
                        further.setdefault(key, []).append(obj)
            if not following and missing:
                following, start = self._native_parents(self._seen[start:]), len(self._seen)
            level = following

    def _native_parents(self, reached: list[Any]) -> list[Any]:
        """Return the missing targets that the driver keeps for the sake of a reached wrapper."""
        names = {
            records.CONTEXT: "context",
            records.QUEUE: "command_queue",
            records.PROGRAM: "program",
            records.BUFFER: "associated_memobject",
        }
        wanted = {
            (names[record.kind], record.address): target
            for target in self._missing.values()
            if (record := getattr(target, "_mb_record", None)) and record.kind in names
            if record.kind is not records.BUFFER
            or parent_refs.find(record.address)  # else no children
        }
        found = []
        only = {name for name, _ in wanted}
        for obj in reached:
            if not wanted:
                break
            if is_a(obj, Wrapper) and _is_whole(obj):
                for key in parents(obj, only):
                    if key in wanted:
                        found.append(target := wanted.pop(key))
                        self._parent[id(target)], self._native[id(target)] = obj, key[0]
        return found

    def root_kind(self, target: Any) -> RootKind:
        return self._root_kinds.get(id(target), RootKind.UNKNOWN)

    def kind_of_root(self, root: Any) -> RootKind:
        return self._kinds_of_roots.get(id(root), RootKind.UNKNOWN)

    def is_program_root(self, root: Any) -> bool:
        return self.kind_of_root(root) is RootKind.PROGRAM

    def is_namespace(self, obj: Any) -> bool:
        return id(obj) in self._names and self._names[id(obj)].is_namespace

    def parents(self, obj: Any) -> list[Any]:
        """Return all that a whole walk has found to refer to `obj`, or nothing for a root."""
        first = self._parent.get(id(obj), _ROOT)
        return [] if first is _ROOT else [first, *(self._further_parents or {}).get(id(obj), ())]

    def path(self, target: Any, most: int = -1) -> list[Any]:
        """Return the objects from a root to `target`, or the last few of them."""
        path = [target]
        while len(path) != most and self._parent.get(id(path[-1]), _ROOT) is not _ROOT:
            path.append(self._parent[id(path[-1])])
        return path[::-1]

    def is_of_array(self, event: Any) -> bool:
        return lists_an_arrays_events(self.path(event, 4)[:-1])

    def _ring(self, target: Any) -> tuple[list[Any], list[Any]]:
        """Return the cycle above `target`, and the path from its first object down."""
        back, at = [target], {id(target): 0}
        while id(holder := self._garbage[id(back[-1])]) not in at:
            at[id(holder)] = len(back)
            back.append(holder)
        first = at[id(holder)]
        ring = [holder, *back[:first:-1]]
        tail = back[first::-1]
        if type(holder) is dict and len(ring) > 1 and not is_a(ring[-1], (dict, list, tuple)):
            ring, tail = [ring[-1], *ring[:-1]], [ring[-1], *tail]  # start at the dict's instance
        return ring, tail

    def chain(self, target: Any) -> str:
        """Return what holds `target`, as the user would write it."""
        root_kind = self.root_kind(target)
        if root_kind is RootKind.CYCLE:
            ring, tail = self._ring(target)
            below = fold([text for _, text in self.formatter.steps(tail)])
            cycle = self.formatter.cycle(ring)
            return f"{type_name(tail[0])}{below}, in the unreachable cycle {cycle}"
        return (
            self.format_path(self.path(target)).text if id(target) in self._root_kinds else _UNSEEN
        )

    def typical(self, targets: Sequence[Any]) -> Any:
        return typical_path(targets, self.path)[-1]

    def holder_of(self, targets: Sequence[Any]) -> str:
        """Return the path to a typical target, and the class that it passes through."""
        target = self.typical(targets)
        is_held = self.root_kind(target) is RootKind.PROGRAM
        return self.format_path(self.path(target)).with_owner if is_held else self.chain(target)

    def format_path(self, path: list[Any]) -> PathText:
        """Put a path from a root into words."""
        path = path[id(path[0]) not in self._names :]
        before, after, is_namespace, function = self._names[id(path[0])]
        steps: list[tuple[object, str]] = []
        start = 0
        for at, obj in enumerate(path):
            if id(obj) in self._native and at and self._parent[id(obj)] is path[at - 1]:
                steps += self.formatter.steps(path[start:at], is_namespace and not start)
                steps.append((path[at - 1], "." + self._native[id(obj)]))
                start = at
        steps += self.formatter.steps(path[start:], is_namespace and not start)
        return PathText(before, steps, after, function)


def lists_an_arrays_events(path: Sequence[Any]) -> bool:
    """Tell whether a path ends at ``Array.events``. The Array's dict may lie between."""
    owners = (owner for owner in path[-3:-1] if api.is_array(owner))
    return any(attribute(owner, "events") is path[-1] for owner in owners)


def _is_whole(wrapper: Any) -> bool:
    try:
        return object.__getattribute__(wrapper, "_mb_native") is not None
    except AttributeError:
        return False


def find_garbage(
    everything: Iterable[object],
    targets: dict[int, object],
    reached: Container[int],
    leaves: Container[int],
    walker: object,
) -> tuple[dict[int, object], list[object]]:
    """Return a holder for each object on or below a cycle, and what is above the other targets.

    Nothing refers to the latter that the collector knows of. All keys are ids, those in `leaves` of
    classes.
    """
    ours = {id(walker), id(vars(walker)), *map(id, vars(walker).values())}
    rest = {
        id(obj): obj
        for obj in everything
        if id(type(obj)) not in leaves and id(obj) not in reached and id(obj) not in ours
    }
    holders: dict[int, list[object]] = {}
    children: dict[int, list[int]] = {}
    todo = list(rest.values())
    while todo:
        obj = todo.pop()
        if type(obj) is FrameType and frames.roles[obj.f_code.co_filename] == frames.MEMBRANE:
            continue
        for child in referents(obj):
            key = id(child)
            if key not in reached and key not in ours and id(type(child)) not in leaves:
                holders.setdefault(key, []).append(obj)
                children.setdefault(id(obj), []).append(key)
                if key not in rest:
                    rest[key] = child
                    todo.append(child)
    # Peel off whatever nothing holds, then whatever only that held, and so on.
    left = {key: len(each) for key, each in holders.items()}
    peeled = [key for key in rest if key not in left]
    while peeled:
        for key in children.get(peeled.pop(), ()):
            left[key] -= 1
            if not left[key]:
                peeled.append(key)
    garbage = {
        key: next(holder for holder in holders[key] if left.get(id(holder)))
        for key, count in left.items()
        if count
    }
    tops, climbed = [], set(garbage)
    for obj in targets.values():
        while id(obj) not in climbed:
            climbed.add(id(obj))
            if id(obj) in holders:
                obj = holders[id(obj)][0]
            else:
                tops.append(obj)
    rest.clear()  # on 3.10 it includes this frame, which would make a cycle
    return garbage, tops
