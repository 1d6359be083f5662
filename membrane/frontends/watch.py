"""The part of a monitor that needs pyopencl, and so starts only when the program imports that."""

from __future__ import annotations

import sys
from collections.abc import Callable

from attrs import evolve

from _membrane_settings import Settings

from ..control.budgets import budget
from ..findings import suppression
from ..findings.summary import RunSummary
from ..leakcheck.debug import LeakDetector
from ..leakcheck.verdict import summarize
from ..registry import sites
from ..sanitizer import launch_notes, reporting, switch
from ..sanitizer.section import HazardSection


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

    def __init__(
        self,
        on_progress: Callable[[], None],
        on_hazard: Callable[[], None],
        on_launch: Callable[[str, sites.RawSite, bool], None],
    ) -> None:
        reporting.on_finding[:] = [on_hazard]
        launch_notes.on_launch[:] = [on_launch]
        reporting.reporters.append(self)
        self._detector = LeakDetector(on_progress)

    def start(self) -> None:
        self._detector.start()

    def abandon(self) -> None:
        self._detector.abandon()
        reporting.on_finding.clear()
        launch_notes.on_launch.clear()
        reporting.reporters.clear()

    @property
    def scan_seconds(self) -> float:
        return self._detector.scheduler.seconds

    def conclude(self, is_signalled: bool) -> None:
        """Scan the heap a last time, and stop."""
        if not is_signalled:  # else the program may be inside a command
            switch.conclude(warns=False)
        if self._detector.is_listening:
            self._detector.scheduler.scan_last()
            self._detector.stop_listening()

    def summary(self, program: str) -> RunSummary:
        return summarize(self._detector.tracker, program).with_sections(self.hazards())

    def hazards(self) -> HazardSection | None:
        """Take into account the exception that has ended the program, if one has."""
        if (section := switch.section()) is None:
            return None
        error = getattr(sys, "last_value", None)
        return evolve(section, findings=reporting.proved_by(error, section.findings))
