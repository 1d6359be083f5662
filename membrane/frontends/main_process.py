"""The monitor of the process that ``membrane run`` was started in, which gives the report."""

from __future__ import annotations

import atexit
import os
import sys
import time
from contextlib import suppress
from importlib import import_module

from attrs import evolve

from _membrane_settings import Settings

from ..findings import suppression
from ..findings.stalls import Stall
from ..findings.streams import standard_error
from ..findings.summary import Ending
from ..leakcheck.census import Stats, stats
from ..leakcheck.section import LeakSection
from ..registry.background import start_thread
from ..registry.sites import RawSite
from ..reports.formats import Report, report_now
from ..sanitizer.section import HazardSection
from . import children, launcher, monitor
from .children import ChildReports
from .crashes import CrashRecord
from .monitor import Monitor
from .outputs import Outputs
from .signals import SignalHook
from .startup.sitecustomize import Hook

LEAK_STATUS = 3  # 1 is an exception and 2 is bad usage
HAZARD_STATUS = 4

_FOR_CHILDREN = 2.0  # seconds, after SIGTERM


class MainMonitor(Monitor):
    def __init__(self, program: str, options: Settings, outputs: Outputs) -> None:
        """Raise OSError if there is no place for the children's reports."""
        super().__init__(options)
        self._outputs = outputs
        has_others = options.children or options.reports
        self._children = ChildReports(options.reports) if has_others else None
        self._path = sys.path[1:]  # without the program's folder, which may shadow a module
        self._program, self._failure = program, 0
        self._started_at = time.monotonic()
        self._final: Report | None = None
        self._crash: CrashRecord | None = None
        self._ending: Ending = ""
        self._stalls: tuple[Stall, ...] = ()  # at the signal that has ended it
        self._request = SignalHook("SIGUSR1", self._on_request, self._deliver_so_far)
        self._hooks.append(self._request)

    def run(self, args: list[str], is_module: bool) -> int | None:
        """Return the exit status, or None if Ctrl-C ended the program."""
        standard_error()  # before the program can replace it
        suppression.add_to_project(self.options.allow)
        self.start()
        self._watch_for_crash()
        if self._children is not None and self.options.children:
            self._children.invite(self.options)
        self.report_at_any_end()
        if self.options.every is not None and self.options.outputs:
            self._outputs.keep_fresh(self.options.every, self._report_of_now)
        _import_membrane_with_pyopencl()
        status, has_raised = launcher.run(self._program, args, is_module)
        self._stalls = self.stalls() if status is None else ()
        self._ending = "error" if has_raised and status is not None else ""
        if self not in monitor.current:  # a forked child that ran to the end
            return status
        self._outputs.stop()
        # The verdict comes before the exit handlers, since pyopencl's empties its caches. The
        # report comes after them, since multiprocessing's ends the children.
        if self.watch is not None:
            self._final_report()
        atexit._run_exitfuncs()
        if self.watch is not None and status == 0:
            self.watch.note_exit()
        self.termination.finish()
        return None if status is None else self.status(status)

    def before_exec(self, path: str, args: list[str]) -> tuple[str, list[str]]:
        """Go on with the run in the new program if that is Python's, and else end it."""
        if (command := launcher.python_command(path, args)) is None:
            return super().before_exec(path, args)
        self._outputs.stop()
        self.conclude()
        self._stop_watching_for_crash()
        if self.has_progressed:
            summary = self.summary(self._program)
            self._children = self._children or ChildReports()
            file = children.new_file(self._children.folder)
            children.save(file, "the main process before its exec", summary, stats(), True)
        reports = self._children.folder if self._children else None
        options = self.options._replace(outputs=self._outputs.paths, reports=reports)
        # In hexadecimal, since on Windows an exec does not quote its arguments.
        flag = f"--settings={options.to_json().encode().hex()}"
        python, program = command
        path = path if python[0] == args[0] else python[0]
        return path, [*python, "-m", "membrane", "run", flag, *program]

    def _final_report(self) -> Report:
        self.conclude()
        self._final = self._final or report_now(self.summary(self._program))
        return self._final

    def _report_of_now(self, stalls: tuple[Stall, ...] = ()) -> Report:
        summary = evolve(self.summary(self._program), has_ended=False)
        return self._complete(report_now(summary), stalls)

    def _complete(self, own: Report, stalls: tuple[Stall, ...]) -> Report:
        """Add the hazards, which exit handlers may have added to, and the children's sections."""
        assert own.summary is not None
        summary = own.summary.with_sections(self.watch.hazards() if self.watch else None)
        others = [] if self._children is None else self._children.read()
        summary = evolve(summary, stalls=stalls).join(others, suppression.of_project)
        if others:  # this process may have waited for them before it used OpenCL, if it ever did
            summary = evolve(summary, seconds=time.monotonic() - self._started_at)
        if self.options.strict and (hazards := summary.section(HazardSection)):
            findings = hazards.findings + hazards.coverage.notes()
            summary = summary.with_sections(evolve(hazards, findings=findings))
        return evolve(
            own, summary=evolve(summary, project=self.options.project, ending=self._ending)
        )

    def _on_request(self) -> None:
        # Not in the handler, which may have interrupted a write to the same stream.
        if not self._request.is_listening:
            start_thread(self._deliver_so_far)

    def _deliver_so_far(self) -> None:
        outputs, is_verbose = self._outputs, self.options.verbose
        outputs.exclusively(lambda: outputs.deliver(self._report_of_now(self.stalls()), is_verbose))

    def _watch_for_crash(self) -> None:
        """When the first process of a container ends, all the others are killed."""
        reports = self._children.folder if self._children else None
        options = self.options._replace(outputs=self._outputs.paths, reports=reports)
        with suppress(OSError):  # a crash then gets only its stack
            self._crash = None if os.getpid() == 1 else CrashRecord(self._program, options)

    def _stop_watching_for_crash(self) -> None:
        with self.saving():
            crash, self._crash = self._crash, None
            if crash is not None:
                crash.close()

    def save(self, totals: Stats) -> None:
        if self._crash is not None:
            self._crash.save(self.summary(self._program), totals)

    def on_launch(self, kernel: str, site: RawSite, is_running: bool) -> None:
        if (crash := self._crash) is not None:
            crash.note_launch(kernel, site, is_running)

    def abandon(self) -> None:
        super().abandon()
        if self._crash is not None:
            self._crash.abandon()

    def report(self, is_signalled: bool) -> None:
        self._outputs.stop()
        stalls = self.stalls() if is_signalled else self._stalls
        report = self._final_report()
        if self._children is not None:
            self._children.wait(_FOR_CHILDREN if is_signalled else 0)
        report = self._complete(report, stalls)
        if self._children is not None:
            self._children.close()
        if not is_signalled:
            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError, OSError, RuntimeError, ValueError):
                    stream.flush()
        path, sys.path[:] = sys.path[:], self._path
        self._stop_watching_for_crash()
        is_written = self._outputs.deliver(report, self.options.verbose)
        sys.path[:] = path
        assert report.summary is not None
        hazards, leaks = report.summary.section(HazardSection), report.summary.section(LeakSection)
        if hazards and hazards.fails(self.options.strict):
            self._failure = HAZARD_STATUS
        elif self.options.fail_on_leak and leaks and leaks.leaks:
            self._failure = LEAK_STATUS
        elif not is_written:
            self._failure = 2

    def status(self, status: int) -> int:
        return status or self._failure


def _import_membrane_with_pyopencl() -> None:
    """Forget the package, which the command has left empty, until the program imports pyopencl."""
    package = sys.modules["membrane"]
    if not hasattr(package, "wrap"):
        # These two as well, so that an import of one of their modules begins with the package.
        for name in ("membrane", "membrane.leakcheck", "membrane.frontends"):
            del sys.modules[name]
        others = [finder for finder in sys.meta_path if not hasattr(finder, "membrane_spec")]
        sys.meta_path[:] = [Hook(package.__spec__), *others]
    if "pyopencl" in sys.modules:
        import_module("membrane")
        children.attach()
