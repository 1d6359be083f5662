"""``membrane replay``: repeat a saved launch without its program."""

from __future__ import annotations

import os

import numpy as np
from attrs import evolve

from ..findings.finding import worst_first
from ..findings.sets import distinct
from ..findings.summary import Coverage, RunSummary
from ..replay import judge, workers
from ..replay.launch_file import SavedLaunch
from ..replay.messages import DeviceName, NotReplayedError
from ..replay.trial import Trial
from ..replay.workers import Worker
from ..sanitizer import floats

_RECORDED = "(Found when the program ran, and not by this replay.)"


def replay(saved: SavedLaunch, device: str | None, compare: str | None) -> RunSummary:
    """Raise ValueError if nothing could be replayed."""
    worker = _worker(saved, device)
    trial = Trial(saved.launch, worker, {})
    name = worker.device().name.strip()
    judge.judge(trial, judge.EXPERIMENTS, True, compare or saved.compare)
    for skip in trial.skips:
        if skip.reason not in judge.PARTIAL and not trial.findings:
            raise ValueError(f"cannot replay {saved.launch} on {name}: {skip}")
    recorded = [each for each in saved.of_host if each.rule != floats.RULE]
    if len(recorded) < len(saved.of_host):
        _look_for_nan(trial)
    found = [*trial.findings, *filter(None, [saved.of_unwritten] if trial.taints_after else ())]
    found += (evolve(each, remedy=f"{each.remedy} {_RECORDED}") for each in recorded)
    reasons = {each.in_brief: 1 for each in trial.skips[-1:]}
    coverage = Coverage(1, 0, {}, 1, 1, reasons, int(trial.lacks_oclgrind))
    findings = worst_first(evolve(each, count=1) for each in distinct(found))
    title = f"A replay of {saved.launch} on {name}."
    return RunSummary(title, findings=findings, coverage=coverage)


def _worker(saved: SavedLaunch, device: str | None) -> Worker:
    """Without a `device`, prefer the one that the launch was saved on."""
    wanted: list[DeviceName | str] = [saved.launch.device, os.environ.get("PYOPENCL_CTX", "")]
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
            data = control.segments[argument.segment][argument.offset :][: argument.size]
            if first := floats.first_not_finite([floats.as_array(data, np.dtype(argument.number))]):
                message = floats.message(argument, *first)
                trial.report(floats.RULE, True, message, floats.REMEDY, argument)
                return
