"""Print the notice of a stuck program for a test, past pytest's capture."""

from __future__ import annotations

from ..findings.streams import Stream
from ..stalls import watchdog


class StuckTests:
    def __init__(self) -> None:
        """pytest has to be configuring itself, for only then is descriptor 2 the terminal's."""
        self._own = None if watchdog.current else watchdog.Watchdog(Stream(2))
        if self._own is not None:  # or `membrane run` has one
            self._own.start()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        for each in watchdog.current:
            each.doing = nodeid

    def pytest_runtest_logfinish(self) -> None:
        self.pytest_runtest_logstart("")

    def pytest_unconfigure(self) -> None:
        if self._own is not None:
            self._own.stop()
