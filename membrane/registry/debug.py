"""The core's part of debug mode, tracing: records remember where they began and ended."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

HOW_TO_DEBUG = "call membrane.debug(), set MEMBRANE_DEBUG=1 or use `membrane run`"

# Not empty while sites are recorded. A list, so that hot paths can import it and test it directly.
tracing: list[bool] = []


def trace(enabled: bool = True) -> None:
    tracing[:] = [True] if enabled else []


def is_debugging() -> bool:
    return bool(tracing)


@contextmanager
def debugging() -> Iterator[None]:
    was_on = is_debugging()
    trace()
    try:
        yield
    finally:
        trace(was_on)
