"""Write output files so that a reader, or a kill, never finds half of one."""

from __future__ import annotations

import os
import re
import shutil
import sys
from contextlib import suppress

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(?:dev|proc/self)/fd/(\d+)")


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """Return the descriptor that a path names, or that of the standard stream which goes there.

    Opening such a path again would truncate the file that the shell has redirected the stream to.
    """
    if named := _DESCRIPTOR.fullmatch(os.path.abspath(path)):
        return int(named[2]) if named[2] else 1 if named[1] == "out" else 2
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None


def write_to(descriptor: int, data: bytes) -> None:
    """Add to an open stream, after what the program has printed."""
    with suppress(AttributeError, OSError, RuntimeError, ValueError):  # closed, or being written
        sys.stdout.flush()
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def _is_stream(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _beside(target: str) -> str:
    return os.path.join(os.path.dirname(target), f".membrane-{os.urandom(6).hex()}.tmp")


def check_writable(path: str) -> None:
    """Raise OSError if `write_atomically` could not write `path`."""
    if (descriptor := descriptor_of(path)) is not None:
        os.write(descriptor, b"")
        return
    if os.path.isdir(path) or path.endswith(os.sep):
        raise IsADirectoryError(0, "it is a directory")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise PermissionError(0, "permission denied")
    if not _is_stream(path):
        probe = _beside(os.path.realpath(path))
        open(probe, "x").close()
        os.remove(probe)


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    if (descriptor := descriptor_of(path)) is not None:
        write_to(descriptor, data)
        return
    if _is_stream(path):  # a pipe or a device must not be replaced
        with open(path, "wb") as stream:
            stream.write(data)
        return
    target = os.path.realpath(path)
    partial = _beside(target)
    try:
        with open(partial, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.remove(partial)
