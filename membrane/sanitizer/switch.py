"""Turn the sanitizer on and off. It is on for as long as anybody wants it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from attrs import evolve

from ..findings.streams import print_stack_on_crash, standard_error
from ..findings.summary import RunSummary
from ..registry.locks import holding, new_lock
from . import reporting
from .listener import SanitizerListener
from .reporting import Period


class _Switch:
    def __init__(self) -> None:
        self.listener: SanitizerListener | None = None
        self.users = 0
        self.was_ever_on = False
        self.lock = new_lock()


_switch = _Switch()


def start() -> None:
    with holding(_switch.lock, 1.0):
        _switch.users += 1
        if _switch.listener is None:
            _switch.listener, _switch.was_ever_on = SanitizerListener(), True
            _switch.listener.subscribe()
            standard_error()  # before the program can replace it
            print_stack_on_crash()  # it names the kernel


def stop(forgets: bool = False) -> None:
    """If it `forgets`, reports are as if the sanitizer had never been on."""
    with holding(_switch.lock, 1.0):
        _switch.users -= 1
        if not _switch.users and _switch.listener is not None:
            _switch.listener.unsubscribe()
            _switch.listener, _switch.was_ever_on = None, not forgets


def conclude(warns: bool) -> None:
    """Judge what is still open, such as an upload that was never waited for."""
    if (listener := _switch.listener) is not None:
        listener.conclude(warns)


@contextmanager
def period(patterns: Sequence[str] = ()) -> Iterator[Period]:
    """Check a block, whose findings count afresh."""
    opened = Period(patterns)
    start()
    reporting.periods.append(opened)
    try:
        yield opened
        conclude(warns=True)
    finally:
        reporting.periods.remove(opened)
        stop()


def so_far() -> Period | None:
    """Return the period of the whole process, or None if the sanitizer was never on."""
    return reporting.of_process if _switch.was_ever_on else None


def with_hazards(summary: RunSummary) -> RunSummary:
    """Add what has been found in this process so far."""
    if (whole := so_far()) is None:
        return summary
    return evolve(
        summary,
        findings=summary.findings + whole.findings.standing(),
        suppressed=summary.suppressed + whole.findings.suppressed(),
        coverage=whole.coverage(),
    )
