"""Commands other than launches: from pyopencl's functions, by way of their rows, to `submit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..registry.allocations import Allocation
from ..registry.listeners import Access
from ..registry.records import EVENT
from ..registry.sites import ignoring
from ..registry.timelines import Timeline
from . import driver
from .commands import ROWS, Row
from .crossing import Call, argument
from .submit import submit
from .wrapper import Wrapper, to_wrapper


class Enqueuing(Call):
    """The call of a function that has a row."""

    __slots__ = ("allocations", "args", "kwargs", "results", "row")

    timeline: Timeline
    allocations: list[Allocation]

    def __init__(
        self, operation: str, row: Row, args: Sequence[object], kwargs: dict[str, Any]
    ) -> None:
        queue = argument(args, kwargs, row.queue_at, "queue")
        if not isinstance(queue, Wrapper):
            queue = to_wrapper(queue, operation)
        Call.__init__(self, operation, getattr(queue, "_mb_timeline", None))
        self.row, self.kwargs = row, kwargs
        self.results: list[Any] = []
        self.args = self.cross(args, kwargs, row.lists)

    def enqueue(self, function: Callable[..., object]) -> object:
        args, kwargs, at = self.args, self.kwargs, self.row.blocking_at
        if self.timeline is None:  # no queue, so pyopencl is about to refuse
            return self.run(function, args, kwargs)
        self.allocations = []
        for operand in self.operands:
            record = operand._mb_record
            if record.kind is EVENT:
                operand._mb_precede(self.timeline)
            elif record.allocation is not None:
                self.allocations.append(record.allocation)
        blocks = at is not None and (
            args[at] if at < len(args) else kwargs.get("is_blocking", True)
        )
        if kwargs or self.keeps:
            function = partial(function, **kwargs)
            self.kwargs = function.keywords
        return submit(self, function, args, bool(blocks))

    def also_wait_for(self, args: list[Any], events: list[object]) -> None:
        at = self.row.waits_at
        given = None if at is None else argument(args, self.kwargs, at, "wait_for") or []
        if events and at is not None and type(given) is list:
            if at < len(args):
                args[at] = given + events
            else:
                self.kwargs["wait_for"] = given + events

    def describe(self) -> tuple[str, list[Wrapper], list[Access]]:
        wrappers = dict(zip(map(id, self.natives), self.operands, strict=True))

        def restored(value: object) -> object:
            if type(value) is list:
                return list(map(restored, value))
            return wrappers.get(id(value), value)

        named = dict(zip(self.row.names, self.args, strict=False)) | self.kwargs
        accesses = []  # if the arguments are wrong, pyopencl says how
        with ignoring(TypeError, ValueError, LookupError, AttributeError):
            accesses = list(self.row.accesses({k: restored(v) for k, v in named.items()}))
        return self.operation, self.operands, accesses


def command(name: str, operation: str) -> Callable[..., object]:
    """Return the checked form of a native function that has a row. Errors blame `operation`."""
    row, function = ROWS[name], getattr(driver.native, name)

    def checked(*args: object, **kwargs: object) -> object:
        return Enqueuing(operation, row, args, kwargs).enqueue(function)

    return checked
