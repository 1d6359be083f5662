"""The self-contained page, and the pieces of HTML that a notebook shows."""

from __future__ import annotations

from collections.abc import Sequence

import jinja2

from ..findings import phrases, suppression
from ..findings.finding import Finding, Group
from ..findings.summary import RunSummary
from ..leakcheck.census import groups_of
from ..registry.formatting import printable
from . import verdict, wording
from .formats import Report
from .memory_chart import chart_data

_LARGEST = 1_900_000  # bytes
_MOST_ROWS = (400, 100, 25, 6, 2)  # of each list, tried in turn until the page is small enough


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("membrane.reports"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    wording=wording, verdict=verdict, phrases=phrases, suppression=suppression
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def table(groups: Sequence[Group], sign: str = "") -> str:
    return _templates.get_template("groups.html").render(groups=groups, sign=sign)


def output(summary: RunSummary) -> str:
    """Return the verdict and its findings, for a notebook."""
    return _templates.get_template("output.html").render(summary=summary, most=25)


def titled(title: str, found: Sequence[Finding]) -> str:
    template = _templates.get_template("output.html")
    return template.render(summary=None, title=title, found=found, most=25)


def render(report: Report) -> bytes:
    template, alive = _templates.get_template("report.html"), groups_of(report.objects)
    for most in _MOST_ROWS:
        data = chart_data(None, alive, most) if report.summary is None else None
        text = template.render(report=report, alive=alive, data=data, most=most)
        if len(page := text.encode()) <= _LARGEST:
            break
    return page
