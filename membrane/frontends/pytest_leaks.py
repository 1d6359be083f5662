"""Check each test for leaks, and against its limit on memory."""

from __future__ import annotations

import inspect
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

from ..findings import suppression
from ..findings.finding import Finding, SiteReader
from ..findings.phrases import site_lines
from ..leakcheck import gated
from ..leakcheck.gated import GatedMemory
from ..leakcheck.leftovers import Interval, SuiteLeftovers, collect
from ..leakcheck.section import OTHER
from ..leakcheck.tracker import Tracker
from ..leakcheck.verdict import groups_in
from ..registry import accounting, allocations, records
from ..registry.formatting import format_size, parse_size
from ..registry.journal import clock
from ..registry.sites import RawSite
from .pytest_summary import Summary, fail


class _Fixture(NamedTuple):
    value: object
    ticks: range  # of its set-up


class _Case:
    """A test whose verdict has yet to be given."""

    def __init__(self, item: pytest.Item, interval: Interval, memory: GatedMemory) -> None:
        self.item, self.interval, self.memory = item, interval, memory
        self.found: tuple[Finding, ...] = ()  # at the latest look
        self.reports: list[pytest.TestReport] | None = None  # its own, if they are held back
        self.awaited: set[object] = set()  # the fixtures whose teardown may yet free its objects
        self.may_be_freed = False  # it had objects left when one of those teardowns began
        self.failure = ""


class LeakCheck:
    """A test is judged after its teardown, since what that frees is no leak.

    If it has leaked while a fixture of a wider scope has a teardown to come, it is judged again
    after that. Its reports are held back until then, so that a leak fails the test itself.
    """

    def __init__(self, mode: str, summary: Summary) -> None:
        self._mode, self._summary, self._suite = mode, summary, SuiteLeftovers()
        self._fixtures: dict[Any, _Fixture] = {}  # by definition
        self._running: Interval | None = None
        self._ticks = range(0)  # of the latest test function
        self._case: _Case | None = None
        self._instance: object = None  # of the test's class
        self._undecided: list[_Case] = []
        self._held_back: list[_Case] = []
        self._runs_protocol = False

    def pytest_collection_finish(self) -> None:
        if records.live_records():
            collect()

    def _is_checked(self, item: pytest.Item) -> bool:
        for mark in item.iter_markers():  # the nearest first
            if mark.name in ("no_cl_leaks", "allow_cl_leaks"):
                return mark.name == "no_cl_leaks"
        return self._mode != "marks"

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object]
    ) -> Generator[None, object, object]:
        start = next(clock)
        value = yield
        fixture = self._fixtures[fixturedef] = _Fixture(value, range(start, next(clock)))
        if self._running is not None:  # asked for from inside the test
            self._running.exempt.append(fixture.ticks)
        if fixturedef.scope != "function":
            self._suite.lengths.is_stale = True
            fixturedef.addfinalizer(partial(self._before_teardown, fixturedef))
        return value

    def _before_teardown(self, fixturedef: object) -> None:
        """What a later test has freed was a leak all the same."""
        for case in self._undecided:
            case.may_be_freed |= fixturedef in case.awaited and bool(case.interval.left())

    def pytest_fixture_post_finalizer(self, fixturedef: object) -> None:
        fixture = self._fixtures.pop(fixturedef, None)
        if fixture is not None:
            self._suite.note_passing(fixture.ticks)
        for case in self._undecided:
            case.awaited.discard(fixturedef)

    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """pytest itself reports a test before its teardown."""
        if self._mode == "warn" or not (self._is_checked(item) or self._held_back):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self._runs_protocol = True
        try:
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        finally:
            self._runs_protocol = False
        own = next((c for c in self._held_back if c.item is item and not c.reports), None)
        if own is not None:
            own.reports = reports
        for case in [case for case in self._held_back if case not in self._undecided]:
            self._held_back.remove(case)
            _log(case.item, case.reports or [], case.failure)
        if own is None:
            _log(item, reports, "")
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """The run has been cut short, so no teardown has had its say."""
        for case in self._held_back:
            _log(case.item, case.reports or [], case.failure or _message(self._standing(case)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        limit = _limit_of(item)
        if self._is_checked(item):
            self._suite.lengths.update()
        start = next(clock)
        interval = self._running = Interval() if self._is_checked(item) else None
        self._instance = getattr(item, "instance", None)
        tracker = Tracker(lambda: allocations.device.now + allocations.unused())
        baseline = tracker.profile.peak
        tracker.subscribe()
        try:
            yield
        finally:
            accounting.catch_up()
            tracker.unsubscribe()
            self._running, self._ticks = None, range(start, next(clock))
            self._summary.add_allocations(_allocations(tracker))
        if interval is not None:
            interval.close()
            self._case = _Case(item, interval, tracker.gated)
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
        yield
        # pytest lets go of these only after this.
        own = [instance, *(getattr(item, "funcargs", None) or {}).values()]
        ignored = [*own, *(fixture.value for fixture in self._fixtures.values())]
        for each in self._undecided:
            if each.may_be_freed:
                self._look(each, ignored)
        if case is not None:
            self._look(case, ignored)
            case.awaited = set(filter(_has_teardown, self._fixtures)) if case.found else set()
            self._undecided.append(case)
            self._held_back += [case] * self._runs_protocol
        errors = []
        for each in [c for c in self._undecided if not (c.awaited and self._standing(c))]:
            self._undecided.remove(each)
            found, suppressed = suppression.split(each.found, suppression.of_project)
            fails = self._mode != "warn"
            self._summary.add_judged_test()
            self._summary.add_findings(each.item, found, suppressed, fails)
            each.failure = _message(found) if fails else ""
            if each.failure and each not in self._held_back:  # another plugin has reported it
                lead = (
                    f"After the teardown of its fixtures, {each.item.nodeid} is left with leaks. "
                )
                errors.append(lead * (each is not case) + each.failure)
        if errors:
            pytest.fail("\n\n".join(errors), pytrace=False)

    def _look(self, case: _Case, ignored: list[object]) -> None:
        found, objects = self._suite.leaked(case.interval, ignored)
        case.found = found + gated.left_by(case.memory, case.interval.ticks)
        case.interval.narrow(objects)
        case.may_be_freed = bool(case.found) and not found  # any teardown may set the event

    def _standing(self, case: _Case) -> tuple[Finding, ...]:
        return suppression.split(case.found, suppression.of_project)[0]


def _has_teardown(fixturedef: Any) -> bool:
    """Tell whether it has a finalizer but for pytest's own records and this plugin's."""
    for finalizer in fixturedef._finalizers:
        module = getattr(getattr(finalizer, "func", finalizer), "__module__", None)
        is_generator = any(map(inspect.isgenerator, getattr(finalizer, "args", ())))
        if is_generator or module not in (pytest.FixtureDef.__module__, __name__):
            return True
    return False


def _message(found: Sequence[Finding]) -> str:
    if not found:
        return ""
    from ..reports import text

    return text.leaked(found)


def _log(item: pytest.Item, reports: list[pytest.TestReport], failure: str) -> None:
    # A worker of xdist labels each report with the test that it is running, which may be another.
    workers = [each for each in item.config.pluginmanager.get_plugins() if _is_worker(each)]
    with ExitStack() as stack:
        for worker in workers:
            if item.session.items[running := vars(worker)["item_index"]] is not item:
                stack.callback(vars(worker).update, item_index=running)
                vars(worker).update(item_index=item.session.items.index(item))
        for report in reports:
            if report.when == "call" and failure:
                fail(report, failure)
            item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _is_worker(plugin: object) -> bool:
    return {"item_index", "workerid"} <= getattr(plugin, "__dict__", {}).keys()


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
        for (kind, site), history in tracker.histories.copy().items()
        if kind.is_memory and history.made_bytes
    ]


@lru_cache(maxsize=1024)
def _first_line(site: RawSite | None) -> str:
    return next(iter(site_lines(SiteReader()[site])), "an unknown place")


def _over_limit(tracker: Tracker, used: int, limit: int) -> str:
    from ..reports import terminal

    head = f"Device memory grew by {format_size(used)}, over the limit of {format_size(limit)}:"
    at_peak = groups_in(tracker.profile.read().at_peak)
    groups = [group for group in at_peak if group.kind not in ("event", OTHER)]
    return terminal.plain([terminal.line(head), *terminal.groups(groups, terminal.MOST)])
