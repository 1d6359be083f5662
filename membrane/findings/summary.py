"""What was concluded from watching a run, and how the runs of several processes are joined.

A summary has one section for each feature that was on. The feature's package defines it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

from attrs import evolve, frozen

from . import suppression
from .finding import Finding, Site
from .sets import MAIN_PROCESS, merge
from .stalls import Stall

S = TypeVar("S", bound="Section")

# By an exception that was not caught, by a crash, or at once for a cause that is not known.
Ending = Literal["", "error", "crash", "unknown"]


@frozen
class Fault:
    """An error that membrane raised, whether or not anyone caught it."""

    error: str
    message: str
    site: Site
    time: float

    def __str__(self) -> str:
        where = f" (at {self.site[0]})" if self.site else ""
        return f"{self.error}: {self.message.partition(chr(10))[0]}{where}"


@frozen
class Child:
    """A child process that used OpenCL."""

    name: str
    has_ended: bool  # if not, its sections are as it last saved them


@frozen(kw_only=True)
class Section:
    """What one feature has found. A subclass adds its figures."""

    findings: tuple[Finding, ...] = ()
    suppressed: tuple[Finding, ...] = ()

    def suppress(self: S, patterns: Sequence[str]) -> S:
        standing, suppressed = suppression.split(self.findings, patterns)
        return evolve(self, findings=standing, suppressed=self.suppressed + suppressed)

    def join(self: S, children: Mapping[str, S]) -> S:
        """Add the sections of child processes, which are given by name."""
        everyone = {MAIN_PROCESS: self, **children}
        return evolve(
            self,
            findings=merge({name: each.findings for name, each in everyone.items()}),
            suppressed=merge({name: each.suppressed for name, each in everyone.items()}),
        )


@frozen
class RunSummary:
    program: str = ""
    seconds: float = 0.0
    sections: tuple[Section, ...] = ()
    faults: tuple[Fault, ...] = ()
    children: tuple[Child, ...] = ()
    has_ended: bool = True  # if not, the program went on afterwards
    project: str = ""  # its root folder, if that is known
    ending: Ending = ""  # if it was a bad one
    stalls: tuple[Stall, ...] = ()  # at a signal

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for section in self.sections for finding in section.findings)

    @property
    def has_died(self) -> bool:
        """Tell whether it has only what the program had saved before a sudden end."""
        return self.ending in ("crash", "unknown")

    @property
    def is_cut_off(self) -> bool:
        """Tell whether it has died, or was stopped while it waited for a command."""
        return self.has_died or (self.has_ended and bool(self.stalls))

    def section(self, cls: type[S]) -> S | None:
        """Return None if that feature was off."""
        return next((each for each in self.sections if isinstance(each, cls)), None)

    def with_sections(self, *sections: Section | None) -> RunSummary:
        """Each takes the place of the one of its class. None is left out."""
        by_class = {type(each): each for each in (*self.sections, *sections) if each is not None}
        return evolve(self, sections=tuple(by_class.values()))

    def suppress(self, patterns: Sequence[str]) -> RunSummary:
        return evolve(self, sections=tuple(each.suppress(patterns) for each in self.sections))

    def join(self, children: Sequence[RunSummary], patterns: Sequence[str]) -> RunSummary:
        """Add the summaries of child processes, each of which lists itself as its only child.

        The patterns apply in each process, and again to what only the whole run shows.
        """
        own = self.suppress(patterns)
        by_name: dict[str, RunSummary] = {}
        for run in children:
            name = run.children[0].name
            name += f" #{len(by_name) + 1}" if name in by_name else ""  # a pid can be used again
            by_name[name] = run.suppress(patterns)
        for cls in dict.fromkeys(type(each) for run in children for each in run.sections):
            theirs = {name: each for name, run in by_name.items() if (each := run.section(cls))}
            own = own.with_sections((own.section(cls) or cls()).join(theirs))
        stalls = [
            evolve(each, process=name) for name, run in by_name.items() for each in run.stalls
        ]
        return evolve(
            own.suppress(patterns),
            seconds=max(run.seconds for run in (self, *children)),
            stalls=(*self.stalls, *stalls),
            faults=tuple(fault for run in (self, *children) for fault in run.faults),
            children=tuple(evolve(run.children[0], name=name) for name, run in by_name.items()),
        )
