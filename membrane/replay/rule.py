"""The rule that replays launches before they run, and follows what depends on unwritten memory."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pyopencl as cl

from ..boundary.driver import native, typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.programs import BuildInputs
from ..boundary.parameters import Parameters
from ..registry.frames import ignoring
from ..registry.listeners import Command
from ..registry.state import StateKey
from ..sanitizer import reporting
from ..sanitizer.command_order import CommandOrder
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

_STRAY = bounds.RULE, bounds.OVERFLOW


class _Arguments(NamedTuple):
    parameters: Parameters
    values: dict[int, object]


class _Replayed(NamedTuple):
    """What the verdict is to count of a launch, if the driver accepts that."""

    skips: Sequence[NotReplayedError]  # the last is the one that matters most
    lacks_oclgrind: bool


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
        arguments = self._arguments.set(kernel._mb_state, _Arguments(parameters, values))
        self._arguments.set(command, arguments)  # another thread may set the kernel's meanwhile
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
        if arguments is None or 0 in (command.global_size or ()) or sys.is_finalizing():
            return
        options = period.options
        schedule = self._schedules.get(period) or self._schedules.setdefault(period, Schedule())
        place, sizes = schedule.place_of(command), _sizes(command, arguments, accesses)
        is_due = (place.is_due(sizes) or options.replay == "all") and options.replay != "none"
        follows = self._tainted.should_follow(accesses)
        compare = None if place.differs else options.compare
        if is_due or follows or compare or options.save_launches:
            experiments = judge.EXPERIMENTS if is_due else judge.FOLLOWING_TAINT if follows else ()
            if trial := self._replay(command, accesses, arguments, place, experiments, compare):
                if trial.taints_after is not None:
                    place.sizes[sizes] = not trial.varying
                if any(each.is_error and each.rule in _STRAY for each in trial.findings):
                    _take_over(accesses, bounds.OVERFLOW)
                self._issue(command, place, trial)
        if place.sizes[sizes]:
            _take_over(accesses, taint.RULE)

    def _replay(
        self,
        command: Command,
        accesses: Accesses,
        arguments: _Arguments,
        place: Place,
        experiments: Sequence[judge.Experiment],
        compare: str | None,
    ) -> Trial | None:
        """Capture a launch, which may be wanted only for a file, and run the experiments."""
        is_due, saves = experiments is judge.EXPERIMENTS, bool(reporting.options().save_launches)
        captured = _capture(command, arguments, accesses)
        if saves and isinstance(captured, tuple):
            self._saver.hold(command, captured[0])
        trial = None
        skips = [NotReplayedError(Skip.SLOW if isinstance(captured, tuple) else captured)]
        if isinstance(captured, tuple) and not place.is_slow and (experiments or compare):
            capture, origins = captured
            trial = Trial(capture, workers.on_device(capture.device), self._tainted.of(origins))
            judge.judge(trial, experiments, is_due and not place.is_slow_on_oclgrind, compare)
            skips = [NotReplayedError(Skip.OCLGRIND_LARGE)] * (is_due and place.is_slow_on_oclgrind)
            skips += trial.skips
            place.is_slow = any(each.reason is Skip.SLOW for each in skips)
            place.is_slow_on_oclgrind |= trial.is_slow_on_oclgrind
            place.differs |= any(each.rule == devices.RULE for each in trial.findings)
            if trial.taints_after is not None:
                self._tainted.expect(command, origins, trial, keeps_capture=saves)
        if is_due or compare:
            self._replayed.set(command, _Replayed(skips, bool(trial and trial.lacks_oclgrind)))
        return trial

    def _issue(self, command: Command, place: Place, trial: Trial) -> None:
        """Issue the findings now, since the launch may crash."""
        self._saver.save_replayed(trial.capture, trial.findings)
        refusal = trial.refusal if trial.refusal and reporting.stands(trial.refusal) else None
        place.is_refused = refusal is not None
        reporting.issue([each for each in trial.findings if each is not refusal])
        if refusal is not None:
            self._count(command)
            reporting.refuse(refusal, cl.status_code.OUT_OF_RESOURCES, "clEnqueueNDRangeKernel")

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
                period.replayed += all(each.reason in judge.PARTIAL for each in replayed.skips)
                period.without_oclgrind += replayed.lacks_oclgrind
                period.not_replayed.update(each.in_brief for each in replayed.skips[-1:])

    def concluded(self) -> Findings:
        return self._tainted.conclude()

    def launched(self, command: Command) -> None:
        self._saver.release(command)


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
