"""One walk of the heap that finds what holds each of many objects."""

from __future__ import annotations

import enum
import sys
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from ..boundary import api, relations
from ..boundary.objects.bindings import anchors
from ..boundary.reachable import all_objects, referents
from ..boundary.wrapper import Wrapper, classes
from ..registry import records, sites
from ..registry.allocations import Allocation
from .spelling import Speller, is_a, locals_of, type_name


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
_ROOT = object()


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
    only by a variable of the frame `caller`, which has it in order to ask.
    """

    def __init__(
        self,
        targets: Collection[Any],
        excused: Iterable[Any] = (),
        caller: FrameType | None = None,
        everything: list[object] | None = None,
    ) -> None:
        self._missing = {id(target): target for target in targets}
        # Native objects are a quarter of a large heap, and matter only if one is asked about.
        is_native = any(id(type(target)) in _NATIVES for target in targets)
        self._leaves = _LEAVES if is_native else _LEAVES | _NATIVES
        self._parent: dict[int, Any] = {}
        self._held: dict[int, Held] = {}
        self._roots: dict[int, tuple[str, str, bool]] = {}  # before, after, is a namespace
        self._native: dict[int, str] = {}  # the attribute that leads from a native child
        self._garbage: dict[int, Any] = {}  # a holder for each object on or below a cycle
        self._seen: list[Any] = []  # so that no id is reused
        self._speller = Speller()
        self._everything = everything or hold_everything()
        try:
            self._search(excused, caller)
        finally:
            self._everything.clear()  # it has this object

    def _search(self, excused: Iterable[Any], caller: FrameType | None) -> None:
        tools = sys.modules.get("pyopencl.tools")
        caches = list(getattr(tools, "_first_arg_dependent_caches", ()))
        excused = [obj for obj in excused if id(type(obj)) not in _LEAVES]
        for blocked in (*caches, *excused):
            self._parent[id(blocked)] = _ROOT
        roots, asking = self._program_roots(caller)
        self._walk(roots, Held.PROGRAM)
        self._walk([self._root(obj, f"<{type_name(obj)}>") for obj in excused], Held.EXCUSED)
        name = "pyopencl.tools._first_arg_dependent_caches[{}]"
        self._walk([self._root(c, name.format(n)) for n, c in enumerate(caches)], Held.CACHE)
        if self._missing:
            self._find_garbage()
        self._walk(
            [self._root(*root) for root in asking if id(root[0]) in self._missing], Held.CALLER
        )

    def _root(self, obj: Any, before: str, after: str = "", is_namespace: bool = False) -> Any:
        self._parent[id(obj)] = _ROOT
        self._roots[id(obj)] = before, after, is_namespace
        return obj

    def _program_roots(self, caller: FrameType | None) -> tuple[list[Any], list[Any]]:
        """Return the roots, those the user would think of first, and the caller's variables."""
        namespaces = []
        for name, module in sorted(sys.modules.copy().items(), key=lambda m: m[0] != "__main__"):
            if is_a(module, ModuleType) and id(module) not in self._parent:
                self._parent[id(module)] = _ROOT
                namespace = vars(ModuleType)["__dict__"].__get__(module)
                self._root(namespace, name, is_namespace=True)
                if name.partition(".")[0] != "membrane":
                    namespaces.append(namespace)
        variables, asking = [], []
        held = {id(obj) for obj in self._everything if type(obj) is dict}
        for frame in _running_frames():
            if id(frame.f_globals) not in self._parent:  # code under exec
                namespaces.append(self._root(frame.f_globals, "", is_namespace=True))
            where = sites.format_frame(frame.f_code.co_filename, frame.f_lineno or 0)
            after = f" (a local of {frame.f_code.co_name}() at {where})"
            for name, value in locals_of(frame, held).items():
                if frame is caller and id(value) in self._missing:
                    asking.append((value, name, after))
                elif id(type(value)) not in _LEAVES:
                    variables.append(self._root({name: value}, "", after, is_namespace=True))
        return [*namespaces[:1], *variables, *namespaces[1:]], asking

    def _walk(self, level: list[Any], held: Held) -> None:
        parent, missing, leaves = self._parent, self._missing, self._leaves
        start = len(self._seen)
        while level and missing:
            self._seen += level
            for key in missing.keys() & map(id, level):
                del missing[key]
                self._held[key] = held
            following = []
            for obj in level:
                for child in referents(obj):
                    if id(type(child)) not in leaves and (key := id(child)) not in parent:
                        parent[key] = obj
                        following.append(child)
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

    def _find_garbage(self) -> None:
        """Among the objects not reached, find those that lie on or below a cycle."""
        ours = {id(self), id(vars(self)), *map(id, vars(self).values())}
        leaves, reached = self._leaves, self._parent
        rest = {
            id(obj): obj
            for obj in self._everything
            if id(type(obj)) not in leaves and id(obj) not in reached and id(obj) not in ours
        }
        holders: dict[int, list[Any]] = {}
        children: dict[int, list[int]] = {}
        todo = list(rest.values())
        while todo:
            obj = todo.pop()
            if type(obj) is FrameType and sites.roles[obj.f_code.co_filename] == sites.MEMBRANE:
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
        for key, count in left.items():
            if count:
                self._garbage[key] = next(h for h in holders[key] if left.get(id(h)))
                if self._missing.pop(key, None) is not None:
                    self._held[key] = Held.CYCLE
        rest.clear()  # on 3.10 it has this frame

    def held(self, target: Any) -> Held:
        return self._held.get(id(target), Held.UNKNOWN)

    def path(self, target: Any) -> list[Any]:
        """Return the objects from a root to `target`."""
        path = [target]
        while self._parent.get(id(path[-1]), _ROOT) is not _ROOT:
            path.append(self._parent[id(path[-1])])
        return path[::-1]

    def array_of(self, event: Any) -> Any:
        """Return the Array whose list of events holds `event`, or None."""
        holder = self._parent.get(id(event))
        for _ in range(2 if type(holder) is list else 0):  # its dict may lie between
            holder = self._parent.get(id(holder))
            if api.is_array(holder):
                return holder
        return None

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
        held, spell = self.held(target), self._speller.spell
        if held is Held.UNKNOWN:
            return "nothing that Python can see: compiled code, or an expression being evaluated"
        if held is Held.CYCLE:
            ring, tail = self._ring(target)
            cycle = self._speller.cycle(ring)
            return f"{type_name(tail[0])}{spell(tail)}, in the unreachable cycle {cycle}"
        path = self.path(target)
        before, after, is_namespace = self._roots[id(path[0])]
        text, start = "", 0
        for at, obj in enumerate(path):
            if id(obj) in self._native:
                text += (
                    spell(path[start:at], is_namespace and not start) + "." + self._native[id(obj)]
                )
                start = at
        text += spell(path[start:], is_namespace and not start)
        if held is Held.CACHE:
            after = " (pyopencl's kernel caches)"
        return (before + text if before else text.removeprefix(".")) + after

    def owner(self, target: Any) -> str:
        """Return the ``Class.attribute`` through which the program holds `target`, if any."""
        path = self.path(target)
        if self.held(target) is not Held.PROGRAM or any(id(obj) in self._native for obj in path):
            return ""
        return self._speller.owner(path, self._roots[id(path[0])][2])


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
