"""What the public values for leaks and for hazards share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypeVar, overload

from attrs import field, frozen

from ..findings import phrases
from ..findings.finding import Finding
from ..findings.summary import RunSummary
from ..leakcheck.census import Printer
from . import formats
from .formats import Report

T = TypeVar("T")


@frozen
class FindingValue:
    _finding: Finding = field(repr=False, eq=False, kw_only=True)

    def __str__(self) -> str:
        return phrases.in_full(self._finding)

    def _repr_pretty_(self, printer: Printer, is_cycle: bool) -> None:
        printer.text(str(self))


class FindingValues(Sequence[T]):
    """A subclass prints as its report."""

    _values: tuple[T, ...]
    _summary: RunSummary  # of those values
    _to_save: Report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a page for ``.html``, SARIF for ``.sarif``, and otherwise a JSON snapshot."""
        formats.save(self._to_save, path, formats.format_of(path))

    def _repr_html_(self) -> str:
        from . import page

        return page.output(self._summary)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return self._values[index]

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        """Equal a list or a tuple of the same values, so that ``leaks() == []`` can be true."""
        if not isinstance(other, FindingValues | list | tuple):
            return NotImplemented
        return self._values == tuple(other)

    def __repr__(self) -> str:
        return str(self)  # so that a failed assertion, or the prompt, shows the report
