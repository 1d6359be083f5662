"""The call of any command but a launch, which goes by the table of commands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

from ..registry.allocations import Allocation
from ..registry.frames import ignoring
from ..registry.listeners import Access, Command, observers, of_commands
from ..registry.records import EVENT
from ..registry.timelines import Timeline
from . import driver, redzones
from .commands import HOLDING_GIL, SPECS, CommandSpec
from .crossing import Call, argument
from .refused import on_error
from .submit import notify, submit
from .wrapper import Wrapper, to_wrapper


class EnqueueCall(Call):
    """The call of a function in the table of commands."""

    __slots__ = ("allocations", "args", "began", "kwargs", "results", "spec")

    timeline: Timeline
    allocations: list[Allocation]

    def __init__(
        self, operation: str, spec: CommandSpec, args: Sequence[object], kwargs: dict[str, Any]
    ) -> None:
        self.began = perf_counter_ns() if observers else 0
        queue = argument(args, kwargs, spec.queue_at, "queue")
        if not isinstance(queue, Wrapper):
            queue = to_wrapper(queue, operation)
        Call.__init__(self, operation, getattr(queue, "_mb_timeline", None))
        self.spec, self.kwargs = spec, kwargs
        self.results: Sequence[Any] = ()
        self.args = self.cross(args, kwargs, spec.lists)

    def enqueue(self, function: Callable[..., object]) -> object:
        args, kwargs, at = self.args, self.kwargs, self.spec.blocking_at
        if self.timeline is None:  # no queue, so pyopencl is about to refuse
            return self.run(function, args, kwargs)
        self.allocations, has_redzone = [], False
        for operand in self.operands:
            record = operand._mb_record
            if record.kind is EVENT:
                operand._mb_precede(self.timeline)
            elif record.allocation is not None:
                self.allocations.append(record.allocation)
                has_redzone = has_redzone or record.allocation.redzone > 0
        blocks = at is not None and (
            args[at] if at < len(args) else kwargs.get("is_blocking", True)
        )
        if kwargs or self.keep_alives or has_redzone:
            function = partial(function, **kwargs)
            self.kwargs = function.keywords
        try:
            if not (has_redzone or of_commands):
                return submit(self, function, args, bool(blocks))
            command = self.describe()
            command.blocks = bool(blocks)
            if has_redzone:
                args = redzones.hide(command, self.spec.names, args, self.kwargs)
            return notify(command, partial(submit, self, function, args, command.blocks), self)
        except Exception as error:
            given = partial(self.as_given, self.args, kwargs, self.spec.names)
            on_error(error, self.operation, given)
            raise

    def also_wait_for(self, args: list[Any], events: list[object]) -> None:
        at = self.spec.waits_at
        given = None if at is None else argument(args, self.kwargs, at, "wait_for") or []
        if events and at is not None and type(given) is list:
            if at < len(args):
                args[at] = given + events
            else:
                self.kwargs["wait_for"] = given + events

    @property
    def holds_gil(self) -> bool:
        return self.spec in HOLDING_GIL

    def outline(self) -> tuple[str, str, Sequence[Wrapper]]:
        events = [each for each in self.operands if each._mb_record.kind is EVENT]
        return self.spec.kind, self.operation, events

    def describe(self) -> Command:
        named = self.as_given(self.args, self.kwargs, self.spec.names)
        accesses: Sequence[Access] = ()  # if the arguments are wrong, pyopencl says how
        with ignoring(TypeError, ValueError, LookupError, AttributeError):
            accesses = self.spec.accesses(named)
        kind, hosts = self.spec.kind, [each for each in accesses if each.host is not None]
        if kind == "copy" and len(hosts) == 1:  # between SVM and a host array
            kind = "upload" if hosts[0].reads else "download"
        command = Command(kind, self.operation, self.operands, accesses, named)
        command.timeline = self.timeline
        command.waits = [x._mb_record for x in self.operands if x._mb_record.kind is EVENT]
        return command


def wrap_command(name: str, operation: str) -> Callable[..., object]:
    """Return the checked form of a native function in the table. Errors blame `operation`."""
    spec, function = SPECS[name], getattr(driver.native, name)

    def checked(*args: object, **kwargs: object) -> object:
        return EnqueueCall(operation, spec, args, kwargs).enqueue(function)

    return checked
