"""The one way from a call to the driver, for every command."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, Protocol

from ..registry import listeners, upkeep
from ..registry.allocations import Allocation
from ..registry.debug import tracing
from ..registry.journal import clock
from ..registry.listeners import Access, Command, CommandKind
from ..registry.pools import Lease
from ..registry.sites import capture
from ..registry.timelines import Stamp, Timeline, busy
from . import driver
from .callers import as_caller
from .crossing import explain
from .wrapper import Wrapper, classes

_NannyEvent = driver.native.NannyEvent


class Description(NamedTuple):
    """The first fields of a `Command`."""

    name: str
    kind: CommandKind
    operands: Sequence[Wrapper]
    accesses: Sequence[Access]
    arguments: Mapping[Any, object]


class Submission(Protocol):
    """A call whose objects have been checked and unwrapped, and are held until it is over."""

    timeline: Timeline  # of its queue
    allocations: list[Allocation]
    keeps: list[object]
    results: list[Any]  # not empty once the driver has accepted the command
    may_warn: bool

    def describe(self) -> Description:
        """Asked only for a listener or an error."""

    def also_wait_for(self, args: list[Any], events: list[object]) -> None: ...


def submit(
    call: Submission, function: Callable[..., object], args: list[Any], blocks: bool = False
) -> Wrapper | None:
    """Enqueue a command, and return its event.

    The driver is called once. A signal handler's exception usually arrives just as that call
    returns, so its result is stored by compiled code, and the memory is stamped come what may.
    """
    if call.keeps:
        for lease in call.allocations:
            if lease.earlier and isinstance(lease, Lease):  # it must not overtake the last owner
                call.also_wait_for(args, lease.events_to_await(call.timeline))
    tick = next(clock)
    store = call.results.extend
    if call.may_warn:
        store = partial(_store_as_caller, store)
    try:
        store(starmap(function, (args,)))
        native, stamp = _stamp(call, tick, blocks)
    except BaseException as error:
        if call.results:
            _stamp(call, tick, blocks)
        else:
            explain(error, lambda: call.describe().operands)
        raise
    event = None if native is None else classes[type(native)]._mb_of_command(native, stamp, blocks)
    if blocks:
        timeline = call.timeline
        # That it returned proves nothing: a driver may copy a small write and queue it for later.
        if tick > timeline.done and timeline.in_order and driver.status(native) == 0:
            timeline.done = tick
        if busy:
            upkeep.poll(stamp[0])
    return event


def _store_as_caller(store: Callable[..., None], results: Iterable[object]) -> None:
    as_caller(store, (results,), {})


def _stamp(call: Submission, tick: int, blocks: bool) -> tuple[Any, Stamp]:
    """Note a command as the last use of its memory, and return its native event. Safe to repeat."""
    timeline, keeps, event = call.timeline, call.keeps, call.results[0]
    if type(event) is tuple:  # a map gives its array first
        event = event[1]
    if keeps or timeline.gated_at or not timeline.in_order:
        gated_at = timeline.gated_at if timeline.gated_at and timeline.is_gated() else 0
        if gated_at and not blocks and type(event) is _NannyEvent:
            keeps = [*keeps, event]  # its destructor would wait for the gate with the GIL held
        if (keeps or (not timeline.in_order and call.allocations)) and event is not None:
            return event, fence(timeline, tick, event, keeps, call.allocations, gated_at)
    stamp = timeline, tick, None
    for allocation in call.allocations:
        last = allocation.last
        if last is None or last[0] is timeline:
            allocation.last = stamp
        else:
            allocation.use(stamp)
    return event, stamp


def fence(
    timeline: Timeline,
    tick: int,
    event: driver.native.Event,
    keeps: list[object],
    allocations: Iterable[Allocation],
    gated_at: int = 0,
) -> Stamp:
    """Hold `keeps` until the command of `event` is over."""
    if type(event) is _NannyEvent:  # dropping this one must go on waiting for its copy
        event = driver.event_at(driver.event_address(event))
    if not timeline.in_order:  # its end says nothing of other commands, nor theirs of it
        timeline = Timeline(timeline.port)
        timeline.gated_at = gated_at
    stamp = timeline, tick, timeline.add_fence(tick, event, keeps, gated_at)
    for allocation in allocations:
        allocation.use(stamp)
    return stamp


def heard(call: Submission, blocks: bool, proceed: Callable[[], Wrapper | None]) -> Wrapper | None:
    """Run `proceed`, which ends in `submit`, inside each listener. It has taken no lock yet."""
    command = Command(*call.describe(), call.timeline, blocks, capture() if tracing else ())
    for listener in listeners.of_commands[:]:
        proceed = partial(listener.submit, command, proceed)
    return proceed()
