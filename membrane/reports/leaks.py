"""The findings so far, for a program that asks for them itself."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import overload

from attrs import evolve, field, frozen

from ..diagnostics import allowances, watch
from ..diagnostics.examination import findings_of
from ..diagnostics.leftovers.verdicts import kept_by_ipython
from ..diagnostics.values import Findings, Printer, Site, Suspect, worst_first
from ..registry import cells
from ..registry.debug import HOW_TO_DEBUG
from .snapshots import Snapshot, with_findings


@frozen
class Leak:
    """One finding. `kind`, `count` and `site` are those of its largest group of objects."""

    holder: str
    problem: str
    remedy: str
    bytes: int
    kind: str
    count: int
    site: Site
    pattern: str
    _suspect: Suspect = field(repr=False, eq=False)

    def __str__(self) -> str:
        from . import text

        return text.plain(text.suspect(self._suspect))

    def _repr_pretty_(self, printer: Printer, is_cycle: bool) -> None:
        printer.text(str(self))


def _leak(suspect: Suspect) -> Leak:
    words, group = (suspect.holder, suspect.problem, suspect.remedy), suspect.group
    pattern = allowances.pattern_for(suspect)
    return Leak(*words, suspect.bytes, group.kind, group.count, group.site, pattern, suspect)


class Leaks(Sequence[Leak]):
    """The findings at one moment, largest first. It keeps no OpenCL object alive."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._leaks = findings, tuple(map(_leak, findings.leaks))
        self._snapshot: Snapshot = with_findings(findings)

    @overload
    def __getitem__(self, index: int) -> Leak: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Leak]: ...
    def __getitem__(self, index: int | slice) -> Leak | Sequence[Leak]:
        return self._leaks[index]

    def __len__(self) -> int:
        return len(self._leaks)

    def __eq__(self, other: object) -> bool:
        """It equals a list or a tuple of the same leaks, so that ``leaks() == []`` can be true."""
        if not isinstance(other, Leaks | list | tuple):
            return NotImplemented
        return self._leaks == tuple(other)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page if the name ends in ``.html``, and else a snapshot with the findings."""
        if os.fspath(path).lower().endswith((".html", ".htm")):
            self._snapshot._save_page(path)
        else:
            self._snapshot.save(path)

    def __str__(self) -> str:
        from . import text

        return text.plain(text.run(self._findings, self._snapshot.by_site(), self._snapshot.stats))

    __repr__ = __str__  # so that a failed assertion, or the prompt, shows the report

    def _repr_html_(self) -> str:
        from . import page

        return page.findings(self._findings)


def leaks(*, allow: str | Iterable[str] = ()) -> Leaks:
    """Return what has kept growing since debug mode began, unless a pattern excuses it."""
    allowed = allowances.patterns(allow)
    for current in watch.current[:]:
        current.lookout.look_now()
        program = os.path.basename(sys.argv[0]) if sys.argv else ""
        findings = findings_of(current.history, program, is_over=False)
        if cells.shell() is not None:
            found = (*findings.leaks, *kept_by_ipython(current.history.first_tick))
            findings = evolve(findings, leaks=worst_first(found), program="IPython")
        return Leaks(allowances.apply(evolve(findings, has_ended=False), allowed))
    raise RuntimeError(f"membrane.leaks() has watched nothing: first {HOW_TO_DEBUG}")
