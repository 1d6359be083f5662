"""Hear of a signal that the program has left at its default action, without it noticing.

A Python handler does not run while the main thread waits in the driver. So ``faulthandler`` also
writes to a pipe, from C, and that wakes a thread. Unlike the wake-up descriptor of ``signal``, it
is not in the way of asyncio or trio.

To the program the signal seems to have its default action. A handler that it sets replaces all of
this, until it sets the default again.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import faulthandler
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ..findings.stacks import descriptor_for_stacks, renew_crash_stream
from ..findings.streams import Stream
from ..registry.background import start_thread

_GRACE = 0.2  # seconds for the main thread to get there first
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_register: Callable[..., None] = getattr(faulthandler, "register", lambda *_: None)
_armed: dict[int, SignalHook] = {}


class SignalHook:
    """Calls `in_main` as a Python handler, and `in_thread` from a thread once it is listening."""

    def __init__(
        self, name: str, in_main: Callable[[], object], in_thread: Callable[[], object]
    ) -> None:
        self._number, self._in_thread = int(getattr(signal, name, 0)), in_thread
        self._handler = lambda *_: in_main()
        self.has_arrived = False
        self._pipe: tuple[Stream, Stream] | None = None

    @property
    def is_listening(self) -> bool:
        return self._pipe is not None

    def arm(self) -> None:
        # Not on Windows.
        if hasattr(faulthandler, "register") and _armed.setdefault(self._number, self) is self:
            _signal.signal, _signal.getsignal = _set, _get
            faulthandler.register = _register_programs
            self._take_over()

    def listen(self) -> None:
        """Start the thread, once there is a context.

        Before the driver has threads too, one would make Python warn of a fork. And a driver's
        start loads LLVM, whose own handler would swallow SIGUSR1.
        """
        if _armed.get(self._number) is self and self._pipe is None:
            if self._is_ours():
                faulthandler.unregister(self._number)  # so that it comes before LLVM's handler
            start_thread(self._wait, self._open_pipe())

    def _open_pipe(self) -> Stream:
        """Return the end to read."""
        reader, writer = map(Stream.take, os.pipe())
        os.set_blocking(writer.descriptor(), False)
        self._pipe = reader, writer
        self._take_over()
        return reader

    def disarm(self) -> None:
        if _armed.get(self._number) is self:
            del _armed[self._number]
            if not _armed:
                _signal.signal, _signal.getsignal = _set_handler, _get_handler
                faulthandler.register = _register
            if self._is_ours():
                self._give_back()

    def _give_back(self) -> None:
        faulthandler.unregister(self._number)
        with suppress(ValueError):  # outside the main thread
            _set_handler(self._number, _signal.SIG_DFL)

    def abandon(self) -> None:
        """Disarm in a forked child, whose signal would wake the parent's thread."""
        self.disarm()
        for end in self._pipe or ():
            end.close()

    def _is_ours(self) -> bool:
        return _get_handler(self._number) in (self._handler, _signal.SIG_DFL)

    def _take_over(self) -> None:
        """Register with faulthandler even before there is a pipe.

        On Ctrl-C, LLVM puts back the handlers that it found when a driver loaded it. This one has
        to be among them, or SIGTERM would no longer end a program that waits in the driver.
        """
        if not self._is_ours():
            return
        if _get_handler(self._number) == _signal.SIG_DFL:
            with suppress(ValueError):  # outside the main thread the pipe has to do
                _set_handler(self._number, self._handler)
        chain = _get_handler(self._number) is self._handler
        if chain or self._pipe:
            _register(self._number, self._descriptor(), all_threads=False, chain=chain)

    def _descriptor(self) -> int:
        return descriptor_for_stacks(self._pipe[1] if self._pipe else None, self._renew)

    def _renew(self) -> None:
        if _armed.get(self._number) is self:
            self._take_over()

    def _wait(self, pipe: Stream) -> None:
        while _armed.get(self._number) is self:
            with suppress(OSError):
                while os.read(pipe.descriptor(), 1):
                    self.has_arrived = True
                    time.sleep(_GRACE)
                    os.read(pipe.descriptor(), 1 << 16)  # the rest of faulthandler's stack
                    self._in_thread()
            # The program has closed its descriptors. If it did so in compiled code, faulthandler
            # still has their numbers, which the program's next files may get.
            for end in self._pipe or ():
                end.close()
            self._renew()
            renew_crash_stream()
            time.sleep(_GRACE)  # a daemon counts on the numbers of the files that it opens next
            with suppress(OSError):
                if _armed.get(self._number) is self:
                    pipe = self._open_pipe()


class Interrupt(SignalHook):
    """Calls a function from a thread at Ctrl-C. The program's own handler stays in place."""

    def __init__(self, in_thread: Callable[[], object]) -> None:
        super().__init__("SIGINT", lambda: None, in_thread)

    def _is_ours(self) -> bool:
        return callable(_get_handler(self._number))

    def _take_over(self) -> None:
        if self._is_ours():
            _register(self._number, self._descriptor(), all_threads=False, chain=True)

    def _give_back(self) -> None:
        faulthandler.unregister(self._number)


def _get(number: int, /) -> object:
    handler, hook = _get_handler(number), _armed.get(number)
    return _signal.SIG_DFL if hook is not None and handler is hook._handler else handler


def _set(number: int, handler: object, /) -> object:
    hook = _armed.get(number)
    if hook is None or threading.current_thread() is not threading.main_thread():
        return _set_handler(number, handler)
    before = _get(number)
    if hook._is_ours():
        faulthandler.unregister(number)
    _set_handler(number, handler)
    hook._take_over()
    return before


def _register_programs(signum: int, *args: object, **kwargs: object) -> None:
    """Stand in for ``faulthandler.register``, which has room for one user of each signal."""
    hook = _armed.get(signum)
    if hook is not None:
        hook.disarm()
    _register(signum, *args, **kwargs)


_TERM = int(signal.SIGTERM)
_LONGEST_REPORT = 20.0  # seconds
_exit = os._exit


class Termination:
    """Calls `report` once: before SIGTERM ends the process, or when `finish` is called."""

    def __init__(self, report: Callable[[bool], None]) -> None:
        """The argument of `report` says whether the signal has come."""
        self._report = report
        self._reporter: dict[str, list[int]] = {}  # the thread that gives the report, under "first"
        self.hook = SignalHook("SIGTERM", self._on_signal, self._on_signal)

    def _on_signal(self) -> None:
        self.hook.has_arrived = True
        if self._reporter.get("first") != [threading.get_ident()]:  # or that call will see to it
            start_thread(_die, _LONGEST_REPORT)
            self.finish()

    def finish(self) -> None:
        """Give the report, or wait for it. Return only if there has been no signal."""
        thread = [threading.get_ident()]
        if self._reporter.setdefault("first", thread) is not thread:
            if self.hook.has_arrived:
                _die(_LONGEST_REPORT)
            return
        try:
            self._report(self.hook.has_arrived)
        finally:
            self.hook.disarm()
            if self.hook.has_arrived:
                _die()


_masks: dict[int, set[int | signal.Signals]] = {}  # by thread


def block_sigterm() -> None:
    """Called before a fork: the child must close the parent's pipe before it gets a signal."""
    _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [_TERM])


def unblock_sigterm() -> None:
    if _TERM not in _masks.pop(threading.get_ident(), [_TERM]):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [_TERM])


def _die(delay: float = 0) -> NoReturn:
    time.sleep(delay)
    # The function of `signal` works only in the main thread.
    ctypes.pythonapi.PyOS_setsig(_TERM, None)
    os.kill(os.getpid(), _TERM)
    time.sleep(1)
    _exit(128 + _TERM)  # the first process of a container ignores the signal
