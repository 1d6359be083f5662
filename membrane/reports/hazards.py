"""The hazards so far, for a program that asks for them itself."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import frozen

from ..findings import suppression
from ..findings.finding import Finding, Location, Site
from ..findings.summary import RunSummary
from ..sanitizer import reporting, switch
from ..sanitizer.section import HazardSection
from .formats import program_name, report_now
from .values import FindingValue, FindingValues


@frozen
class Hazard(FindingValue):
    """One error or note of the checks. `site` is that of the command at fault."""

    rule: str
    is_error: bool
    problem: str
    remedy: str
    count: int
    site: Site
    locations: tuple[Location, ...]
    pattern: str


def _hazard(found: Finding) -> Hazard:
    words, places = (found.message, found.remedy), (found.site, found.locations)
    pattern = suppression.pattern_for(found)
    return Hazard(found.rule, found.is_error, *words, found.count, *places, pattern, finding=found)


class Hazards(FindingValues[Hazard]):
    """The findings at one moment: the errors, then the notes. It keeps no OpenCL object alive."""

    def __init__(self, section: HazardSection, seconds: float) -> None:
        self._summary = RunSummary(program_name(), seconds, (section,), has_ended=False)
        self._to_save = report_now(self._summary)
        self._values = tuple(map(_hazard, section.errors + section.notes))

    def __str__(self) -> str:
        from . import terminal, text

        return terminal.plain(text.of_summary(self._summary))


def hazards(*, allow: str | Iterable[str] = ()) -> Hazards:
    """Return what the checks have found in this process, unless a pattern excuses it."""
    patterns = suppression.with_project(allow)
    if (section := switch.section()) is None:
        raise RuntimeError(
            "membrane.hazards() has checked nothing: first call membrane.check(), "
            "set MEMBRANE_CHECK=1 or use `membrane run --check`"
        )
    return Hazards(section.suppress(patterns), reporting.of_process.seconds())
