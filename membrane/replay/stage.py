"""The stage of the checks that replays launches before they run, and counts what it has covered."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import pyopencl as cl
from attrs import evolve

from ..boundary.build_inputs import BuildInputs
from ..boundary.driver import native, typed
from ..boundary.objects.arguments import KernelBase, KernelState
from ..boundary.parameters import Parameters
from ..findings.coverage import Replays
from ..findings.finding import Finding, FindingKind, Severity, SiteReader
from ..findings.streams import complain
from ..registry.frames import USER
from ..registry.listeners import Command
from ..registry.state import StateKey
from ..sanitizer import reporting
from ..sanitizer.command_order import CommandOrder
from ..sanitizer.reporting import Period
from ..sanitizer.rule import Findings, Stage, expected_seconds, shown_by
from ..sanitizer.shadow import Accesses
from . import judge, runners, taint
from .capturing import GivenArguments, capture_of, plain_values
from .chosen import is_chosen, tell_of_missing
from .experiments import devices, reductions, simulation
from .judge import Plan
from .kernel_lines import KernelLines, in_program
from .saving import LaunchSaver
from .schedule import Place, Schedule
from .skips import NotReplayedError, Skip
from .sources import read_files
from .tainted_memory import TaintedMemory
from .trial import Trial


class Replay(Stage):
    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._given = StateKey[GivenArguments]()  # on a kernel, and on each of its launches
        # On a launch that has been scheduled: what to count of it, if the driver accepts it.
        self._results = StateKey[list[tuple[Replays, bool]]]()  # with whether it lacked Oclgrind
        self._schedules = WeakKeyDictionary[Period, Schedule]()  # each test counts afresh
        self._saver = LaunchSaver()
        self._tainted = TaintedMemory(self._saver)

    def built(self, inputs: BuildInputs) -> None:
        if inputs.may_have_headers:  # by its first launch they may be changed or gone
            read_files(inputs)

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        kernel = typed(command.operands[0], KernelBase)
        values, old = plain_values(command.arguments), self._given.get(kernel._mb_state)
        if len(values) < len(parameters) and old is not None and not kernel._mb_record.exposed:
            values = old.values | values
        given = self._given.set(kernel._mb_state, GivenArguments(parameters, values))
        self._given.set(command, given)  # another thread may set the kernel's meanwhile
        return ()

    def refused(self, command: Command, parameters: Parameters, error: cl.LogicError) -> None:
        if "arg" in error.routine.lower():  # the kernel may have got only some arguments
            self._given.set(_state_of(command), GivenArguments(parameters, {}))

    def _plan(self, command: Command, accesses: Accesses) -> tuple[Place, Plan] | None:
        """Count a launch in its schedule. Return None for one that has nothing to run."""
        period, given = reporting.periods[-1], self._given.get(command)
        self._results.set(command, [])
        if given is None or 0 in (command.global_size or ()) or sys.is_finalizing():
            return None
        schedule = self._schedules.get(period) or self._schedules.setdefault(period, Schedule())
        place, options = schedule.place_of(command), period.options
        sizes = _sizes(command, given, accesses)
        is_new_size = sizes not in place.sizes or place.is_owed
        is_sampled = place.is_due(sizes, sum(len(each.span) for each in accesses))
        is_due = options.replay == "all" or (is_sampled and options.replay != "none")
        compare = None if place.differs else options.compare
        seconds = simulation.SHORT_RUN if place.is_slow_on_oclgrind else simulation.LONGEST_RUN
        return place, Plan(is_due, False, is_new_size, compare, seconds, is_chosen(command.name))

    def launching(self, command: Command, accesses: Accesses) -> Findings:
        if (planned := self._plan(command, accesses)) is None:
            return ()
        place, plan = planned
        plan = plan._replace(follows_taint=self._tainted.should_follow(accesses))
        if not (plan.runs_anything or plan.is_chosen or reporting.options().save_launches):
            return ()
        try:
            trial, skips = self._replay(command, accesses, place, plan)
        except NotReplayedError as error:
            trial, skips = None, [error.copy()]
        except Exception as error:
            if not reporting.is_failure(error):
                raise
            trial, skips = None, [NotReplayedError(Skip.FAILED)]
        self._saver.note_replay(command, trial.findings if trial else (), skips)
        refusal = next(filter(reporting.stands, trial.fatal), None) if trial else None
        if trial is not None and trial.has_crashed and refusal is None:
            skips.insert(0, NotReplayedError(Skip.CRASH))
        if plan.is_due or plan.compare:
            self._note_result(command, trial, skips)
        place.is_owed = refusal is not None
        if trial is not None:
            self._issue(command, trial, refusal)
        return ()

    def _replay(
        self, command: Command, accesses: Accesses, place: Place, plan: Plan
    ) -> tuple[Trial | None, list[NotReplayedError]]:
        """Capture a launch, which may be wanted only for a file, and run the experiments."""
        options = reporting.options()
        if place.hang is not None and not (options.save_launches or plan.is_chosen):
            raise NotReplayedError(place.hang)
        given = typed(self._given.get(command), GivenArguments)
        limit = math.inf if options.replay_limit is None else float(options.replay_limit)
        with self._saver.file_for(command, plan.is_chosen) as held:
            capture, origins = capture_of(command, given, accesses, held.file, limit)
            inputs = typed(_state_of(command).build_inputs, BuildInputs)
            lines = KernelLines(capture.source, in_program(inputs))
            held.capture, held.lines = capture, lines
            if place.hang is not None or not plan.runs_anything:
                return None, [NotReplayedError(place.hang)] if place.hang else []
            runner = runners.on_device(capture.device)
            trial = Trial(capture, lines, runner, self._tainted.of(origins))
            judge.judge(trial, plan._replace(tests_laws=reductions.has_given_operation(inputs)))
        reasons = {each.reason for each in trial.skips}
        place.hang = next(iter(reasons & {Skip.WAITS, Skip.HUNG}), None)
        place.is_slow_on_oclgrind |= Skip.OCLGRIND_SLOW in reasons
        place.differs |= any(each.rule == devices.RULE for each in trial.findings)
        expected_seconds.set(command, trial.seconds)
        if trial.taints_after is not None:
            self._tainted.expect(command, origins, trial)
        return trial, trial.skips

    def _note_result(
        self, command: Command, trial: Trial | None, skips: list[NotReplayedError]
    ) -> None:
        inputs, site = _state_of(command).build_inputs, SiteReader()[command.site]
        program = zlib.crc32(inputs.encoded() + inputs.options) if inputs else 0
        is_users = not inputs or inputs.builder == USER
        result = Replays(command.name, program, is_users, "full", site=site)
        if trial is None or not trial.has_run:
            result = evolve(result, extent="none", reason=skips[-1].in_brief)
            result = evolve(result, is_allowed=not reporting.stands(result.note()))
        elif skips:
            result = evolve(result, extent="part", reason=skips[0].in_brief)
        self._results.set(command, [(result, trial is not None and trial.lacks_oclgrind)])

    def _issue(self, command: Command, trial: Trial, refusal: Finding | None) -> None:
        found = [each for each in trial.findings if each is not refusal]
        if trial.taints_after is not None and not trial.varying:
            found.append(Finding(taint.RULE, Severity.NOTE, "", (), "", kind=FindingKind.EXAMINED))
        if refusal is None:
            reporting.issue(shown_by(command, found))
            return
        self._count(command)
        reporting.record([refusal])  # first, since it may explain the others
        reporting.issue(found)
        cause = reporting.periods[-1].findings.cause_of(refusal) or refusal
        reporting.raise_for(cause, cl.status_code.OUT_OF_RESOURCES, "clEnqueueNDRangeKernel")

    def after(self, command: Command, accesses: Accesses) -> Findings:
        return () if command.kind == "launch" else self._tainted.check_reads(command, accesses)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        self._tainted.note_command(command, accesses)
        if command.kind != "launch":
            return ()
        if self._results.get(command) is None and (planned := self._plan(command, accesses)):
            place, plan = planned
            if plan.is_chosen:
                complain(
                    f"cannot save {command}, because {NotReplayedError(Skip.UNPROBED).in_brief}"
                )
            if plan.is_due:
                place.is_owed = True
                self._note_result(command, None, [NotReplayedError(Skip.UNPROBED)])
        self._count(command)
        return ()

    def _count(self, command: Command) -> None:
        for period in reporting.periods:
            period.launches += 1
            for result, lacks_oclgrind in self._results.get(command) or ():
                period.replays[result] += 1
                period.without_oclgrind += lacks_oclgrind

    def concluded(self) -> Findings:
        notes = self._tainted.conclude()
        self._saver.close()
        tell_of_missing()
        return notes

    def launched(self, command: Command) -> None:
        self._saver.release(command)


def _state_of(command: Command) -> KernelState:
    return typed(command.operands[0], KernelBase)._mb_state


def _sizes(command: Command, given: GivenArguments, accesses: Accesses) -> Hashable:
    """Return what makes a launch new to the schedule: its sizes, and which arguments are blank."""
    return (
        command.global_size,
        command.local_size,
        *[(len(each.span), each.allocation.size, each.shadow.is_blank) for each in accesses],
        *[each.size for each in given.values.values() if type(each) is native.LocalMemory],
    )
