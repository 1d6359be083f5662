"""A command that the program has long been waiting for. It is no finding: it may be correct."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from attrs import frozen

from . import phrases
from .finding import Location

State = Literal["running", "unfinished", "checked", "user event"]

_STATES = {
    "running": "has been running for {}",
    "unfinished": "has not finished after {}",
    "checked": "has been under the checks for {}",
    "user event": "has waited {} for a user event that is not set",
}


@frozen
class Stall:
    subject: str  # such as "kernel 'step'"
    state: State
    seconds: float
    locations: tuple[Location, ...]  # its own, those of what is behind it, and the host's
    is_awaited: bool  # a thread is waiting for it
    process: str = ""  # empty for the main one

    @property
    def headline(self) -> str:
        where = f", in {self.process}" if self.process else ""
        return f"{self.subject} {_STATES[self.state].format(f'{self.seconds:,.0f} s')}{where}"

    @property
    def cause(self) -> str:
        return "a user event" if self.state == "user event" else self.subject

    def details(self) -> Iterator[str]:
        for location in self.locations:
            yield from phrases.location_lines(location) if location.site else [location.role]
