"""The files that a run writes."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from ..diagnostics.streams import Stream, standard_error
from ..registry.background import start_thread
from ..registry.formatting import printable
from ..registry.locks import holding, new_lock
from ..reports import files
from ..reports.snapshots import Snapshot

_LONGEST_WRITE = 10.0  # seconds


def complain(message: str) -> None:
    with suppress(OSError), standard_error().open_text() as stream:
        print(f"membrane: {printable(message)}", file=stream)


class Outputs:
    def __init__(self, json: str | None, html: str | None, source: str, role: str) -> None:
        """Raise ValueError if a file could not be written, or is `source`."""
        for path in (json, html):
            if path is None:
                continue
            try:
                files.check_writable(path or os.curdir)
            except OSError as error:
                raise ValueError(f"cannot write {path}: {error.strerror}") from None
            if os.path.realpath(path) == os.path.realpath(source):
                raise ValueError(f"cannot write {path}: it is {role} itself")
        # Absolute, since the program may change directory.
        self._json, self._html = (path and os.path.abspath(path) for path in (json, html))
        if json and self._json == self._html:
            raise ValueError(f"--json and --html both name {json}")
        named = {path: files.descriptor_of(path) for path in (self._json, self._html) if path}
        self._streams = {path: Stream(at) for path, at in named.items() if at is not None}
        self._writing = new_lock()
        self._finished = threading.Event()

    def write(self, snapshot: Snapshot) -> bool:
        written = True
        for path, write in ((self._json, snapshot.save), (self._html, snapshot._save_page)):
            try:
                if path in self._streams:
                    write(f"/dev/fd/{self._streams[path].descriptor()}")
                elif path:
                    write(path)
            except (OSError, ValueError) as error:
                complain(f"cannot write {path}: {getattr(error, 'strerror', error)}")
                written = False
        return written

    def in_turn(self, step: Callable[[], object]) -> None:
        """Run a step that writes, unless the last report has begun."""
        with holding(self._writing, _LONGEST_WRITE):
            if not self._finished.is_set():
                step()

    def keep_fresh(self, seconds: float, take: Callable[[], Snapshot]) -> None:
        def rewrite() -> None:
            while not self._finished.wait(seconds):
                self.in_turn(lambda: self.write(take()))

        self.write(take())  # also makes the imports, before the program can shadow a module
        start_thread(rewrite)

    def stop(self) -> None:
        with holding(self._writing, _LONGEST_WRITE):
            self._finished.set()
