"""The monitor of the process that ``membrane run`` was started in, which gives the report."""

from __future__ import annotations

import atexit
import sys
from contextlib import suppress
from functools import partial

from attrs import evolve

from ..findings import suppression
from ..findings.streams import standard_error
from ..leakcheck.verdict import summarize
from ..registry.background import start_thread
from ..reports.formats import Report, report_now
from ..sanitizer import switch
from . import launcher
from .children import ChildMonitor, ChildReports
from .monitor import Monitor
from .outputs import Outputs
from .signals import SignalHook

LEAK_STATUS = 3  # 1 is an exception and 2 is bad usage
HAZARD_STATUS = 4

_FOR_CHILDREN = 2.0  # seconds, after SIGTERM


class MainMonitor(Monitor):
    def __init__(
        self, program: str, outputs: Outputs, children: ChildReports | None, fail_on_leak: bool
    ) -> None:
        super().__init__(partial(ChildMonitor, children.folder) if children else None)
        self._outputs, self._children, self._fail_on_leak = outputs, children, fail_on_leak
        self._path = sys.path[1:]  # without the program's folder, which may shadow a module
        self._program, self._failure = program, 0
        self._final: Report | None = None
        self._request = SignalHook("SIGUSR1", self._on_request, self._deliver_so_far)
        self._hooks.append(self._request)

    def run(self, args: list[str], is_module: bool, every: float | None) -> int | None:
        """Return the exit status, or None if Ctrl-C ended the program."""
        standard_error()  # before the program can replace it
        self.start()
        self.report_at_any_end()
        if every is not None:
            self._outputs.keep_fresh(every, self._report_of_now)
        status = launcher.run(self._program, args, is_module)
        if not self.is_current:  # a forked child that ran to the end
            return status
        self._outputs.stop()
        # The verdict comes before the exit handlers, since pyopencl's empties its caches. The
        # report comes after them, since multiprocessing's ends the children.
        self._final_report()
        atexit._run_exitfuncs()
        self.termination.finish()
        return None if status is None else self.status(status)

    def _final_report(self) -> Report:
        self.conclude()
        self._final = self._final or report_now(summarize(self.tracker, self._program))
        return self._final

    def _report_of_now(self) -> Report:
        summary = evolve(summarize(self.tracker, self._program), has_ended=False)
        return self._complete(report_now(summary))

    def _complete(self, own: Report) -> Report:
        """Add the hazards, which exit handlers may have added to, and the children's findings."""
        assert own.summary is not None
        summary = switch.with_hazards(own.summary)
        if self._children is not None:
            summary = summary.join(self._children.read())
        return evolve(own, summary=summary.suppress(suppression.of_project))

    def _on_request(self) -> None:
        # Not in the handler, which may have interrupted a write to the same stream.
        if not self._request.is_listening:
            start_thread(self._deliver_so_far)

    def _deliver_so_far(self) -> None:
        self._outputs.exclusively(lambda: self._deliver(self._report_of_now()))

    def _deliver(self, report: Report) -> bool:
        """Write the files, so that they are there for whoever sees the report, and print it."""
        from ..reports import text

        is_written = self._outputs.write(report)
        with suppress(OSError), standard_error().open_text() as stream:
            text.show(text.of_report(report), stream)
        return is_written

    def report(self, is_signalled: bool) -> None:
        self._outputs.stop()
        report = self._final_report()
        if self._children is not None:
            self._children.wait(_FOR_CHILDREN if is_signalled else 0)
        report = self._complete(report)
        if self._children is not None:
            self._children.close()
        if not is_signalled:
            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError, OSError, RuntimeError, ValueError):
                    stream.flush()
        path, sys.path[:] = sys.path[:], self._path
        is_written = self._deliver(report)
        sys.path[:] = path
        found = report.summary
        assert found is not None
        if found.hazard_errors:
            self._failure = HAZARD_STATUS
        elif self._fail_on_leak and found.leaks:
            self._failure = LEAK_STATUS
        elif not is_written:
            self._failure = 2

    def status(self, status: int) -> int:
        return status or self._failure
