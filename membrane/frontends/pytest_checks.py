"""Check each test for leaks, for hazards, and against its limit on memory."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

from _membrane_settings import Settings

from ..findings import phrases, suppression
from ..findings.finding import SiteReader
from ..findings.phrases import site_lines
from ..leakcheck.leftovers import Interval, SuiteLeftovers, collect
from ..leakcheck.tracker import Tracker
from ..leakcheck.verdict import groups_at_peak
from ..registry import allocations, lifecycle, records
from ..registry.formatting import format_size, parse_size
from ..registry.journal import clock
from ..registry.listeners import SiteRecorder
from ..registry.sites import RawSite
from ..sanitizer import switch
from ..sanitizer.reporting import Period
from .options import Options, check_process, undo_check_process
from .pytest_summary import Summary, fail

_sites = SiteRecorder()


def start(settings: Settings) -> None:
    """Safe to repeat. Raise ValueError for a bad setting."""
    Options.of(settings._replace(check=False)).apply()
    undo_check_process()  # the settings have taken the variable into account
    if settings.check:
        check_process()
    _sites.subscribe()


class _Fixture(NamedTuple):
    value: object
    ticks: range  # of its set-up


class _Case(NamedTuple):
    """A test whose leftovers have yet to be judged."""

    test: str
    interval: Interval


class LeakCheck:
    """A test is judged after its teardown, since what that frees is no leak."""

    def __init__(self, mode: str, summary: Summary) -> None:
        self._mode, self._summary, self._suite = mode, summary, SuiteLeftovers()
        self._fixtures: dict[Any, _Fixture] = {}  # by definition
        self._running: Interval | None = None
        self._ticks = range(0)  # of the latest test function
        self._case: _Case | None = None
        self._instance: object = None  # of the test's class
        self._postponed: list[_Case] = []  # until a wider fixture has been torn down
        self._has_wider_ended = False
        self._held_back: list[str] | None = None  # failures, while this runs the protocol

    def pytest_collection_finish(self) -> None:
        if records.live_records():
            collect()

    def _is_checked(self, item: pytest.Item) -> bool:
        for mark in item.iter_markers():  # the nearest first
            if mark.name in ("no_cl_leaks", "allow_cl_leaks"):
                return mark.name == "no_cl_leaks"
        return self._mode != "marks"

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: object) -> Generator[None, object, object]:
        start = next(clock)
        value = yield
        fixture = self._fixtures[fixturedef] = _Fixture(value, range(start, next(clock)))
        if self._running is not None:  # asked for from inside the test
            self._running.exempt.append(fixture.ticks)
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        fixture = self._fixtures.pop(fixturedef, None)
        if fixture is not None:
            self._suite.note_passing(fixture.ticks)
            self._has_wider_ended |= fixturedef.scope != "function"

    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """Hold the reports back until the teardown, so that a leak can fail the test itself."""
        if self._mode == "warn" or not self._is_checked(item):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        failures = self._held_back = list[str]()
        try:
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        finally:
            self._held_back = None
        for report in reports:
            if report.when == "call" and failures:
                fail(report, failures[0])
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        limit = _limit_of(item)
        start = next(clock)
        interval = self._running = Interval() if self._is_checked(item) else None
        self._instance = getattr(item, "instance", None)
        tracker = Tracker(lambda: allocations.device.now + allocations.unused())
        baseline = tracker.profile.peak
        tracker.subscribe()
        try:
            yield
        finally:
            lifecycle.catch_up()
            tracker.unsubscribe()
            self._running, self._ticks = None, range(start, next(clock))
            self._summary.add_allocations(_allocations(tracker))
        if interval is not None:
            interval.close()
            self._case = _Case(item.nodeid, interval)
        if limit is not None and tracker.profile.peak - baseline > limit:
            pytest.fail(_over_limit(tracker, tracker.profile.peak - baseline, limit), pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call":
            if not report.passed or hasattr(report, "wasxfail"):  # tracebacks keep its variables
                self._case = None
            if self._case is None:
                self._suite.note_passing(self._ticks)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        case, self._case, instance, self._instance = self._case, None, self._instance, None
        self._has_wider_ended = False
        yield
        # pytest lets go of these only after this.
        own = [instance, *(getattr(item, "funcargs", None) or {}).values()]
        waiting = self._postponed[:] if self._has_wider_ended else []
        del self._postponed[: len(waiting)]
        failures = [
            f"After the teardown of its fixtures, {each.test} is left with leaks. {message}"
            for each in waiting
            if (message := self._judge(each, own))
        ]
        if case is not None and (message := self._judge(case, own)):
            # If another plugin runs the protocol, the test's own report has gone out already.
            (failures if self._held_back is None else self._held_back).append(message)
        if failures:
            pytest.fail("\n\n".join(failures), pytrace=False)

    def _judge(self, case: _Case, own: list[object]) -> str:
        """Return the message of a failure, if it is one."""
        ignored = [*own, *(fixture.value for fixture in self._fixtures.values())]
        found, later = self._suite.leaked(case.interval, ignored, self._finalizers)
        if later:
            case.interval.narrow(later)
            self._postponed.append(case)
        found, suppressed = suppression.split(found, suppression.of_project)
        self._summary.add_findings(case.test, found, suppressed, fails=self._mode != "warn")
        if not found or self._mode == "warn":
            return ""
        from ..reports import text

        return text.leaked(found)

    def _finalizers(self) -> Iterator[object]:
        for definition in self._fixtures:
            yield from definition._finalizers


def _limit_of(item: pytest.Item) -> int | None:
    mark = item.get_closest_marker("limit_cl_memory")
    if mark is None:
        return None
    try:
        values = [*mark.args, *mark.kwargs.values()]
        if len(values) != 1:
            raise TypeError("limit_cl_memory takes one size, such as '64 MiB'")
        return parse_size(values[0], "limit_cl_memory")
    except (TypeError, ValueError) as error:
        message = str(error)
    pytest.fail(message, pytrace=False)


def _allocations(tracker: Tracker) -> list[tuple[str, int]]:
    return [
        (_first_line(site), history.made_bytes)
        for (kind, site), history in tracker.histories.items()
        if kind.is_memory and history.made_bytes
    ]


@lru_cache(maxsize=1024)
def _first_line(site: RawSite | None) -> str:
    return next(iter(site_lines(SiteReader()[site])), "an unknown place")


def _over_limit(tracker: Tracker, used: int, limit: int) -> str:
    from ..reports import text

    head = f"Device memory grew by {format_size(used)}, over the limit of {format_size(limit)}:"
    groups = [group for group in groups_at_peak(tracker) if group.kind != "event"]
    return text.plain([text.line(head), *text.groups(groups, text.MOST)])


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
