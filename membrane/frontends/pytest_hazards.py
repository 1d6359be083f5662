"""Fail each test in which the sanitizer finds an error."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from ..findings import phrases
from ..sanitizer import switch
from ..sanitizer.reporting import Period
from .pytest_summary import Summary, fail


class HazardCheck:
    """Each phase of each test counts afresh, so a verdict does not depend on the order of tests."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._errors: list[str] = []  # of the latest phase

    def pytest_collection_finish(self) -> None:
        """What ran at an import belongs to no test, so it fails the run as a whole."""
        if (period := switch.so_far()) is not None:
            self._summary.add_stray_errors(self._note("collection", period))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        with switch.period() as period:
            try:
                yield
            finally:
                switch.conclude(warns=False)
                self._errors = self._note(item.nodeid, period)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    def _note(self, test: str, period: Period) -> list[str]:
        """Give a period's findings to the summary, and return the text of each error."""
        found = period.findings.standing()
        self._summary.add_coverage(period.coverage())
        self._summary.add_findings(test, found, period.findings.suppressed())
        return [phrases.in_full(finding) for finding in found if finding.is_error]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        errors, self._errors = self._errors, []
        if errors and not report.skipped:
            fail(report, "\n\n".join(errors))
        return report
