"""The section at the end of a pytest run. Its facts travel on reports, as xdist needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cattrs
import pytest

from _membrane_settings import Settings

from ..findings import phrases
from ..findings.coverage import Coverage
from ..findings.finding import Finding
from ..findings.summary import RunSummary
from ..findings.suppression import pattern_for
from ..leakcheck.census import faults
from ..leakcheck.section import LeakSection
from ..registry.faults import recent
from ..registry.formatting import counted, format_size, printable
from ..reports import verdict
from ..sanitizer.section import HazardSection
from .pytest_sarif import SarifFile

_MOST = 10
_converter = cattrs.Converter()


class _Listed(NamedTuple):
    """A finding as the summary lists it. xdist sends it as plain data."""

    finding: Finding
    test: str
    text: str  # empty if it was shown as the failure of that test


def fail(report: pytest.TestReport, text: str) -> None:
    """Fail a test for its findings. If it has failed already, they are often the reason."""
    if report.failed:
        report.sections.append(("membrane", text))
    else:
        report.outcome, report.longrepr = "failed", _as_failure(report, text)
        vars(report).pop("wasxfail", None)


def _as_failure(report: pytest.TestReport, text: str) -> Any:
    """Give it a message of one line, since in CI pytest repeats all of that in its summary."""
    try:
        raise AssertionError(text)
    except AssertionError:
        shown: Any = pytest.ExceptionInfo.from_current().getrepr(style="value", chain=False)
    crash, (file, line, _) = shown.reprcrash, report.location
    crash.path, crash.lineno, crash.message = file, (line or 0) + 1, text.partition("\n")[0]
    return shown


class Summary:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        """Raise ValueError if the SARIF file could not be written."""
        # By topic: plain data for the next report to carry, and that of all reports so far.
        self._outgoing: defaultdict[str, list[Any]] = defaultdict(list)
        self._gathered: defaultdict[str, list[Any]] = defaultdict(list)
        self._last_fault: object = None
        self._settings = settings
        self._is_verbose = settings.verbose or config.getoption("verbose", 0) > 0
        path = settings.outputs.get("sarif")
        self._sarif = None if path is None else SarifFile(path, config)

    def add_findings(
        self,
        item: pytest.Item | None,
        found: Iterable[Finding],
        suppressed: Iterable[Finding],
        fails: bool,
    ) -> None:
        test = "collection" if item is None else item.nodeid
        self._outgoing["suppressed"] += map(_converter.unstructure, suppressed)
        for finding in found:
            # A test that is expected to fail, or that is skipped, does not show its hazards.
            text = "" if fails and not finding.is_hazard else phrases.in_full(finding, False)
            self._outgoing["findings"].append((_converter.unstructure(finding), test, text))
            if self._sarif is not None:
                self._outgoing["sarif"].append((test, self._sarif.result(finding, item)))

    def add_allocations(self, sizes: Iterable[tuple[str, int]]) -> None:
        self._outgoing["allocated"] += sizes

    def add_judged_test(self) -> None:
        self._outgoing["judged"].append(1)

    def add_coverage(self, coverage: Coverage) -> None:
        self._outgoing["coverage"].append(cattrs.unstructure(coverage))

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
        failure = shown + "".join(text for _, text in report.sections) if report.failed else ""
        failure += "".join(self._outgoing["stray"])
        self._outgoing["findings"] = [
            (*rest, "" if text in failure else text) for *rest, text in self._outgoing["findings"]
        ]
        report.membrane = dict(self._outgoing)
        self._outgoing.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for topic, items in getattr(report, "membrane", {}).items():
            self._gathered[topic] += items

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        status = pytest.ExitCode.TESTS_FAILED if self._gathered["stray"] else pytest.ExitCode.OK
        if self._sarif is not None and not hasattr(session.config, "workerinput"):
            if not self._sarif.write(self._gathered["sarif"], verdict.sentence(self._summary())):
                status = status or pytest.ExitCode.INTERRUPTED
        session.exitstatus = session.exitstatus or status

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("membrane")
        summary, leaks = self._summary(), self._by_pattern(is_hazard=False)
        lines = [f"membrane: {verdict.sentence(summary)}"]
        lines += (text for view in verdict.views(summary) for text in view.scope())
        lines += (*self._hazards(), *self._leaks(leaks), *self._faults())
        if leaks or self._is_verbose or not self._settings.check:
            lines += self._allocators()
        for line in lines:
            terminalreporter.line(printable(line))

    def _summary(self) -> RunSummary:
        """Return that of the whole suite, with one finding for each pattern."""
        suppressed = _converter.structure(self._gathered["suppressed"], list[Finding])
        by_pattern = self._by_pattern(True, True) + self._by_pattern(True, False)
        hazards = HazardSection(
            findings=tuple(each[0].finding for each in by_pattern),
            suppressed=tuple(each for each in suppressed if each.is_hazard),
            coverage=Coverage.total(cattrs.structure(self._gathered["coverage"], list[Coverage])),
        )
        leaks = LeakSection(
            findings=tuple(each[0].finding for each in self._by_pattern(is_hazard=False)),
            suppressed=tuple(each for each in suppressed if not each.is_hazard),
            tests=sum(self._gathered["judged"]),
        )
        if not self._settings.check:
            return RunSummary(sections=(leaks,))
        return RunSummary(sections=(hazards, leaks) if leaks.tests else (hazards,))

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

    def _by_pattern(self, is_hazard: bool, is_error: bool = True) -> list[list[_Listed]]:
        """Return one finding for each pattern and test."""
        found: dict[str, dict[str, _Listed]] = defaultdict(dict)
        for plain, test, text in sorted(self._gathered["findings"], key=lambda each: each[1:]):
            finding = _converter.structure(plain, Finding)
            if (finding.is_hazard, finding.is_error) == (is_hazard, is_error):
                found[pattern_for(finding)][test] = _Listed(finding, test, text)
        return [list(found[pattern].values()) for pattern in sorted(found)]

    def _leaks(self, leaks: list[list[_Listed]]) -> Iterator[str]:
        title = "Leaks, as warnings only" if self._settings.pytest == "warn" else "Leaks"
        yield from _listed(title, sorted(leaks, key=len, reverse=True))

    def _hazards(self) -> Iterator[str]:
        yield from _listed("Hazards", self._by_pattern(True, True))
        yield from _listed("Notes", self._by_pattern(True, False))
        for message in dict.fromkeys(self._gathered["stray"]):
            yield "This came outside any test, and fails the run:"
            yield from (f"  {line}" for line in message.splitlines())


def _listed(title: str, by_pattern: Sequence[list[_Listed]]) -> Iterator[str]:
    if by_pattern:
        yield f"{title}, by the pattern that would allow each:"
    for found in by_pattern:
        names = ", ".join(each.test for each in found[:3]) + " and more" * (len(found) > 3)
        yield f'  "{pattern_for(found[0].finding)}" in {counted(len(found), "test")}: {names}'
        if all(each.text for each in found):
            yield from (f"    {line}" for line in found[0].text.splitlines())
