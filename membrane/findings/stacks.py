"""Have faulthandler write stacks to membrane's streams, and never to a file of the program's.

faulthandler writes to a descriptor's number. If the program closes that, as a daemon does, a file
that it opens later gets the number. So ``os.close`` and ``os.closerange`` see to it that
faulthandler has another number before they return.
"""

from __future__ import annotations

import faulthandler
import operator
import os
import sys
import weakref
from collections.abc import Callable
from functools import cache

from ..registry.frames import ignoring
from .os_functions import replace_in_os
from .streams import Stream, standard_error

_NOWHERE = 2**31 - 2  # the highest descriptor that faulthandler takes; no file can have it
_on_close: dict[int, Callable[[], None]] = {}  # by descriptor


def descriptor_for_stacks(stream: Stream | None, on_close: Callable[[], None]) -> int:
    """Return the number to give to faulthandler. `on_close` has to give it another."""
    if stream is not None:
        with ignoring(OSError):  # the program has closed it
            descriptor = stream.descriptor()
            _hook_closes()
            _on_close[descriptor] = on_close
            return descriptor
    return _NOWHERE


@cache
def _hook_closes() -> None:
    # A finalizer may close a descriptor so late that this module's globals are gone.
    plain_close, plain_closerange = os.close, os.closerange
    callbacks, index = _on_close, operator.index

    def tell(descriptor: int) -> None:
        if on_close := callbacks.pop(descriptor, None):
            on_close()

    def close(fd: int) -> None:
        plain_close(fd)
        tell(index(fd))

    def closerange(low: int, high: int, /) -> None:
        plain_closerange(low, high)
        for descriptor in callbacks.copy():
            if index(low) <= descriptor < index(high):
                tell(descriptor)

    replace_in_os(close=close, closerange=closerange)


class _CrashFile:
    """Only faulthandler holds it, so it dies when the program gives faulthandler its own file."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._descriptor = descriptor_for_stacks(stream, renew_crash_stream)

    def fileno(self) -> int:
        return self._descriptor


_crash_files: list[weakref.ref[_CrashFile]] = []  # two threads may each be adding one


def _in_use() -> list[_CrashFile]:
    return [file for reference in _crash_files.copy() if (file := reference())]


def print_stack_on_crash(stream: Stream | None = None) -> None:
    """It goes to standard error without a `stream`, and once that is closed."""
    # On Windows faulthandler also prints the exceptions that a driver raises and handles itself.
    if sys.platform != "win32" and not faulthandler.is_enabled():
        _enable(stream or standard_error())


def stop_printing_to(stream: Stream) -> None:
    """A fresh start also puts faulthandler before LLVM's handler, which keeps an abort from it."""
    if any(file.stream is stream for file in _in_use()):
        faulthandler.disable()
        print_stack_on_crash()


def renew_crash_stream() -> None:
    """Leave a descriptor that no longer leads to its stream. Compiled code may have closed it."""
    for file in _in_use():
        if file.fileno() != _NOWHERE and not file.stream.is_behind(file.fileno()):
            _enable(standard_error())


def _enable(stream: Stream) -> None:
    """A second call changes only the file, so a driver's signal handlers stay in place."""
    file = _CrashFile(stream)
    _crash_files.append(weakref.ref(file, _crash_files.remove))
    with ignoring(OSError, RuntimeError):
        faulthandler.enable(file)
