"""The watch of the process that ``membrane run`` was started in, which gives the report."""

from __future__ import annotations

import atexit
import sys
from contextlib import suppress
from functools import partial

from attrs import evolve

from ..checks import switch
from ..diagnostics import allowances
from ..diagnostics.streams import standard_error
from ..registry.background import start_thread
from ..reports.snapshots import Snapshot, with_findings
from . import child, launcher
from .family import Family
from .outputs import Outputs
from .signals import Tap
from .watch import ProcessWatch

LEAK_STATUS = 3  # 1 is an exception and 2 is bad usage
HAZARD_STATUS = 4

_FOR_CHILDREN = 2.0  # seconds, after SIGTERM


class MainWatch(ProcessWatch):
    def __init__(
        self, program: str, outputs: Outputs, family: Family | None, fail_on_leak: bool
    ) -> None:
        super().__init__(partial(child.ChildWatch, family.folder) if family else None)
        self._outputs, self._family, self._fail_on_leak = outputs, family, fail_on_leak
        self._path = sys.path[1:]  # without the program's folder, which may shadow a module
        self._program, self._failure = program, 0
        self._final: Snapshot | None = None
        self._request = Tap("SIGUSR1", self._on_request, self._report_so_far)
        self._taps.append(self._request)

    def run(self, args: list[str], is_module: bool, every: float | None) -> int | None:
        """Return the exit status, or None if Ctrl-C ended the program."""
        standard_error()  # before the program can replace it
        self.start()
        self.guard_the_end()
        if every is not None:
            self._outputs.keep_fresh(every, self._snapshot_so_far)
        status = launcher.run(self._program, args, is_module)
        if not self.is_current:  # a forked child that ran to the end
            return status
        self._outputs.stop()
        # The verdict comes before the exit handlers, since pyopencl's empties its caches. The
        # report comes after them, since multiprocessing's ends the children.
        self._last_snapshot()
        atexit._run_exitfuncs()
        self.termination.finish()
        return None if status is None else self.status(status)

    def _last_snapshot(self) -> Snapshot:
        self.conclude()
        self._final = self._final or with_findings(self.findings(self._program))
        return self._final

    def _snapshot_so_far(self) -> Snapshot:
        findings = evolve(self.findings(self._program), has_ended=False)
        return self._complete(with_findings(findings))

    def _complete(self, own: Snapshot) -> Snapshot:
        assert own._findings is not None  # exit handlers may have enqueued more since
        own = evolve(own, findings=evolve(own._findings, checked=switch.so_far()))
        joined = own if self._family is None else self._family.join(own)
        assert joined._findings is not None
        return evolve(joined, findings=allowances.apply(joined._findings, allowances.of_project))

    def _on_request(self) -> None:
        # Not in the handler, which may have interrupted a write to the same stream.
        if not self._request.is_listening:
            start_thread(self._report_so_far)

    def _report_so_far(self) -> None:
        self._outputs.in_turn(lambda: self._tell(self._snapshot_so_far()))

    def _tell(self, snapshot: Snapshot) -> bool:
        """Write the files, so that they are there for whoever sees the report, and print it."""
        from ..reports import text

        is_written = self._outputs.write(snapshot)
        with suppress(OSError), standard_error().open_text() as stream:
            parts = text.saved(snapshot._findings, snapshot.by_site(), snapshot.stats)
            text.show(parts, stream)
        return is_written

    def report(self, is_signalled: bool) -> None:
        self._outputs.stop()
        snapshot = self._last_snapshot()
        if self._family is not None:
            self._family.wait(_FOR_CHILDREN if is_signalled else 0)
        snapshot = self._complete(snapshot)
        if self._family is not None:
            self._family.close()
        if not is_signalled:
            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError, OSError, RuntimeError, ValueError):
                    stream.flush()
        path, sys.path[:] = sys.path[:], self._path
        is_written = self._tell(snapshot)
        sys.path[:] = path
        found = snapshot._findings
        assert found is not None
        if found.checked is not None and found.checked.errors:
            self._failure = HAZARD_STATUS
        elif self._fail_on_leak and found.leaks:
            self._failure = LEAK_STATUS
        elif not is_written:
            self._failure = 2

    def status(self, status: int) -> int:
        return status or self._failure
