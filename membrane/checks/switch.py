"""Turn the checks on and off. They are on for as long as anybody wants them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..diagnostics.streams import print_stack_on_crash, standard_error
from ..diagnostics.values import Checked
from ..diagnostics.watch import current
from ..registry import listeners
from ..registry.debug import is_debugging, trace
from ..registry.locks import holding, new_lock
from . import findings
from .findings import Ledger
from .listener import Checker


class _Switch:
    def __init__(self) -> None:
        self.checker: Checker | None = None
        self.users = 0
        self.was_ever_on = self.was_debugging = False
        self.lock = new_lock()


_switch = _Switch()


def start() -> None:
    with holding(_switch.lock, 1.0):
        _switch.users += 1
        if _switch.checker is None:
            _switch.was_ever_on, _switch.was_debugging = True, is_debugging()
            trace()
            checker = _switch.checker = Checker()
            listeners.of_objects.append(checker)
            listeners.of_commands.append(checker)
            standard_error()  # before the program can replace it
            print_stack_on_crash()  # it names the kernel


def stop(forgets: bool = False) -> None:
    """If it `forgets`, reports are as if the checks had never been on."""
    with holding(_switch.lock, 1.0):
        _switch.users -= 1
        checker = _switch.checker
        if not _switch.users and checker is not None:
            listeners.of_commands.remove(checker)
            listeners.of_objects.remove(checker)
            _switch.checker, _switch.was_ever_on = None, not forgets
            trace(is_debugging() and (_switch.was_debugging or bool(current)))


def conclude(warns: bool) -> None:
    """Judge what is still open, such as an upload that was never waited for."""
    if (checker := _switch.checker) is not None:
        checker.conclude(warns)


@contextmanager
def period(allowed: Sequence[str] = ()) -> Iterator[Ledger]:
    """Check a block, whose findings count afresh."""
    ledger = Ledger(allowed)
    start()
    findings.ledgers.append(ledger)
    try:
        yield ledger
        conclude(warns=True)
    finally:
        findings.ledgers.remove(ledger)
        stop()


def so_far() -> Checked | None:
    """Return the findings of this process, or None if the checks were never on."""
    return findings.of_process.checked() if _switch.was_ever_on else None
