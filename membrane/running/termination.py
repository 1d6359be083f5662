"""Get the last word before SIGTERM ends the process."""

from __future__ import annotations

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from ..registry.background import start_thread
from .signals import Tap

_TERM = int(signal.SIGTERM)
_LONGEST_REPORT = 20.0  # seconds
_exit = os._exit


class Termination:
    """Runs `last_words` once: at the signal, or when `finish` is called."""

    def __init__(self, last_words: Callable[[bool], None]) -> None:
        """The argument of `last_words` says whether the signal has come."""
        self._last_words = last_words
        self._turns: dict[str, list[int]] = {}  # has the thread that got to run them
        self.tap = Tap("SIGTERM", self._on_signal, self._on_signal)

    def _on_signal(self) -> None:
        self.tap.has_come = True
        if self._turns.get("first") != [threading.get_ident()]:  # or that call will see to it
            start_thread(_die, _LONGEST_REPORT)
            self.finish()

    def finish(self) -> None:
        """Run the last words, or wait for them. Return only if there has been no signal."""
        turn = [threading.get_ident()]
        if self._turns.setdefault("first", turn) is not turn:
            if self.tap.has_come:
                _die(_LONGEST_REPORT)
            return
        try:
            self._last_words(self.tap.has_come)
        finally:
            self.tap.disarm()
            if self.tap.has_come:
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
