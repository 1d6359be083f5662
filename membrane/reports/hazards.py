"""Hazards in words, for warnings, the terminal and the page."""

from __future__ import annotations

from collections.abc import Iterator

from ..diagnostics.allowances import pattern_for_hazard
from ..diagnostics.values import Checked, Hazard, counted
from ..registry.formatting import printable
from . import wording

NOTES = "Notes, on what may be deliberate"


def times(hazard: Hazard) -> str:
    return f" [{hazard.count:,} times]" if hazard.count > 1 else ""


def headline(hazard: Hazard) -> str:
    return f"{hazard.rule}: {hazard.text}{times(hazard)}"


def places(hazard: Hazard) -> Iterator[str]:
    for place in hazard.places:
        lead = f"{place.role}, on {place.queue}," if place.queue else place.role
        yield f"{lead} at {next(iter(wording.site_lines(place.site[:1])), 'an unknown place')}"
        yield from (f"  inside {text}" for text in wording.library_lines(place.site))
        yield from (f"  called from {text}" for text in wording.site_lines(place.site[1:]))
    if hazard.processes:
        yield f"in {wording.processes(hazard.processes)}"


def excuse(hazard: Hazard) -> str:
    return f'If this is intended, allow "{pattern_for_hazard(hazard)}"'


def message(hazard: Hazard) -> str:
    lines = [headline(hazard), *places(hazard), hazard.remedy, excuse(hazard)]
    return "\n   ".join(map(printable, lines))


def verdict(checked: Checked) -> str:
    counts = len(checked.errors), len(checked.notes), len(checked.excused)
    return verdict_of(checked.commands, checked.unwatched, *counts)


def verdict_of(commands: int, unwatched: int, errors: int, notes: int, excused: int = 0) -> str:
    """A clean run names no rule."""
    if errors:
        text = f"{counted(errors, 'hazard')} found" + f", and {counted(notes, 'note')}" * bool(
            notes
        )
    elif notes:
        text = f"no hazard is certain, but see {counted(notes, 'note')}"
    elif commands:
        text = "no hazards found"
    else:
        text = "nothing was checked for hazards: no command was enqueued"
    if excused:
        text += f"; {excused} excused"
    if unwatched:
        text += f"; {counted(unwatched, 'command')} could be checked only in part"
    return text + "."


def tone(checked: Checked) -> wording.Tone:
    is_unsure = checked.notes or checked.unwatched or not checked.commands
    return "bad" if checked.errors else "unsure" if is_unsure else "good"
