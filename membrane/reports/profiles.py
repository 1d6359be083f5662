"""The profile of a block, for a program that asks for it itself."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from attrs import frozen

from ..findings import suppression
from ..findings.finding import Finding, Site
from ..findings.summary import RunSummary
from ..profiler.profiler import Profiler
from ..profiler.rows import OF_HOST, ProfileRow
from ..profiler.section import ProfileSection
from . import formats
from .values import FindingValue

_LONGEST_DRAIN = 10.0  # seconds; a kernel may be waiting for what comes after the block


@frozen
class Advice(FindingValue):
    """One way to save time. `site` is that of its costliest line."""

    rule: str
    problem: str
    remedy: str
    seconds: float
    site: Site


def _advice(found: Finding) -> Advice:
    return Advice(found.rule, found.message, found.remedy, found.seconds, found.site, finding=found)


class Profile:
    """Where the time of a block has gone. It keeps no OpenCL object alive."""

    def __init__(self, figures: Profiler, patterns: list[str]) -> None:
        self._figures: Profiler | ProfileSection = figures
        self._patterns = patterns

    @property
    def _section(self) -> ProfileSection:
        figures = self._figures
        section = figures.section() if isinstance(figures, Profiler) else figures
        return section.suppress(self._patterns)

    @property
    def seconds(self) -> float:
        """The block's time, without the profiler's own."""
        return self._section.seconds

    @property
    def busy_seconds(self) -> float:
        """The time in which a device was running a command."""
        return self._section.busy_seconds

    @property
    def device(self) -> tuple[ProfileRow, ...]:
        """The commands, with the most time on the device first."""
        rows = (row for row in self._section.rows if row.kind not in OF_HOST)
        return tuple(sorted(rows, key=lambda row: -row.device_seconds))

    @property
    def host(self) -> tuple[ProfileRow, ...]:
        """The calls in which the host has waited or built, with the most time first."""
        rows = (row for row in self._section.rows if row.blocks)
        return tuple(sorted(rows, key=lambda row: -row.host_seconds))

    @property
    def advice(self) -> tuple[Advice, ...]:
        return tuple(map(_advice, self._section.findings))

    @property
    def untimed(self) -> Mapping[str, int]:
        """The number of commands that have no time, for each reason."""
        return dict(self._section.untimed)

    def _summary(self) -> RunSummary:
        section = self._section
        return RunSummary(formats.program_name(), section.seconds, (section,))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a page for ``.html``, SARIF for ``.sarif``, and otherwise JSON."""
        formats.save(formats.report_now(self._summary()), path, formats.format_of(path))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline in the Trace Event format, for Perfetto."""
        formats.save(formats.report_now(self._summary()), path, "trace")

    def __repr__(self) -> str:
        from . import terminal, text

        return terminal.plain(text.of_summary(self._summary()))

    def _repr_html_(self) -> str:
        from . import page

        return page.output(self._summary())


@contextmanager
def profile(*, allow: str | Iterable[str] = ()) -> Iterator[Profile]:
    """Time the commands and the waits of a ``with`` block, in all the threads of this process.

    At its end the block waits for its commands, unless it ends with an exception.
    """
    patterns, profiler = suppression.with_project(allow), Profiler()
    result = Profile(profiler, patterns)
    try:
        profiler.subscribe()
        yield result
        profiler.stop(_LONGEST_DRAIN)
    finally:
        profiler.stop(0)
        result._figures = profiler.section()
