"""Watch one process from start to end, however it ends."""

from __future__ import annotations

import faulthandler
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import NoReturn

from ..boundary import errors
from ..diagnostics.history import History
from ..diagnostics.lookout import Lookout
from ..registry import listeners
from ..registry.debug import debug
from . import termination
from .termination import Termination

_current: list[Watch] = []  # one at most


class Watch(ABC):
    """A subclass says where the findings go."""

    def __init__(self, for_forks: Callable[[], Watch] | None) -> None:
        self._for_forks = for_forks
        self.history = History()
        self.lookout = Lookout(self.history, self.on_progress)
        self.termination = Termination(self.report)

    def start(self) -> None:
        for outer in _current:  # `membrane run` inside `membrane run`
            outer.abandon()
        _current[:] = [self]
        debug()
        self.history.start()
        _watch_forks()

    def guard_the_end(self) -> None:
        """See to it that SIGTERM and ``os._exit`` get a report, and a crash gets a stack."""
        self.termination.arm()
        _watch_exit()
        if not faulthandler.is_enabled():
            with suppress(AttributeError, OSError, RuntimeError, ValueError):  # there is no stderr
                faulthandler.enable(sys.__stderr__ or 2)

    def abandon(self) -> None:
        self._stop_listening()
        self.termination.abandon()
        _current.clear()

    def _stop_listening(self) -> None:
        for listener in (self.history, self.lookout):
            if listener in listeners.of_objects:
                listeners.of_objects.remove(listener)

    @property
    def is_current(self) -> bool:
        return self in _current

    def on_progress(self) -> None:
        """Called inside the program's own calls, from its first OpenCL object on."""
        self.termination.listen()

    def conclude(self) -> None:
        """Take a last look, and stop."""
        if self.history in listeners.of_objects:
            self.lookout.look_last()
            self._stop_listening()

    @abstractmethod
    def report(self, is_signalled: bool) -> None: ...

    def status(self, status: int) -> int:
        """Return the exit status, given the program's own."""
        return status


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
        for parent in _current[:]:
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
            for watch in _current[:]:
                watch.termination.finish()
                status = watch.status(status)
        finally:
            plain(status)

    os._exit = _exit
