"""``membrane replay``: repeat a saved launch without its program."""

from __future__ import annotations

import os

import numpy as np
from attrs import evolve

from ..findings.finding import Finding, worst_first
from ..findings.summary import Coverage, RunSummary
from ..replay import judge, taint, workers
from ..replay.experiments import access, bounds, devices, grid, simulation
from ..replay.launch_file import SavedLaunch
from ..replay.messages import DeviceName, NotReplayedError
from ..replay.trial import Trial
from ..replay.workers import Worker
from ..sanitizer import floats

_RECORDED = "This was found in the program, and a replay cannot tell."
_REPEATED = {bounds.RULE, bounds.OVERFLOW, simulation.RACE, simulation.BARRIER, grid.RULE}
_REPEATED |= {devices.RULE, floats.RULE, judge.CRASH, judge.NONDETERMINISM}


def replay(launch: SavedLaunch, device: str | None, compare: str | None) -> RunSummary:
    """Raise ValueError if nothing could be replayed."""
    worker = _worker(launch, device)
    trial = Trial(launch.capture, worker, {})
    name = worker.device().name.strip()
    judge.judge(trial, judge.EXPERIMENTS, True, compare or launch.compare)
    for skip in trial.skips:
        if skip.reason not in judge.PARTIAL and not trial.findings:
            raise ValueError(f"cannot replay {launch.capture} on {name}: {skip}")
    if any(each.rule == floats.RULE for each in launch.findings):
        _look_for_nan(trial)
    found = [*trial.findings]
    for old in launch.findings:
        if old.rule == taint.RULE and taint.REACHES_HOST in old.message:
            found += [old] if trial.taints_after else []  # the program went on to read it
        elif not _can_be_repeated(old) and all(each.message != old.message for each in found):
            found.append(evolve(old, remedy=f"{old.remedy} {_RECORDED}"))
    reasons = {each.reason.value: 1 for each in trial.skips}
    coverage = Coverage(1, 0, {}, 1, 1, reasons, int(trial.lacks_oclgrind))
    findings = worst_first(evolve(each, count=1) for each in found)
    title = f"A replay of {launch.capture} on {name}."
    return RunSummary(title, 0.0, findings, 0, 0.0, (), (), (), (), coverage=coverage)


def _can_be_repeated(finding: Finding) -> bool:
    """Two rules have findings of the host's checks too. Theirs are in the past tense."""
    if finding.rule in (access.RULE, taint.RULE):
        return finding.message.split()[2:3] in (["reads"], ["uses"], ["may"])
    return finding.rule in _REPEATED


def _worker(launch: SavedLaunch, device: str | None) -> Worker:
    """Without a `device`, prefer the one that the launch was saved on."""
    wanted: list[DeviceName | str] = [launch.capture.device, os.environ.get("PYOPENCL_CTX", "")]
    for each in wanted if device is None else [device]:
        try:
            (worker := workers.on_device(each)).device()
            return worker
        except NotReplayedError as error:
            detail = error.detail
    raise ValueError(f"cannot open the device {each!r}: {detail}")


def _look_for_nan(trial: Trial) -> None:
    try:
        control = trial.control
    except NotReplayedError:
        return
    for _, argument in trial.capture.of_kind("memory"):
        if control is not None and argument.number and not argument.is_const:
            data = control.blocks[argument.block][argument.offset :][: argument.size]
            if first := floats.first_not_finite([floats.as_array(data, np.dtype(argument.number))]):
                message = floats.message(argument, *first)
                trial.report(floats.RULE, True, message, floats.REMEDY, argument)
                return
