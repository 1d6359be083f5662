"""The table of experiments, and the order in which a capture meets them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..registry.locks import holding, new_lock
from . import workers
from .experiments import access, bounds, devices, grid, simulation, unwritten, variables
from .messages import NotReplayedError, Skip
from .trial import Trial

CRASH, NONDETERMINISM = "crash", "nondeterminism"

_lock = new_lock()  # for the workers. Checks that have ended may still run in another thread
_LOCK_TIMEOUT = 10.0  # seconds


class Experiment(NamedTuple):
    run: Callable[[Trial], None]
    is_for_pyopencl: bool = True  # its own kernels meet only those that the caller can fail


# The first error ends them, since later ones would see its effects.
EXPERIMENTS = (
    Experiment(variables.of_private_variables, is_for_pyopencl=False),
    Experiment(grid.of_images),
    Experiment(bounds.of_local_memory),
    Experiment(access.of_images_given_twice),
    Experiment(bounds.of_global_memory),
    Experiment(access.of_write_only_memory),
    Experiment(unwritten.of_unwritten_memory),
    Experiment(grid.of_dimensions, is_for_pyopencl=False),
)
FOLLOWING_TAINT = (Experiment(unwritten.of_unwritten_memory),)

# After these the other experiments still count.
PARTIAL = Skip.LOCAL, Skip.OCLGRIND, Skip.NO_OCLGRIND, Skip.OCLGRIND_LARGE, Skip.OTHER_DEVICE


@contextmanager
def _noting_skips(trial: Trial, goes_on_after: Sequence[Skip] = tuple(Skip)) -> Iterator[None]:
    try:
        yield
    except NotReplayedError as error:
        if error.reason not in goes_on_after:
            raise
        trial.skips.append(error.copy())
        error.__traceback__ = None  # it makes a cycle with the frame of contextlib that threw it


def judge(
    trial: Trial, experiments: Sequence[Experiment], simulates: bool, compare: str | None
) -> None:
    """Run some experiments, then Oclgrind if it `simulates`, then the device to `compare` with."""
    try:
        with holding(_lock, _LOCK_TIMEOUT) as has_lock:
            if has_lock:
                _judge(trial, experiments, simulates, compare)
            else:
                trial.skips.append(NotReplayedError(Skip.NO_WORKER))
    except BaseException:  # a signal handler's, which may have come in the middle of a request
        workers.stop_all()
        raise


def _judge(
    trial: Trial, experiments: Sequence[Experiment], simulates: bool, compare: str | None
) -> None:
    is_of_pyopencl = trial.capture.source.builder == "pyopencl"
    simulates = simulates and not is_of_pyopencl
    simulator, begun = workers.simulator() if simulates else None, None
    trial.lacks_oclgrind = simulates and simulator is None
    with _noting_skips(trial):
        trial.worker.start()  # beside the simulator
        with _noting_skips(trial):
            if simulator is not None:
                (new := simulation.Simulation(trial, simulator)).begin()
                begun = new
        for experiment in experiments:
            if not trial.has_error and (experiment.is_for_pyopencl or not is_of_pyopencl):
                with _noting_skips(trial, PARTIAL):
                    experiment.run(trial)
    if begun is not None:
        if any(each.reason in (Skip.VARIABLES, Skip.POINTERS) for each in trial.skips):
            assert simulator is not None
            simulator.stop()  # it has not got what the kernel works on either
        else:
            with _noting_skips(trial):
                begun.finish()
    is_usable = all(each.reason in PARTIAL for each in trial.skips)
    if compare is not None and is_usable and not trial.has_error:
        with _noting_skips(trial):
            devices.compare(trial, workers.on_device(compare))
    _conclude(trial, is_full=experiments is EXPERIMENTS)


def _conclude(trial: Trial, is_full: bool) -> None:
    capture = trial.capture
    if trial.has_crashed and trial.has_error:
        trial.refusal = next(each for each in trial.findings if each.is_error)
    elif trial.has_crashed:
        remedy = (
            "The usual cause is an access far out of bounds, and the next is a large private array."
        )
        trial.report(CRASH, True, "crashes the driver", remedy)
    if trial.has_error:
        trial.taints_after = {}  # whatever comes of this launch has that error for its cause
        if any(each.rule == bounds.RULE for each in trial.findings):
            trial.worker.stop()  # the kernel may have corrupted it
    elif is_full and trial.varying and capture.source.builder != "pyopencl":
        if all(each.rule != simulation.RACE for each in trial.findings):
            argument = min(capture.in_segment(min(trial.varying)), key=lambda each: each.is_const)
            message = f"leaves other results in {argument}, from one run to the next"
            remedy = (
                "Look for a race between work-items, or for local memory that is read before it is "
                "written. All is well if only the order of atomics varies."
            )
            trial.report(NONDETERMINISM, False, message, remedy, argument)
