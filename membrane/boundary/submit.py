"""The one way from a call to the driver, for every command."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import starmap
from time import perf_counter_ns
from typing import Any, Protocol

from ..registry import listeners, upkeep
from ..registry.allocations import Allocation
from ..registry.journal import clock
from ..registry.listeners import Command, DriverCall, observers, tracing
from ..registry.pools import Lease
from ..registry.sites import capture
from ..registry.timelines import Fence, Stamp, Timeline, busy
from . import driver
from .callers import as_caller
from .observing import Observable, observe_command
from .wrapper import Wrapper, classes

_NannyEvent = driver.native.NannyEvent


class Submission(Observable, Protocol):
    """A call whose objects have been checked and unwrapped, and are held until it is over."""

    allocations: list[Allocation]
    results: Sequence[Any]  # not empty once the driver has accepted the command
    may_warn: bool

    @property
    def keep_alives(self) -> Sequence[object]: ...

    def also_wait_for(self, args: list[Any], events: list[object]) -> None: ...


def submit(
    call: Submission,
    function: Callable[..., object],
    args: list[Any],
    blocks: bool = False,
    observed: DriverCall | None = None,
) -> Wrapper | None:
    """Enqueue a command, and return its event.

    The driver is called once. A signal handler's exception usually arrives just as that call
    returns, so its result is stored by compiled code, and the memory is stamped come what may.
    """
    if observers and observed is None:
        return observe_command(call, partial(submit, call, function, args, blocks), blocks)
    if call.keep_alives:
        _follow_last_owners(call, args)
    tick = next(clock)
    results: list[Any] = []
    call.results = results
    try:
        if call.may_warn:
            as_caller(results.extend, (starmap(function, (args,)),), {})
        else:
            results += starmap(function, (args,))
        if observed:
            observed.returned = perf_counter_ns()
        native, stamp = _stamp(call, tick, blocks)
    except BaseException:
        if results:
            _stamp(call, tick, blocks)
        raise
    event = native and classes[type(native)]._mb_of_command(native, stamp, blocks)
    if blocks:
        timeline = call.timeline
        # That it returned proves nothing: a driver may copy a small write and queue it for later.
        if tick > timeline.done and timeline.in_order and driver.status(native) == 0:
            timeline.done = tick
        if busy:
            upkeep.poll(stamp[0])
    return event


def _follow_last_owners(call: Submission, args: list[Any]) -> None:
    """Keep a command from overtaking the work that others have left on its pooled blocks."""
    for lease in call.allocations:
        if lease.earlier and isinstance(lease, Lease):
            call.also_wait_for(args, lease.events_to_await(call.timeline))


def _stamp(call: Submission, tick: int, blocks: bool) -> tuple[Any, Stamp]:
    """Note a command as the last use of its memory, and return its native event. Safe to repeat."""
    timeline = call.timeline
    event = call.results[0]
    if type(event) is tuple:  # a map gives its array first
        event = event[1]
    if call.keep_alives or timeline.gated_at or not timeline.in_order:
        gated_at = timeline.gated_at if timeline.gated_at and timeline.is_gated() else 0
        held = [*call.keep_alives]
        if gated_at and not blocks and type(event) is _NannyEvent:
            held.append(event)  # its destructor would wait for the gate with the GIL held
        if (held or (not timeline.in_order and call.allocations)) and event is not None:
            return event, fence(timeline, tick, event, held, call.allocations, gated_at)
    stamp = timeline, tick, None
    for allocation in call.allocations:
        last = allocation.last
        if last is None or last[0] is timeline:
            allocation.last = stamp
        else:
            allocation.use(stamp)
    if timeline.bytes_to_checkpoint < 0 and event is not None:
        upkeep.take_checkpoint(timeline, tick, driver.holdable(event))
    return event, stamp


def fence(
    timeline: Timeline,
    tick: int,
    event: driver.native.Event,
    keep_alives: list[object],
    allocations: Iterable[Allocation],
    gated_at: int = 0,
) -> Stamp:
    """Hold `keep_alives` until the command of `event` is over."""
    is_alone = not timeline.in_order  # its end says nothing of other commands, nor theirs of it
    if is_alone:
        timeline = Timeline(timeline.handle, is_whole_queue=False)
        timeline.gated_at = gated_at
    stamp = timeline, tick, (made := Fence(tick, driver.holdable(event), keep_alives, gated_at))
    timeline.add_fence(made)
    for allocation in allocations:
        allocation.use(stamp)
    if is_alone:
        upkeep.thin_out()
    return stamp


def notify(command: Command, proceed: Callable[[], Any], call: Submission | None = None) -> Any:
    """Run `proceed` inside a hook of each listener. It has taken no lock yet.

    It submits `call`, or without one it only sets a kernel's arguments.
    """
    command.site = capture() if tracing else ()
    hook = "setting" if call is None else "submit"
    if call is not None:
        proceed = partial(_note_outcome, command, call, proceed)
    for listener in listeners.of_commands[:]:
        proceed = partial(getattr(listener, hook), command, proceed)
    try:
        event = proceed()
        command.drop_objects()
    except BaseException:  # not `finally`, which a signal could cut short
        command.drop_objects()
        raise
    return event


def _note_outcome(
    command: Command, call: Submission, proceed: Callable[[], Wrapper | None]
) -> Wrapper | None:
    try:
        command.event = proceed()
    except BaseException:
        command.is_refused = not call.results
        raise
    return command.event
