"""The hazard checks' section of a summary. `membrane run` loads this before pyopencl."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve, field, frozen

from ..findings.coverage import Coverage
from ..findings.finding import Finding
from ..findings.summary import Section


@frozen(kw_only=True)
class HazardSection(Section):
    coverage: Coverage = field(factory=Coverage)

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.is_error)

    @property
    def notes(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if not each.is_error)

    def fails(self, is_strict: bool) -> bool:
        return bool(self.findings if is_strict else self.errors)

    def join(self, children: Mapping[str, HazardSection]) -> HazardSection:
        coverage = Coverage.total(each.coverage for each in (self, *children.values()))
        return evolve(Section.join(self, children), coverage=coverage)
