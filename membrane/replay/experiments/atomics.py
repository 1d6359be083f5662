"""A copy that prints at each atomic function shows whether a launch executes one.

Atomics leave the order of a kernel's results free, but they may be in other kernels of its source.
"""

from __future__ import annotations

import re

from attrs import evolve

from ..capture import ATOMIC_FUNCTION
from ..skips import NotReplayedError
from ..trial import Trial
from ..variant import Outcome, Variant

# A lock needs one of these, and so does a work-item that takes over what others have finished.
_ORDERING = r"\b(__)?atom(ic)?_(\s*##|(cmp)?xchg\b|(compare_)?exchange|flag_)|\b\w*mem_fence\b"
# Millions of prints would be slow, so all work-items print only if a few have shown no atomic.
_FEW = "(get_global_id(0) + 31 * get_global_id(1) + 977 * get_global_id(2)) % 1021 == 0"


def may_be_executed(trial: Trial) -> bool:
    return _may_call(trial, ATOMIC_FUNCTION)


def may_order_work_items(trial: Trial) -> bool:
    return _may_call(trial, _ORDERING) and may_be_executed(trial)


def _may_call(trial: Trial, function: str) -> bool:
    source, call = trial.capture.source, re.compile(rf"({function})\w*\s*\(")
    if not source.mentions(function):
        return False
    # One that is named without a call, as by a macro or in assembly language, cannot be marked.
    if trial.control is None or source.substituted(call, "").mentions(function):
        return True
    for condition in _FEW, "1":
        # The zero is added to the pointer or the flags that each of them takes first.
        marked = source.substituted(call, rf'\g<0>({condition} ? 0 * printf("a") : 0) + ')
        try:
            result = trial.run(Variant(evolve(trial.capture, source=marked)))
        except NotReplayedError:
            return True
        if not isinstance(result, Outcome) or result.printed:
            return True
    return False
