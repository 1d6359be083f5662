"""Get the last word before SIGTERM ends the process, without the program noticing.

A Python handler stops the main thread at once, but does not run while that waits in the driver.
So ``faulthandler`` also writes to a pipe, from C, and that wakes a thread. Unlike the wake-up
descriptor of ``signal``, it is not in the way of asyncio or trio.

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

from ..registry.background import start_thread

_TERM = int(signal.SIGTERM)
_GRACE = 0.2  # seconds for the main thread to get there first
_LONGEST_REPORT = 20.0  # seconds
_set_handler, _get_handler, _exit = _signal.signal, _signal.getsignal, os._exit


class Termination:
    """Runs `last_words` once: at the signal, or when `finish` is called."""

    def __init__(self, last_words: Callable[[bool], None]) -> None:
        """The argument of `last_words` says whether the signal has come."""
        self._last_words = last_words
        self._turns: dict[str, list[int]] = {}  # has the thread that got to run them
        self._is_signalled = self._is_armed = False
        self._pipe: tuple[int, int] | None = None
        self._handler = self._on_signal  # one object, to know it again

    def arm(self) -> None:
        if hasattr(faulthandler, "register") and not self._is_armed:  # not on Windows
            self._is_armed = True
            _signal.signal, _signal.getsignal = self._set, self._get
            self._take_over()

    def listen(self) -> None:
        """Start the thread. Not before the driver has threads too: Python warns of a fork then."""
        if self._is_armed and self._pipe is None:
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[1], False)
            start_thread(self._wait, self._pipe[0])
            self._take_over()

    def disarm(self) -> None:
        if self._is_armed:
            self._is_armed = False
            _signal.signal, _signal.getsignal = _set_handler, _get_handler
            if _get_handler(_TERM) in (self._handler, _signal.SIG_DFL):
                faulthandler.unregister(_TERM)
                with suppress(ValueError):  # outside the main thread
                    _set_handler(_TERM, _signal.SIG_DFL)

    def abandon(self) -> None:
        """In a forked child, whose signal would wake the parent's thread."""
        self.disarm()
        for end in self._pipe or ():
            with suppress(OSError):
                os.close(end)

    def _take_over(self) -> None:
        if _get_handler(_TERM) == _signal.SIG_DFL:
            with suppress(ValueError):  # outside the main thread the pipe has to do
                _set_handler(_TERM, self._handler)
        handler = _get_handler(_TERM)
        if self._pipe is not None and handler in (self._handler, _signal.SIG_DFL):
            chain = handler is self._handler
            faulthandler.register(_TERM, self._pipe[1], all_threads=False, chain=chain)

    def _get(self, number: int, /) -> object:
        handler = _get_handler(number)
        return _signal.SIG_DFL if handler is self._handler else handler

    def _set(self, number: int, handler: object, /) -> object:
        before = self._get(number) if number == _TERM else None
        if before is None or threading.current_thread() is not threading.main_thread():
            return _set_handler(number, handler)
        if before == _signal.SIG_DFL:
            faulthandler.unregister(_TERM)
        _set_handler(number, handler)
        self._take_over()
        return before

    def _wait(self, pipe: int) -> None:
        with suppress(OSError):  # the program has closed it
            if os.read(pipe, 1):
                self._is_signalled = True
                time.sleep(_GRACE)
                self._on_signal()

    def _on_signal(self, *_: object) -> None:
        self._is_signalled = True
        if self._turns.get("first") != [threading.get_ident()]:  # or that call will see to it
            start_thread(_die, _LONGEST_REPORT)
            self.finish()

    def finish(self) -> None:
        """Run the last words, or wait for them. Return only if there has been no signal."""
        turn = [threading.get_ident()]
        if self._turns.setdefault("first", turn) is not turn:
            if self._is_signalled:
                _die(_LONGEST_REPORT)
            return
        try:
            self._last_words(self._is_signalled)
        finally:
            self.disarm()
            if self._is_signalled:
                _die()


_masks: dict[int, set[int | signal.Signals]] = {}  # by thread


def hold_back() -> None:
    """Before a fork: the child must not get the signal until it has let go of the parent's pipe."""
    _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [_TERM])


def let_through() -> None:
    if _TERM not in _masks.pop(threading.get_ident(), [_TERM]):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [_TERM])


def _die(delay: float = 0) -> NoReturn:
    time.sleep(delay)
    # The function of `signal` works only in the main thread.
    ctypes.pythonapi.PyOS_setsig(_TERM, None)
    os.kill(os.getpid(), _TERM)
    time.sleep(1)
    _exit(128 + _TERM)  # the first process of a container ignores the signal
