"""Debug mode: remember where each object was created and released."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .hooks import Observer, observers
from .records import Record
from .sites import capture


class _Recorder(Observer):
    def born(self, wrapper: Any, record: Record, created: bool) -> None:
        record.site = record.site or capture(3)

    def released(self, record: Record, remains: object) -> None:
        record.released_at = capture(3)


_recorder = _Recorder()


def debug(enabled: bool = True) -> None:
    """Start, or stop, recording where each object is created and released."""
    if enabled and not is_debugging():
        observers.insert(0, _recorder)  # first, since other observers read the site
    elif not enabled and is_debugging():
        observers.remove(_recorder)


def is_debugging() -> bool:
    return _recorder in observers


@contextmanager
def debugging() -> Iterator[None]:
    was_on = is_debugging()
    debug()
    try:
        yield
    finally:
        debug(was_on)


def debug_from_environment() -> None:
    if os.environ.get("MEMBRANE_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off"):
        debug()
