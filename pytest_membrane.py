"""membrane's pytest plugin.

pytest loads this in every run, and importing membrane changes pyopencl, so nothing here imports
either until an option asks for it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from membrane.diagnostics.history import History
    from membrane.diagnostics.leak_check import LeakCheck

_MOST = 10


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("membrane", "lifetimes of OpenCL objects")
    group.addoption(
        "--membrane",
        action="store_true",
        help="run behind membrane in debug mode, and honour no_cl_leaks and limit_cl_memory",
    )
    group.addoption(
        "--membrane-leaks",
        action="store_true",
        help="as --membrane, and check every test for leaks",
    )


def _start_if_asked(options: Any) -> bool:
    if not (options.membrane or options.membrane_leaks):
        return False
    import membrane

    membrane.debug()
    return True


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start_if_asked(early_config.known_args_namespace)  # before a conftest can make a context


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_cl_leaks: with --membrane, fail if OpenCL objects leak")
    config.addinivalue_line(
        "markers", "limit_cl_memory(size): with --membrane, fail if device memory grows by more"
    )
    if _start_if_asked(config.option):
        config.pluginmanager.register(_Checks(config.option.membrane_leaks), "membrane-checks")


def _limit_of(item: pytest.Item) -> int | None:
    from membrane.control.sizes import parse_size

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


class _Checks:
    def __init__(self, check_all: bool) -> None:
        self._check_all = check_all
        self._check: LeakCheck | None = None  # of the running test
        self._fixtures: dict[object, object] = {}
        self._last_fault: object = None
        self._allocated: list[tuple[str, int]] = []
        # Gathered from reports, so that under xdist they reach the controller.
        self._allocators: Counter[str] = Counter()
        self._faults: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: object) -> Generator[None, object, object]:
        from membrane.registry.journal import clock

        start = next(clock)
        value = self._fixtures[fixturedef] = yield
        if self._check is not None:  # asked for from inside the test
            self._check.exempt.append(range(start, next(clock)))
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: object) -> None:
        self._fixtures.pop(fixturedef, None)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        from membrane.diagnostics.history import History
        from membrane.diagnostics.leak_check import LeakCheck
        from membrane.registry import allocations

        __tracebackhide__ = True
        limit = _limit_of(item)
        check = self._check = LeakCheck()
        history = History(lambda: allocations.device.now + allocations.unused())
        baseline = history.levels.peak
        history.start()
        try:
            yield
        finally:
            history.stop()
            self._check = None
            self._allocated = _allocations(history)
        failures = []
        if limit is not None and history.levels.peak - baseline > limit:
            failures.append(_over_limit(history, history.levels.peak - baseline, limit))
        if self._check_all or item.get_closest_marker("no_cl_leaks"):
            failures.append(
                check.failure([*self._fixtures.values(), getattr(item, "instance", None)])
            )
        if any(failures):
            pytest.fail("\n\n".join(filter(None, failures)), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        import membrane
        from membrane.boundary.errors import recent

        report = yield
        log = list(recent)
        seen = next((at + 1 for at, raw in enumerate(log) if raw is self._last_fault), 0)
        # One that failed the test has been shown already.
        shown = report.longreprtext if report.failed else ""
        new = membrane.faults()[seen:] if seen < len(log) else []
        faults = [str(fault) for fault in new if fault.message.partition("\n")[0] not in shown]
        self._last_fault = log[-1] if log else None
        report.membrane = {"allocated": self._allocated, "faults": faults}
        self._allocated = []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        found = getattr(report, "membrane", {})
        for site, size in found.get("allocated", ()):
            self._allocators[site] += size
        self._faults += [f"{report.nodeid}: {fault}" for fault in found.get("faults", ())]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from membrane.registry.formatting import format_size, printable

        lines = ["Top allocators, by bytes allocated:" if self._allocators else "No device memory."]
        for site, size in self._allocators.most_common(_MOST):
            lines.append(f"  {format_size(size):>10}  {site}")
        if len(self._allocators) > _MOST:
            lines.append(f"  and {len(self._allocators) - _MOST} more sites")
        if self._faults:
            lines.append("Faults that were caught or swallowed:")
            lines += [f"  {fault}" for fault in dict.fromkeys(self._faults)]
        terminalreporter.section("membrane")
        for line in lines:
            terminalreporter.line(printable(line))


def _allocations(history: History) -> list[tuple[str, int]]:
    from membrane.diagnostics.values import SiteReader
    from membrane.diagnostics.wording import site_lines

    sites = SiteReader()
    return [
        (next(iter(site_lines(sites[site])), "an unknown place"), tally.made_bytes)
        for (kind, site), tally in history.tallies.items()
        if kind.is_memory and tally.made_bytes
    ]


def _over_limit(history: History, used: int, limit: int) -> str:
    from membrane.diagnostics import text
    from membrane.diagnostics.examination import groups_at_peak
    from membrane.registry.formatting import format_size

    head = f"Device memory grew by {format_size(used)}, over the limit of {format_size(limit)}:"
    groups = [group for group in groups_at_peak(history) if group.kind != "event"]
    return text.plain([text.line(head), *text.groups(groups, _MOST)])
