"""The experiments that a capture meets, and their order.

A correct kernel is run three times: as it is, and twice with many things changed at once. Only if
those runs differ is each change tried by itself. An error ends no experiment, unless the kernel
crashes: which finding is the cause of which is decided later, after suppression.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..findings.rules import CAUSES_OF_CRASH, CRASH
from ..registry.locks import holding, new_lock
from . import oclgrind, runners
from .capture import Capture
from .experiments import (
    access,
    bounds,
    compiler_warnings,
    devices,
    grid,
    images,
    order,
    own_arrays,
    reductions,
    simulation,
    unwritten,
    variables,
)
from .skips import NotReplayedError, Skip
from .trial import Trial
from .variant import NAN, Edit, Outcome, Variant, differing, large_in

NONDETERMINISM = "nondeterminism"

_lock = new_lock()  # for the workers. Checks that have ended may still run in another thread
_LOCK_TIMEOUT = 10.0  # seconds

Experiment = Callable[[Trial], None]
# Each of these tries by itself one of the changes that `_is_indifferent` makes together.
NARROWING: tuple[Experiment, ...] = (
    bounds.add_local_redzones,
    bounds.of_redzones,
    order.of_order,
    access.of_write_only_memory,
    unwritten.of_unwritten_memory,
)
FURTHER: tuple[Experiment, ...] = (
    images.of_writes,
    compiler_warnings.of_compiler,
    variables.of_private_variables,
    images.of_reads,
    access.of_images_given_twice,
)


class Plan(NamedTuple):
    is_due: bool = True  # if not, it is run only to follow a taint, or for --compare
    follows_taint: bool = False
    is_new_size: bool = True
    compare: str | None = None
    oclgrind_seconds: float = simulation.LONGEST_RUN
    is_chosen: bool = False  # to be saved
    tests_laws: bool = True  # if it is a reduction or a scan

    @property
    def runs_anything(self) -> bool:
        return self.is_due or self.follows_taint or self.compare is not None


def judge(trial: Trial, plan: Plan) -> None:
    try:
        with holding(_lock, _LOCK_TIMEOUT) as has_lock, runners.announcing(str(trial.capture)):
            if not has_lock:
                trial.skip(Skip.NO_WORKER)
                return
            _judge(trial, plan)
            with trial.noting_skips():
                trial.runner.release()
    except BaseException:  # it may have come in the middle of a request
        runners.stop_all()
        raise


def _judge(trial: Trial, plan: Plan) -> None:
    # pyopencl's own kernels are taken to be right, but a caller can give them the wrong arguments.
    is_suspect = plan.is_due and trial.capture.source.builder != "pyopencl"
    library, simulated = oclgrind.library() if is_suspect else None, None
    trial.lacks_oclgrind = is_suspect and library is None
    with trial.noting_skips():
        trial.runner.start()  # now, so that it starts while Oclgrind's workers do
        if library is not None:
            with trial.noting_skips():
                simulated = simulation.Simulation(trial, library)
        if plan.is_due:
            images.enlarge(trial)
        trial.run_control()
    if not trial.has_run:
        if simulated is not None:
            simulated.abandon()  # what kept the control from running holds for it too
        return
    if simulated is not None:
        with trial.noting_skips():
            simulated.launch()
    for experiment in _experiments(trial, plan):
        with trial.noting_skips():
            experiment(trial)
    if simulated is not None:
        simulated.finish(plan.oclgrind_seconds)
    elif not is_suspect and trial.errors(bounds.RULE, bounds.OVERFLOW):
        _find_line(trial, plan)
    own_arrays.choose_cause(trial)
    _conclude(trial, is_suspect)
    for each in trial.findings:
        if not any(location.is_in_kernel for location in each.locations):
            trial.add_lines(each, filter(None, [trial.lines.of_kernel(each.kernel)]))


def _find_line(trial: Trial, plan: Plan) -> None:
    """One of pyopencl's kernels has gone astray, perhaps in a snippet that it was given."""
    if (library := oclgrind.library()) is not None:
        with trial.noting_skips():
            simulated = simulation.Simulation(trial, library)
            simulated.launch()
            simulated.finish(plan.oclgrind_seconds)


def _experiments(trial: Trial, plan: Plan) -> Iterator[Experiment]:
    if plan.is_due:
        yield from (*FURTHER, _narrow_if_needed)
    elif plan.follows_taint:
        yield from (bounds.add_local_redzones, unwritten.of_unwritten_memory)
    if plan.is_due and plan.is_new_size and trial.capture.source.builder != "pyopencl":
        yield grid.of_dimensions
    if plan.is_due and plan.tests_laws:
        yield reductions.of_laws
    if (name := plan.compare) is not None:
        yield lambda trial: devices.compare(trial, runners.on_device(name))


def _narrow_if_needed(trial: Trial) -> None:
    if trial.control is not None:
        if not trial.control.has_redzones:
            trial.skip(Skip.NO_REDZONES)
        if _is_indifferent(trial, trial.control, order.reversed_if_possible(trial)):
            trial.taints_after = {}
            return
        if isinstance(again := trial.run(Variant(trial.capture)), Outcome):
            trial.note_varying(trial.control, again)
    for experiment in NARROWING:
        with trial.noting_skips():
            experiment(trial)


def _is_indifferent(trial: Trial, control: Outcome, in_reverse: Capture) -> bool:
    """Tell whether the results stay the same when all that they must not depend on is changed."""
    if control.stray_writes or trial.taints:
        return False
    capture, has_local = trial.capture, any(trial.capture.of_kind("local"))
    edges = bounds.edges_of(capture, has_local)
    for is_large in True, False:
        edits = {}
        for at, segment in enumerate(capture.segments):
            byte = large_in(at) if is_large else 0
            if access.is_write_only(capture, at):
                edits[at] = Edit(fill=byte)
            elif segment.unwritten:
                edits[at] = Edit(unwritten=byte)
        variant = Variant(capture if is_large else in_reverse, edits, bounds.fills(edges, is_large))
        if capture.source.builder != "pyopencl":
            variant = variant._replace(stale=large_in(-1) if is_large else NAN)
        if has_local and is_large:
            variant = variant._replace(local_fill=large_in(-1))
        try:
            result = trial.run(variant)
        except NotReplayedError:  # the narrower experiment that meets this again will report it
            return False
        if not isinstance(result, Outcome) or result.stray_writes:
            return False
        if differing(control, result, but_for_fills=True):
            return False
    return True


def _conclude(trial: Trial, is_suspect: bool) -> None:
    remedy = CAUSES_OF_CRASH
    if trial.has_crashed:
        if nulls := [each for _, each in trial.capture.of_kind("null")]:
            given = " and ".join(repr(each.name) for each in nulls)
            remedy = f"It is given None for {given}. If it uses that, pass a buffer. {remedy}"
        trial.report(CRASH, True, "crashes the driver", remedy)
    elif (fault := trial.fault) is not None:  # a GPU gets no second fault to find its cause
        trial.skips.insert(0, NotReplayedError(Skip.FAULTED))
        message = "crashes with other bytes outside its arguments, or in unwritten memory"
        if not fault.is_proved:
            message = "has crashed or hung in a replay in which something was changed"
            remedy += " All is well if the device was busy, or membrane's copy is at fault."
        trial.report(CRASH, fault.is_proved, message, remedy, is_fatal=True)
    elif is_suspect and (varying := trial.varying.keys() - (trial.taints_after or {}).keys()):
        argument = trial.capture.argument_for(min(varying))
        message = f"leaves other results in {argument}, from one run to the next"
        remedy = (
            "Look for a race between work-items, or for local memory that is read before it is "
            "written. All is well if only the order of atomics varies."
        )
        trial.report(NONDETERMINISM, False, message, remedy, argument)
    if trial.fatal or (trial.control and trial.control.stray_writes):
        trial.runner.stop()  # the kernel may have corrupted it
