"""Decide whether old data in a kernel's own arrays is a mistake, or the effect of another."""

from __future__ import annotations

from ...findings.finding import Finding
from .. import taint
from ..trial import Trial
from . import bounds, complaints, order


def is_explained(trial: Trial) -> bool:
    """A stray read, a race or a variable without a value also gets old local or private memory."""
    rules = bounds.RULE, bounds.OVERFLOW, order.RULE, complaints.BARRIER, taint.RULE
    effects = _effects(trial)
    found = (each for each in trial.findings if each.rule in rules and each not in effects)
    return any(each.is_error or _has_kernel_line(each) for each in found)


def _effects(trial: Trial) -> list[Finding]:
    """Return the races that may be old data, which passes from one work-item to the next.

    Private memory can have no race. In local memory, one that is proved is the likelier cause.
    """
    has_local = trial.capture.source.mentions(r"local\b")
    races = (each for each in trial.findings if each.rule == order.RULE)
    return [each for each in races if not (_has_kernel_line(each) or (each.is_error and has_local))]


def _has_kernel_line(finding: Finding) -> bool:
    return any(each.is_in_kernel for each in finding.locations)


def choose_cause(trial: Trial) -> None:
    """Keep either the taints that come of a kernel's own arrays, or else what explains them."""
    earlier, after = {each.use for each in trial.taints.values()}, trial.taints_after or {}
    own = [
        at for at, each in after.items() if each.use.is_of_own_arrays and each.use not in earlier
    ]
    if own and is_explained(trial):
        trial.taints_after = {at: each for at, each in after.items() if at not in own}
    elif own:
        for race in _effects(trial):
            trial.findings.remove(race)
            after[own[0]].use.is_owed_note = True
