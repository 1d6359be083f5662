"""The rule that replays launches before they run, and follows what depends on unwritten memory."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pyopencl as cl

from ..boundary.driver import native, typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.programs import BuildInputs
from ..registry.frames import ignoring
from ..registry.listeners import Command
from ..registry.locks import holding, new_lock
from ..registry.state import StateKey
from ..sanitizer import reporting
from ..sanitizer.command_order import CommandOrder
from ..sanitizer.options import CheckOptions
from ..sanitizer.parameters import Parameters
from ..sanitizer.reporting import Period
from ..sanitizer.rule import Findings, Rule
from ..sanitizer.shadow import Accesses
from . import judge, taint, workers
from .capture import Capture
from .capturing import Origin, capture_of, plain_values
from .experiments import bounds, devices
from .messages import NotReplayedError, Skip
from .saving import LaunchSaver
from .schedule import Place, Schedule
from .sources import source_of
from .tainted_memory import TaintedMemory
from .trial import Trial

_workers_lock = new_lock()  # checks that have ended may still be running in another thread
_LOCK_TIMEOUT = 10.0  # seconds


class _Arguments(NamedTuple):
    parameters: Parameters
    values: dict[int, object]


class _Replayed(NamedTuple):
    """What the verdict is to count of a launch, if the driver accepts that."""

    is_replayed: bool
    reasons: Sequence[Skip]
    lacks_oclgrind: bool = False


class Replay(Rule):
    name = "out-of-bounds"  # and the others of `experiments`
    description = "A replay of a launch shows a mistake inside its kernel"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._arguments = StateKey[_Arguments]()  # on a kernel, and on each of its launches
        self._replayed = StateKey[_Replayed]()  # on a launch
        self._schedules = WeakKeyDictionary[Period, Schedule]()  # each test counts afresh
        self._saver = LaunchSaver()
        self._tainted = TaintedMemory(self._saver)

    def built(self, inputs: BuildInputs) -> None:
        if inputs.may_have_headers:  # by its first launch they may be changed or gone
            source_of(inputs)

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        kernel = typed(command.operands[0], KernelBase)
        values, old = plain_values(command.arguments), self._arguments.get(kernel._mb_state)
        if len(values) < len(parameters) and old is not None and not kernel._mb_record.exposed:
            values = old.values | values
        self._arguments.set(
            command, self._arguments.set(kernel._mb_state, _Arguments(parameters, values))
        )
        return ()

    def refused(self, command: Command, parameters: Parameters, error: cl.LogicError) -> None:
        if "arg" in error.routine.lower():  # it may have got only some of them
            kernel = typed(command.operands[0], KernelBase)
            self._arguments.set(kernel._mb_state, _Arguments(parameters, {}))

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind != "launch":
            self._tainted.claim_reads(command, accesses)

    def launching(self, command: Command, accesses: Accesses) -> None:
        period, arguments = reporting.periods[-1], self._arguments.get(command)
        options = period.options
        if arguments is None or not all(command.global_size or ()):
            return
        schedule = self._schedules.get(period) or self._schedules.setdefault(period, Schedule())
        inputs = typed(command.operands[0], KernelBase)._mb_state.build_inputs
        place = schedule.place_of(command, inputs and (inputs.source, inputs.options))
        sizes = _sizes(command, arguments, accesses)
        is_due = (place.is_due(sizes) or options.replay == "all") and options.replay != "none"
        is_tainted = self._tainted.should_follow(accesses)
        compare = None if place.differs else options.compare
        experiments = judge.EXPERIMENTS if is_due else judge.FOLLOWING_TAINT * is_tainted
        if experiments or compare or options.save_launches:
            self._replay(command, accesses, place, experiments, options._replace(compare=compare))
        elif place.sizes[sizes]:
            _take_over(accesses, taint.RULE)

    def _replay(
        self,
        command: Command,
        accesses: Accesses,
        place: Place,
        experiments: Sequence[judge.Experiment],
        options: CheckOptions,
    ) -> None:
        arguments = typed(self._arguments.get(command), _Arguments)
        sizes, is_due = _sizes(command, arguments, accesses), experiments is judge.EXPERIMENTS
        is_counted = is_due or options.compare is not None
        captured = _capture(command, arguments, accesses)
        if place.sizes[sizes]:
            _take_over(accesses, taint.RULE)
        if not isinstance(captured, Skip) and options.save_launches:
            self._saver.hold(command, captured[0])
        if isinstance(captured, Skip) or place.is_slow:
            reason = captured if isinstance(captured, Skip) else Skip.SLOW
            self._replayed.set(command, _Replayed(False, [reason] * is_counted))
            return
        if not (experiments or options.compare):
            return
        capture, origins = captured
        trial = Trial(capture, workers.on_device(capture.device), self._tainted.of(origins))
        with holding(_workers_lock, _LOCK_TIMEOUT) as has_lock:
            if has_lock:
                simulates = is_due and not place.is_slow_on_oclgrind
                judge.judge(trial, experiments, simulates, options.compare)
        reasons = [each.reason for each in trial.skips] if has_lock else [Skip.NO_WORKER]
        reasons += [Skip.OCLGRIND_LARGE] * (is_due and place.is_slow_on_oclgrind)
        is_replayed = is_counted and all(each in judge.PARTIAL for each in reasons)
        self._replayed.set(
            command, _Replayed(is_replayed, reasons * is_counted, trial.lacks_oclgrind)
        )
        place.is_slow = Skip.SLOW in reasons
        place.is_slow_on_oclgrind |= trial.is_slow_on_oclgrind
        place.differs |= any(each.rule == devices.RULE for each in trial.findings)
        if trial.taints_after is not None:
            place.sizes[sizes] = not trial.varying
            self._tainted.expect(command, origins, trial, keeps_capture=bool(options.save_launches))
            _take_over(accesses if not trial.varying else (), taint.RULE)
        if any(
            each.is_error and each.rule in (bounds.RULE, bounds.OVERFLOW) for each in trial.findings
        ):
            _take_over(accesses, bounds.OVERFLOW)
        self._issue(command, place, trial)

    def _issue(self, command: Command, place: Place, trial: Trial) -> None:
        """Issue the findings now, since the launch may crash."""
        refusal = trial.refusal
        place.is_refused = refusal is not None and reporting.stands(refusal)
        try:
            reporting.issue(
                [each for each in trial.findings if each is not refusal or not place.is_refused]
            )
            if refusal is not None and place.is_refused:
                self._count(command)
                reporting.refuse(refusal, cl.status_code.OUT_OF_RESOURCES, "clEnqueueNDRangeKernel")
        finally:
            self._saver.save_held(command)

    def after(self, command: Command, accesses: Accesses) -> Findings:
        return () if command.kind == "launch" else self._tainted.check_reads(command, accesses)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        self._tainted.note_command(command, accesses)
        if command.kind == "launch":
            self._count(command)
        return ()

    def _count(self, command: Command) -> None:
        replayed = self._replayed.get(command)
        for period in reporting.periods:
            period.launches += 1
            if replayed is not None:
                period.replayed += replayed.is_replayed
                period.without_oclgrind += replayed.lacks_oclgrind
                period.not_replayed.update(each.value for each in replayed.reasons[-1:])

    def launched(self, command: Command) -> None:
        self._saver.save_held(command, is_last=True)


def _sizes(command: Command, arguments: _Arguments, accesses: Accesses) -> Hashable:
    """Memory that was never written counts as another size."""
    return (
        command.global_size,
        command.local_size,
        *[(len(each.span), each.allocation.size, each.shadow.is_blank) for each in accesses],
        *[each.size for each in arguments.values.values() if type(each) is native.LocalMemory],
    )


def _capture(
    command: Command, arguments: _Arguments, accesses: Accesses
) -> tuple[Capture, list[Origin]] | Skip:
    try:
        with ignoring(cl.Error, MemoryError):
            return capture_of(command, *arguments, accesses)
    except NotReplayedError as error:
        return error.reason
    return Skip.NO_ARGUMENT


def _take_over(accesses: Accesses, rule: str) -> None:
    for access in accesses:
        access.left_to_replay += (rule,)
