"""The view of the hazard checks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from ...findings.coverage import Coverage
from ...registry.formatting import counted
from ...sanitizer.section import HazardSection
from ..terminal import Part, finding, line
from .view import Clause, SectionView

_MOST = 50


class HazardView(SectionView[HazardSection]):
    template = "hazards.html"
    notes_title = "Notes, on what may be deliberate"

    def clause(self) -> Clause:
        section, coverage = self.section, self.section.coverage
        text = self._outcome() + self.excused("hazard")
        if coverage.unprobed:
            text += f"; {counted(coverage.unprobed, 'command')} could be checked only in part"
        if skipped := sum(coverage.not_replayed.values()):
            text += f"; {counted(skipped, 'launch')} could not be replayed in full"
        has_gaps = coverage.unprobed or skipped or coverage.lacks_replay or not coverage.commands
        is_unsure = section.notes or has_gaps or self.summary.is_cut_off
        return Clause("bad" if section.errors else "unsure" if is_unsure else "good", text)

    def _outcome(self) -> str:
        coverage, notes = self.section.coverage, len(self.section.notes)
        if errors := len(self.section.errors):
            text = f"{counted(errors, 'hazard')} found"
            return f"{text}, and {counted(notes, 'note')}" if notes else text
        if notes:
            return f"no hazard is certain, but see {counted(notes, 'note')}"
        if self.summary.is_cut_off:
            return "the checks had found nothing before that"
        if coverage.lacks_replay:
            which = "none of your kernels" if coverage.replayed else "no kernel"
            return f"{which} was replayed; no hazards found on the host"
        if coverage.commands:
            return "no hazards found"
        return "nothing was checked for hazards: no command was enqueued"

    def scope(self) -> list[str]:
        return gaps(self.section.coverage)

    def findings(self, is_full: bool) -> Iterator[Part]:
        for title, some in ("", self.section.errors), (self.notes_title, self.section.notes):
            if title and some:
                yield from (line(), line(f"{title}:", "bold"))
            for each in some[:_MOST]:
                yield from (line(), *finding(each))
            if rest := some[_MOST:]:
                yield from (line(), line(f"... and {len(rest)} more."))


def _because(reasons: Mapping[str, int]) -> str:
    ranked = sorted(reasons.items(), key=lambda each: -each[1])
    return "; ".join(f"{count:,} because {reason}" for reason, count in ranked)


def _kernels_left_out(coverage: Coverage) -> Iterator[str]:
    for extent, title in ("none", "Not replayed"), ("part", "Replayed only in part"):
        by_reason: dict[str, Counter[str]] = {}
        for each in coverage.kernels:
            if each.extent == extent:
                by_reason.setdefault(each.reason, Counter())[each.kernel] += each.launches
        clauses = []
        for reason, kernels in by_reason.items():
            names = ", ".join(
                f"{name!r} ({counted(count, 'launch')})" for name, count in kernels.items()
            )
            clauses.append(f"kernel{'s' * (len(kernels) > 1)} {names}, because {reason}")
        if clauses:
            yield f"{title}: {'; '.join(clauses)}."


def gaps(coverage: Coverage) -> list[str]:
    """Return what the verdict does not cover, in two lines at most."""
    parts = [f"Checked only in part: {_because(coverage.reasons)}."] if coverage.reasons else []
    if coverage.launches:
        parts.append(f"Replayed {coverage.replayed:,} of {counted(coverage.launches, 'launch')}.")
        if coverage.kernels:
            parts += _kernels_left_out(coverage)
        elif coverage.not_replayed:
            parts.append(f"Not replayed in full: {_because(coverage.not_replayed)}.")
    found = [" ".join(parts)] if parts else []
    if coverage.without_oclgrind:
        found.append(
            "Oclgrind was not found. It would also check barriers, declared arrays and more races: "
            "install it, as with `apt install oclgrind`, or set MEMBRANE_OCLGRIND."
        )
    return found
