"""The section at the end of a pytest run. Its facts travel on reports, as xdist needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import cattrs
import pytest

from _membrane_settings import Settings

from ..findings import phrases
from ..findings.coverage import Coverage
from ..findings.finding import Finding
from ..findings.suppression import pattern_for
from ..leakcheck.census import faults
from ..registry.faults import recent
from ..registry.formatting import counted, format_size, printable
from ..reports import wording
from .pytest_sarif import SarifFile

_MOST = 10


class _Listed(NamedTuple):
    """A finding as the summary lists it. xdist sends it as a plain tuple."""

    is_hazard: bool
    is_error: bool
    pattern: str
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
        self, item: pytest.Item | None, found: Iterable[Finding], suppressed: Sized, fails: bool
    ) -> None:
        test = "collection" if item is None else item.nodeid
        self._outgoing["suppressed"].append(len(suppressed))
        for finding in found:
            # A test that is expected to fail, or that is skipped, does not show its hazards.
            text = "" if fails and not finding.is_hazard else phrases.in_full(finding, False)
            listed = finding.is_hazard, finding.is_error, pattern_for(finding), test, text
            self._outgoing["findings"].append(listed)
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
            if not self._sarif.write(self._gathered["sarif"], self._verdict()):
                status = status or pytest.ExitCode.INTERRUPTED
        session.exitstatus = session.exitstatus or status

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("membrane")
        leaks = self._by_pattern(is_hazard=False)
        lines = [f"membrane: {self._verdict()}", *wording.gaps(self._coverage())]
        lines += (*self._hazards(), *self._leaks(leaks), *self._faults())
        if leaks or self._is_verbose or not self._settings.check:
            lines += self._allocators()
        for line in lines:
            terminalreporter.line(printable(line))

    def _coverage(self) -> Coverage:
        return Coverage.total(cattrs.structure(self._gathered["coverage"], list[Coverage]))

    def _verdict(self) -> str:
        """Each part comes with whether it is good news, by which the worst is put first."""
        parts = []
        if self._settings.check:
            errors, notes = (len(self._by_pattern(True, each)) for each in (True, False))
            parts.append((not errors, wording.hazard_verdict_of(self._coverage(), errors, notes)))
        if leaks := len(self._by_pattern(is_hazard=False)):
            parts.append((False, f"{counted(leaks, 'leak')} found"))
        elif judged := sum(self._gathered["judged"]):
            parts.append((True, f"no leaks found in {counted(judged, 'test')}"))
        elif not parts:
            parts.append((True, "no test was checked for leaks"))
        if suppressed := sum(self._gathered["suppressed"]):
            parts.append((True, f"{counted(suppressed, 'finding')} excused by allow patterns"))
        return wording.joined(text for _, text in sorted(parts, key=lambda each: each[0]))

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
        for each in sorted(map(_Listed._make, self._gathered["findings"])):
            if each[:2] == (is_hazard, is_error):
                found[each.pattern][each.test] = each
        return [list(by_test.values()) for by_test in found.values()]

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
        yield f'  "{found[0].pattern}" in {counted(len(found), "test")}: {names}'
        if all(each.text for each in found):
            yield from (f"    {line}" for line in found[0].text.splitlines())
