"""Save each launch that has a finding, for ``--save-launches``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import count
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
        self._files = WeakKeyDictionary[Capture, tuple[str, Sequence[Finding]]]()

    def hold(self, command: Command, capture: Capture) -> None:
        self._held.set(command, capture)

    def save_held(self, command: Command, is_last: bool = False) -> None:
        if (capture := self._held.get(command)) is not None:
            self._held.set(command, None if is_last else capture)
            launch = Location(str(capture), capture.site)
            found = reporting.periods[-1].findings.standing()
            self.save(capture, [each for each in found if each.locations[:1] == (launch,)])

    def save(self, capture: Capture, findings: Sequence[Finding]) -> None:
        """Write its file, or write that again with more findings."""
        options = reporting.options()
        new = [each for each in findings if reporting.stands(each) and self._saved.add(each)]
        if not new or options.save_launches is None:
            return
        path, earlier = self._files.get(capture, ("", ()))
        saved = SavedLaunch(capture, (*earlier, *new), options.compare)
        try:
            path = path or _new_file(options.save_launches, capture.kernel)
            launch_file.save(saved, path)
        except OSError as error:
            if error.errno is None:  # a signal handler's TimeoutError
                raise
            complain(f"cannot save {capture} in {options.save_launches}: {error.strerror}")
            return
        self._files[capture] = path, saved.findings
        if not earlier:
            complain(f"saved {capture} as {path}")


def _new_file(folder: str, kernel: str) -> str:
    """Other processes, and earlier runs, may use the same folder."""
    os.makedirs(folder, exist_ok=True)
    for number in count(1):
        with ignoring(FileExistsError):
            with open(os.path.join(folder, f"{kernel[:100]}-{number}.npz"), "x") as file:
                break
    return file.name
