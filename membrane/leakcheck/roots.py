"""Where a walk of the heap starts, and in which order.

A variable that should be named only as a last resort is set aside: the walk starts from a copy of
its namespace that lacks it, and comes to the variable later.
"""

from __future__ import annotations

import dis
import enum
import re
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from ..boundary.reachable import pyopencl_caches
from ..registry import frames
from ..registry.frames import ipython_shell
from .introspection import a_local_of, attribute, is_a, locals_of, type_name

_OUTPUT_VARIABLE = re.compile(r"_\d+|_{1,3}")
_LAST_ERROR = ("last_traceback", "last_value", "last_exc")


class RootKind(enum.Enum):
    """The kind of root from which an object is reached."""

    PROGRAM = enum.auto()  # from a global or a running frame, or by a native child of such
    IGNORED = enum.auto()
    CACHE = enum.auto()
    OUTPUT = enum.auto()  # IPython's cache of the values of cells
    TRACEBACK = enum.auto()  # the last one, which IPython keeps for its debugger
    CYCLE = enum.auto()
    CALLER = enum.auto()
    UNKNOWN = enum.auto()


class Tier(NamedTuple):
    """Roots that are walked together. Those that the user would think of have a lower rank."""

    rank: int
    root_kind: RootKind


_MAIN, _LIBRARIES_LOCALS = Tier(0, RootKind.PROGRAM), Tier(1, RootKind.PROGRAM)
_IGNORED, _CACHES = Tier(2, RootKind.IGNORED), Tier(3, RootKind.CACHE)
_OUT = Tier(4, RootKind.OUTPUT)
_ERROR = Tier(5, RootKind.TRACEBACK)
_OUT_ELSEWHERE = Tier(6, RootKind.OUTPUT)
_SHELL = Tier(7, RootKind.IGNORED)
_ASKED, _LOOPING, _ITERATED = (Tier(rank, RootKind.CALLER) for rank in (8, 9, 10))


class RootName(NamedTuple):
    """The words around a path that starts at a root."""

    before: str
    after: str = ""
    is_namespace: bool = False
    function: str = ""  # whose variable it is


class WhyAliveCall(NamedTuple):
    """A call of ``why_alive``. Its caller holds the subject in order to ask."""

    frame: FrameType
    subjects: Container[int]  # ids


def namespace_of(module: ModuleType) -> dict[str, Any]:
    return vars(ModuleType)["__dict__"].__get__(module)  # type: ignore[no-any-return]


class Roots:
    """The roots of one walk. The walk enters none of them, nor of `blocked`, from elsewhere."""

    def __init__(
        self,
        ignored: Iterable[Any],
        asker: WhyAliveCall | None,
        held_dicts: Container[int],
        leaves: Container[int],
    ) -> None:
        """`held_dicts` has the ids of dicts that the walker holds, `leaves` those of classes."""
        self.names: dict[int, RootName] = {}
        self.blocked: dict[int, Any] = {}
        self.tiers: dict[Tier, list[Any]] = defaultdict(list)
        caches = pyopencl_caches()
        self.caches = list(caches.values())
        self._aside: dict[int, dict[str, Tier]] = defaultdict(dict)  # by a namespace's id
        for obj in ignored:
            if id(type(obj)) not in leaves:
                self._add(_IGNORED, obj, RootName(f"<{type_name(obj)}>"))
        for before, cache in caches.items():
            self._add(_CACHES, cache, RootName(before, " (pyopencl's kernel caches)"))
        if ipython_shell() is not None:
            self._add_shell(ipython_shell())
        asking = dict(_asking_variables(asker, held_dicts)) if asker else {}
        for frame, tiers in asking.items():
            if frame.f_code.co_name == "<module>":
                self._aside[id(frame.f_globals)].update(tiers)
        modules = sys.modules.copy()
        self._add_module("__main__", modules.pop("__main__", None))
        namespaces = self._add_variables(asking, held_dicts, leaves)
        for name, module in modules.items():
            self._add_module(name, module)
        for namespace in namespaces:  # of code under exec
            self._add_namespace("", namespace)

    def _add(self, tier: Tier, obj: Any, name: RootName) -> None:
        if id(obj) not in self.blocked:
            self.blocked[id(obj)], self.names[id(obj)] = obj, name
            self.tiers[tier].append(obj)

    def _add_shell(self, shell: Any) -> None:
        """Add the several places in which IPython keeps each output, and the last error."""
        hidden = attribute(shell, "user_ns_hidden")
        outputs = shell.history_manager and shell.history_manager.output_hist
        self._add(_OUT, outputs or shell.user_ns.get("_oh", {}), RootName("Out"))
        for name, value in shell.user_ns.copy().items():
            is_ipythons = type(hidden) is dict and type(name) is str and hidden.get(name) is value
            if is_ipythons and _OUTPUT_VARIABLE.fullmatch(name):
                self._aside[id(shell.user_ns)][name] = _OUT_ELSEWHERE
        self._aside[id(vars(sys))] = dict.fromkeys(_LAST_ERROR, _ERROR)
        for tier, part in [
            (_OUT_ELSEWHERE, "user_ns_hidden"),
            (_SHELL, "displayhook"),
            (_SHELL, "InteractiveTB"),
            (_SHELL, "last_execution_result"),
        ]:
            if (value := getattr(shell, part)) is not None:
                self._add(tier, value, RootName(f"get_ipython().{part}"))

    def _add_module(self, name: str, module: Any) -> None:
        if is_a(module, ModuleType) and id(module) not in self.blocked:
            self.blocked[id(module)], namespace = module, namespace_of(module)
            if name.partition(".")[0] == "membrane":
                self.blocked[id(namespace)] = namespace
            self._add_namespace(name, namespace)

    def _add_namespace(self, name: str, namespace: dict[str, Any]) -> None:
        if id(namespace) in self._aside and id(namespace) not in self.blocked:
            self.blocked[id(namespace)], aside = namespace, self._aside[id(namespace)]
            namespace = dict.copy(namespace)
            for variable, tier in aside.items():
                if variable in namespace:
                    alone = {variable: namespace.pop(variable)}
                    self._add(tier, alone, RootName(name, is_namespace=True))
        self._add(_MAIN, namespace, RootName(name, is_namespace=True))

    def _add_variables(
        self,
        asking: dict[FrameType, dict[str, Tier]],
        held_dicts: Container[int],
        leaves: Container[int],
    ) -> list[dict[str, Any]]:
        """Add the variables of the running functions, and return their globals."""
        alike: dict[tuple[Tier, int, str], list[Any]] = {}  # threads and recursion repeat one
        namespaces = []
        for frame in _running_frames():
            namespaces.append(frame.f_globals)
            code = frame.f_code
            name = RootName("", a_local_of(frame), True, code.co_name)
            usual = _MAIN if frames.roles[code.co_filename] == frames.USER else _LIBRARIES_LOCALS
            for variable, value in locals_of(frame, held_dicts).items():
                if id(type(value)) not in leaves:
                    alone, tier = {variable: value}, asking.get(frame, {}).get(variable, usual)
                    self.names[id(alone)] = name
                    alike.setdefault((tier, id(code), variable), []).append(alone)
        for (tier, _, _), named in alike.items():
            self.tiers[tier].append(bundle(named))
        return namespaces


def bundle(named: list[Any]) -> Any:
    """Return one nameless root for several objects, so that they can be one holder."""
    return named[0] if len(named) == 1 else named


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if frames.roles[frame.f_code.co_filename] not in (frames.MEMBRANE, frames.LAUNCHER):
            yield frame
        frame = frame.f_back


def _running_frames() -> Iterator[FrameType]:
    innermost = list(sys._current_frames().values())
    while innermost:  # emptied, since it has this very frame and would make a cycle
        yield from _outward(innermost.pop())


def _asking_variables(
    asker: WhyAliveCall, held_dicts: Container[int]
) -> Iterator[tuple[FrameType, dict[str, Tier]]]:
    """Yield, for the frames that led to a question, the variables that would be a poor answer."""
    for frame in _outward(asker.frame):
        code, tiers = frame.f_code, {}
        if frame is asker.frame:
            is_top_level = code.co_name == "<module>"
            variables = frame.f_globals.copy() if is_top_level else locals_of(frame, held_dicts)
            tiers = {name: _ASKED for name, v in variables.items() if id(v) in asker.subjects}
        elif frames.roles[code.co_filename] != frames.USER:
            continue
        # `.0` is what a comprehension goes through.
        yield frame, tiers | dict.fromkeys(_loop_variables(code), _LOOPING) | {".0": _ITERATED}


def _loop_variables(code: CodeType) -> Iterator[str]:
    is_target = False
    for instruction in dis.get_instructions(code):
        operation, value = instruction.opname, instruction.argval
        if is_target and operation.startswith("STORE_"):
            yield from value[: operation.count("STORE_")] if type(value) is tuple else [value]
            is_target = "LOAD_" not in operation  # from 3.13 on, two instructions may be fused
        elif not operation.startswith(("UNPACK_", "EXTENDED_")):
            is_target = operation == "FOR_ITER"
