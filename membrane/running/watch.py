"""Watch one process from start to end, however it ends."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, wraps
from typing import NoReturn

from attrs import evolve

from ..boundary import errors
from ..checks import switch
from ..diagnostics.examination import findings_of
from ..diagnostics.streams import print_stack_on_crash
from ..diagnostics.values import Findings
from ..diagnostics.watch import Watch, current
from ..registry import listeners
from . import termination
from .termination import Termination


class ProcessWatch(Watch, ABC):
    """A subclass says where the findings go."""

    def __init__(self, for_forks: Callable[[], ProcessWatch] | None) -> None:
        super().__init__()
        self._for_forks = for_forks
        self.termination = Termination(self.report)
        self._taps = [self.termination.tap]

    def start(self) -> None:
        super().start()
        _watch_forks()

    def guard_the_end(self) -> None:
        """See to it that SIGTERM and ``os._exit`` get a report, and a crash gets a stack."""
        for tap in self._taps:
            tap.arm()
        _watch_exit()
        print_stack_on_crash()

    def abandon(self) -> None:
        super().abandon()
        for tap in self._taps:
            tap.abandon()

    def on_progress(self) -> None:
        for tap in self._taps:
            tap.listen()

    def findings(self, program: str) -> Findings:
        return evolve(findings_of(self.history, program), checked=switch.so_far())

    def conclude(self) -> None:
        """Take a last look, and stop."""
        if not self.termination.tap.has_come:  # then the program may be in the middle of a command
            switch.conclude(warns=False)
        if self.history in listeners.of_objects:
            self.lookout.look_last()
            self._stop_listening()

    @abstractmethod
    def report(self, is_signalled: bool) -> None: ...

    def status(self, status: int) -> int:
        """Return the exit status, given the program's own."""
        return status


def _current() -> list[ProcessWatch]:
    return [watch for watch in current if isinstance(watch, ProcessWatch)]


@cache
def _watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=termination.hold_back,
            after_in_parent=termination.let_through,
            after_in_child=_in_forked_child,
        )


def _in_forked_child() -> None:
    try:
        for parent in _current():
            parent.abandon()
            errors.recent.clear()
            if parent._for_forks is not None:
                parent._for_forks().start()
    finally:
        termination.let_through()


@cache
def _watch_exit() -> None:
    """multiprocessing ends a forked worker with ``os._exit``, which skips the exit handlers."""
    plain = os._exit

    @wraps(plain)
    def _exit(status: int) -> NoReturn:
        try:
            for watch in _current():
                watch.termination.finish()
                status = watch.status(status)
        finally:
            plain(status)

    os._exit = _exit
