"""The same launch on Oclgrind, which is too slow and too large for all of a real one.

Its race detector takes about 48 bytes for each byte of memory. So that gets neighbouring
work-groups, and the start of each argument. A second run, without the detector, gets all the memory
but only the first work-group and the last. `complaints.py` reads their logs.
"""

from __future__ import annotations

import math
from contextlib import suppress

from attrs import evolve

from ...workers.messages import Lost
from .. import macros, oclgrind, runners
from ..capture import Capture, Segment, Sizes
from ..runners import RemoteSimulator
from ..skips import NotReplayedError, Skip
from ..trial import LONGEST_BUILD, Trial
from . import complaints
from .evidence import Evidence, Log

LONGEST_RUN, SHORT_RUN = 5.0, 1.0  # seconds; a kernel that has timed out once gets the short one
_MOST_ITEMS = 4096  # a grid with no more is searched for races whole
_GROUP_SHAPES = (64,), (16, 4), (16, 2, 2)  # at most, if the program leaves that to the driver
LEAST_START, _LARGEST = 512 << 10, 8 << 20  # bytes: of one segment, and of all


def small_group(global_size: Sizes) -> Sizes:
    """Return a local size for a launch that gave none. It makes at least two groups.

    Oclgrind would choose groups of one work-item, in which no missing barrier shows.
    """
    longest, found = global_size.index(max(global_size)), []
    for at, most in enumerate(_GROUP_SHAPES[len(global_size) - 1]):
        length = global_size[at]
        most = max(min(most, length // 2), 1) if at == longest else most
        found.append(max(size for size in range(1, most + 1) if length % size == 0))
    return tuple(found)


def _neighbours(capture: Capture, group: Sizes) -> Capture:
    """Return it with two groups in each dimension, which still see the real grid's sizes."""
    real = capture.global_size
    grid = tuple(min(length, 2 * size) for length, size in zip(real, group, strict=True))
    if math.prod(real) <= _MOST_ITEMS or grid == real:
        return capture
    counts = tuple(-(-length // size) for length, size in zip(real, group, strict=True))
    source, macros = capture.source, ""
    for name, values in ("get_global_size", real), ("get_num_groups", counts):
        if source.mentions(name):  # or every size of a launch would need a build of its own
            choices = "".join(f"(d) == {at} ? {value}L : " for at, value in enumerate(values))
            macros += f"#define {name}(d) ((size_t)({choices}1))\n"
    source = evolve(source, text=f"{macros}#line 1\n{source.text}")
    return evolve(capture, source=source, global_size=grid)


def _start_of(capture: Capture, share: float) -> Capture:
    """Return it with the start of each segment. `share` of the grid's last dimension is run."""
    room, segments = _LARGEST // max(len(capture.segments), 1), []
    for at, segment in enumerate(capture.segments):
        wanted = min(max(int(2 * share * segment.size), LEAST_START), room)
        segments.append(_first(segment, max(a.offset for a in capture.in_segment(at)) + wanted))
    arguments = list(capture.arguments)
    for index, each in capture.of_kind("memory"):
        size = min(each.size, segments[each.segment].size - each.offset)
        arguments[index] = evolve(each, size=size)
    return evolve(capture, segments=tuple(segments), arguments=tuple(arguments))


def _first(segment: Segment, size: int) -> Segment:
    if size >= segment.size or segment.image is None:
        return evolve(segment, data=segment.data.first(size))
    region = [*segment.image.region]
    last = max(at for at, length in enumerate(region) if length > 1)
    step = segment.size // region[last]
    region[last] = max(size // step, 1)
    image = evolve(segment.image, region=(region[0], region[1], region[2]))
    return evolve(segment, data=segment.data.first(region[last] * step), image=image)


class Simulation:
    """It is prepared while the control runs, and runs while the other experiments do."""

    def __init__(self, trial: Trial, library: str) -> None:
        self._trial = trial
        group = trial.capture.local_size or small_group(trial.capture.global_size)
        whole = evolve(macros.as_compiled_by(trial.runner, trial.capture), local_size=group)
        near = _neighbours(whole, group)
        near = _start_of(near, near.global_size[-1] / whole.global_size[-1])
        self._is_whole = (near.global_size, near.size) == (whole.global_size, whole.size)
        wanted = {} if self._is_whole else {runners.simulator(library, False): whole}
        if near.size <= 2 * _LARGEST:
            wanted[runners.simulator(library, True)] = near
        else:  # an argument begins far into another
            trial.skip(Skip.OCLGRIND_START)
        self._prepared: dict[RemoteSimulator, Capture] = {}
        self._running: list[tuple[RemoteSimulator, Capture, dict[int, int]]] = []
        try:
            for runner in wanted:
                runner.start()
            for runner in wanted:
                runner.device()
        except NotReplayedError:
            trial.skip(Skip.NO_OCLGRIND)
            return
        for runner, capture in wanted.items():
            runner.begin("prepare", capture)
        self._prepared = wanted

    def launch(self) -> None:
        for runner, capture in self._prepared.items():
            if isinstance(addresses := self._receive(runner, LONGEST_BUILD), dict):
                runner.begin("simulate")
                self._running.append((runner, capture, addresses))

    def _receive(self, runner: RemoteSimulator, seconds: float) -> object:
        try:
            reply = runner.receive(seconds)
        except NotReplayedError:
            reply = Lost("")
            with suppress(NotReplayedError):
                runner.release()  # its mapping would keep the shared file's memory
        if isinstance(reply, Lost) and not runner.is_log_full:
            self._trial.skip(Skip.OCLGRIND_SLOW if reply.has_hung else Skip.OCLGRIND)
        return reply

    def abandon(self) -> None:
        for runner in self._prepared:
            runner.stop()

    def finish(self, seconds: float) -> None:
        """Wait for the runs and report their logs, even of one that had to be stopped."""
        logs = []
        for runner, capture, addresses in self._running:
            is_cut = isinstance(self._receive(runner, seconds), Lost)
            logs.append(Log(oclgrind.parse(runner.log), capture, addresses, is_cut))
        complaints.report(Evidence(self._trial, logs), self._is_whole and bool(logs))
