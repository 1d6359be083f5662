"""Watch one process from start to end, however it ends."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, wraps
from typing import NoReturn

from ..boundary import errors
from ..findings.streams import print_stack_on_crash
from ..leakcheck.debug import LeakDetector, current
from ..sanitizer import switch
from .signals import Termination, block_sigterm, unblock_sigterm


class Monitor(LeakDetector, ABC):
    """The leak detector of a process under ``membrane run``. A subclass says where reports go."""

    def __init__(self, for_forks: Callable[[], Monitor] | None) -> None:
        super().__init__()
        self._for_forks = for_forks
        self.termination = Termination(self.report)
        self._hooks = [self.termination.hook]

    def start(self) -> None:
        super().start()
        _hook_forks()

    def report_at_any_end(self) -> None:
        """See to it that SIGTERM and ``os._exit`` get a report, and a crash gets a stack."""
        for hook in self._hooks:
            hook.arm()
        _hook_exit()
        print_stack_on_crash()

    def abandon(self) -> None:
        super().abandon()
        for hook in self._hooks:
            hook.abandon()

    def on_progress(self) -> None:
        for hook in self._hooks:
            hook.listen()

    def conclude(self) -> None:
        """Scan the heap a last time, and stop."""
        if not self.termination.hook.has_arrived:  # else the program may be inside a command
            switch.conclude(warns=False)
        if self.is_listening:
            self.scheduler.scan_last()
            self.stop_listening()

    @abstractmethod
    def report(self, is_signalled: bool) -> None: ...

    def status(self, status: int) -> int:
        """Return the exit status, given the program's own."""
        return status


def _current() -> list[Monitor]:
    return [monitor for monitor in current if isinstance(monitor, Monitor)]


@cache
def _hook_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=block_sigterm, after_in_parent=unblock_sigterm, after_in_child=_in_forked_child
        )


def _in_forked_child() -> None:
    try:
        for parent in _current():
            parent.abandon()
            errors.recent.clear()
            if parent._for_forks is not None:
                parent._for_forks().start()
    finally:
        unblock_sigterm()


@cache
def _hook_exit() -> None:
    """Report at ``os._exit`` too, by which multiprocessing ends a forked worker."""
    plain = os._exit

    @wraps(plain)
    def _exit(status: int) -> NoReturn:
        try:
            for monitor in _current():
                monitor.termination.finish()
                status = monitor.status(status)
        finally:
            plain(status)

    os._exit = _exit
