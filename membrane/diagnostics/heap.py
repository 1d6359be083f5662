"""One walk of the heap that finds what holds each of many objects."""

from __future__ import annotations

import enum
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any

from ..boundary import api, relations
from ..boundary.objects.bindings import Anchor, anchors
from ..boundary.reachable import all_objects, referents
from ..boundary.wrapper import Wrapper, classes
from ..registry import records, sites
from ..registry.allocations import Allocation
from .chains import Chain, fold, typical_path
from .garbage import find_garbage
from .spelling import Speller, attribute, is_a, locals_of, type_name


class Held(enum.Enum):
    """By what, in the order in which the walk looks."""

    PROGRAM = enum.auto()  # from a global or a running frame, or by a native child of such
    EXCUSED = enum.auto()
    CACHE = enum.auto()
    CYCLE = enum.auto()
    CALLER = enum.auto()
    UNKNOWN = enum.auto()


_LEAVES = {id(cls) for cls in (int, float, complex, bool, str, bytes, type(None), CodeType)}
_LEAVES |= {id(cls._mb_type) for cls in classes.values() if hasattr(cls, "_mb_type")}
_LEAVES |= {id(cls) for cls in (Allocation, *Allocation.__subclasses__())}
_NATIVES = {id(cls) for cls in classes}
_NATIVES_AND_ANCHOR = _NATIVES | {id(Anchor)}
_ROOT = object()
_UNSEEN = "nothing that Python can see: compiled code, or an expression being evaluated"


def hold_everything() -> list[object]:
    """Return all that the collector knows, so that a collection meanwhile frees nothing.

    One would take cycles from under a walk, or run a finalizer inside ``sys._current_frames``,
    which can deadlock. Disabling the collector instead could undo the program's own setting.
    """
    return all_objects()


def _running_frames() -> Iterator[FrameType]:
    innermost = list(sys._current_frames().values())
    while innermost:  # emptied, since it has this very frame and would make a cycle
        frame: FrameType | None = innermost.pop()
        while frame is not None:
            if sites.roles[frame.f_code.co_filename] not in (sites.MEMBRANE, sites.LAUNCHER):
                yield frame
            frame = frame.f_back


class Heap:
    """Shortest chains to `targets`. It holds all that it has seen, so drop it soon.

    What is reached only through an `excused` object is told apart. So is a target that is held
    only by a variable of the frame `caller`, which has it in order to ask. A `whole` walk does not
    stop at the last target, and notes every reference, not only the first.
    """

    def __init__(
        self,
        targets: Collection[Any],
        excused: Iterable[Any] = (),
        caller: FrameType | None = None,
        everything: list[object] | None = None,
        whole: bool = False,
    ) -> None:
        self._missing = {id(target): target for target in targets}
        # Native objects are a quarter of a large heap, and lead to nothing but anchors.
        is_native = not _NATIVES_AND_ANCHOR.isdisjoint(map(id, map(type, targets)))
        self._leaves = _LEAVES if is_native else _LEAVES | _NATIVES
        self._parent: dict[int, Any] = {}
        self._further_parents: dict[int, list[Any]] | None = {} if whole else None
        self._held: dict[int, Held] = {}
        self.roots: list[tuple[Any, Held]] = []  # those the user would think of first come first
        self._names: dict[int, tuple[str, str, bool]] = {}  # before, after, is a namespace
        self._native: dict[int, str] = {}  # the attribute that leads from a native child
        self._garbage: dict[int, Any] = {}  # a holder for each object on or below a cycle
        self._seen: list[Any] = []  # so that no id is reused
        self.speller = Speller()
        self._everything = everything or hold_everything()
        try:
            self._search(excused, caller)
        finally:
            self._everything.clear()  # it has this object

    def _search(self, excused: Iterable[Any], caller: FrameType | None) -> None:
        tools = sys.modules.get("pyopencl.tools")
        caches = self.caches = list(getattr(tools, "_first_arg_dependent_caches", ()))
        excused = [obj for obj in excused if id(type(obj)) not in _LEAVES]
        for blocked in (*caches, *excused):
            self._parent[id(blocked)] = _ROOT
        roots, passing, asking = self._program_roots(caller)
        self._walk(roots, Held.PROGRAM)
        self._walk(passing, Held.PROGRAM)
        self._walk([self._root(obj, f"<{type_name(obj)}>") for obj in excused], Held.EXCUSED)
        name, after = (
            "pyopencl.tools._first_arg_dependent_caches[{}]",
            " (pyopencl's kernel caches)",
        )
        self._walk([self._root(c, name.format(n), after) for n, c in enumerate(caches)], Held.CACHE)
        if self._missing:
            self._garbage, unheld = find_garbage(
                self._everything, self._missing, self._parent, self._leaves, self
            )
            for key in self._garbage.keys() & self._missing.keys():
                del self._missing[key]
                self._held[key] = Held.CYCLE
            if self._further_parents is not None:
                after = f" (held by {_UNSEEN})"
                named = [self._name(obj, f"<{type_name(obj)}>", after) for obj in unheld]
                self._walk([self._bundle(named)], Held.UNKNOWN)
        self._walk(
            [self._root(*root) for root in asking if id(root[0]) in self._missing], Held.CALLER
        )

    def _name(self, obj: Any, before: str, after: str = "", is_namespace: bool = False) -> Any:
        self._names[id(obj)] = before, after, is_namespace
        return obj

    def _root(self, obj: Any, before: str, after: str = "", is_namespace: bool = False) -> Any:
        self._parent[id(obj)] = _ROOT
        return self._name(obj, before, after, is_namespace)

    def _bundle(self, named: list[Any]) -> Any:
        """Return one nameless root for several objects, so that they can be one holder."""
        root = named[0] if len(named) == 1 else named
        self._parent[id(root)] = _ROOT
        return root

    def _program_roots(self, caller: FrameType | None) -> tuple[list[Any], list[Any], list[Any]]:
        """Return the roots that the user would think of, libraries' variables, and the caller's."""
        namespaces = []
        for name, module in sorted(sys.modules.copy().items(), key=lambda m: m[0] != "__main__"):
            if is_a(module, ModuleType) and id(module) not in self._parent:
                self._parent[id(module)] = _ROOT
                namespace = vars(ModuleType)["__dict__"].__get__(module)
                self._root(namespace, name, is_namespace=True)
                if name.partition(".")[0] != "membrane":
                    namespaces.append(namespace)
        own: dict[tuple[int, str], list[Any]] = {}  # threads and recursion repeat a variable
        passing: dict[tuple[int, str], list[Any]] = {}
        asking = []
        held = {id(obj) for obj in self._everything if type(obj) is dict}
        for frame in _running_frames():
            if id(frame.f_globals) not in self._parent:  # code under exec
                namespaces.append(self._root(frame.f_globals, "", is_namespace=True))
            where = sites.format_frame(frame.f_code.co_filename, frame.f_lineno or 0)
            after = f" (a local of {frame.f_code.co_name}() at {where})"
            variables = own if sites.roles[frame.f_code.co_filename] == sites.USER else passing
            for name, value in locals_of(frame, held).items():
                if frame is caller and id(value) in self._missing:
                    asking.append((value, name, after))
                elif id(type(value)) not in _LEAVES:
                    variable = self._name({name: value}, "", after, is_namespace=True)
                    variables.setdefault((id(frame.f_code), name), []).append(variable)
        roots = [*namespaces[:1], *map(self._bundle, own.values()), *namespaces[1:]]
        return roots, list(map(self._bundle, passing.values())), asking

    def _walk(self, level: list[Any], held: Held) -> None:
        parent, missing, leaves = self._parent, self._missing, self._leaves
        further = None if held is Held.UNKNOWN else self._further_parents
        start = len(self._seen)
        self.roots += [(root, held) for root in level]
        while level and (missing or further is not None):
            self._seen += level
            for key in missing.keys() & map(id, level):
                del missing[key]
                self._held[key] = held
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
            if record.kind is not records.BUFFER or anchors.find(record.address)  # else no children
        }
        found = []
        only = {name for name, _ in wanted}
        for obj in reached:
            if not wanted:
                break
            if is_a(obj, Wrapper) and _is_whole(obj):
                for key in relations.parents(obj, only):
                    if key in wanted:
                        found.append(target := wanted.pop(key))
                        self._parent[id(target)], self._native[id(target)] = obj, key[0]
        return found

    def held(self, target: Any) -> Held:
        return self._held.get(id(target), Held.UNKNOWN)

    def is_namespace(self, obj: Any) -> bool:
        return id(obj) in self._names and self._names[id(obj)][2]

    def parents(self, obj: Any) -> list[Any]:
        """Return all that a whole walk has found to refer to `obj`, or nothing for a root."""
        first = self._parent.get(id(obj), _ROOT)
        return [] if first is _ROOT else [first, *(self._further_parents or {}).get(id(obj), ())]

    def path(self, target: Any) -> list[Any]:
        """Return the objects from a root to `target`."""
        path = [target]
        while self._parent.get(id(path[-1]), _ROOT) is not _ROOT:
            path.append(self._parent[id(path[-1])])
        return path[::-1]

    def is_of_array(self, event: Any) -> bool:
        return self.lists_an_arrays_events(self._parent.get(id(event)))

    def lists_an_arrays_events(self, obj: Any) -> bool:
        holder = self._parent.get(id(obj)) if type(obj) is list else None
        if type(holder) is dict:
            holder = self._parent.get(id(holder))
        return api.is_array(holder) and attribute(holder, "events") is obj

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
        held = self.held(target)
        if held is Held.CYCLE:
            ring, tail = self._ring(target)
            below = fold([text for _, text in self.speller.steps(tail)])
            return (
                f"{type_name(tail[0])}{below}, in the unreachable cycle {self.speller.cycle(ring)}"
            )
        return self.spell(self.path(target)).text if id(target) in self._held else _UNSEEN

    def holder_of(self, targets: Sequence[Any]) -> str:
        """Return the chain of a typical one, and the class that it passes through."""
        path = typical_path(targets, self.path)
        is_held = self.held(path[-1]) is Held.PROGRAM
        return self.spell(path).with_owner if is_held else self.chain(path[-1])

    def spell(self, path: list[Any]) -> Chain:
        """Put a path from a root into words."""
        path = path[id(path[0]) not in self._names :]
        before, after, is_namespace = self._names[id(path[0])]
        steps: list[tuple[object, str]] = []
        start = 0
        for at, obj in enumerate(path):
            if id(obj) in self._native and at and self._parent[id(obj)] is path[at - 1]:
                steps += self.speller.steps(path[start:at], is_namespace and not start)
                steps.append((path[at - 1], "." + self._native[id(obj)]))
                start = at
        steps += self.speller.steps(path[start:], is_namespace and not start)
        return Chain(before, steps, after)


def _is_whole(wrapper: Any) -> bool:
    try:
        return object.__getattribute__(wrapper, "_mb_native") is not None
    except AttributeError:
        return False


def why_alive(obj: object) -> str:
    """Return the shortest chain of references to an OpenCL object, or to an Array's buffer."""
    target = api.subject_of(obj, "membrane.why_alive")
    if target is None:
        return "an empty Array has no buffer"
    if api.is_released(target):
        return f"{target!r} is not alive"
    return Heap([target], caller=sys._getframe(1)).chain(target)
