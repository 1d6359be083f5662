"""The watch of a child process, which leaves its findings in a folder for ``membrane run``."""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
from contextlib import suppress
from functools import partial

from attrs import evolve

from ..diagnostics.counters import stats
from ..diagnostics.values import Child, Stats
from ..registry.background import start_thread
from ..registry.locks import holding, new_lock
from ..reports import snapshot_file
from .options import Options
from .watch import ProcessWatch

VARIABLE = "MEMBRANE_PARENT"

_PAUSE = 0.5  # seconds between files, unless there has been a look
_LONGEST_WRITE = 5.0  # seconds


class ChildWatch(ProcessWatch):
    """Until the process makes an OpenCL object, it changes nothing and writes nothing."""

    def __init__(self, folder: str) -> None:
        super().__init__(partial(ChildWatch, folder))
        self._file = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}.json")
        self._writing = new_lock()
        self._written_at = self._looked_for = 0.0
        self._name, self._has_ended = "", False

    def on_progress(self) -> None:
        if not self._written_at:
            self._name = _own_name()
            self.guard_the_end()
            atexit.register(self._at_exit)  # later than pyopencl's, so it sees the caches
        super().on_progress()
        # The process may be killed outright, so it writes as it goes. Not in this thread, where
        # code that expects an OSError would swallow the TimeoutError of a signal handler.
        if time.monotonic() > self._written_at + _PAUSE or self.lookout.seconds > self._looked_for:
            self._written_at, self._looked_for = time.monotonic(), self.lookout.seconds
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
            findings = self.findings("")
            itself = Child(
                self._name,
                is_last,
                findings.peak_bytes,
                findings.unexplained_bytes,
                findings.peak_seconds,
                findings.times,
                findings.series,
            )
            findings = evolve(findings, children=(itself,), times=(), series=())
            with suppress(OSError):  # the parent has gone, and the folder with it
                snapshot_file.save(self._file, time.time(), totals, (), findings)


def _own_name() -> str:
    module = sys.modules.get("multiprocessing.process")
    if module is not None and module.parent_process() is not None:
        name = module.current_process().name
    else:
        name = os.path.basename(sys.argv[0]) if sys.argv else "python"
    return f"{name} (pid {os.getpid()})"


def invitation(folder: str, options: Options) -> str:
    """Return the value of the variable."""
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
        ChildWatch(folder).start()
