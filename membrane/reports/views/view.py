"""What a report asks of the view of a section."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, Literal, NamedTuple

from ...findings.finding import Finding
from ...findings.summary import RunSummary, S
from ...registry.formatting import counted
from ..formats import Report
from ..terminal import Part


class Clause(NamedTuple):
    """One part of a verdict."""

    tone: Literal["bad", "unsure", "good"]
    text: str
    is_minor: bool = False  # a doubt that is no bad news, and so need not come first


class SectionView(Generic[S]):
    template: str  # which has the macros `findings` and `details`

    def __init__(self, section: S, summary: RunSummary) -> None:
        self.section, self.summary = section, summary
        self.is_alone = len(summary.sections) == 1

    def clause(self) -> Clause | None:
        raise NotImplementedError

    def scope(self) -> list[str]:
        """Return the sentences that say how far the verdict reaches."""
        return []

    def wants_details(self) -> bool:
        """Tell whether the text should be as full as ``--verbose`` makes it."""
        return False

    def findings(self, is_full: bool) -> Iterable[Part]:
        return ()

    def remarks(self, is_full: bool) -> list[str]:
        """Return what the reader should know beside the verdict, in sentences."""
        return []

    def details(self, report: Report) -> Iterable[Part]:
        return ()

    def annotations(self) -> Sequence[Finding]:
        """Return the findings that belong on the lines of a pull request."""
        return self.section.findings

    def page_data(self, report: Report, most: int) -> Mapping[str, object]:
        """Return what its script draws, with about `most` rows in each list."""
        return {}

    def excused(self, subject: str) -> str:
        """Beside another section's clause, this has to name the `subject`."""
        count = len(self.section.suppressed)
        if not count:
            return ""
        if self.is_alone:
            return f"; {count} excused"
        return f"; {counted(count, f'excused {subject}')}"
