"""Write to the stream that a descriptor led to at the start, whatever the program does with it.

A program may close descriptor 2, and its next data file then gets that number.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from functools import cache
from typing import TextIO

from ..registry.formatting import printable
from ..registry.frames import ignoring

_LOWEST_COPY = 200  # far above the numbers that a program gets after closing all its descriptors


def _identity(descriptor: int) -> tuple[int, int, int] | None:
    with ignoring(OSError):
        status = os.fstat(descriptor)
        return status.st_dev, status.st_ino, stat.S_IFMT(status.st_mode)
    return None


def _duplicate(descriptor: int) -> int:
    if sys.platform == "win32":
        return os.dup(descriptor)
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _LOWEST_COPY)


class Stream:
    """An open stream. It is reached only through descriptors that still lead to it."""

    def __init__(self, descriptor: int, is_taken: bool = False) -> None:
        self._identity, self._original, self._copy = _identity(descriptor), descriptor, descriptor
        with ignoring(OSError):  # it is closed, or the process may have only a few descriptors
            self._copy = _duplicate(descriptor)
        if hasattr(os, "register_at_fork") and not is_taken:
            os.register_at_fork(after_in_child=self._close_copy)

    @classmethod
    def take(cls, descriptor: int) -> Stream:
        """Own a new descriptor. Its number is given back, since the program may expect it."""
        stream = cls(descriptor, is_taken=True)
        if stream._copy != descriptor:
            os.close(descriptor)
            stream._original = stream._copy
        return stream

    def close(self) -> None:
        """Close one that was taken, unless the program has. Safe to repeat."""
        if self.is_behind(self._copy):
            os.close(self._copy)
        self._identity = None

    def _close_copy(self) -> None:
        """Close the copy in a forked child: a daemon's reader waits until all copies are closed."""
        if self._copy != self._original and self.is_behind(self._copy):
            os.close(self._copy)  # as wrapped in stacks.py, it moves faulthandler to the original
            self._copy = self._original

    def is_behind(self, descriptor: int) -> bool:
        return self._identity is not None and _identity(descriptor) == self._identity

    def is_replaced(self) -> bool:
        return not self.is_behind(self._original)

    def descriptor(self) -> int:
        """Raise OSError if the program has closed every way to the stream."""
        for descriptor in (self._copy, self._original):
            if self.is_behind(descriptor):
                return descriptor
        raise OSError(0, "the program has closed it")

    def open_text(self) -> TextIO:
        encoding = getattr(sys.__stderr__, "encoding", None)
        return open(
            self.descriptor(), "w", encoding=encoding, errors="backslashreplace", closefd=False
        )


@cache
def standard_error() -> Stream:
    """Return standard error as it was at the first call."""
    return Stream(2)


def complain(message: str) -> None:
    with suppress(OSError), standard_error().open_text() as stream:
        print(f"membrane: {printable(message)}", file=stream)


def _is_closed(file: object) -> bool:
    try:
        return getattr(file, "closed", False) is True
    except ValueError:  # its buffer has been detached
        return True


@contextmanager
def safe_to_warn() -> Iterator[None]:
    """Keep this block's warnings from a closed stream, and from a file that has descriptor 2."""
    stream = standard_error()
    if not (_is_closed(sys.stderr) or (sys.stderr is sys.__stderr__ and stream.is_replaced())):
        yield
        return
    try:
        file = stream.open_text()
    except OSError:
        file = open(os.devnull, "w", errors="ignore")
    with file, redirect_stderr(file):
        yield
