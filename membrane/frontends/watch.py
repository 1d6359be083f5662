"""The part of a monitor that needs pyopencl, and so starts only when the program imports that."""

from __future__ import annotations

import sys
from typing import Protocol

from attrs import evolve

from _membrane_settings import Settings

from ..control.budgets import budget
from ..findings import suppression
from ..findings.streams import standard_error
from ..findings.summary import RunSummary
from ..leakcheck.census import faults
from ..leakcheck.debug import LeakDetector
from ..leakcheck.verdict import summarize
from ..registry import sites
from ..sanitizer import launch_notes, reporting, switch
from ..sanitizer.section import HazardSection
from ..stalls.watchdog import FirstUse, Watchdog

_LONGEST_DRAIN = 2.0  # seconds, for the commands that a program has left behind


class Hooks(Protocol):
    """What a watch calls of its monitor."""

    def on_progress(self) -> None: ...

    def on_hazard(self) -> None: ...

    def on_stall(self) -> None: ...

    def on_launch(self, kernel: str, site: sites.RawSite, is_running: bool) -> None: ...


def apply(options: Settings) -> None:
    """Turn on what the options ask for."""
    if options.frames is not None:
        sites.set_depth(options.frames)
    if (options.budget, options.hard_budget) != (None, None):
        budget(options.budget, options.hard_budget)
    suppression.add_to_project(options.allow)
    if options.check:
        from . import checking  # only a checked program has to load replay

        checking.start(options)


class Watch:
    """The features that a monitor has on, each of which gives a section of its summary."""

    def __init__(self, monitor: Hooks, is_profiled: bool) -> None:
        reporting.on_finding[:] = [monitor.on_hazard]
        launch_notes.on_launch[:] = [monitor.on_launch]
        reporting.reporters.append(self)
        self.watchdog = Watchdog(standard_error(), monitor.on_stall)
        self._first_use = FirstUse(monitor.on_progress)
        self._detector = self._profiler = None
        if is_profiled:
            from ..profiler.profiler import Profiler

            self._profiler = Profiler(monitor.on_progress)
        else:
            self._detector = LeakDetector(monitor.on_progress)

    def start(self) -> None:
        self.watchdog.start()
        if self._detector is not None:
            self._detector.start()
        if self._profiler is not None:
            self._profiler.subscribe()
            self._first_use.start()

    def abandon(self) -> None:
        self.watchdog.abandon()
        self._first_use.unsubscribe()
        if self._detector is not None:
            self._detector.abandon()
        if self._profiler is not None:
            self._profiler.unsubscribe()
        reporting.on_finding.clear()
        launch_notes.on_launch.clear()
        reporting.reporters.clear()

    @property
    def scan_seconds(self) -> float:
        return 0.0 if self._detector is None else self._detector.scheduler.seconds

    def conclude(self, is_signalled: bool) -> None:
        """Scan the heap a last time, or wait for the last commands' times. Then stop."""
        if not is_signalled:  # else the program may be inside a command
            switch.conclude(warns=False)
        if self._profiler is not None:
            self._profiler.stop(0 if is_signalled else _LONGEST_DRAIN)
        if self._detector is not None and self._detector.is_listening:
            self._detector.scheduler.scan_last()
            self._detector.stop_listening()

    def note_exit(self) -> None:
        """The exit handlers have run. After an exception, the program has left things undone."""
        if getattr(sys, "last_value", None) is None:
            switch.note_exit()

    def summary(self, program: str) -> RunSummary:
        summary = RunSummary(program, faults=tuple(faults()))
        if self._detector is not None:
            summary = summarize(self._detector.tracker, program)
        if self._profiler is not None:
            profile = self._profiler.section()
            summary = evolve(summary, seconds=profile.seconds).with_sections(profile)
        return summary.with_sections(self.hazards())

    def hazards(self) -> HazardSection | None:
        """Take into account the exception that has ended the program, if one has."""
        if (section := switch.section()) is None:
            return None
        error = getattr(sys, "last_value", None)
        return evolve(section, findings=reporting.proved_by(error, section.findings))
