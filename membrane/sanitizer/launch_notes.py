"""Tell a front end which launch is running, so that it can name that after a crash."""

from __future__ import annotations

from collections.abc import Callable

from ..registry.listeners import Command
from ..registry.sites import RawSite
from .rule import Findings, Stage
from .shadow import Accesses

# Each is given the kernel's name, its site, and whether it is known to be running.
on_launch: list[Callable[[str, RawSite, bool], object]] = []


class LaunchNotes(Stage):
    """It has to be the last stage, since a launch is not running while it is replayed."""

    def launching(self, command: Command, accesses: Accesses) -> Findings:
        return _tell(command, True)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        return _tell(command, False) if command.kind == "launch" else ()

    def launched(self, command: Command) -> None:
        if command.is_refused:
            _tell(command, False)


def _tell(command: Command, is_running: bool) -> Findings:
    for call in on_launch:
        call(command.name, command.site, is_running)
    return ()
