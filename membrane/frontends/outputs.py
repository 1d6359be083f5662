"""The files that a run writes."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from ..findings.streams import Stream, complain, standard_error
from ..registry.background import start_thread
from ..registry.locks import holding, new_lock
from ..reports import files, formats
from ..reports.formats import Report

_LONGEST_WRITE = 10.0  # seconds


class Outputs:
    def __init__(self, paths: Mapping[str, str], source: str, role: str) -> None:
        """`paths` are by format. Raise ValueError if one could not be written, or is `source`."""
        # Absolute, since the program may change directory.
        self.paths = {name: os.path.abspath(path) for name, path in paths.items()}
        for name, path in paths.items():
            try:
                files.check_writable(path or os.curdir)
            except OSError as error:
                raise ValueError(f"cannot write {path}: {error.strerror}") from None
            if os.path.realpath(path) == os.path.realpath(source):
                raise ValueError(f"cannot write {path}: it is {role} itself")
            first = next(key for key, each in self.paths.items() if each == self.paths[name])
            if first != name:
                raise ValueError(f"--{first} and --{name} both name {paths[first]}")
        named = {name: files.descriptor_of(path) for name, path in self.paths.items()}
        self._streams = {name: Stream(at) for name, at in named.items() if at is not None}
        self._writing = new_lock()
        self._finished = threading.Event()

    def write(self, report: Report) -> bool:
        """Return whether every file was written."""
        written = True
        for name, path in self.paths.items():
            try:
                if name in self._streams:
                    data = formats.WRITERS[name].render(report)
                    files.write_to(self._streams[name].descriptor(), data)
                else:
                    formats.save(report, path, name)
            except (OSError, ValueError) as error:
                complain(f"cannot write {path}: {getattr(error, 'strerror', error)}")
                written = False
        return written

    def deliver(self, report: Report, is_verbose: bool) -> bool:
        """Write the files, so that they are there for whoever sees the report, and print it."""
        from ..reports import terminal, text

        is_written = self.write(report)
        with suppress(OSError), standard_error().open_text() as stream:
            terminal.show(text.of_report(report, is_verbose), stream)
        return is_written

    def exclusively(self, step: Callable[[], object]) -> None:
        """Run a step that writes, unless the last report has begun."""
        with holding(self._writing, _LONGEST_WRITE):
            if not self._finished.is_set():
                step()

    def keep_fresh(self, seconds: float, take: Callable[[], Report]) -> None:
        def rewrite() -> None:
            while not self._finished.wait(min(seconds, threading.TIMEOUT_MAX)):
                self.exclusively(lambda: self.write(take()))

        self.write(take())  # also makes the imports, before the program can shadow a module
        start_thread(rewrite)

    def stop(self) -> None:
        with holding(self._writing, _LONGEST_WRITE):
            self._finished.set()
