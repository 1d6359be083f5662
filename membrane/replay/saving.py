"""Save each launch that has a finding, for ``--save-launches``."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from ..findings.finding import Finding, Location
from ..findings.sets import FindingSet
from ..findings.streams import complain
from ..registry.frames import ignoring
from ..registry.listeners import Command
from ..registry.state import StateKey
from ..sanitizer import reporting
from . import launch_file
from .capture import Capture
from .launch_file import SavedLaunch


class LaunchSaver:
    """Only the first launch with each finding is saved, or a loop would fill the disk."""

    def __init__(self) -> None:
        self._held = StateKey[Capture | None]()  # on a launch
        self._saved = FindingSet()
        self._files = WeakKeyDictionary[Capture, tuple[str, dict[str, Any]]]()

    def hold(self, command: Command, capture: Capture) -> None:
        """Keep a launch's capture until its call is over, when all rules have had their say."""
        self._held.set(command, capture)

    def release(self, command: Command) -> None:
        if (capture := self._held.get(command)) is not None:
            self._held.set(command, None)
            launch = Location(str(capture), capture.site)
            found = reporting.periods[-1].findings.standing()
            if new := self._new(each for each in found if each.locations[:1] == (launch,)):
                self._write(capture, of_host=new)

    def save_replayed(self, capture: Capture, findings: Iterable[Finding]) -> None:
        if self._new(findings):
            self._write(capture)

    def save_use(self, capture: Capture, finding: Finding) -> None:
        if self._new([finding]):
            self._write(capture, of_unwritten=finding)

    def _new(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(each for each in findings if reporting.stands(each) and self._saved.add(each))

    def _write(self, capture: Capture, **more: Any) -> None:
        """Write its file, or write that again with `more` in it."""
        options = reporting.options()
        if options.save_launches is None:
            return
        old_path, known = self._files.get(capture, ("", {"compare": options.compare}))
        try:
            path = old_path or _new_file(options.save_launches, capture.kernel)
            launch_file.save(SavedLaunch(capture, **known | more), path)
        except OSError as error:
            if error.errno is None:  # a signal handler's TimeoutError
                raise
            complain(f"cannot save {capture} in {options.save_launches}: {error.strerror}")
            return
        self._files[capture] = path, known | more
        if not old_path:
            complain(f"saved {capture} as {path}")


def _new_file(folder: str, kernel: str) -> str:
    """Other processes, and earlier runs, may use the same folder."""
    os.makedirs(folder, exist_ok=True)
    for number in count(1):
        with ignoring(FileExistsError):
            with open(os.path.join(folder, f"{kernel[:100]}-{number}.npz"), "x") as file:
                break
    return file.name
