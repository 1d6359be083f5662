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


class Watch(LeakDetector):
    """The leak detector of a monitor, which also gets the hazards for it."""

    def __init__(
        self,
        on_progress: Callable[[], None],
        on_hazard: Callable[[], None],
        on_launch: Callable[[str, sites.RawSite, bool], None],
    ) -> None:
        super().__init__(on_progress)
        reporting.on_finding[:] = [on_hazard]
        launch_notes.on_launch[:] = [on_launch]
        reporting.reporters.append(self)

    def abandon(self) -> None:
        super().abandon()
        reporting.on_finding.clear()
        launch_notes.on_launch.clear()
        reporting.reporters.clear()

    def conclude(self, is_signalled: bool) -> None:
        """Scan the heap a last time, and stop."""
        if not is_signalled:  # else the program may be inside a command
            switch.conclude(warns=False)
        if self.is_listening:
            self.scheduler.scan_last()
            self.stop_listening()

    def summary(self, program: str) -> RunSummary:
        return summarize(self.tracker, program)

    def with_hazards(self, summary: RunSummary) -> RunSummary:
        return switch.with_hazards(summary)

    def with_fatal_error(self, summary: RunSummary) -> RunSummary:
        """Take into account the exception that has ended the program, if one has."""
        error = getattr(sys, "last_value", None)
        return evolve(summary, findings=reporting.proved_by(error, summary.findings))
