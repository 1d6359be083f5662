"""The self-contained page, and the pieces of HTML that a notebook shows."""

from __future__ import annotations

from collections.abc import Sequence

import jinja2

from ..diagnostics.allowances import pattern_for, pattern_for_hazard
from ..diagnostics.values import Findings, Group, Stats, Suspect
from ..registry.formatting import printable
from . import hazards, timelines, wording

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
    wording=wording, hazards=hazards, pattern_for=pattern_for, pattern_for_hazard=pattern_for_hazard
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def table(groups: Sequence[Group], sign: str = "") -> str:
    return _templates.get_template("groups.html").render(groups=groups, sign=sign)


def findings(found: Findings) -> str:
    return _templates.get_template("output.html").render(findings=found, most=25)


def suspects(title: str, found: Sequence[Suspect]) -> str:
    template = _templates.get_template("output.html")
    return template.render(findings=None, title=title, found=found, most=25)


def report(found: Findings | None, alive: Sequence[Group], stats: Stats) -> bytes:
    """Without findings it is the page of a plain snapshot."""
    template = _templates.get_template("report.html")
    for most in _MOST_ROWS:
        data = timelines.for_page(found, alive, most)
        text = template.render(findings=found, alive=alive, stats=stats, data=data, most=most)
        if len(page := text.encode()) <= _LARGEST:
            break
    return page
