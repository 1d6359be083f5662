"""Child processes: each saves its report in a folder, and the parent joins them to its own."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import evolve

from _membrane_settings import Settings

from ..findings.summary import Child, RunSummary
from ..leakcheck.census import Stats, stats
from ..reports import snapshot_file
from ..reports.files import write_atomically
from ..reports.formats import Report
from . import monitor
from .monitor import Monitor
from .options import path_for_children

VARIABLE = "MEMBRANE_PARENT"

_PAUSE = 0.5  # seconds between files, unless there has been a heap scan


def new_file(folder: str) -> str:
    return os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}.json")


def save(file: str, name: str, summary: RunSummary, totals: Stats, has_ended: bool) -> None:
    """Save the report of a process for the one that gives the verdict."""
    summary = evolve(summary, children=(Child(name, has_ended),))
    with suppress(OSError):  # the parent has gone, and the folder with it
        write_atomically(file, snapshot_file.render(Report(time.time(), totals, (), summary)))


class ChildMonitor(Monitor):
    """The monitor of a child. Until that makes an OpenCL object, it changes and writes nothing."""

    def __init__(self, options: Settings) -> None:
        super().__init__(options)
        assert options.reports is not None
        self._file = new_file(options.reports)
        self._written_at = 0.0
        self._name, self._has_ended, self._has_stalled = "", False, False
        self._started_at = time.monotonic()

    def on_progress(self) -> None:
        if not self._written_at:
            self._name = _own_name()
            self.report_at_any_end()
            atexit.register(self._at_exit)  # later than pyopencl's, so it sees the caches
        super().on_progress()

    def is_due_to_save(self) -> bool:
        """Its parent also lists its memory, so it saves that as it goes."""
        now = time.monotonic()
        # A profile is large, and writing it would show in it.
        pause = now - self._started_at if self.options.profile else 0
        if is_due := super().is_due_to_save() or now > self._written_at + max(_PAUSE, pause / 2):
            self._written_at = now
        return is_due

    def on_stall(self) -> None:
        """Its parent may be the only one to get a signal."""
        self._has_stalled = True
        self._start_saving(lambda: None)

    def _at_exit(self) -> None:
        if self in monitor.current:
            self.termination.finish()

    def report(self, is_signalled: bool) -> None:
        if self._written_at:
            self._has_stalled = is_signalled
            self.conclude()
            if self.watch is not None and not is_signalled:
                self.watch.note_exit()
            with self.saving():
                self.save(stats(), is_last=True)

    def save(self, totals: Stats, is_last: bool = False) -> None:
        if self.watch is not None and not self._has_ended:
            self._has_ended = is_last
            stalls = self.stalls() if self._has_stalled else ()
            self._has_stalled = bool(stalls)
            save(self._file, self._name, evolve(self.summary(""), stalls=stalls), totals, is_last)


def _own_name() -> str:
    module = sys.modules.get("multiprocessing.process")
    if module is not None and module.parent_process() is not None:
        name = module.current_process().name
    else:
        name = os.path.basename(sys.argv[0]) if sys.argv else "python"
    return f"{name} (pid {os.getpid()})"


_for_forks: list[Settings] = []  # the last ones apply


def invitation() -> Settings | None:
    """Return the settings in the variable, if the run that has set it is still going on."""
    if not os.environ.get(VARIABLE):
        return None
    try:
        options = Settings.from_json(os.environ[VARIABLE])
        return options if os.path.isdir(options.reports or "") else None
    except (TypeError, ValueError):
        raise ValueError(f"{VARIABLE} is for `membrane run` to set: unset it") from None


def attach() -> None:
    """Attach the monitor of this process. A child gets one now, if a run has invited it."""
    if not monitor.current and (invited := invitation()) is not None:
        ChildMonitor(invited).start()
        _invite_forks(invited)
    for each in monitor.current:
        each.attach()


def _invite_forks(invited: Settings) -> None:
    _for_forks.append(invited)
    _hook_forks()


@cache
def _hook_forks() -> None:
    monitor.hook_forks()  # first, so that a child abandons the old monitor and not the new one
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_in_forked_child)


def _in_forked_child() -> None:
    for invited in _for_forks[-1:]:
        ChildMonitor(invited).start()
        if "pyopencl" in sys.modules and "membrane.boundary" in sys.modules:
            attach()


class ChildReports:
    """The parent's side."""

    def __init__(self, folder: str | None = None, within: str | None = None) -> None:
        """Without a `folder`, make a temporary one, perhaps `within` that of an outer run."""
        self.folder = folder or tempfile.mkdtemp(prefix="membrane-", dir=within)
        self._loaded: dict[Path, tuple[object, RunSummary | None]] = {}

    def invite(self, options: Settings) -> None:
        """Have all later children watched."""
        options = options._replace(reports=self.folder)
        os.environ[VARIABLE] = options.to_json()
        os.environ["PYTHONPATH"] = path_for_children()
        _invite_forks(options)

    def read(self) -> list[RunSummary]:
        for file in sorted(Path(self.folder).rglob("*.json")):
            with suppress(OSError, ValueError):  # as from a newer membrane in another environment
                status = file.stat()
                version = status.st_ino, status.st_mtime_ns, status.st_size
                if self._loaded.get(file, [None])[0] != version:
                    self._loaded[file] = version, snapshot_file.load(file).summary
        found = (self._loaded[file][1] for file in sorted(self._loaded))
        return [summary for summary in found if summary is not None and summary.children]

    def wait(self, seconds: float) -> None:
        """Give the children time for their reports: a signal often goes to the whole group."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if all(summary.children[0].has_ended for summary in self.read()):
                return
            time.sleep(0.05)

    def stop_inviting(self) -> None:
        _for_forks[:] = [each for each in _for_forks if each.reports != self.folder]

    def close(self) -> None:
        self.stop_inviting()
        shutil.rmtree(self.folder, ignore_errors=True)
