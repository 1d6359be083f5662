"""The host gets the result of a download or of a map, and does not wait for it.

The sanitizer runs each command to its end, so a program that reads early gets the right numbers.
No read by the host can be seen, so these findings are notes.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from itertools import starmap
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...boundary.objects import hosts
from ...boundary.objects.events import NannyEvent
from ...findings.finding import Finding
from ...registry.listeners import Command
from ...registry.records import Record
from .. import reporting
from ..command_order import CommandOrder
from ..reporting import Gap
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses

_MOST = 256
_REMEDY = (
    "Wait for its event before you read the array, or pass is_blocking=True. "
    "The checks run each command to its end, which hides an early read."
)


class _Sentinel:
    pass


def _instruction_recorder(instructions: list[object]) -> Callable[[object], object]:
    """Return a weakref callback that appends the running instruction, if Python code is running.

    It is a chain of compiled callables: Python code would swallow a signal handler's exception.
    """
    # Called from C, sys._getframe can return one of the interpreter's own frames, and crash.
    stacks, threads = starmap(sys._current_frames, [()]), starmap(threading.get_ident, [()])
    running = map(attrgetter("f_code", "f_lasti"), filter(None, map(dict.get, stacks, threads)))
    return partial(next, map(instructions.append, running))


class _DeathOrder:
    """Tells whether the program let go of an array before it dropped an event, or along with it.

    Such a drop waits, but nothing can read the array after it. The event's wrapper holds the array
    and then a sentinel, so the array dies first only if the event was its last holder.
    """

    def __init__(self, event: NannyEvent, array: object) -> None:
        self._event, both = event._mb_record, (array, _Sentinel())
        self._deaths: list[weakref.ref[object]] = []
        self._instructions: list[object] = []
        self._refs = [weakref.ref(each, self._deaths.append) for each in both]
        if sys.version_info >= (3, 14):  # a function that returns drops its last variable first
            self._refs += [weakref.ref(e, _instruction_recorder(self._instructions)) for e in both]
        vars(event).update(_mb_target=array, _mb_sentinel=both[1])

    def is_drop_too_late(self) -> bool:
        if len(self._instructions) == 2 and self._instructions[0] == self._instructions[1]:
            return True
        return any(ref is self._refs[0] for ref in self._deaths[:1])

    def let_go(self) -> None:
        self._refs.clear()
        if (event := self._event()) is not None:
            vars(event).pop("_mb_target", None)


class _Read(NamedTuple):
    command: Command
    text: str
    record: Record | None
    deaths: _DeathOrder | None
    failures: int  # the number of user events that had failed when it was enqueued
    thread: int  # that enqueued it


class UnwaitedDownload(Rule):
    name = "host-memory"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._running: dict[Command, _Read] = {}

    def submitting(self, command: Command, accesses: Accesses) -> Findings:
        if command.kind != "unmap":
            return
        for access in accesses:
            mapped = access.shadow.maps.get(access.map_key)
            if mapped is not None and (read := self._running.pop(mapped.command, None)):
                yield from self._unless_waited(read, "was unmapped before it was waited for")

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        if command.kind in ("download", "map") and accesses and not command.blocks:
            access, event, deaths = accesses[0], command.event, None
            root = hosts.root_of(command.accesses[-1].host)
            if isinstance(event, NannyEvent) and isinstance(root, np.ndarray):
                deaths = _DeathOrder(event, root)
            text = f"{command} of {access}"
            self._running[command] = _Read(
                command, text, access.record, deaths, self.order.failures, threading.get_ident()
            )
            if len(self._running) > _MOST:
                self._end(next(iter(self._running.copy())))
                reporting.count(0, Gap.BOUND)
        return ()

    def waited(self, is_late: bool) -> Findings:
        for command, read in self._running.copy().items():
            if read.deaths is not None and read.deaths.is_drop_too_late():
                yield self._finding(
                    read, "was not waited for until the program let go of its array"
                )
                self._end(command)
            elif self.order.is_waited_for(command):
                self._end(command)

    def concluded(self) -> Findings:
        # Another thread that still runs may be about to wait.
        others = {each.ident for each in threading.enumerate()} - {threading.get_ident()}
        for command, read in self._running.copy().items():
            if read.thread not in others:
                self._end(command)
                fate = "was not waited for by the end of the program, test or block"
                yield from self._unless_waited(read, fate)

    def _end(self, command: Command) -> None:
        read = self._running.pop(command, None)
        if read is not None and read.deaths is not None:
            read.deaths.let_go()

    def _unless_waited(self, read: _Read, fate: str) -> Findings:
        is_waited_for = self.order.is_waited_for(read.command) or self.order.has_unheard_waits()
        if not is_waited_for and read.failures == self.order.failures:
            yield self._finding(read, fate)

    def _finding(self, read: _Read, fate: str) -> Finding:
        message = f"{read.text} {fate}"
        return self.finding(False, message, at(read.command), [made(read.record)], _REMEDY)
