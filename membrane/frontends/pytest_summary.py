"""The section at the end of a pytest run. Its facts travel on reports, as xdist needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sized
from itertools import starmap
from typing import Any, NamedTuple

import pytest
from attrs import astuple

from ..findings import phrases
from ..findings.finding import Finding
from ..findings.summary import Coverage
from ..findings.suppression import pattern_for
from ..leakcheck.census import faults
from ..registry.faults import recent
from ..registry.formatting import counted, format_size, printable
from ..reports import wording

_MOST = 10


class _Listed(NamedTuple):
    """A finding as the summary lists it. xdist sends it as a plain tuple."""

    is_hazard: bool
    is_harmless: bool  # it fails nothing: a note, or a leak that is only warned of
    pattern: str
    test: str
    text: str


def fail(report: pytest.TestReport, text: str) -> None:
    """Fail a test for its findings. If it has failed already, they are often the reason."""
    if report.failed:
        report.sections.append(("membrane", text))
    else:
        report.outcome, report.longrepr = "failed", text
        vars(report).pop("wasxfail", None)


class Summary:
    def __init__(self) -> None:
        # By topic: plain data for the next report to carry, and that of all reports so far.
        self._outgoing: defaultdict[str, list[Any]] = defaultdict(list)
        self._gathered: defaultdict[str, list[Any]] = defaultdict(list)
        self._last_fault: object = None

    def add_findings(
        self, test: str, found: Iterable[Finding], suppressed: Sized, fails: bool = True
    ) -> None:
        self._outgoing["suppressed"].append(len(suppressed))
        for finding in found:
            if finding.is_hazard:
                text = f"{'' if finding.is_error else '(a note) '}{finding.rule}: {finding.message}"
            else:  # a leak that has failed its test was shown there
                text = "" if fails else phrases.in_full(finding, offers_pattern=False)
            is_harmless, pattern = not (fails and finding.is_error), pattern_for(finding)
            self._outgoing["findings"].append((finding.is_hazard, is_harmless, pattern, test, text))

    def add_allocations(self, sizes: Iterable[tuple[str, int]]) -> None:
        self._outgoing["allocated"] += sizes

    def add_coverage(self, coverage: Coverage) -> None:
        self._outgoing["coverage"].append(astuple(coverage))

    def add_stray_errors(self, texts: Iterable[str]) -> None:
        """Add the errors that came outside any test."""
        self._outgoing["stray"] += texts

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        log = list(recent)
        seen = next((at + 1 for at, raw in enumerate(log) if raw is self._last_fault), 0)
        shown = report.longreprtext if report.failed else ""  # one that failed the test
        for fault in faults()[seen:] if seen < len(log) else ():
            if fault.message.partition("\n")[0] not in shown:
                self._outgoing["faults"].append(f"{report.nodeid}: {fault}")
        self._last_fault = log[-1] if log else None
        report.membrane = dict(self._outgoing)
        self._outgoing.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for topic, items in getattr(report, "membrane", {}).items():
            self._gathered[topic] += items

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._gathered["stray"] and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("membrane")
        for line in (*self._allocators(), *self._faults(), *self._leaks(), *self._hazards()):
            terminalreporter.line(printable(line))

    def _allocators(self) -> Iterator[str]:
        sizes: Counter[str] = Counter()
        for site, size in self._gathered["allocated"]:
            sizes[site] += size
        yield "Top allocators, by bytes allocated:" if sizes else "No device memory."
        for site, size in sizes.most_common(_MOST):
            yield f"  {format_size(size):>10}  {site}"
        if len(sizes) > _MOST:
            yield f"  and {len(sizes) - _MOST} more sites"

    def _faults(self) -> Iterator[str]:
        if self._gathered["faults"]:
            yield "Faults that were caught or swallowed:"
            yield from (f"  {fault}" for fault in dict.fromkeys(self._gathered["faults"]))

    def _by_pattern(self, is_hazard: bool, is_harmless: bool) -> dict[str, list[_Listed]]:
        """Return one finding for each pattern and test."""
        found: dict[str, dict[str, _Listed]] = defaultdict(dict)
        for each in sorted(map(_Listed._make, self._gathered["findings"])):
            if each[:2] == (is_hazard, is_harmless):
                found[each.pattern][each.test] = each
        return {pattern: list(by_test.values()) for pattern, by_test in found.items()}

    def _leaks(self) -> Iterator[str]:
        for is_harmless, title in (False, "Leaks"), (True, "Leaks, as warnings only"):
            if found := self._by_pattern(False, is_harmless):
                yield f"{title}, by the pattern that would allow each:"
                yield from _listed(sorted(found.values(), key=len, reverse=True))
        if suppressed := sum(self._gathered["suppressed"]):
            yield f"{counted(suppressed, 'finding')} excused by allow patterns."

    def _hazards(self) -> Iterator[str]:
        if not self._gathered["coverage"]:
            return
        coverage = sum(starmap(Coverage, self._gathered["coverage"]), Coverage())
        errors, notes = self._by_pattern(True, False), self._by_pattern(True, True)
        yield f"membrane: {wording.hazard_verdict_of(coverage, len(errors), len(notes))}"
        yield from wording.gaps(coverage)
        yield from _listed([*errors.values(), *notes.values()])
        for message in dict.fromkeys(self._gathered["stray"]):
            yield "This came outside any test, and fails the run:"
            yield from (f"  {line}" for line in message.splitlines())


def _listed(by_pattern: Iterable[list[_Listed]]) -> Iterator[str]:
    for found in by_pattern:
        names = ", ".join(each.test for each in found[:3]) + " and more" * (len(found) > 3)
        yield f'  "{found[0].pattern}" in {counted(len(found), "test")}: {names}'
        yield from (f"    {line}" for line in found[0].text.splitlines())
