"""The view of a profile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...profiler.section import ProfileSection
from ...registry.formatting import counted, format_time
from ...sanitizer.section import HazardSection
from .. import profile_tables, wording
from ..formats import Report
from ..profile_tables import ProfileTable, percent
from ..terminal import MOST, Part, finding, line, table
from ..timeline import timeline_data
from .view import Clause, SectionView

_MOST_VERBOSE = 100


class ProfileView(SectionView[ProfileSection]):
    template = "profile.html"

    def clause(self) -> Clause | None:
        section = self.section
        if not section.rows:
            nothing = Clause("unsure", "nothing was profiled: no command was enqueued")
            return None if self.summary.is_cut_off else nothing
        text = f"{format_time(section.seconds)}; {self._busy()}"
        if section.findings:
            text += f"; {counted(len(section.findings), 'way')} to save time"
        is_good = section.is_complete and section.devices and not section.findings
        return Clause("good" if is_good else "unsure", text + self.excused("suggestion"))

    def _busy(self) -> str:
        section = self.section
        if not section.devices:
            return "the device could not be timed" if section.commands else "no command was seen"
        shares = [percent(each.seconds / section.seconds) for each in section.devices]
        least = "" if section.is_complete else "at least "
        if len(shares) == 1:
            return f"the device was busy for {least}{shares[0]} of that"
        listed = f"{', '.join(shares[:-1])} and {shares[-1]}"
        return f"the {len(shares)} devices were busy for {least}{listed} of that"

    def scope(self) -> list[str]:
        section = self.section
        found = [
            f"Not timed: {counted(count, 'command')}, because {reason}."
            for reason, count in section.untimed.items()
        ]
        if section.has_shared_queue:
            found.append("A queue's address was given out. What C code enqueues there is not seen.")
        if self.summary.section(HazardSection) is not None:
            found.append("The program had the hazard checks on, which distort these times.")
        found += [f"The profiler has failed in part: {error}" for error in section.failures]
        return found

    def tables(self, most: int) -> list[ProfileTable]:
        return profile_tables.tables(self.section, most)

    def findings(self, is_full: bool) -> Iterator[Part]:
        for each in self.section.findings:
            yield from (line(), *finding(each))
        for header, lines in self.tables(_MOST_VERBOSE if is_full else MOST):
            rows = (each.cells for each in lines)
            yield from (line(), table(header, rows, right=range(2, len(header))))

    def remarks(self, is_full: bool) -> list[str]:
        section = self.section
        if not section.rows:
            return [] if self.summary.ending else [wording.UNWATCHED_CHILD]
        found = [f"The profiler's own {format_time(section.own_seconds)} is left out."]
        if children := len(self.summary.children):
            found[0] += f" The profile covers {counted(children, 'child process')}."
        if len(section.devices) > 1:
            found.append(f"The devices: {'; '.join(each.name for each in section.devices)}.")
        return found

    def page_data(self, report: Report, most: int) -> Mapping[str, object]:
        return timeline_data(self.section, most)
