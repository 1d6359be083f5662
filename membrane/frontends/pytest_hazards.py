"""Check each test for hazards, in its own process and in those that it starts."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from typing import Any

import pytest
from attrs import evolve

from _membrane_settings import Settings

from ..findings import phrases, suppression
from ..findings.coverage import Coverage
from ..findings.finding import Finding
from ..findings.sets import distinct
from ..replay import chosen
from ..sanitizer import reporting, switch
from ..sanitizer.reporting import Period
from ..sanitizer.section import HazardSection
from . import checking, children
from .children import ChildReports
from .pytest_start import keep_notes_from_raising
from .pytest_summary import Summary, fail


class _ChildHazards:
    """Hands out what the children have found since it was last asked."""

    def __init__(self) -> None:
        self._variable, outer = os.environ.get(children.VARIABLE), children.invitation()
        self._outer_folder = None if outer is None else outer.reports
        self._reports = ChildReports(within=self._outer_folder)
        # Only an outer run sets the budget of a child, and the depth of its sites.
        own, outer = reporting.options(), outer or Settings()
        own = own._replace(frames=outer.frames, budget=outer.budget, hard_budget=outer.hard_budget)
        self._reports.invite(own._replace(allow=tuple(suppression.of_project), check=True))
        self._known: dict[str, tuple[Sequence[Finding], Coverage]] = {}  # by the child's name

    def take(self) -> tuple[list[Finding], Coverage]:
        found, covered = [], Coverage()
        for run in self._reports.read():
            name, section = run.children[0].name, run.section(HazardSection) or HazardSection()
            hazards, now = section.findings, section.coverage
            old, before = self._known.get(name, ((), Coverage()))
            self._known[name] = hazards, now
            found += [evolve(f, processes=(name,)) for f in distinct([*old, *hazards])[len(old) :]]
            covered += now - before
        return found, covered

    def close(self) -> None:
        os.environ.pop(children.VARIABLE, None)
        os.environ.update({} if self._variable is None else {children.VARIABLE: self._variable})
        if self._outer_folder is None:
            self._reports.close()
        else:  # that run reads them too
            self._reports.stop_inviting()


class HazardCheck:
    """Each phase of each test counts afresh, so a verdict does not depend on the order of tests."""

    def __init__(self, summary: Summary, is_strict: bool) -> None:
        self._summary, self._is_strict = summary, is_strict
        reporting.reporters.append(self)
        self._errors: list[str] = []  # of the latest phase
        self._children: _ChildHazards | None = None

    def pytest_collectstart(self) -> None:
        keep_notes_from_raising()

    def pytest_collection_finish(self) -> None:
        """What ran at an import belongs to no test, so it fails the run as a whole."""
        if (period := switch.so_far()) is not None:
            self._summary.add_stray_errors(self._note(None, period))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        # Not earlier, or xdist's workers would count as children.
        self._children = self._children or _ChildHazards()
        keep_notes_from_raising()
        with checking.period() as period:
            try:
                yield
            except BaseException as error:
                self._conclude(item, period, error)
                raise
            self._conclude(item, period, None)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    def pytest_unconfigure(self) -> None:
        chosen.tell_of_missing()
        reporting.reporters[:] = [each for each in reporting.reporters if each is not self]
        if self._children is not None:
            self._children.close()

    def _conclude(self, item: pytest.Item, period: Period, error: BaseException | None) -> None:
        switch.conclude(warns=False)
        self._errors = self._note(item, period, error)

    def _note(
        self, test: pytest.Item | None, period: Period, error: BaseException | None = None
    ) -> list[str]:
        """Give a period's findings to the summary, and return the text of each that fails.

        Without a `test`, the period is the collection.
        """
        of_children, coverage = self._children.take() if self._children else ([], Coverage())
        found = reporting.proved_by(error, [*period.findings.standing(), *of_children])
        self._summary.add_coverage(coverage := period.coverage() + coverage)
        found += coverage.notes() if self._is_strict else ()
        failing = [each for each in found if each.is_error or self._is_strict]
        self._summary.add_findings(test, failing, period.findings.suppressed(), fails=True)
        self._summary.add_findings(test, [f for f in found if f not in failing], (), fails=False)
        return [*map(phrases.in_full, failing)]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        errors, self._errors = self._errors, []
        if errors and not report.skipped:
            fail(report, "\n\n".join(errors))
        return report
