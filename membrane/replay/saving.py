"""Save each launch that has a finding or that is asked for, and keep its capture till then."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from attrs import define, field

from ..findings.finding import Finding
from ..findings.sets import FindingSet
from ..findings.streams import complain
from ..registry.frames import ignoring, is_own_failure
from ..registry.listeners import Command
from ..registry.state import StateKey
from ..sanitizer import reporting
from ..workers.shared_file import SharedFile
from . import launch_file
from .capture import Capture
from .kernel_lines import KernelLines
from .launch_file import SavedLaunch
from .skips import NotReplayedError

_MOST_KEPT = 16  # captures that wait for the host to read what came of unwritten memory


@define(eq=False)
class HeldLaunch:
    kernel: str
    file: SharedFile
    capture: Capture | None = None
    lines: KernelLines | None = None
    problem: str = "its copy was given up to make room"  # why it may not be there to save
    of_replay: Sequence[Finding] = ()
    is_chosen: bool = False  # it is yet to be saved, with or without a finding
    path: str = ""  # once it has been saved
    saved: dict[str, Any] = field(factory=dict)  # the fields of `SavedLaunch` that it has got


class LaunchSaver:
    """Only the first launch with each finding is saved, or a loop would fill the disk."""

    def __init__(self) -> None:
        self._held = StateKey[HeldLaunch | None]()  # on a launch, until its call is over
        self._kept: list[HeldLaunch] = []
        self._saved = FindingSet()

    @contextmanager
    def file_for(self, command: Command, is_chosen: bool) -> Iterator[HeldLaunch]:
        """Give room for a capture. That goes with the block, unless launches are being saved."""
        held = HeldLaunch(command.name, SharedFile(), is_chosen=is_chosen)
        try:
            if is_chosen or reporting.options().save_launches:
                self._held.set(command, held)
            yield held
        finally:
            if self._held.get(command) is None:
                held.file.close()

    def note_replay(
        self, command: Command, findings: Sequence[Finding], skips: Sequence[NotReplayedError]
    ) -> None:
        """Save a launch before it runs, since it may crash the program."""
        if (held := self._held.get(command)) is not None:
            if held.capture is None:
                held.problem = skips[-1].in_brief
            held.of_replay = findings
            self.save(held, findings)

    def keep(self, command: Command) -> HeldLaunch | None:
        """Keep a capture after its launch, since a later download may make a finding of it."""
        if (held := self._held.get(command)) is not None and held not in self._kept:
            self._kept.append(held)
            if len(self._kept) > _MOST_KEPT:
                self._kept.pop(0).file.close()
        return held

    def release(self, command: Command) -> None:
        """Save a launch whose call is over, if a rule has found something in it."""
        if (held := self._held.get(command)) is None:
            return
        self._held.set(command, None)
        try:
            found = reporting.periods[-1].findings.standing()
            own = [each for each in found if each.command == command.serial and each.kernel]
            replayed = {(each.rule, each.parameter) for each in held.of_replay}
            of_host = tuple(each for each in own if (each.rule, each.parameter) not in replayed)
            self.save(held, of_host, of_host=of_host)
        finally:
            if held not in self._kept:
                held.file.close()

    def save(self, held: HeldLaunch, findings: Sequence[Finding], **more: Any) -> None:
        """If one of the `findings` is new, write its file, or write it again with `more`."""
        options, name = reporting.options(), f"kernel {held.kernel!r}"
        is_new = [self._saved.add(each) for each in findings if reporting.stands(each)]
        is_chosen, held.is_chosen = held.is_chosen, False
        if not (is_chosen or (any(is_new) and (options.save_launches or held.path))):
            return
        folder = options.save_launches or options.launch_folder
        if held.capture is None or not held.file.is_open:
            complain(f"cannot save {name}, because {held.problem}")
            return
        held.saved |= more
        if held.lines is not None and not held.path:
            held.saved["source_map"] = held.lines.ranges()
        try:
            path = held.path or _new_file(folder, held.kernel)
            launch_file.save(SavedLaunch(held.capture, options.compare, **held.saved), path)
        except OSError as error:
            if not is_own_failure(error):
                raise
            complain(f"cannot save {name} in {folder}: {error.strerror}")
            return
        if not held.path:
            complain(f"saved {name} as {path}")
        held.path = path

    def close(self) -> None:
        while self._kept:
            self._kept.pop().file.close()


def _new_file(folder: str, kernel: str) -> str:
    """Other processes, and earlier runs, may use the same folder."""
    os.makedirs(folder, exist_ok=True)
    for number in count(1):
        with ignoring(FileExistsError):
            with open(os.path.join(folder, f"{kernel[:100]}-{number}.npz"), "x") as file:
                break
    return file.name
