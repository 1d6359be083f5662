"""The switch of debug mode, in which records remember where they began and ended."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

HOW_TO_DEBUG = "call membrane.debug(), set MEMBRANE_DEBUG=1 or use `membrane run`"

# Not empty while debug mode is on. A list, so that hot paths can import it and test it directly.
tracing: list[bool] = []


def debug(enabled: bool = True) -> None:
    """Start, or stop, recording where each object is created and released."""
    tracing[:] = [True] if enabled else []


def is_debugging() -> bool:
    return bool(tracing)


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
