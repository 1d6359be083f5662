"""Hear of a signal that the program has left at its default action, without it noticing.

A Python handler does not run while the main thread waits in the driver. So ``faulthandler`` also
writes to a pipe, from C, and that wakes a thread. Unlike the wake-up descriptor of ``signal``, it
is not in the way of asyncio or trio.

To the program the signal seems to have its default action. A handler that it sets replaces all of
this, until it sets the default again.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..registry.background import start_thread

_GRACE = 0.2  # seconds for the main thread to get there first
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_register: Callable[..., None] = getattr(faulthandler, "register", lambda *_: None)
_armed: dict[int, Tap] = {}


class Tap:
    """Calls `in_main` as a Python handler, and `in_thread` from a thread once it is listening."""

    def __init__(
        self, name: str, in_main: Callable[[], object], in_thread: Callable[[], object]
    ) -> None:
        self._number, self._in_thread = int(getattr(signal, name, 0)), in_thread
        self._handler = lambda *_: in_main()
        self.has_come = False
        self._pipe: tuple[int, int] | None = None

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
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[1], False)
            start_thread(self._wait, self._pipe[0])
            self._take_over()

    def disarm(self) -> None:
        if _armed.get(self._number) is self:
            del _armed[self._number]
            if not _armed:
                _signal.signal, _signal.getsignal = _set_handler, _get_handler
                faulthandler.register = _register
            if self._is_ours():
                faulthandler.unregister(self._number)
                with suppress(ValueError):  # outside the main thread
                    _set_handler(self._number, _signal.SIG_DFL)

    def abandon(self) -> None:
        """In a forked child, whose signal would wake the parent's thread."""
        self.disarm()
        for end in self._pipe or ():
            with suppress(OSError):
                os.close(end)

    def _is_ours(self) -> bool:
        return _get_handler(self._number) in (self._handler, _signal.SIG_DFL)

    def _take_over(self) -> None:
        if self._is_ours():
            if _get_handler(self._number) == _signal.SIG_DFL:
                with suppress(ValueError):  # outside the main thread the pipe has to do
                    _set_handler(self._number, self._handler)
            if self._pipe is not None:
                chain = _get_handler(self._number) is self._handler
                _register(self._number, self._pipe[1], all_threads=False, chain=chain)

    def _wait(self, pipe: int) -> None:
        with suppress(OSError):  # the program has closed it
            while os.read(pipe, 1):
                self.has_come = True
                time.sleep(_GRACE)
                os.read(pipe, 1 << 16)  # the rest of the stack that faulthandler has written
                self._in_thread()


def _get(number: int, /) -> object:
    handler, tap = _get_handler(number), _armed.get(number)
    return _signal.SIG_DFL if tap is not None and handler is tap._handler else handler


def _set(number: int, handler: object, /) -> object:
    tap = _armed.get(number)
    if tap is None or threading.current_thread() is not threading.main_thread():
        return _set_handler(number, handler)
    before = _get(number)
    if tap._is_ours():
        faulthandler.unregister(number)
    _set_handler(number, handler)
    tap._take_over()
    return before


def _register_programs(signum: int, *args: object, **kwargs: object) -> None:
    """``faulthandler`` has one place for each signal, and the program may want it."""
    tap = _armed.get(signum)
    if tap is not None:
        tap.disarm()
    _register(signum, *args, **kwargs)
