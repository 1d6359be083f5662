"""The section at the end of a pytest run. Its facts travel on reports, as xdist needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from ..boundary.errors import recent
from ..diagnostics.counters import faults
from ..diagnostics.values import counted
from ..registry.formatting import format_size, printable
from ..reports import hazards

_MOST = 10

# For the next report. "allocated" has sites with bytes, "excused" a holder for each finding, and
# "warned" and "failed" have for each finding its test, its pattern and its text. "hazards" has
# the same after whether it is an error, "stray" the errors of no test, and "commands" the counts.
Notes = defaultdict[str, list[Any]]


class Summary:
    def __init__(self) -> None:
        self.notes: Notes = defaultdict(list)
        self._gathered: Notes = defaultdict(list)
        self._last_fault: object = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        log = list(recent)
        seen = next((at + 1 for at, raw in enumerate(log) if raw is self._last_fault), 0)
        shown = report.longreprtext if report.failed else ""  # one that failed the test
        for fault in faults()[seen:] if seen < len(log) else ():
            if fault.message.partition("\n")[0] not in shown:
                self.notes["faults"].append(f"{report.nodeid}: {fault}")
        self._last_fault = log[-1] if log else None
        report.membrane = dict(self.notes)
        self.notes.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for topic, notes in getattr(report, "membrane", {}).items():
            self._gathered[topic] += notes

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

    def _leaks(self) -> Iterator[str]:
        for topic, title in ("failed", "Leaks"), ("warned", "Leaks, as warnings only"):
            tests: dict[str, dict[str, str]] = defaultdict(dict)  # by pattern, with their texts
            for test, pattern, text in sorted(self._gathered[topic]):
                tests[pattern][test] = text
            if tests:
                yield f"{title}, by the pattern that would allow each:"
            for pattern, texts in sorted(tests.items(), key=lambda each: -len(each[1])):
                yield _tests_of(pattern, list(texts))
                if topic == "warned":  # it has not been shown as a failure
                    yield from (f"    {line}" for line in next(iter(texts.values())).splitlines())
        if excused := self._gathered["excused"]:
            yield f"{counted(len(excused), 'finding')} excused by allow patterns."

    def _hazards(self) -> Iterator[str]:
        if not self._gathered["commands"]:
            return
        tests: dict[tuple[bool, str], dict[str, str]] = defaultdict(dict)
        for is_error, pattern, test, text in sorted(self._gathered["hazards"]):
            tests[not is_error, pattern][test] = text
        commands, unwatched = map(sum, zip(*self._gathered["commands"], strict=True))
        notes = sum(is_note for is_note, _ in tests)
        yield f"membrane: {hazards.verdict_of(commands, unwatched, len(tests) - notes, notes)}"
        for (is_note, pattern), texts in sorted(tests.items()):
            yield _tests_of(pattern, list(texts))
            yield f"    {'(a note) ' * is_note}{next(iter(texts.values()))}"
        for message in dict.fromkeys(self._gathered["stray"]):
            yield "This came outside any test, and fails the run:"
            yield from (f"  {line}" for line in message.splitlines())


def _tests_of(pattern: str, tests: list[str]) -> str:
    names = ", ".join(tests[:3]) + " and more" * (len(tests) > 3)
    return f'  "{pattern}" in {counted(len(tests), "test")}: {names}'
