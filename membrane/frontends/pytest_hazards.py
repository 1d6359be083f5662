"""Fail each test in which the checks find an error."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from ..checks import switch
from ..diagnostics.allowances import pattern_for_hazard
from ..diagnostics.values import Checked, Hazard
from ..reports import hazards
from .pytest_summary import Notes


class Hazards:
    """Each phase of each test counts afresh, so a verdict does not depend on the order of tests."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._errors: list[Hazard] = []  # of the latest phase

    def pytest_collection_finish(self) -> None:
        """What ran at an import belongs to no test, so it fails the run as a whole."""
        found = switch.so_far()
        if found is not None:
            self._note("collection", found)
            self._notes["stray"] += [hazards.message(each) for each in found.errors]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        with switch.period() as ledger:
            try:
                yield
            finally:
                switch.conclude(warns=False)
                self._note(item.nodeid, found := ledger.checked())
                self._errors = found.errors

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    def _note(self, test: str, found: Checked) -> None:
        self._notes["commands"].append((found.commands, found.unwatched))
        self._notes["excused"] += map(pattern_for_hazard, found.excused)
        self._notes["hazards"] += [
            (each.is_error, pattern_for_hazard(each), test, f"{each.rule}: {each.text}")
            for each in found.hazards
        ]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        errors, self._errors = self._errors, []
        text = "\n\n".join(map(hazards.message, errors))
        if errors and report.failed:  # often by the wrong numbers themselves
            report.sections.append(("membrane", text))
        elif errors and report.passed:
            report.outcome, report.longrepr = "failed", text
        return report
