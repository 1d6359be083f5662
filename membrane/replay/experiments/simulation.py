"""The same launch on Oclgrind shows invalid accesses, races and barriers that diverge."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from attrs import evolve

from ...findings.finding import Location
from .. import oclgrind
from ..capture import HEADER_NUMBER, Argument, Edge
from ..messages import NotReplayedError, Skip, WorkerLostError
from ..oclgrind import Complaint
from ..trial import LONGEST_BUILD, Trial
from ..workers import Worker
from . import access, bounds

RACE, BARRIER = "kernel-race", "barrier"

LARGEST = 4 << 20  # bytes. Oclgrind needs about a hundred times as many to look for races
LONGEST_RUN = 5.0  # seconds
_MOST_ITEMS = 4096  # of a larger grid, only the first work-group and the last are run
_BUFFER_BITS = 48  # of an address; the rest is the number of its buffer

_INVALID = re.compile(r"Invalid (read|write) of size (\d+) at (\w+) memory address (0x\w+)")
_RACE = re.compile(r"(Read|Write)-write data race at (\w+) memory address (0x\w+)")
_ATOMIC = re.compile(r"call .*atom(ic)?_")


class Simulation:
    """It runs while the other experiments do."""

    def __init__(self, trial: Trial, worker: Worker) -> None:
        self._trial, self._capture, self._worker = trial, trial.capture, worker
        self._addresses: dict[int, int] = {}  # by segment
        self._is_users = trial.capture.source.builder == "user"

    def begin(self) -> None:
        capture = self._capture
        if capture.size > LARGEST:
            raise NotReplayedError(Skip.OCLGRIND_LARGE)
        is_whole = math.prod(capture.global_size) <= _MOST_ITEMS
        try:
            self._addresses = self._worker.call(
                LONGEST_BUILD, "prepare_simulation", capture, is_whole
            )
        except NotReplayedError as error:
            has_started = error.reason is not Skip.NO_WORKER or isinstance(error, WorkerLostError)
            raise NotReplayedError(Skip.OCLGRIND if has_started else Skip.NO_OCLGRIND) from None
        self._worker.begin("simulate")

    def finish(self) -> None:
        """A run that has to be stopped may have logged its cause."""
        skip = None
        try:
            self._worker.receive(LONGEST_RUN)
        except NotReplayedError as error:
            self._trial.is_slow_on_oclgrind = error.reason is Skip.SLOW
            skip = Skip.OCLGRIND_LARGE if error.reason is Skip.SLOW else Skip.OCLGRIND
        complaints = oclgrind.parse(self._worker.log())
        if complaints:
            self._worker.stop()  # a process logs only its first thousand
        if any("FATAL ERROR" in each.title for each in complaints):
            skip = Skip.OCLGRIND
        # What follows an invalid access, or a barrier that diverges, has that for its cause.
        if not (self._invalid_access(complaints) or self._barrier(complaints)):
            self._race(complaints)
        self._lesser(complaints)
        if skip is not None:
            raise NotReplayedError(skip)

    def _lines(self, complaint: Complaint, *roles: str) -> list[Location]:
        found = []
        for role, instruction in zip(roles, complaint.instructions, strict=False):
            header = re.search(HEADER_NUMBER, instruction.file)
            if header or instruction.file == "input.cl":
                number = int(header[1]) if header else None
                found.append(self._capture.source.location(role, number, instruction.line))
        return found

    def _report(
        self,
        rule: str,
        message: str,
        remedy: str,
        lines: Sequence[Location],
        argument: Argument | None = None,
        is_proved: bool = True,
        is_fatal: bool = False,
    ) -> None:
        if not (self._is_users or self._trial.has_crashed):
            is_proved, remedy = False, f"{remedy} The kernel is an installed package's to mend."
        self._trial.report(rule, is_proved, message, remedy, argument, lines, is_fatal)

    def _place(self, space: str, address: str) -> tuple[int, int] | None:
        """Return the segment that an address is nearest to, and its offset from that."""
        for segment, start in self._addresses.items() if space in ("global", "constant") else ():
            if abs(offset := int(address, 16) - start) < 1 << _BUFFER_BITS - 1:
                return segment, offset
        return None

    def _invalid_access(self, complaints: Sequence[Complaint]) -> bool:
        found = [(match, each) for each in complaints if (match := _INVALID.match(each.title))]
        if not found:
            return False
        trial, capture = self._trial, self._capture
        match, complaint = min(found, key=lambda each: each[0][1] != "write")
        kind, _, space, address = match.groups()
        lines, place = self._lines(complaint, f"the {kind}"), self._place(space, address)
        for at, known in enumerate(trial.findings):
            if known.is_error and known.rule in (bounds.RULE, bounds.OVERFLOW):
                first, *others = known.locations
                trial.findings[at] = evolve(known, locations=(first, *lines, *others))
                trial.refusal = trial.findings[at] if trial.refusal is known else trial.refusal
                return True
        if trial.has_error or any(each.is_mistyped for each in capture.arguments):
            return True
        if place is None:
            if capture.may_hold_pointers and space == "global":
                raise NotReplayedError(Skip.POINTERS)
            where = {"local": "an array in local memory", "private": "a private array"}
            message = f"{kind}s outside {where.get(space, 'its memory')}"
            remedy = "Check the index on that line against the size of the array."
            is_fatal = kind == "write" and space in where  # a GPU drops one outside an image
            self._report(bounds.RULE, message, remedy, lines, is_fatal=is_fatal)
            return True
        (segment, offset), size = place, len(capture.segments[place[0]].data)
        edge, offset = (
            Edge(False, segment, offset >= 0),
            offset if offset < 0 else max(offset, size),
        )
        argument = bounds.argument_at(capture, edge)
        message = f"{kind}s {bounds.side(edge)} {argument}, at byte {offset - argument.offset:,}"
        is_fatal = kind == "write" and not 0 <= offset < size + capture.segments[segment].room
        self._report(
            bounds.RULE, message, bounds.REMEDIES[edge.is_end], lines, argument, True, is_fatal
        )
        return True

    def _barrier(self, complaints: Sequence[Complaint]) -> bool:
        for complaint in complaints:
            if complaint.title.startswith("Work-group divergence"):
                message = "has a barrier that only some work-items of a group reach"
                remedy = (
                    "Move it out of the condition or the loop, and let no work-item return before "
                    "it. A GPU may hang there."
                )
                self._report(BARRIER, message, remedy, self._lines(complaint, "the barrier"))
                return True
        return False

    def _race(self, complaints: Sequence[Complaint]) -> None:
        found = [(match, each) for each in complaints if (match := _RACE.match(each.title))]
        # A plain load beside an atomic is how a loop around atomic_cmpxchg begins.
        found = [
            (match, each)
            for match, each in found
            if not (_has(each, _ATOMIC.pattern) and _has(each, r"= load "))
        ]
        if not found or self._trial.has_error:
            return
        (match, complaint), source = found[0], self._capture.source
        place, argument = self._place(match[2], match[3]), None
        where = "local memory" if match[2] == "local" else "global memory"
        if place is not None:
            argument = min(self._capture.in_segment(place[0]), key=lambda each: each.is_const)
            where = f"{argument}, at byte {place[1] - argument.offset:,}"
        items = " and ".join(f"({item})" for item, _ in complaint.items) or "of one launch"
        what = "both write" if match[1] == "Write" else "write and read"
        message = f"has a race in {where}: the work-items {items} {what} it, in no fixed order"
        remedy = self._race_remedy(complaint, match[2])
        # Oclgrind does not know that atomics can make a lock.
        may_lock = source.has_atomics() and any(map(source.mentions, ("mem_fence", "xchg")))
        remedy += " All is well if atomics order the two." * may_lock
        roles = [
            "the read" if " load " in each.text else "the write" for each in complaint.instructions
        ]
        self._report(RACE, message, remedy, self._lines(complaint, *roles), argument, not may_lock)

    def _race_remedy(self, complaint: Complaint, space: str) -> str:
        sizes, first_ids = self._capture.global_size, {i.split(",")[0] for i, _ in complaint.items}
        if space == "local":
            return "Put barrier(CLK_LOCAL_MEM_FENCE) between the two, or use an atomic function."
        remedy = "Write to other memory than is read, or use an atomic function or a second launch."
        if len(first_ids) == 1 and len(sizes) > 1:
            return (
                f"{remedy} If the kernel has one index, its grid {sizes} has too many dimensions."
            )
        return (
            f"{remedy} A barrier orders one work-group only, and here needs CLK_GLOBAL_MEM_FENCE."
        )

    def _lesser(self, complaints: Sequence[Complaint]) -> None:
        for complaint in () if self._trial.has_error else complaints:
            title, lines = complaint.title, self._lines(complaint, "the access")
            # A store to one component of a vector is compiled to a load and a store of it all.
            if "from write-only" in title and not _has(complaint, r"load <"):
                given = [each for each in self._capture.arguments if each.is_write_only]
                names = " or ".join(map(str if len(given) == 1 else _name, given))
                message = f"reads {names}, which was made WRITE_ONLY"
                self._report(access.RULE, message, access.WRITE_ONLY_REMEDY, lines, given[0])
            elif "not aligned" in title:
                message = "uses a pointer that is not aligned to its type"
                remedy = "Use vloadn and vstoren, or align the offset. A GPU may fault there."
                self._report(access.RULE, message, remedy, lines)
            elif "exceeds static array size" in title and not self._trial.findings:
                message = "indexes an array beyond its declared size"
                remedy = "Check that index. All is well if it is meant to run on into the next row."
                self._report(bounds.RULE, message, remedy, lines, is_proved=False)
            else:
                continue
            return


def _name(argument: Argument) -> str:
    return repr(argument.name)


def _has(complaint: Complaint, pattern: str) -> bool:
    return any(re.search(pattern, each.text) for each in complaint.instructions)
