"""The process's own memory, as against OpenCL's."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

from ..registry.frames import ignoring

_SLACK = 128 << 20  # a driver's threads, and the compiler that it runs at a first launch
_PER_OBJECT = 4096  # the most that the driver, pyopencl and membrane need for one, beside its bytes


def _resident() -> int:
    with ignoring(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE
    return 0


class ResidentMemory:
    """How much of the process's growth OpenCL does not explain, from the first context on.

    Only Linux gives the figure.
    """

    def __init__(self) -> None:
        self._base = self._latest = 0

    def start(self) -> None:
        self._base = self._base or _resident()

    def sample(self) -> None:
        """Take a reading while the program works: by its end, its functions have returned."""
        self._latest = _resident() - self._base if self._base else 0

    @contextmanager
    def ignored(self) -> Iterator[None]:
        before = _resident()
        try:
            yield
        finally:
            if self._base:
                self._base += max(_resident() - before, 0)

    def unexplained(self, peak: int, objects: int) -> int:
        """Return the growth beyond OpenCL's `peak` if it is much more than that, and else 0."""
        grown = max(self._latest, _resident() - self._base) if self._base else 0
        grown -= _PER_OBJECT * objects
        return grown - peak if grown > 2 * peak + _SLACK else 0
