"""The one way from a call to the driver, for every command."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any

from ..registry import listeners, upkeep
from ..registry.allocations import Allocation
from ..registry.debug import tracing
from ..registry.journal import clock
from ..registry.listeners import Access, Command
from ..registry.pools import Lease
from ..registry.records import EVENT, Record
from ..registry.sites import capture
from ..registry.timelines import Stamp, Timeline, busy
from . import driver
from .callers import as_caller
from .commands import ROWS, Row
from .crossing import Call, argument, explain
from .wrapper import Wrapper, classes, to_wrapper

_NannyEvent = driver.native.NannyEvent
_listeners = listeners.of_commands


class Submission(Call):
    """A call that enqueues a command."""

    __slots__ = ("orphans", "results")

    def __init__(self, operation: str, queue: object) -> None:
        if not isinstance(queue, Wrapper):
            queue = to_wrapper(queue, operation)
        Call.__init__(self, operation, getattr(queue, "_mb_timeline", None))
        self.orphans: tuple[Record, ...] = ()  # operands whose wrappers are gone
        self.results: list[Any] = []  # not empty once the driver has accepted the command

    def name(self) -> str:
        return self.operation

    def accesses(
        self, row: Row, args: Sequence[object], kwargs: dict[str, Any]
    ) -> Iterator[Access]:
        wrappers = dict(zip(map(id, self.natives), self.operands, strict=True))

        def restored(value: object) -> object:
            if type(value) is list:
                return list(map(restored, value))
            return wrappers.get(id(value), value)

        named = dict(zip(row.names, args, strict=False)) | kwargs
        return row.accesses({name: restored(value) for name, value in named.items()})


def submit(
    row: Row,
    call: Submission,
    function: Callable[..., object],
    args: list[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Enqueue a command whose arguments `call` has taken, and return its event.

    The driver is called once. A signal handler's exception usually arrives just as that call
    returns, so its result is stored by compiled code, and the memory is stamped come what may.
    """
    timeline = call.timeline
    if timeline is None:  # no queue, so pyopencl is about to refuse
        return call.run(function, args, kwargs)
    allocations, waits = [], []
    for operand in call.operands:
        record = operand._mb_record
        if record.allocation is not None and record.kind is not EVENT:
            allocations.append(record.allocation)
        elif record.kind is EVENT:
            waits.append(operand)
    for record in call.orphans:
        if record.allocation is not None:
            allocations.append(record.allocation)
    for awaited in waits:
        if awaited._mb_is_gated():
            timeline.gated_at = next(clock)
    if call.keeps:
        _await_earlier_owners(row, allocations, timeline, args, kwargs)
    blocks = row.blocking_at is not None and bool(
        args[row.blocking_at] if row.blocking_at < len(args) else kwargs.get("is_blocking", True)
    )
    tick = next(clock)
    command = None
    if _listeners:
        command = _describe(row, call, args, kwargs, tick, waits, blocks)
        for listener in _listeners[:]:
            listener.submitting(command)
    results = call.results
    enqueue = starmap(partial(function, **kwargs) if kwargs else function, (args,))
    try:
        if call.may_warn:
            as_caller(results.extend, (enqueue,), {})
        else:
            results.extend(enqueue)
        stamp = _stamp(call, timeline, tick, allocations, blocks)
    except BaseException as error:
        if results:
            _stamp(call, timeline, tick, allocations, blocks)
        else:
            explain(error, call.operands)
        raise
    native = _event_in(results[0])
    event = None if native is None else classes[type(native)]._mb_of_command(native, stamp, blocks)
    if command is not None:
        for listener in _listeners[:]:
            listener.submitted(command)
    if blocks:
        # That it returned proves nothing: a driver may copy a small write and queue it for later.
        if tick > timeline.done and timeline.in_order and driver.status(native) == 0:
            timeline.done = tick
        if busy:
            upkeep.poll(stamp[0])
    return event


def _event_in(result: Any) -> Any:
    return result[1] if type(result) is tuple else result  # a map gives its array first


def _await_earlier_owners(
    row: Row,
    allocations: list[Allocation],
    timeline: Timeline,
    args: list[Any],
    kwargs: dict[str, Any],
) -> None:
    """Keep a command from overtaking the work that a pooled block's last owner left on it."""
    for lease in allocations:
        if lease.earlier and isinstance(lease, Lease) and row.waits_at is not None:
            events = lease.events_to_await(timeline)
            given = argument(args, kwargs, row.waits_at, "wait_for") or []
            if events and type(given) is list:
                if row.waits_at < len(args):
                    args[row.waits_at] = given + events
                else:
                    kwargs["wait_for"] = given + events


def _stamp(
    call: Submission, timeline: Timeline, tick: int, allocations: list[Allocation], blocks: bool
) -> Stamp:
    """Note a command as the last use of its memory. Safe to repeat."""
    keeps, event = call.keeps, _event_in(call.results[0])
    gated_at = timeline.gated_at if timeline.gated_at and timeline.is_gated() else 0
    if gated_at and not blocks and type(event) is _NannyEvent:
        keeps = [*keeps, event]  # its destructor would wait for the gate with the GIL held
    if event is not None and (keeps or (allocations and not timeline.in_order)):
        return fence(timeline, tick, event, keeps, allocations, gated_at)
    stamp = timeline, tick, None
    for allocation in allocations:
        allocation.use(stamp)
    return stamp


def fence(
    timeline: Timeline,
    tick: int,
    event: driver.native.Event,
    keeps: list[object],
    allocations: Sequence[Allocation],
    gated_at: int = 0,
) -> Stamp:
    """Hold `keeps` until the command of `event` is over."""
    if type(event) is _NannyEvent:  # dropping this one must go on waiting for its copy
        event = driver.event_at(driver.event_address(event))
    if not timeline.in_order:
        timeline = Timeline(timeline.port)
        timeline.gated_at = gated_at
    stamp = timeline, tick, timeline.add_fence(tick, event, keeps, gated_at)
    for allocation in allocations:
        allocation.use(stamp)
        if allocation.earlier and isinstance(allocation, Lease):
            allocation.is_ordered = not allocation.is_blocked(timeline)
    return stamp


def _describe(
    row: Row,
    call: Submission,
    args: list[Any],
    kwargs: dict[str, Any],
    tick: int,
    waits: list[Wrapper],
    blocks: bool,
) -> Command:
    assert call.timeline is not None
    try:
        accesses = list(call.accesses(row, args, kwargs))
    except (TypeError, ValueError, KeyError) as error:
        if not _raised_by_row(error):
            raise
        accesses = []  # the arguments are wrong, and pyopencl says how
    records = [event._mb_record for event in waits]
    site = capture() if tracing else ()
    return Command(call.name(), call.timeline, tick, records, accesses, blocks, site)


def _raised_by_row(error: BaseException) -> bool:
    """Tell an error of the table's own from one that a signal handler raised meanwhile."""
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    package = traceback and traceback.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("membrane", "numpy")


def command(name: str, operation: str) -> Callable[..., object]:
    """Return the checked form of a native function that has a row. Errors blame `operation`."""
    row, function = ROWS[name], getattr(driver.native, name)

    def checked(*args: object, **kwargs: object) -> object:
        call = Submission(operation, argument(args, kwargs, row.queue_at, "queue"))
        return submit(row, call, function, call.cross(args, kwargs, row.lists), kwargs)

    return checked
