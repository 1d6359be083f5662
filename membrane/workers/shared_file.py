"""A temporary file that a program writes once, and that each of its workers can open.

On Linux it is memory without a name, which goes with the program however that ends. Elsewhere it
is in the temporary folder, and a worker's supervisor removes it if the program is killed.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from attrs import evolve, frozen

from ..findings.streams import Stream
from ..registry.frames import ignoring
from . import room

CHUNK = 4 << 20  # bytes
_ALIGNMENT = 4096
# conda's Python is built for an old C library, and so lacks os.memfd_create.
_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_IS_IN_MEMORY = hasattr(_libc, "memfd_create") and os.path.isdir("/proc/self/fd")
_CLOSE_ON_EXEC = 1
# As it was at the start. Later `tempfile` may lead to a folder that the program lists or removes.
_FOLDER = os.path.abspath(os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp")

_open: weakref.WeakSet[SharedFile] = weakref.WeakSet()


def temporary_folder() -> str | None:
    """Return the place for membrane's own files, or None to leave that to `tempfile`."""
    return _FOLDER if os.access(_FOLDER, os.W_OK) else None


def prefix() -> str:
    return f"membrane-shared-{os.getpid()}-"


@frozen
class FileRange:
    """Some bytes of a shared file. Any process can read them while the file is open."""

    path: str
    start: int
    size: int

    def first(self, size: int) -> FileRange:
        return evolve(self, size=min(size, self.size))

    def chunks(self) -> Iterator[tuple[int, memoryview]]:
        """Yield each with its offset. The caller may change one, and the next overwrites it."""
        space = memoryview(bytearray(min(CHUNK, self.size)))
        with open(self.path, "rb") as file:
            file.seek(self.start)
            for offset in range(0, self.size, CHUNK):
                chunk = space[: self.size - offset]
                if file.readinto(chunk) != len(chunk):
                    raise OSError(0, "a shared file has been closed")
                yield offset, chunk


class SharedFile:
    """It is written and never mapped, so a lack of room is an OSError and not a signal."""

    def __init__(self) -> None:
        if _libc is not None and _IS_IN_MEMORY:
            if (descriptor := _libc.memfd_create(b"membrane", _CLOSE_ON_EXEC)) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            self._stream = Stream.take(descriptor)
            self._path = f"{os.path.realpath('/proc/self')}/fd/{self._stream.descriptor()}"
        else:
            descriptor, self._path = tempfile.mkstemp(prefix=prefix(), dir=temporary_folder())
            self._stream = Stream.take(descriptor)
        self._size = 0
        # An exception, such as Ctrl-C, can keep `close` from being called or from ending.
        self._finalizer = weakref.finalize(self, _remove, self._stream, self._path)
        self._finalizer.atexit = False  # that could come before the last launch is saved
        _open.add(self)

    def has_room(self, size: int, further: int = 0) -> bool:
        """Tell whether it can grow by `size`, beside some `further` bytes of memory."""
        if _IS_IN_MEMORY:
            return room.has_room(size + further)
        return size < 0.9 * shutil.disk_usage(self._path).free and room.has_room(further)

    def append(self, chunks: Iterable[memoryview]) -> FileRange:
        start = self._size + -self._size % _ALIGNMENT
        with open(self._stream.descriptor(), "wb", closefd=False) as file:
            file.seek(start)
            self._size = start + sum(map(file.write, chunks))
        return FileRange(self._path, start, self._size - start)

    @property
    def is_open(self) -> bool:
        with ignoring(OSError):  # the program may have closed its descriptor
            return self._stream.descriptor() >= 0
        return False

    def close(self) -> None:
        """Safe to repeat."""
        _remove(self._stream, self._path)
        self._finalizer.detach()
        _open.discard(self)


def _remove(stream: Stream, path: str) -> None:
    stream.close()
    if not _IS_IN_MEMORY:
        with ignoring(OSError):
            os.remove(path)


def _close_all() -> None:
    for each in list(_open):
        each.close()


def _forget_all() -> None:
    """A forked child's copy of a descriptor would keep the memory."""
    while _open:
        file = _open.pop()
        file._finalizer.detach()
        file._stream.close()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
