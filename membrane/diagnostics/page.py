"""The self-contained HTML report, and tables for Jupyter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jinja2

from ..registry.formatting import format_size, printable
from . import wording
from .values import Findings, Group, Stats

_WIDTH, _HEIGHT = 1000, 260
_COLOURS = ("#3b6fb6", "#e08a1e", "#2a9d8f", "#c8553d", "#8e6bbf", "#7a9a3a", "#c06c9b", "#8d99a6")


def _as_text(value: Any) -> Any:
    return printable(value) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("membrane.diagnostics"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["wording"] = wording


def table(groups: Sequence[Group], sign: str = "") -> str:
    return _templates.get_template("groups.html").render(groups=groups, sign=sign)


def report(findings: Findings, alive: Sequence[Group], stats: Stats) -> bytes:
    template = _templates.get_template("report.html")
    return template.render(
        findings=findings, alive=alive, stats=stats, chart=_chart(findings)
    ).encode()


def _chart(findings: Findings) -> dict[str, Any] | None:
    """Lay out the stacked areas, largest at the bottom."""
    if not findings.series:
        return None
    highest = max(map(sum, zip(*(series.bytes for series in findings.series), strict=True)))
    step = 1
    while 5 * step < max(highest, findings.peak_bytes):
        step *= 2
    top = step * (max(highest, findings.peak_bytes) // step + 1)
    duration = max(findings.times[-1], 1e-6)
    decade = 10.0 ** math.floor(math.log10(duration / 8))
    tick = next(n * decade for n in (1, 2, 5, 10) if 8 * n * decade >= duration * 0.99)

    def x(seconds: float) -> float:
        return round(_WIDTH * seconds / duration, 1)

    def y(size: int) -> float:
        return round(_HEIGHT * (1 - size / top), 1)

    layers, floor = [], [0] * len(findings.times)
    for series, colour in zip(findings.series, _COLOURS, strict=False):
        ceiling = [below + size for below, size in zip(floor, series.bytes, strict=True)]
        upper = list(zip(findings.times, ceiling, strict=True))
        lower = list(zip(findings.times, floor, strict=True))
        points = " ".join(f"{x(at)},{y(size)}" for at, size in upper + lower[::-1])
        name = series.name
        if series.site:
            name = f"{name.replace('_', ' ')}, {wording.site_lines(series.site)[0]}"
            name += "".join(f" \N{LEFTWARDS ARROW} {frame}" for frame in series.site[1:])
        layers.append({"points": points, "colour": colour, "name": name})
        floor = ceiling
    return {
        "width": _WIDTH,
        "height": _HEIGHT,
        "layers": layers,
        "levels": [(y(size), format_size(size)) for size in range(0, top + 1, step)],
        "times": [(x(n * tick), f"{n * tick:g} s") for n in range(int(duration / tick) + 1)],
        "peak": (x(findings.peak_seconds), y(findings.peak_bytes)),
    }
