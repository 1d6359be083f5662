"""Watch one process from start to end, however it ends.

A program may set variables that NumPy and pyopencl read when they are imported. So nothing here
imports either, and a monitor is attached only once the program has done that.
"""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from queue import SimpleQueue
from typing import TYPE_CHECKING, NoReturn

from _membrane_settings import Settings

from ..findings.os_functions import replace_in_os
from ..findings.stacks import print_stack_on_crash
from ..findings.stalls import Stall
from ..findings.summary import RunSummary
from ..leakcheck.census import Stats, stats
from ..leakcheck.section import LeakSection
from ..profiler.section import ProfileSection
from ..registry.background import start_thread
from ..registry.faults import recent
from ..registry.locks import holding, new_lock
from ..registry.sites import RawSite
from ..sanitizer.section import HazardSection
from .signals import Interrupt, Termination, block_sigterm, unblock_sigterm

if TYPE_CHECKING:
    from .watch import Watch

_LONGEST_SAVE = 5.0  # seconds

current: list[Monitor] = []  # one at most
_applied: list[Settings] = []  # a forked child has those of its parent already


class Monitor(ABC):
    """What ``membrane run`` has in each process. A subclass says where reports go."""

    def __init__(self, options: Settings) -> None:
        self.options = options
        self.watch: Watch | None = None
        self.termination = Termination(self.report)
        self._hooks = [self.termination.hook, Interrupt(self._on_interrupt)]
        self._saving, self._scanned_for = new_lock(), 0.0
        self._to_save = SimpleQueue[tuple[Stats, Callable[[], None]]]()
        self._has_saver = self.has_progressed = False

    def start(self) -> None:
        current[:] = [self]
        hook_forks()

    def attach(self) -> None:
        """Begin to watch. membrane has to be installed in pyopencl. Safe to repeat."""
        from . import watch

        if self.watch is None:
            if not _applied:
                _applied.append(self.options)
                watch.apply(self.options)
            self.watch = watch.Watch(self, self.options.profile)
            self.watch.start()

    def report_at_any_end(self) -> None:
        """See to it that SIGTERM, ``os._exit`` and an exec get a report, and a crash a stack."""
        for hook in self._hooks:
            hook.arm()
        _hook_exits()
        print_stack_on_crash()

    def abandon(self) -> None:
        current.clear()
        if self.watch is not None:
            self.watch.abandon()
        for hook in self._hooks:
            hook.abandon()

    def on_progress(self) -> None:
        """Called inside the program's own calls, from its first OpenCL object on."""
        self.has_progressed = True
        for hook in self._hooks:
            hook.listen()
        if self.is_due_to_save():
            self._start_saving(lambda: None)

    def is_due_to_save(self) -> bool:
        """The process may crash or be killed. What is known of leaks changes with a heap scan."""
        before = self._scanned_for
        self._scanned_for = 0.0 if self.watch is None else self.watch.scan_seconds
        return self._scanned_for > before

    def on_hazard(self) -> None:
        """Save it before the program goes on, whose next launch may be its end."""
        saved = threading.Event()
        if self._start_saving(saved.set):
            saved.wait(_LONGEST_SAVE)

    def on_stall(self) -> None:
        """Called from another thread, after the notice of a long wait."""
        return

    def _on_interrupt(self) -> None:
        if self.watch is not None:
            self.watch.watchdog.on_interrupt()

    def stalls(self) -> tuple[Stall, ...]:
        return () if self.watch is None else self.watch.watchdog.stalls()

    def on_launch(self, kernel: str, site: RawSite, is_running: bool) -> None:
        """Called under the checks, before a launch and after it."""
        return

    def _start_saving(self, then: Callable[[], None]) -> bool:
        """In this thread, code that expects an OSError would swallow a handler's TimeoutError.

        One thread stays for it, since faulthandler cannot dump the stacks while a thread ends.
        """
        self._has_saver = self._has_saver or start_thread(self._keep_saving)
        if self._has_saver:
            self._to_save.put((stats(), then))
        return self._has_saver

    def _keep_saving(self) -> None:
        while True:
            totals, then = self._to_save.get()
            with suppress(Exception), self.saving():  # the report at the end does not need it
                self.save(totals)
            then()

    def saving(self) -> AbstractContextManager[object]:
        return holding(self._saving, _LONGEST_SAVE)

    @abstractmethod
    def save(self, totals: Stats) -> None:
        """Leave the findings so far where another process can read them."""

    def conclude(self) -> None:
        if self.watch is not None:
            self.watch.conclude(self.termination.hook.has_arrived)

    def summary(self, program: str) -> RunSummary:
        """Return that of this process so far."""
        if self.watch is None:
            return empty_summary(program, self.options)
        return self.watch.summary(program)

    @abstractmethod
    def report(self, is_signalled: bool) -> None: ...

    def status(self, status: int) -> int:
        """Return the exit status, given the program's own."""
        return status

    def before_exec(self, path: str, args: list[str]) -> tuple[str, list[str]]:
        """Return what to exec in the place of this."""
        self.termination.finish()
        return path, args


def empty_summary(program: str, options: Settings) -> RunSummary:
    """Return that of a process which has not used OpenCL."""
    hazards = HazardSection() if options.check else None
    other = ProfileSection() if options.profile else LeakSection()
    return RunSummary(program).with_sections(other, hazards)


@cache
def hook_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=block_sigterm, after_in_parent=unblock_sigterm, after_in_child=_in_forked_child
        )


def _in_forked_child() -> None:
    try:
        for parent in current[:]:
            parent.abandon()
        recent.clear()
    finally:
        unblock_sigterm()


@cache
def _hook_exits() -> None:
    """multiprocessing ends a forked worker by ``os._exit``. Every exec goes through these two."""
    plain = os._exit

    def _exit(status: int) -> NoReturn:
        try:
            for monitor in current[:]:
                monitor.termination.finish()
                status = monitor.status(status)
        finally:
            plain(status)

    replace_in_os(_exit=_exit, execv=_announced(os.execv), execve=_announced(os.execve))


def _announced(plain: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
    def call(
        path: str, argv: Sequence[str], *rest: Mapping[str, str], **named: Mapping[str, str]
    ) -> NoReturn:
        # execvp tries each folder of PATH in turn.
        for monitor in current[:] if os.path.isfile(path) and os.access(path, os.X_OK) else ():
            if argv and isinstance(argv, list | tuple) and not isinstance(path, int):
                path, argv = monitor.before_exec(os.fsdecode(path), [*map(os.fsdecode, argv)])
        plain(path, argv, *rest, **named)

    return call
