"""Another order of the work-items shows a race, since a correct kernel cannot depend on that."""

from __future__ import annotations

import math

import numpy as np
from attrs import evolve

from ...findings.finding import Severity
from .. import prelude, rounding
from ..capture import Capture
from ..rounding import Numbers, Tolerance, numbers_in
from ..skips import NotReplayedError, Skip
from ..trial import Result, Trial
from ..variant import MOST_BLOCKS, Outcome, Variant, differing, sample_of
from ..worker_memory import LARGEST_REDZONE
from . import atomics, bounds

RULE = "kernel-race"
_VERDICTS = {True: "has a race", False: "may have a race"}  # by whether that is proved
OF_LIBRARY = "The kernel is an installed package's to mend."
_REMEDY = (
    "One work-item uses memory that another writes. Within a work-group, put a barrier between the "
    "two. Between groups, write to other memory than is read, or use an atomic or a second launch. "
    "An array in local or private memory that is read before it is written looks the same, and so "
    "does a barrier that only some work-items reach, or that the driver has compiled wrongly."
)
# Assembly and sub-group functions know a work-item's real place, which the prelude cannot change.
_ASSEMBLY = r"\b(__)?asm(__)?\b|__builtin_(amdgcn|IB)|__nvvm"
_BY_PLACE = r"sub_group|work_group_(scan|broadcast)"
# A work-item in a vector and one beside it may get different versions of a mathematical function.
_DIGITS = 0.75
_MORE_ROUNDS = 6


def _safe_order(capture: Capture) -> int | None:
    """Return the reversals that cannot change a correct kernel, or None if they are not known."""
    source, offset = capture.source, capture.global_offset or (0,)
    if source.builder == "pyopencl" or math.prod(capture.global_size) == 1:
        return prelude.AS_GIVEN
    if source.mentions(_ASSEMBLY) or offset[0] >= prelude.LARGEST_OFFSET:
        return None
    items = 0 if source.mentions(_BY_PLACE) else prelude.ITEMS_REVERSED
    # A group that waits for an earlier one would hang.
    may_wait = source.has_atomics() or source.mentions(r"\bvolatile\b")
    return items | (0 if may_wait else prelude.GROUPS_REVERSED) or None


def reversed_if_possible(trial: Trial) -> Capture:
    if (order := _safe_order(trial.capture)) is None:
        trial.skip(Skip.ORDER)
    return (
        prelude.in_order(trial.capture, order, trial.warnings_as_errors) if order else trial.capture
    )


def _is_rounding(capture: Capture, own: Numbers, other: Numbers, near: list[Numbers]) -> bool:
    """Tell whether two orders differ only by rounding.

    A race also makes nudged runs differ, so the largest tenth of their effects excuse no others.
    """
    effects = rounding.effects(own, near)
    noise = float(np.quantile(effects, 0.9)) if len(effects) else 0.0
    tolerance = Tolerance.of(capture.source, own, noise, _DIGITS)
    return bool((tolerance.excess(own, other) <= effects + tolerance.of_typical).all())


def _may_be_stray(trial: Trial, control: Outcome, unchanged: Outcome, at: int) -> bool:
    """Tell whether a stray read could explain a difference: past a redzone it may get results."""
    is_steady = at not in trial.varying and at not in differing(control, unchanged)
    is_absorbed = is_steady and trial.capture.size <= LARGEST_REDZONE
    return bool(trial.errors(bounds.RULE)) and not is_absorbed


def _is_same_kernel(trial: Trial, control: Outcome, copy: Variant, *of_copy: Outcome) -> bool:
    """Tell whether the copy gives the real kernel's steady results, in either order.

    Results may vary only now and then, as with the thread that gets a group. So both are run again.
    """

    def agrees(result: Result) -> bool:
        if not isinstance(result, Outcome):
            return False
        return differing(control, result).keys() <= trial.varying.keys()

    results: list[Result] = [*of_copy]
    for _ in range(_MORE_ROUNDS):
        if any(map(agrees, results)):
            return True
        if not trial.repeat([(Variant(trial.capture), control)]):
            return False
        results.append(trial.run(copy))
    return any(map(agrees, results))


def of_order(trial: Trial) -> None:
    safe = _safe_order(trial.capture) or prelude.AS_GIVEN
    for order in prelude.GROUPS_REVERSED, prelude.ITEMS_REVERSED:
        if trial.control is not None and safe & order and _shows_race(trial, trial.control, order):
            return


def _shows_race(trial: Trial, control: Outcome, order: int) -> bool:
    capture = trial.capture
    orders = prelude.AS_GIVEN, order
    same, other = (
        Variant(prelude.in_order(capture, each, trial.warnings_as_errors)) for each in orders
    )
    try:
        first, second = trial.run(same), trial.run(other)
    except NotReplayedError:
        raise NotReplayedError(Skip.ORDER) from None
    if not (isinstance(first, Outcome) and isinstance(second, Outcome)):
        raise NotReplayedError(Skip.ORDER)
    if not (blocks := differing(first, second)):
        return False
    if atomics.may_be_executed(trial):
        if blocks.keys() - trial.varying.keys():  # a segment that varies gets a note of its own
            trial.skip(Skip.ATOMICS)
        return False
    sample = sample_of(blocks)
    own, theirs = trial.read(same, sample), trial.read(other, sample)
    # Only a work-item that has another place in its group can round in another way, on a CPU.
    has_floats = any(each.number.startswith("float") for each in capture.arguments)
    may_round = has_floats and order == prelude.ITEMS_REVERSED and trial.runner.opened().is_cpu
    nudges = rounding.SMALL_NUDGES if may_round else []
    near = [trial.read(rounding.nudged(same, each), sample) for each in nudges]
    for at in sorted(blocks, key=lambda at: not capture.argument_for(at).number):
        argument = capture.argument_for(at)
        a, b, *others = (numbers_in(each[at], argument.number) for each in (own, theirs, *near))
        if _is_rounding(capture, a, b, [] if at in trial.varying else others):
            continue
        remedy = _REMEDY
        if not argument.number:
            remedy += " All is well if only the padding of a struct differs."
        elif capture.source.builder != "user":
            remedy += f" {OF_LIBRARY}"
        elif _may_be_stray(trial, control, first, at):
            remedy += " All is well if this comes of the kernel's access out of bounds."
        elif not _is_same_kernel(trial, control, same, first, second):
            remedy += " All is well if membrane's macros for the ids have changed the kernel."
        is_proved = remedy == _REMEDY
        evidence = f"its results in {argument}, change with the order of its work-items"
        trial.report(RULE, is_proved, f"{_VERDICTS[is_proved]}: {evidence}", remedy, argument)
        return True
    if any(len(each) > MOST_BLOCKS for each in blocks.values()):
        trial.skip(Skip.ORDER)
    return False


def retract(trial: Trial) -> None:
    """Oclgrind has run all of it and seen no race, so the order matters for another reason."""
    trial.skips[:] = [each for each in trial.skips if each.reason not in (Skip.ATOMICS, Skip.ORDER)]
    for known in trial.errors(RULE):
        remedy = f"{known.remedy} Oclgrind saw no race. All is well if that data is not wanted."
        message = known.message.replace(_VERDICTS[True], _VERDICTS[False])
        trial.replace(known, evolve(known, severity=Severity.NOTE, message=message, remedy=remedy))
