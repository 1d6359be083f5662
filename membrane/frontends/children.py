"""Child processes: each saves its report in a folder, and the parent joins them to its own."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from attrs import evolve

from ..findings.summary import Child, RunSummary
from ..leakcheck.census import Stats, stats
from ..leakcheck.verdict import summarize
from ..registry.background import start_thread
from ..registry.locks import holding, new_lock
from ..reports import snapshot_file
from ..reports.files import write_atomically
from ..reports.formats import Report
from ..sanitizer import switch
from .monitor import Monitor
from .options import Options, path_for_children

VARIABLE = "MEMBRANE_PARENT"

_PAUSE = 0.5  # seconds between files, unless there has been a heap scan
_LONGEST_WRITE = 5.0  # seconds


class ChildMonitor(Monitor):
    """The monitor of a child. Until that makes an OpenCL object, it changes and writes nothing."""

    def __init__(self, folder: str) -> None:
        super().__init__(partial(ChildMonitor, folder))
        self._file = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}.json")
        self._writing = new_lock()
        self._written_at = self._scanned_for = 0.0
        self._name, self._has_ended = "", False

    def on_progress(self) -> None:
        if not self._written_at:
            self._name = _own_name()
            self.report_at_any_end()
            atexit.register(self._at_exit)  # later than pyopencl's, so it sees the caches
        super().on_progress()
        # The process may be killed outright, so it writes as it goes. Not in this thread, where
        # code that expects an OSError would swallow the TimeoutError of a signal handler.
        if (
            time.monotonic() > self._written_at + _PAUSE
            or self.scheduler.seconds > self._scanned_for
        ):
            self._written_at, self._scanned_for = time.monotonic(), self.scheduler.seconds
            start_thread(self._write, stats(), False)

    def _at_exit(self) -> None:
        if self.is_current:
            self.termination.finish()

    def report(self, is_signalled: bool) -> None:
        if self._written_at:
            self.conclude()
            self._write(stats(), True)

    def _write(self, totals: Stats, is_last: bool) -> None:
        with holding(self._writing, _LONGEST_WRITE):
            if self._has_ended:
                return
            self._has_ended = is_last
            summary = switch.with_hazards(summarize(self.tracker, ""))
            itself = Child(
                self._name,
                is_last,
                summary.peak_bytes,
                summary.unexplained_bytes,
                summary.peak_seconds,
                summary.times,
                summary.series,
            )
            summary = evolve(summary, children=(itself,), times=(), series=())
            with suppress(OSError):  # the parent has gone, and the folder with it
                data = snapshot_file.render(Report(time.time(), totals, (), summary))
                write_atomically(self._file, data)


def _own_name() -> str:
    module = sys.modules.get("multiprocessing.process")
    if module is not None and module.parent_process() is not None:
        name = module.current_process().name
    else:
        name = os.path.basename(sys.argv[0]) if sys.argv else "python"
    return f"{name} (pid {os.getpid()})"


def variable_for(folder: str, options: Options) -> str:
    """Return the value of the variable by which a child joins the run."""
    return json.dumps([folder, *options])


def join() -> None:
    """Start watching, if the run that the variable names is still going on."""
    try:
        folder, *values = json.loads(os.environ[VARIABLE])
        options, is_running = Options(*values), os.path.isdir(folder)
    except (TypeError, ValueError):
        raise ValueError(f"{VARIABLE} is for `membrane run` to set: unset it") from None
    if is_running:
        options.apply()
        ChildMonitor(folder).start()


class ChildReports:
    """The parent's side. Making it has all later children watched."""

    def __init__(self, options: Options) -> None:
        self.folder = tempfile.mkdtemp(prefix="membrane-")
        os.environ[VARIABLE] = variable_for(self.folder, options)
        os.environ["PYTHONPATH"] = path_for_children()

    def read(self) -> list[RunSummary]:
        found = []
        for file in sorted(Path(self.folder).glob("*.json")):
            with suppress(OSError, ValueError):  # as from a newer membrane in another environment
                found.append(snapshot_file.load(file).summary)
        return [summary for summary in found if summary is not None and summary.children]

    def wait(self, seconds: float) -> None:
        """Give the children time for their reports: a signal often goes to the whole group."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if all(summary.children[0].has_ended for summary in self.read()):
                return
            time.sleep(0.05)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
