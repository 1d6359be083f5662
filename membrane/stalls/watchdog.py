"""Print a notice when the program has long waited for one command.

The main thread may be inside the driver, so two threads of membrane's do this. One asks the driver
how far the queues have got, which on some drivers blocks while a kernel runs. The other only reads
what that has found.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..findings.stalls import Stall
from ..findings.streams import Stream
from ..registry import backlog, records
from ..registry.background import start_thread
from ..registry.formatting import printable
from ..registry.listeners import Listener
from ..registry.records import Record
from .causes import SHORTEST_STALL, holdups, stall_of

FIRST_NOTICE = 10.0  # seconds, like the next
_PAUSE = 0.25

current: list[Watchdog] = []  # one at most


class FirstUse(Listener):
    """Calls a function once there is a context, whose driver has threads of its own."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def start(self) -> None:
        self.subscribe()
        if records.CONTEXT.members:
            self._call()

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        if record.kind not in (records.PLATFORM, records.DEVICE):
            self._call()

    def _call(self) -> None:
        self.unsubscribe()
        self._then()


class Watchdog(Listener):
    wants_backlog = True

    def __init__(self, stream: Stream, on_notice: Callable[[], None] = lambda: None) -> None:
        self.doing = ""  # what the program is at, such as a test
        self._stream, self._on_notice = stream, on_notice
        self._first_use = FirstUse(self._start_threads)
        self._has_stopped, self._asking = threading.Event(), threading.Lock()
        self._next_notice: dict[object, float] = {}  # by the command's line
        self._pid = os.getpid()

    def start(self) -> None:
        current[:] = [self]
        self.subscribe()
        self._first_use.start()
        atexit.register(self.stop)

    def _start_threads(self) -> None:
        # Only now, or Python would warn of a fork in a program that has not used OpenCL yet.
        self._pid = os.getpid()
        start_thread(self._repeat, self._ask)
        start_thread(self._repeat, self._look)

    def abandon(self) -> None:
        """Stop listening. In a forked child, that is all there is to do."""
        current[:] = [each for each in current if each is not self]
        self._first_use.unsubscribe()
        self.unsubscribe()

    def stop(self) -> None:
        """Safe to repeat. No thread may be in the driver when that is unloaded."""
        self.abandon()
        if self._pid == os.getpid():
            self._has_stopped.set()
            if self._asking.acquire(timeout=1.0):
                self._asking.release()
            backlog.forget_unless_wanted()

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self._has_stopped.wait(_PAUSE):
            step()

    def _ask(self) -> None:
        with self._asking:
            if not self._has_stopped.is_set():
                backlog.sweep(is_in_background=True)

    def _look(self) -> None:
        began = min((each.called for each in backlog.current_waits()), default=None)
        if began is None or (time.perf_counter_ns() - began) / 1e9 < FIRST_NOTICE:
            return
        for holdup in holdups():
            # By line, so that a loop of long kernels gets one notice.
            line, waited = (self.doing, holdup.root.site), holdup.waited
            if waited >= (due := self._next_notice.get(line, FIRST_NOTICE)):
                while due <= waited:
                    due *= 2
                self._next_notice[line] = due
                self._print(
                    stall_of(holdup),
                    f"If that is intended, all is well. The next notice comes at {due:,.0f} s.",
                )
                self._on_notice()

    def _print(self, stall: Stall, last: str) -> None:
        lines = [f"membrane: still waiting{self.doing and ' in ' + self.doing}: {stall.headline}."]
        lines += [f"   {text}" for text in (*stall.details(), last)]
        with suppress(OSError), self._stream.open_text() as stream:
            stream.write("\n".join(map(printable, lines)) + "\n")

    def stalls(self, is_for_report: bool = True) -> tuple[Stall, ...]:
        """Return those of now. A younger wait gets the time to end first."""
        deadline = time.monotonic() + SHORTEST_STALL + 2 * _PAUSE
        roots = {each.root for each in holdups(is_for_report)}
        while True:
            found = [each for each in holdups(is_for_report) if each.root in roots]
            if all(each.age >= SHORTEST_STALL for each in found) or time.monotonic() > deadline:
                return tuple(stall_of(each) for each in found if each.age >= SHORTEST_STALL)
            time.sleep(0.01)

    def on_interrupt(self) -> None:
        """Say why Ctrl-C has had no effect, if that is so."""
        main = threading.main_thread().ident
        if any(each.thread == main for each in backlog.current_waits()):
            for stall in self.stalls(is_for_report=False):
                last = (
                    f"Ctrl-C has to wait for that too. `kill {os.getpid()}` ends the program now."
                )
                self._print(stall, last)
