"""The replay of one capture: its runs, the means to compare them, and what they have shown."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from ..findings.finding import Finding, Location, error_if
from .capture import Argument, Bytes, Capture, Outcome, Variant
from .messages import NotReplayedError, Skip, WorkerLostError
from .taint import LARGE_BYTES, Taint
from .workers import Worker

LONGEST_BUILD = 120.0  # seconds
LONGEST_RUN = 10.0  # seconds; some drivers compile a kernel at its first launch
SLOW_RUN = 1.0  # seconds; a replay has about ten runs
_REPEATS = 12  # before a difference counts, since a kernel that varies by itself may seem not to

Result = Outcome | WorkerLostError


def large_byte(number: int) -> int:
    """Return another for each number, or a copy from one filled range to another would not show."""
    return LARGE_BYTES[number % len(LARGE_BYTES)]


def run_on(worker: Worker, variant: Variant, seconds: float = LONGEST_RUN) -> Result:
    """Return the error if the kernel itself has crashed or hung. Raise any other."""
    worker.call(LONGEST_BUILD, "prepare", variant)
    try:
        outcome: Outcome = worker.call(seconds, "launch")
    except WorkerLostError as error:
        return error.copy()
    for _, argument in variant.capture.of_kind("memory"):
        if argument.has_three and argument.number:  # a kernel may store anything in the fourth
            before = variant.capture.segments[argument.segment].data
            _fourth(argument, outcome.segments[argument.segment])[:] = _fourth(argument, before)
    return outcome


def _fourth(argument: Argument, segment: Bytes) -> Bytes:
    size = np.dtype(argument.number).itemsize
    data = segment[argument.offset :][: argument.size]
    return data[: len(data) - len(data) % (4 * size)].reshape(-1, 4, size)[:, 3]


class Trial:
    def __init__(self, capture: Capture, worker: Worker, taints: dict[int, Taint]) -> None:
        """`taints` are by segment."""
        self.capture, self.worker, self.taints = capture, worker, taints
        self.findings: list[Finding] = []
        self.refusal: Finding | None = None  # one of them, if the launch must not run
        self.skips: list[NotReplayedError] = []
        self.varying: set[int] = set()  # the segments that equal runs have left unequal
        self.taints_after: dict[int, Taint] | None = None  # None unless that was found out
        self.has_crashed = False  # unchanged, twice
        self.lacks_oclgrind = self.is_slow_on_oclgrind = False
        self.has_local_redzones = False  # a variant can have them, and can fill local memory
        self._seconds = LONGEST_RUN

    def run(self, variant: Variant) -> Result:
        is_like_control = variant.capture.source is self.capture.source
        is_like_control &= variant.capture.global_size == self.capture.global_size
        if self.has_local_redzones and variant.local_fill is None:
            variant = variant._replace(local_fill=0)  # or what earlier runs left there would vary
        return run_on(self.worker, variant, self._seconds if is_like_control else LONGEST_RUN)

    @cached_property
    def control(self) -> Outcome | None:
        """What the launch does unchanged, or None if it crashes."""
        outcomes: list[Outcome] = []
        for crashes in range(2):
            while isinstance(result := self.run(Variant(self.capture)), Outcome):
                outcomes.append(result)
                if len(outcomes) == 2:
                    if result.seconds > SLOW_RUN:
                        raise NotReplayedError(Skip.SLOW)
                    self._seconds = max(2.0, 10 * result.seconds)
                    self.varying |= differing(*outcomes)
                    return result
            if result.has_hung or (crashes and outcomes):
                raise result.copy()
        if self.capture.may_hold_pointers:
            raise NotReplayedError(Skip.POINTERS)
        self.has_crashed = True
        return None

    def changed_by(self, outcome: Outcome) -> set[int]:
        before = Outcome([segment.data for segment in self.capture.segments], {})
        return differing(before, outcome)

    def repeat(self, runs: Sequence[tuple[Variant, Result]]) -> bool:
        """Repeat some runs, and note the segments that vary. Tell whether each ends as it did."""
        is_lost = any(isinstance(result, WorkerLostError) for _, result in runs)
        order = [*runs] * (1 if is_lost else _REPEATS // len(runs))  # a new worker takes a second
        random.Random(0).shuffle(order)
        for variant, first in order:
            again = self.run(variant)
            if isinstance(first, Outcome) != isinstance(again, Outcome):
                return False
            if isinstance(first, Outcome) and isinstance(again, Outcome):
                self.varying |= differing(first, again)
        return True

    def differ(self, base: tuple[Variant, Outcome], other: tuple[Variant, Result]) -> bool:
        """Tell whether two variants give different results, every time."""
        if isinstance(other[1], WorkerLostError):
            return self.repeat([base, other])
        segments = differing(base[1], other[1])
        return bool(
            segments - self.varying and self.repeat([base, other]) and segments - self.varying
        )

    @property
    def has_error(self) -> bool:
        return any(finding.is_error for finding in self.findings)

    def report(
        self,
        rule: str,
        is_proved: object,
        message: str,
        remedy: str,
        argument: Argument | None = None,
        lines: Iterable[Location] = (),
        is_fatal: bool = False,
    ) -> None:
        """`message` follows the kernel's name. A launch with a fatal finding must not run."""
        made = (
            [Location("the memory was made", argument.made)] if argument and argument.made else []
        )
        locations = Location(str(self.capture), self.capture.site), *lines, *made
        text = f"{self.capture} {message}"
        self.findings.append(Finding(rule, error_if(is_proved), text, locations, remedy))
        if is_proved and (is_fatal or self.has_crashed):
            self.refusal = self.refusal or self.findings[-1]


def differing(first: Outcome, second: Outcome) -> set[int]:
    pairs = enumerate(zip(first.segments, second.segments, strict=True))
    return {at for at, (a, b) in pairs if not np.array_equal(a, b)}
