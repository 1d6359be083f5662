"""Turn a rule's finding into a warning or an exception, and record it for the reports."""

from __future__ import annotations

import enum
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NoReturn

import pyopencl as cl
from attrs import evolve

from _membrane_settings import Settings

from ..boundary.errors import ExplainedError
from ..boundary.refused import as_from_driver
from ..findings import phrases, suppression
from ..findings.coverage import Coverage, Replays, counted_replays
from ..findings.finding import Finding, Severity, worst_first
from ..findings.sets import FindingSet, distinct
from ..findings.streams import complain, safe_to_warn
from ..refusals.refusal import Explanation
from ..registry import frames
from ..registry.formatting import printable
from .section import HazardSection


class HazardError(ExplainedError, cl.LogicError):
    """Under the checks: a launch would crash or corrupt memory, or its argument was refused."""

    __module__ = "membrane"


class HazardWarning(RuntimeWarning):
    """Under the checks: a mistake that gives wrong numbers, on this driver or on another."""

    __module__ = "membrane"

    rule: str


class HazardNote(RuntimeWarning):
    """Under the checks: what looks like a mistake, but may be deliberate."""

    __module__ = "membrane"

    rule: str


class Gap(enum.Enum):
    """Why a command could be checked only in part. A report puts each after "because"."""

    PENDING = "work was behind a user event, slow, or free to wait for the host"
    NO_REDZONE = "memory had no redzone to show a stray write"
    NO_TYPES = "the types of a kernel's parameters were unknown"
    NO_NUMBERS = "memory of an unknown type, such as a struct, could not be searched for NaNs"
    NO_POISON = "new memory could not be filled with poison"
    BOUND = "more was going on than is remembered"
    INTERRUPTED = "an exception interrupted the checks, which forgot what had gone before"
    FAILED = "membrane's own work failed"


class Period:
    """What the sanitizer finds in a process, a block or a test."""

    def __init__(self, patterns: Sequence[str], options: Settings) -> None:
        self.patterns, self.options = patterns, options
        self.findings = FindingSet()
        self.commands = 0
        self.gaps: Counter[Gap] = Counter()
        self.launches = self.without_oclgrind = 0
        self.replays: Counter[Replays] = Counter()
        self._started_at = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self._started_at

    def section(self) -> HazardSection:
        standing, suppressed = self.findings.standing(), self.findings.suppressed()
        return HazardSection(findings=standing, suppressed=suppressed, coverage=self.coverage())

    def coverage(self) -> Coverage:
        reasons = {gap.value: count for gap, count in self.gaps.copy().items()}
        # A bound or an interruption is counted apart from its command, which may have a gap too.
        unprobed = min(sum(reasons.values()), max(self.commands, 1))
        kernels, not_replayed = counted_replays(dict.copy(self.replays)), Counter[str]()
        for each in kernels:
            not_replayed[each.reason] += each.launches if each.reason else 0
        replayed = sum(each.launches for each in kernels if each.extent != "none")
        replays = self.launches, replayed, dict(+not_replayed), self.without_oclgrind, kernels
        return Coverage(self.commands, unprobed, reasons, *replays)


of_process = Period((), Settings())
periods = [of_process]  # the open ones, innermost last
reporters: list[object] = []  # front ends that print a report, so a warning needs only one line
on_finding: list[Callable[[], object]] = []  # called for each new finding that is not excused


def options() -> Settings:
    return periods[-1].options


def _patterns() -> list[str]:
    return [*suppression.of_project, *(each for period in periods for each in period.patterns)]


def stands(finding: Finding) -> bool:
    """Tell whether no pattern excuses it."""
    return suppression.unsuppressed(finding, _patterns()) is not None


def count(commands: int, gap: Gap | None) -> None:
    for period in periods:
        period.commands += commands
        if gap is not None:
            period.gaps[gap] += 1


def is_failure(error: BaseException) -> bool:
    """Tell whether an error is a failure of the checks themselves. If so, print a line on it."""
    is_finding = "_mb_finding" in vars(error) or isinstance(error, HazardWarning | HazardNote)
    if is_finding or not frames.is_own_failure(error):
        return False
    places = traceback.extract_tb(error.__traceback__)
    *_, last = (each for each in places if frames.roles[each.filename] == frames.MEMBRANE)
    _complain_once(f"a check failed in {last.name}(), and the program goes on: {error!r}")
    return True


_complain_once = lru_cache(64)(complain)


def record(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Add the findings of one call to each open period. Return those new to the innermost."""
    patterns = _patterns()
    added = [
        (finding, [period.findings.add(finding, patterns) for period in periods[:]])
        for finding in distinct(findings)
    ]
    if any(is_new[0] for _, is_new in added):  # to the first period, which is the process's
        for call in on_finding:
            call()
    kept = periods[-1].findings  # one of these findings may have replaced another
    return worst_first(finding for finding, is_new in added if is_new[-1] and kept.has(finding))


def issue(findings: Sequence[Finding]) -> None:
    """Record findings, and warn at the user's line. Under ``-W error`` that raises."""
    if not findings:
        return
    for finding in record(findings):
        text = printable(phrases.headline(finding)) if reporters else phrases.in_full(finding)
        warning = (HazardWarning if finding.is_error else HazardNote)(text)
        warning.rule = finding.rule
        with safe_to_warn():
            warnings.warn(warning, stacklevel=_depth_of_user())


def refuse(
    finding: Finding, code: int, routine: str, cause: cl.LogicError | None = None
) -> NoReturn:
    """Record a finding and raise it, in place of a crash or of the driver's refusal `cause`."""
    record([finding])
    raise_for(finding, code, routine, cause)


def raise_for(
    finding: Finding, code: int, routine: str, cause: cl.LogicError | None = None
) -> NoReturn:
    message = f"{phrases.headline(finding)}."
    if not (reporters and stands(finding)):
        message += f" {finding.remedy}"
        for each in (location for location in finding.locations if location.is_in_kernel):
            message += f"\n  {each.role} at {printable(phrases.place(each))}"
    if cause is not None:
        message += f"\n  pyopencl said: {cause}"
    raise _with_finding(HazardError(message, routine, code), finding) from None


def refuse_as_driver(finding: Finding, code: int, routine: str) -> None:
    """Record a finding and, unless it is allowed, raise what a driver that checks would raise.

    So a program that catches that error goes on as it does without the checks.
    """
    record([finding])
    if stands(finding):
        text = finding.message if reporters else str(Explanation(finding.message, finding.remedy))
        raise _with_finding(as_from_driver(routine, code, printable(text)), finding)


def _with_finding(error: Exception, finding: Finding) -> Exception:
    vars(error)["_mb_finding"] = finding  # it is pickled too, as when a worker hands the error on
    return error


def proved_by(error: BaseException | None, findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Make errors of the refusals that led to `error`, which has ended the program or the test.

    A refusal that the program catches stays a note, since a correct program may expect it.
    """
    chain: list[BaseException] = []
    while error is not None and not any(error is each for each in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    refusals = [vars(each)["_mb_finding"] for each in chain if "_mb_finding" in vars(each)]
    fatal = [(each.rule, each.locations) for each in refusals]
    return worst_first(
        evolve(each, severity=Severity.ERROR) if (each.rule, each.locations) in fatal else each
        for each in findings
    )


def _depth_of_user() -> int:
    """Return the stack level, from the caller, of the user's own line, or else of a library's."""
    frame, level, first = sys._getframe(1), 1, 0
    while frame.f_back is not None:
        frame, level = frame.f_back, level + 1
        role = frames.roles[frame.f_code.co_filename]
        if role == frames.USER:
            return level
        if role == frames.LAUNCHER:
            break
        first = first or (level if role == frames.LIBRARY else 0)
    return first or 1
