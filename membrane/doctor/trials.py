"""Run one form of a sample in this process, and say what was found."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from ..findings.finding import LEAK
from ..replay import oclgrind
from ..sanitizer import reporting
from .samples import SAMPLES, SET_UP, Sample


@cache
def _set_up() -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(SET_UP, names)
    names["kernel"] = cache(names["kernel"])
    return names


@contextmanager
def _oclgrind_if(is_wanted: bool) -> Iterator[None]:
    """Otherwise it could find a mistake that the device under test does not show."""
    before = os.environ.get(oclgrind.VARIABLE, "")
    os.environ[oclgrind.VARIABLE] = before if is_wanted else "none"
    try:
        yield
    finally:
        os.environ[oclgrind.VARIABLE] = before


def run(rule: str, form: str) -> dict[str, Any]:
    """Return the rules that have found something, and the reasons for what was not checked."""
    membrane, sample = import_module("membrane"), SAMPLES[rule]  # by its public names alone
    code = compile(getattr(sample, form), f"<sample of {rule}>", "exec")
    names = dict(_set_up())
    if rule == LEAK:
        membrane.debug()
        exec(code, names)
        found = [LEAK] * len(membrane.leaks())
        membrane.debug(False)
        return {"rules": found, "gaps": []}
    with _oclgrind_if(sample.uses_oclgrind), warnings.catch_warnings():
        # An error ends the sample, so that its launch does not run if that is still to come.
        warnings.simplefilter("error", reporting.HazardWarning)
        checks, period = membrane.check(**_options(sample)), reporting.periods[-1]
        try:
            with checks:
                exec(code, names)
        except Exception:
            if not period.findings.standing():
                raise
    names["queue"].finish()
    coverage = period.coverage()
    return {
        "rules": [each.rule for each in period.findings.standing()],
        "gaps": [*coverage.reasons, *coverage.not_replayed],
    }


def _options(sample: Sample) -> dict[str, object]:
    return {
        "replay": "all" if sample.option == "replay" else "none",
        "nan": sample.option == "nan",
        "compare": "oclgrind" if sample.option == "compare" else None,
    }
