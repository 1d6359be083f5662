"""Put commands and waits in the backlog, and time them, for the listeners that want that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from time import perf_counter_ns as now
from typing import Protocol

import pyopencl as cl

from ..registry import backlog
from ..registry.backlog import CHECK, NEW_MEMORY, Blocking
from ..registry.frames import ignoring
from ..registry.listeners import Command, DriverCall, observers, timers, tracing
from ..registry.sites import capture
from ..registry.timelines import Timeline
from . import driver
from .wrapper import Wrapper

_UNOBSERVED = nullcontext()
_record_of = attrgetter("_mb_record")
_MOVE_BYTES = "upload", "download", "copy", "fill", "map"


class Observable(Protocol):
    """The call of a command."""

    timeline: Timeline  # of its queue
    began: int  # as in `DriverCall`, or 0 if nobody was observing then

    @property
    def holds_gil(self) -> bool:
        """Tell whether pyopencl keeps other threads from running while this call blocks."""

    def outline(self) -> tuple[str, str, Sequence[Wrapper]]:
        """Return its kind, its name, and the events that it waits for."""

    def describe(self) -> Command: ...


def observed(
    kind: str,
    name: str = "",
    timeline: Timeline | None = None,
    events: Sequence[Wrapper] = (),
    subject: object = None,
) -> AbstractContextManager[object]:
    """Return the block for a call that enqueues nothing."""
    if not observers:
        return _UNOBSERVED
    began = now()
    call = DriverCall(kind, name, capture(2) if timers else (), began)
    call.timeline, call.subject = timeline, subject
    call.waits = [*map(_record_of, events)]
    return Blocking(call)


def checking(command: Command) -> AbstractContextManager[object]:
    """Return the block in which a listener may wait for a command, or for earlier ones."""
    if not observers:
        return _UNOBSERVED
    call = DriverCall(CHECK, str(command), command.site, now())
    call.timeline, call.waits = command.timeline, command.waits
    return Blocking(call)


def observe_command(
    source: Observable, submit: Callable[[DriverCall], Wrapper | None], blocks: bool
) -> Wrapper | None:
    kind, name, events = source.outline()
    has_site_later = tracing and not timers  # its event gets one
    call = DriverCall(kind, name, () if has_site_later else capture(4), source.began or now())
    call.timeline, call.blocks = source.timeline, blocks
    call.waits = [*map(_record_of, events)]
    if timers and kind in _MOVE_BYTES:
        _measure(call, source.describe())
    if blocks:
        with Blocking(call):
            if source.holds_gil:
                _wait_without_gil(source, events)
            event = submit(call)
    else:
        call.called = now()
        event = submit(call)
    if event is not None and (native := event._mb_native) is not None:
        record = event._mb_record
        if timers or record.serial > source.timeline.done:
            call.site = call.site or record.site or ()
            call.event, call.tick = driver.holdable(native), record.serial
    backlog.end(call)
    return event


def _measure(call: DriverCall, command: Command) -> None:
    call.kind = command.kind  # only now is it known which way a copy of SVM goes
    if command.accesses:
        call.size = sum(map(len, command.accesses[0].spans))
    if command.kind == "upload" and len(command.accesses) == 2:
        source, target = command.accesses
        if source.spans == [range(call.size)] and len(target.spans) == 1 and target.operand:
            for listener in timers[:]:
                listener.uploading(call, source.host, target.operand, target.spans[0])


def _wait_without_gil(source: Observable, waits: Sequence[Wrapper]) -> None:
    """Wait now for what the command is going to wait for, so that another thread can report it.

    An upload is left alone, since a driver may return from it before earlier commands end.
    """
    events = [each._mb_native for each in waits]
    with ignoring(IndexError):
        events += [source.timeline.unfinished[-1].event] if source.timeline.in_order else []
    if any(events) and source.describe().kind != "upload":
        for event in filter(None, events):
            with ignoring(cl.Error):  # it has failed, which is for the command itself to raise
                driver.wait(driver.typed(event, driver.native.Event))


def note_new_memory(memory: Wrapper, host: object, called: int, returned: int) -> None:
    """Tell of memory that has been made with a copy of a host array."""
    record = memory._mb_record
    call = DriverCall(NEW_MEMORY, record.kind.name, capture(2), called)
    call.returned, call.size = returned, record.size
    for listener in timers[:]:
        listener.uploading(call, host, memory, range(record.size))
    backlog.end(call)
