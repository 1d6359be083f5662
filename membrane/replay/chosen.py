"""Count each kernel's launches, to find those that ``--save-launch`` asks for."""

from __future__ import annotations

from collections import Counter
from weakref import WeakKeyDictionary

from ..findings.streams import complain
from ..sanitizer import reporting
from ..sanitizer.reporting import Period

_MOST_NAMES = 12
_counts = WeakKeyDictionary[Period, Counter[str]]()  # by the period whose options have asked


def _owner() -> Period:
    """The tests of a run inherit its options, and so are counted together."""
    wanted = reporting.options().save_launch
    return next(each for each in reporting.periods if each.options.save_launch == wanted)


def is_chosen(kernel: str) -> bool:
    """Count a launch, and tell whether it is to be saved."""
    if not (wanted := reporting.options().save_launch):
        return False
    counts = _counts.setdefault(_owner(), Counter())
    counts[kernel] += 1
    return f"{kernel}:{counts[kernel]}" in wanted


def tell_of_missing() -> None:
    """Called at a period's end. A process that has launched nothing may have left it to others."""
    if not (counts := _counts.pop(reporting.periods[-1], None)):
        return
    for each in reporting.options().save_launch:
        kernel, _, number = each.partition(":")
        if not counts[kernel]:
            names = ", ".join([*counts][:_MOST_NAMES])
            if len(counts) > _MOST_NAMES:
                names += " and more"
            complain(f"cannot save kernel {kernel!r}: this process has launched only {names}")
        elif counts[kernel] < int(number):
            complain(
                f"cannot save launch {number} of kernel {kernel!r}: it had only {counts[kernel]}"
            )
