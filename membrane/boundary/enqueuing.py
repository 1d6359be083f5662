"""Commands other than launches: from pyopencl's functions, by way of their rows, to `submit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..registry.allocations import Allocation
from ..registry.listeners import of_commands
from ..registry.records import EVENT
from ..registry.sites import ignoring
from ..registry.timelines import Timeline
from . import driver, guards
from .commands import ROWS, Row
from .crossing import Call, argument
from .submit import Description, heard, submit
from .wrapper import Wrapper, to_wrapper


class Enqueuing(Call):
    """The call of a function that has a row."""

    __slots__ = ("_description", "allocations", "args", "kwargs", "results", "row")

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
        self._description: Description | None = None
        self.args = self.cross(args, kwargs, row.lists)

    def enqueue(self, function: Callable[..., object]) -> object:
        args, kwargs, at = self.args, self.kwargs, self.row.blocking_at
        if self.timeline is None:  # no queue, so pyopencl is about to refuse
            return self.run(function, args, kwargs)
        self.allocations, is_guarded = [], False
        for operand in self.operands:
            record = operand._mb_record
            if record.kind is EVENT:
                operand._mb_precede(self.timeline)
            elif record.allocation is not None:
                self.allocations.append(record.allocation)
                is_guarded = is_guarded or record.allocation.guard > 0
        blocks = at is not None and (
            args[at] if at < len(args) else kwargs.get("is_blocking", True)
        )
        if kwargs or self.keeps or is_guarded:
            function = partial(function, **kwargs)
            self.kwargs = function.keywords
        if is_guarded:
            args = guards.hide(self.describe(), self.row.names, args, self.kwargs)
        if of_commands:
            return heard(self, bool(blocks), partial(submit, self, function, args, bool(blocks)))
        return submit(self, function, args, bool(blocks))

    def also_wait_for(self, args: list[Any], events: list[object]) -> None:
        at = self.row.waits_at
        given = None if at is None else argument(args, self.kwargs, at, "wait_for") or []
        if events and at is not None and type(given) is list:
            if at < len(args):
                args[at] = given + events
            else:
                self.kwargs["wait_for"] = given + events

    def describe(self) -> Description:
        if self._description is None:
            wrappers = dict(zip(map(id, self.natives), self.operands, strict=True))
            given = dict(zip(self.row.names, self.args, strict=False)) | self.kwargs
            named = {
                name: [wrappers.get(id(x), x) for x in v]
                if type(v) is list
                else wrappers.get(id(v), v)
                for name, v in given.items()
            }
            accesses = []  # if the arguments are wrong, pyopencl says how
            with ignoring(TypeError, ValueError, LookupError, AttributeError):
                accesses = list(self.row.accesses(named))
            self._description = Description(
                self.operation, self.row.kind, self.operands, accesses, named
            )
        return self._description


def command(name: str, operation: str) -> Callable[..., object]:
    """Return the checked form of a native function that has a row. Errors blame `operation`."""
    row, function = ROWS[name], getattr(driver.native, name)

    def checked(*args: object, **kwargs: object) -> object:
        return Enqueuing(operation, row, args, kwargs).enqueue(function)

    return checked
