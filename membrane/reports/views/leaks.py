"""The view of the leak check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap

from ...findings import phrases
from ...findings.finding import Finding
from ...leakcheck.census import groups_of
from ...leakcheck.section import LeakSection, Rebuild, WorkSeen
from ...registry.formatting import counted, format_size
from .. import wording
from ..formats import Report
from ..memory_chart import chart_data
from ..terminal import Part, groups, line, numbered
from .view import Clause, SectionView


class LeakView(SectionView[LeakSection]):
    template = "leaks.html"

    def clause(self) -> Clause | None:
        section, excused = self.section, self.excused("leak")
        if section.leaks:
            text = f"{counted(len(section.leaks), 'leak')} found"
            total = sum(each.retained.bytes for each in section.leaks)
            if total and section.tests is None:  # each test would have a size of its own
                text += f", {format_size(total)}"
            return Clause("bad", text + excused)
        doubt = self._doubt()
        if self.summary.has_died or (
            self.summary.is_cut_off and doubt and not self.wants_details()
        ):
            return None
        if doubt:
            # Most checked programs are too short for a verdict on leaks, and that is no bad news.
            return Clause("unsure", doubt + excused, is_minor=not self.wants_details())
        where = "" if section.tests is None else f" in {counted(section.tests, 'test')}"
        return Clause("good", f"no leaks found{where}{excused}")

    def _doubt(self) -> str:
        """Return why no all-clear can be given, though no leak was found."""
        section = self.section
        if section.tests is not None:
            return "" if section.tests else "no test was checked for leaks"
        if grown := section.unexplained_bytes:
            return f"memory grew by {format_size(grown)} that OpenCL objects do not explain"
        if section.unused:
            unused = format_size(sum(each.retained.bytes for each in section.unused))
            return f"nothing keeps growing, but {unused} piled up early and was never used again"
        if section.undecided or section.seen is not WorkSeen.ENOUGH:
            if self.summary.ending:
                return "the program ended with an error"
            if section.seen is WorkSeen.NOTHING:
                return "nothing was watched: no OpenCL object was made"
            return "the run was too short to judge leaks"
        if cut_off := sum(not child.has_ended for child in self.summary.children):
            return f"no leaks so far, but {cut_off} of the child processes gave no final report"
        return ""

    def wants_details(self) -> bool:
        return bool(self.section.leaks or self.section.unused or self.section.unexplained_bytes)

    def lesser_findings(self) -> list[tuple[str, Sequence[Finding]]]:
        undecided = () if self.summary.ending else self.section.undecided
        titled = {
            "No longer growing, but still held": self.section.unused,
            "Still growing, but more steps are needed to tell": undecided,
            "No leak, but left to the cycle collector": self.section.collected,
        }
        return [(title, found) for title, found in titled.items() if found]

    def findings(self, is_full: bool) -> Iterator[Part]:
        yield from numbered(self.section.leaks)
        for title, found in self.lesser_findings() if is_full else ():
            yield from (line(), line(f"{title}:", "bold"), *numbered(found))

    def annotations(self) -> Sequence[Finding]:
        return self.section.leaks + self.section.unused

    def remarks(self, is_full: bool) -> list[str]:
        section = self.section
        found = [] if is_full else [*starmap(_in_brief, self.lesser_findings())]
        is_in_doubt = not (self.summary.ending or self.summary.stalls or section.leaks)
        if is_in_doubt and section.seen is WorkSeen.NOTHING:
            found.append(wording.UNWATCHED_CHILD)
        elif is_in_doubt and section.seen is WorkSeen.TOO_LITTLE and self.is_alone:
            found.append("No line was repeated often enough to show growth. Run more steps.")
        if section.suppressed:
            found.append(
                "Excused by allow patterns: {}, {}.".format(*wording.extent(section.suppressed))
            )
        grown = [("The process", section.memory.unexplained_bytes)]
        grown += [(child.name, child.unexplained_bytes) for child in section.of_children]
        for name, size in sorted(grown, key=lambda each: -each[1])[:4]:
            if size:
                found.append(
                    f"{name} grew by {format_size(size)} more than OpenCL objects explain. "
                    "A host profiler, such as memray or tracemalloc, can say where."
                )
        found += map(_rebuilt, section.rebuilds[:4])
        if len(section.rebuilds) > 4:
            found.append(f"The same goes for {counted(len(section.rebuilds) - 4, 'more site')}.")
        if count := len(section.of_children):
            most = format_size(max(child.peak_bytes for child in section.of_children))
            found.append(
                f"{counted(count, 'child process')} used OpenCL, with a peak of up to {most}."
            )
        return found

    def details(self, report: Report) -> Iterator[Part]:
        memory, kinds = self.section.memory, report.stats.kinds.values()
        if self.summary.has_died or not any(kind.peak_count for kind in kinds):
            return
        at_end = memory.at_end or groups_of(report.objects)
        holding = [group for group in at_end if group.bytes or group.labels]
        if memory.peak_bytes:
            yield line(f"At the peak: {format_size(memory.peak_bytes)}.")
            if [(g.site, g.bytes) for g in memory.at_peak] != [(g.site, g.bytes) for g in holding]:
                yield from groups(memory.at_peak, 4, brief=True)
        yield line(wording.alive(report))
        yield from groups(holding, 4, brief=True)

    def page_data(self, report: Report, most: int) -> Mapping[str, object]:
        return chart_data(self.section, groups_of(report.objects), most)


def _in_brief(title: str, found: Sequence[Finding]) -> str:
    """Put some lesser findings in one line."""
    first = found[0]
    where = "".join(f", made at {frame}" for frame in first.site[:1])
    more = f", and {len(found) - 1} more" * (len(found) > 1)
    return f"{title}: {phrases.subject(first)}{where}, held by {first.retained.holders[0]}{more}."


def _rebuilt(rebuild: Rebuild) -> str:
    where = "".join(f" at {frame}{phrases.inside(frame)}" for frame in rebuild.site[:1])
    how = f"A program was built {rebuild.count:,} times from the same source"
    if rebuild.count == 1:
        how = "A program was built once more from the same source"
    elif rebuild.sources > 1:
        how = f"Programs were built {rebuild.count:,} times from the same {rebuild.sources} sources"
    where += f", for the kernel {rebuild.kernel!r}" * bool(rebuild.kernel)
    where += " and others" * bool(rebuild.kernel and rebuild.sources > 1)
    return f"{how}{where}, which took {rebuild.seconds:.2f} s. Build once, and keep the result."
