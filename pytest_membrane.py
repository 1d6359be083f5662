"""membrane's pytest plugin.

pytest loads this in every run, and importing membrane changes pyopencl, so nothing here imports
either until an option or a setting asks for it.
"""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress

import pytest

import _membrane_settings
from _membrane_settings import CHECK_FLAGS, SWITCHES, Settings

_MODES = {
    "--membrane": ("marks", "run behind membrane, and honour no_cl_leaks and limit_cl_memory"),
    "--membrane-leaks": ("leaks", "as --membrane, and fail every test that leaks"),
    "--membrane-warn": ("warn", "as --membrane-leaks, but only list the leaks in the summary"),
    "--no-membrane": ("off", "leave membrane off, whatever pyproject.toml says"),
}
_MARKS = (
    "no_cl_leaks: with --membrane, fail if OpenCL objects leak",
    "allow_cl_leaks: do not check this test for leaks",
    "limit_cl_memory(size): with --membrane, fail if device memory grows by more",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("membrane", "lifetimes of OpenCL objects")
    for flag, (_, description) in _MODES.items():
        group.addoption(flag, action="store_true", help=description)
    group.addoption(
        "--membrane-check",
        action="store_true",
        help="as --membrane, and fail every test with a mistake that gives wrong numbers",
    )
    for name, keywords in CHECK_FLAGS.items():
        action = "store_true" if name in SWITCHES else "store"
        group.addoption(f"--membrane-{name}", **{"action": action, **keywords})
    group.addoption(
        "--membrane-sarif",
        metavar="FILE",
        help="also write the findings as SARIF 2.1.0; alone, it implies --membrane-warn",
    )
    group.addoption(
        "--membrane-allow",
        action="append",
        default=[],
        metavar="PATTERN",
        help="excuse the findings whose holder, rule or site matches",
    )


def _settings(config: pytest.Config, options: Namespace) -> Settings:
    here, root = config.invocation_params.dir, config.rootpath
    settings = _membrane_settings.find(here if here.is_relative_to(root) else root, root)
    # Of several flags the later one in the table wins, so that a command can overrule addopts.
    asked = [mode for flag, (mode, _) in _MODES.items() if getattr(options, _name(flag))]
    allow = (*settings.allow, *options.membrane_allow)
    mode = asked[-1] if asked else settings.pytest
    check = options.membrane_check or settings.check or _membrane_settings.is_set("MEMBRANE_CHECK")
    flags = {_name(name): getattr(options, _name(f"membrane-{name}")) for name in CHECK_FLAGS}
    check = (check or _membrane_settings.asks_for_checks(flags)) and not options.no_membrane
    settings = settings._replace(**{key: each for key, each in flags.items() if each is not None})
    if options.membrane_sarif is not None:
        settings = settings._replace(outputs={"sarif": options.membrane_sarif})
        if mode in ("off", "marks") and not (
            check or asked
        ):  # or the file would be a false all-clear
            mode = "warn"
    mode = "marks" if check and mode == "off" else mode
    return settings._replace(pytest=mode, allow=allow, check=check, profile=False)


def _name(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _start(config: pytest.Config, options: Namespace) -> Settings:
    settings = _settings(config, options)
    if settings.pytest != "off":
        import membrane  # noqa: F401 (under `membrane run`, its packages are loaded without it)
        from membrane.frontends import pytest_start

        pytest_start.start(settings)
    return settings


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # Before a conftest can make a context. Only later can an error choose the exit status.
    with suppress(ValueError):
        _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    for mark in _MARKS:
        config.addinivalue_line("markers", mark)
    try:
        settings = _start(config, config.option)
        if settings.pytest != "off":
            _register(config, settings)
    except ValueError as error:
        pytest.exit(f"membrane: {error}", returncode=2)


def _register(config: pytest.Config, settings: Settings) -> None:
    from membrane.frontends import pytest_hazards, pytest_leaks, pytest_stalls, pytest_summary

    register, summary = config.pluginmanager.register, pytest_summary.Summary(config, settings)
    register(summary, "membrane-summary")
    register(pytest_leaks.LeakCheck(settings.pytest, summary), "membrane-leaks")
    register(pytest_stalls.StuckTests(), "membrane-stalls")
    if settings.check:
        register(pytest_hazards.HazardCheck(summary, settings.strict), "membrane-hazards")
