"""A copy that prints at each atomic function shows whether a launch executes one.

Atomics leave the order of a kernel's results free, but they may be in other kernels of its source.
"""

from __future__ import annotations

import re

from attrs import evolve

from ..capture import ATOMIC_FUNCTION, Source
from ..skips import NotReplayedError
from ..trial import Trial
from ..variant import Outcome, Variant

_CALL = rf"({ATOMIC_FUNCTION})\w*\s*\("
# Millions of prints would be slow, so all work-items print only if a few have shown no atomic.
_FEW = "(get_global_id(0) + 31 * get_global_id(1) + 977 * get_global_id(2)) % 1021 == 0"


def may_be_executed(trial: Trial) -> bool:
    source = trial.capture.source
    if not source.has_atomics():
        return False
    # One that is named without a call, as by a macro or in assembly language, cannot be marked.
    if trial.control is None or _with_calls_as(source, "").has_atomics():
        return True
    for condition in _FEW, "1":
        # The zero is added to the pointer that each of them takes first.
        marked = _with_calls_as(source, rf'\g<0>({condition} ? 0 * printf("a") : 0) + ')
        try:
            result = trial.run(Variant(evolve(trial.capture, source=marked)))
        except NotReplayedError:
            return True
        if not isinstance(result, Outcome) or result.printed:
            return True
    return False


def _with_calls_as(source: Source, replacement: str) -> Source:
    headers = (evolve(each, text=re.sub(_CALL, replacement, each.text)) for each in source.headers)
    return evolve(source, text=re.sub(_CALL, replacement, source.text), headers=tuple(headers))
