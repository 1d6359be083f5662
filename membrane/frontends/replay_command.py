"""``membrane replay``: repeat a saved launch without its program."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

import numpy as np
from attrs import evolve

from ..findings import phrases
from ..findings.coverage import Coverage, Replays
from ..findings.finding import Finding
from ..findings.sets import FindingSet
from ..findings.summary import RunSummary
from ..registry.formatting import printable
from ..replay import debugger, judge, macros, oclgrind, runners
from ..replay.capture import Argument, Capture, Sizes
from ..replay.kernel_lines import KernelLines, in_ranges
from ..replay.launch_file import SavedLaunch
from ..replay.rounding import Numbers, numbers_in
from ..replay.runners import DeviceName, RemoteRunner
from ..replay.skips import NotReplayedError
from ..replay.trial import LONGEST_BUILD, Trial
from ..replay.variant import BLOCK, MOST_BLOCKS, Variant
from ..sanitizer import floats
from ..sanitizer.overruns import work_item
from ..sanitizer.section import HazardSection

_RECORDED = "(Found when the program ran, and not by this replay.)"


def replay(saved: SavedLaunch, device: str | None, compare: str | None) -> RunSummary:
    """Raise ValueError if nothing could be replayed."""
    runner = _runner(saved, device)
    lines = KernelLines(saved.launch.source, in_ranges(saved.source_map))
    trial, name = Trial(saved.launch, lines, runner, {}), runner.device().name.strip()
    judge.judge(trial, judge.Plan(compare=compare or saved.compare))
    if not trial.has_run:
        raise ValueError(f"cannot replay {saved.launch} on {name}: {trial.skips[-1]}")
    recorded = [each for each in saved.of_host if not _is_nan_of_kernel(each, saved.launch)]
    if len(recorded) < len(saved.of_host) and trial.control is not None:
        _look_for_nan(trial)
    found = FindingSet()
    for each in recorded:
        found.add(evolve(each, remedy=f"{each.remedy} {_RECORDED}", count=1))
    for each in trial.findings:
        found.add(each)
    if saved.of_unwritten is not None and trial.taints_after:
        found.add(evolve(saved.of_unwritten, count=1))
    reasons = {each.in_brief: 1 for each in trial.skips[:1]}
    kernels = tuple(Replays(saved.launch.kernel, 0, True, "part", reason) for reason in reasons)
    coverage = Coverage(1, 0, {}, 1, 1, reasons, int(trial.lacks_oclgrind), kernels)
    title = f"A replay of {saved.launch} on {name}."
    return RunSummary(
        title, sections=(HazardSection(findings=found.standing(), coverage=coverage),)
    )


def debug(saved: SavedLaunch, device: str | None, item: str) -> None:
    """Raise ValueError if the debugger cannot be opened at that work-item."""
    capture, library = saved.launch, oclgrind.library()
    ids = _work_item(capture, item)
    if library is None:
        raise ValueError(
            "--debug needs Oclgrind: install it, as with `apt install oclgrind`, "
            "or set MEMBRANE_OCLGRIND"
        )
    try:
        definitions = macros.definitions_on(_runner(saved, device), capture.source)
    except (NotReplayedError, ValueError) as error:
        if device is not None:
            raise ValueError(f"cannot debug {capture}: {error}") from None
        definitions = ""
        print("No device could be asked for its macros, so the source has Oclgrind's own.")
    print(
        f"Oclgrind's debugger is at {work_item(ids, ids)} of {capture}. Try next, print and help."
    )
    if start := KernelLines(capture.source, in_ranges(saved.source_map)).of_kernel(capture.kernel):
        print(printable(f"Its line {start.source_line} is {phrases.place(start)}"))
    sys.stdout.flush()
    if not debugger.debug(capture, ids, library, definitions):
        raise ValueError(f"Oclgrind cannot run {capture}")


def _work_item(capture: Capture, text: str) -> Sizes:
    sizes = capture.global_size
    if not re.fullmatch(r"[\s(\[]*\d+([\s,]+\d+)*[\s,)\]]*", text):
        raise ValueError(f"--debug takes a work-item's global id, such as 17,3, not {text!r}")
    ids = tuple(map(int, re.findall(r"\d+", text)))
    while len(ids) > len(sizes) and ids[-1] == 0:  # Oclgrind names each with three numbers
        ids = ids[:-1]
    starts = capture.global_offset or (0,) * len(sizes)
    ranges = [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    if len(ids) != len(sizes) or not all(map(range.__contains__, ranges, ids)):
        first, last = (",".join(str(each[at]) for each in ranges) for at in (0, -1))
        raise ValueError(f"{capture} has no work-item {text}: its ids run from {first} to {last}")
    return ids


def _runner(saved: SavedLaunch, device: str | None) -> RemoteRunner:
    """Without a `device`, prefer the one that the launch was saved on."""
    wanted: list[DeviceName | str] = [saved.launch.device, os.environ.get("PYOPENCL_CTX", "")]
    for each in wanted if device is None else [device]:
        try:
            (runner := runners.on_device(each)).device()
            return runner
        except NotReplayedError as error:
            detail = error.detail
    raise ValueError(f"cannot open the device {each!r}: {detail}")


def _results_in(trial: Trial, argument: Argument) -> Iterator[Numbers]:
    """Yield in pieces what the latest run has left in an argument."""
    step, stop = MOST_BLOCKS * BLOCK, argument.offset + argument.size
    for start in range(argument.offset - argument.offset % BLOCK, stop, step):
        blocks = {argument.segment: np.arange(start, min(start + step, stop), BLOCK) // BLOCK}
        data = trial.runner.call(LONGEST_BUILD, "read", blocks)[argument.segment]
        yield numbers_in(data[max(argument.offset - start, 0) : stop - start], argument.number)


def _is_nan_of_kernel(finding: Finding, capture: Capture) -> bool:
    """Tell whether the kernel has made one itself. Only that can a replay find again."""
    scalars = {each.name for _, each in capture.of_kind("value")}
    return finding.rule == floats.RULE and finding.is_error and finding.parameter not in scalars


def _look_for_nan(trial: Trial) -> None:
    try:
        trial.read(Variant(trial.capture), {})
        for _, argument in trial.capture.of_kind("memory"):
            if argument.number and not argument.is_const:
                if first := floats.first_not_finite(_results_in(trial, argument)):
                    message = floats.message(argument, *first)
                    trial.report(floats.RULE, True, message, floats.REMEDY, argument)
                    return
    except NotReplayedError as error:
        trial.skips.append(error.copy())
