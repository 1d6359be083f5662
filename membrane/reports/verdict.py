"""The verdict on a run, for the command, pytest and notebooks alike, and the table of views."""

from __future__ import annotations

from typing import Any

from ..findings import phrases
from ..findings.stalls import Stall
from ..findings.summary import RunSummary, Section
from ..leakcheck.section import LeakSection
from ..profiler.section import ProfileSection
from ..registry.formatting import counted
from ..sanitizer.section import HazardSection
from .views.hazards import HazardView
from .views.leaks import LeakView
from .views.profile import ProfileView
from .views.view import Clause, SectionView

# Among equally bad news, this is the order.
VIEWS: dict[type[Section], type[SectionView[Any]]] = {
    HazardSection: HazardView,
    LeakSection: LeakView,
    ProfileSection: ProfileView,
}

_DEATHS = {"crash": "the program crashed", "unknown": "the program crashed or was killed"}


def _rank(clause: Clause | None) -> tuple[bool, bool]:
    if clause is None:
        return True, True
    return clause.tone != "bad", clause.tone == "good" or clause.is_minor


def _stalled(stall: Stall, has_ended: bool) -> str:
    who = stall.process or "the program"
    if not has_ended:
        return f"{who} is waiting for {stall.cause}" if stall.is_awaited else stall.headline
    if stall.is_awaited:
        return f"{who} was stopped while it waited for {stall.cause}"
    return f"{who} was stopped before the end of {stall.cause}"


def views(summary: RunSummary) -> list[SectionView[Any]]:
    """Return one for each section, with the worst news first."""
    sections = ((view, summary.section(cls)) for cls, view in VIEWS.items())
    found = [view(section, summary) for view, section in sections if section is not None]
    return sorted(found, key=lambda view: _rank(view.clause()))


def clauses(summary: RunSummary) -> list[tuple[Clause, SectionView[Any] | None]]:
    """Return the parts of the verdict, worst first. Those on the whole run have no view."""
    found: list[tuple[Clause, SectionView[Any] | None]]
    found = [(clause, view) for view in views(summary) if (clause := view.clause())]
    if summary.has_died:
        found.append((Clause("bad", _DEATHS[summary.ending]), None))
    for stall in summary.stalls[:1]:
        found.append((Clause("bad", _stalled(stall, summary.has_ended)), None))
    if summary.faults:
        found.append((Clause("bad", f"{counted(len(summary.faults), 'fault')} raised"), None))
    return sorted(found, key=lambda each: _rank(each[0]))


def sentence(summary: RunSummary) -> str:
    return "; ".join(clause.text for clause, _ in clauses(summary)) + "."


def tone(summary: RunSummary) -> str:
    return clauses(summary)[0][0].tone


def remarks_on_run(summary: RunSummary) -> list[str]:
    found = []
    if summary.ending == "crash" and summary.section(HazardSection) is None:
        found.append("A kernel is a likely cause. `membrane run --check` can name its launch.")
    if cut_off := [child.name for child in summary.children if not child.has_ended]:
        found.append(
            f"Killed or still running, so judged only in part: {phrases.processes(cut_off)}."
        )
    return found


def remarks(summary: RunSummary, is_full: bool) -> list[str]:
    of_views = (text for view in views(summary) for text in view.remarks(is_full))
    return [*remarks_on_run(summary), *of_views]
