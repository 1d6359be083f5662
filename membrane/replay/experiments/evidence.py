"""What Oclgrind has logged of a launch, sorted by how far it holds for the real one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...findings.finding import Location
from ..capture import HEADER_NUMBER, Argument, Capture
from ..oclgrind import Complaint, Instruction
from ..trial import Trial
from . import order

INVALID = re.compile(r"Invalid (read|write) of size (\d+) at (\w+) memory address (0x\w+)")
_BUFFER_BITS = 48  # of an address; the rest is the number of its buffer


def offset_in_buffer(address: int) -> int:
    """Return an address's offset from the nearest start of a buffer. Before that it is negative."""
    half = 1 << _BUFFER_BITS - 1
    return (address + half) % (2 * half) - half


class Log(NamedTuple):
    complaints: list[Complaint]
    capture: Capture  # as Oclgrind got it
    addresses: dict[int, int]  # by segment
    is_cut: bool  # Oclgrind did not reach the end of the run

    def place(self, space: str, address: str) -> tuple[int, int] | None:
        """Return the segment that an address is nearest to, and its offset from that."""
        if space not in ("global", "constant"):
            return None
        for segment, start in self.addresses.items():
            if abs(offset := int(address, 16) - start) < 1 << _BUFFER_BITS - 1:
                return segment, offset
        return None


def position_of(instruction: Instruction) -> tuple[int | None, int] | None:
    """Return its header's index and its line, unless it is in neither the source nor a header."""
    header = re.search(HEADER_NUMBER, instruction.file)
    if not instruction.line or not (header or instruction.file == "input.cl"):
        return None
    return int(header[1]) if header else None, instruction.line


class Evidence:
    def __init__(self, trial: Trial, logs: Sequence[Log]) -> None:
        self.trial, self.capture, self.logs = trial, trial.capture, logs
        self.proved: list[tuple[Complaint, Log]] = []
        # These came after a read beyond the part of a segment that Oclgrind was given, and so may
        # be due to data that the real launch does not have.
        self.doubtful: list[tuple[Complaint, Log]] = []
        self.has_read_beyond = False
        for log in logs:
            pairs = zip(log.capture.segments, self.capture.segments, strict=True)
            is_doubtful = any(given.image != real.image for given, real in pairs)
            for each in log.complaints:
                if kind := self._beyond_start(each, log):
                    is_doubtful |= kind == "read"
                    self.has_read_beyond = True
                else:
                    (self.doubtful if is_doubtful else self.proved).append((each, log))

    def _beyond_start(self, complaint: Complaint, log: Log) -> str:
        """Return "read" or "write" for an access that only the shortened copy makes invalid."""
        match = INVALID.match(complaint.title)
        if match is None or (place := log.place(match[3], match[4])) is None:
            return ""
        segment, offset = place
        return (
            match[1] if 0 <= offset <= self.capture.segments[segment].size - int(match[2]) else ""
        )

    def lines(self, complaint: Complaint, *roles: str) -> list[Location]:
        return [
            self.trial.lines.location(role, *place, each.column)
            for role, each in zip(roles, complaint.instructions, strict=False)
            if (place := position_of(each))
        ]

    def report(
        self,
        rule: str,
        message: str,
        remedy: str,
        lines: Sequence[Location],
        argument: Argument | None = None,
        is_proved: bool = True,
        is_fatal: bool = False,
    ) -> None:
        if not (self.capture.source.builder == "user" or self.trial.has_crashed):
            is_proved, remedy = False, f"{remedy} {order.OF_LIBRARY}"
        self.trial.report(rule, is_proved, message, remedy, argument, lines, is_fatal)
