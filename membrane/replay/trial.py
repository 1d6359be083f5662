"""The replay of one capture: its runs, the means to compare them, and what they have shown."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from attrs import evolve

from ..findings.finding import Finding, Location, error_if
from ..workers.messages import Lost
from . import pointers
from .capture import Argument, Bytes, Capture, Source
from .kernel_lines import KernelLines
from .prelude import Warnings
from .runners import RemoteRunner
from .skips import NotReplayedError, Skip
from .taint import Taint
from .variant import Blocks, Outcome, Variant, differing

# Time limits, in seconds. A later run gets _SLOWER times the time of the first, and a margin. That
# margin is LONGEST_RUN if a driver may have to compile the kernel again, and else _LONGEST_REPEAT.
LONGEST_BUILD, LONGEST_FIRST_RUN, LONGEST_RUN, _LONGEST_REPEAT = 120.0, 300.0, 10.0, 2.0
_SLOWER = 20
# A difference counts only if it holds for so many further runs, since results may vary by
# themselves. Without atomics such variation is a mistake too, so costly runs get fewer repeats.
_REPEATS, _FEWER_REPEATS = 12, 4
_COSTLY_SECONDS, _COSTLY_SIZE = 0.1, 16 << 20
_MANY_BLOCKS = 8

Result = Outcome | Lost
Run = tuple[Variant, Result]


class DeviceFault(NamedTuple):
    """A crash or a hang on a GPU. Each resets the device, and Windows survives only five."""

    launch: int  # the checksum of its capture
    is_proved: bool  # it was a crash, of the program's own code


_faults: dict[tuple[RemoteRunner, str, Source], DeviceFault] = {}  # by device and kernel


class Trial:
    def __init__(
        self, capture: Capture, lines: KernelLines, runner: RemoteRunner, taints: dict[int, Taint]
    ) -> None:
        """`taints` are by segment."""
        self.capture, self.lines, self.runner, self.taints = capture, lines, runner, taints
        self.findings: list[Finding] = []
        self.fatal: list[Finding] = []  # of those, the ones for which the launch must not run
        self.skips: list[NotReplayedError] = []
        self.control: Outcome | None = None  # what the launch does unchanged, unless it crashes
        self.has_crashed = False  # the unchanged launch has: twice on a CPU, or once on a GPU
        self.varying: dict[int, set[int]] = {}  # by segment: blocks that equal runs left unequal
        self.taints_after: dict[int, Taint] | None = None  # None if the experiment was not made
        self.lacks_oclgrind = False
        self.reads_beyond_redzones = False  # such a read gets whatever the worker has there
        self.has_local_redzones = False  # every run has them, unless it varies stale memory
        self.warnings_as_errors: Warnings = "all"  # "none" if its source would not build with that
        self.regions: dict[int, tuple[int, int, int]] = {}  # every run has these, as in `Variant`

    @property
    def has_run(self) -> bool:
        return self.control is not None or self.has_crashed

    @property
    def seconds(self) -> float:
        """The kernel's own time."""
        return 0.0 if self.control is None else self.control.seconds

    @property
    def fault(self) -> DeviceFault | None:
        """An earlier crash or hang of this kernel on this GPU, after which it is not run there."""
        return _faults.get((self.runner, self.capture.kernel, self.capture.source))

    def skip(self, reason: Skip) -> None:
        self.skips.append(NotReplayedError(reason))

    @contextmanager
    def noting_skips(self) -> Iterator[None]:
        """Let a NotReplayedError end only this block."""
        try:
            yield
        except NotReplayedError as error:
            self.skips.append(error.copy())
            error.__traceback__ = None  # it makes a cycle with contextlib's frame, which threw it

    def run(self, variant: Variant, seconds: float | None = None) -> Result:
        """Return a `Lost` if the kernel itself has crashed or hung. Raise any other error."""
        if self.fault is not None:
            raise NotReplayedError(Skip.FAULTED)
        capture, runner = self.capture, self.runner
        if self.has_local_redzones and variant.local_fill is None and not variant.stale:
            variant = variant._replace(local_fill=0)
        is_own_code = variant.capture.source is capture.source and variant.local_fill is None
        if seconds is None:
            is_compiled = is_own_code and variant.capture.global_size == capture.global_size
            seconds = _SLOWER * self.seconds + (_LONGEST_REPEAT if is_compiled else LONGEST_RUN)
        runner.call(LONGEST_BUILD, "prepare", variant._replace(regions=self.regions))
        is_cpu = runner.opened().is_cpu
        runner.begin("launch")
        result: Result = runner.receive(seconds + capture.size / (100 << 20))  # for its digests
        if isinstance(result, Lost) and not is_cpu:
            fault = DeviceFault(capture.checksum(), is_own_code and not result.has_hung)
            _faults[runner, capture.kernel, capture.source] = fault
        return result

    def read(self, variant: Variant, blocks: Blocks) -> dict[int, Bytes]:
        """Run it once more, and return what it leaves in some blocks."""
        if isinstance(result := self.run(variant), Lost):
            raise NotReplayedError(Skip.NO_WORKER, result.detail)
        found: dict[int, Bytes] = self.runner.call(LONGEST_BUILD, "read", blocks)
        return found

    def run_control(self) -> None:
        capture = self.capture
        if self.fault is not None:
            if self.fault != DeviceFault(capture.checksum(), is_proved=True):
                raise NotReplayedError(Skip.FAULTED)
        elif self.runner.call(LONGEST_BUILD, "may_have_variables", capture.source):
            raise NotReplayedError(Skip.VARIABLES)
        may_wait, crashes = any(each.is_volatile for each in capture.arguments), 0
        while crashes < 2 and self.fault is None:
            result = self.run(Variant(capture), LONGEST_RUN if may_wait else LONGEST_FIRST_RUN)
            if isinstance(result, Outcome):
                if crashes:  # so the crash was not this kernel's, or does not come every time
                    self.skip(Skip.NO_WORKER)
                self.control = result
                return
            if result.has_hung:
                raise NotReplayedError(Skip.WAITS if may_wait else Skip.HUNG)
            crashes += 1
        if pointers.may_be_in(capture):
            raise NotReplayedError(Skip.POINTERS)
        self.has_crashed = True

    def note_varying(self, first: Outcome, again: Outcome) -> None:
        for at, blocks in differing(first, again).items():
            self.varying.setdefault(at, set()).update(blocks.tolist())

    def is_steady(self, blocks: Blocks) -> bool:
        """Tell whether some of these blocks have never varied by themselves.

        In a segment that varies, a few blocks may seem steady by chance, and with atomics many.
        """
        if blocks.keys() - self.varying:
            return True
        steady = (len(set(each.tolist()) - self.varying[at]) for at, each in blocks.items())
        return max(steady, default=0) >= _MANY_BLOCKS and not self.capture.source.has_atomics()

    def repeat(self, runs: Sequence[Run], blocks: Blocks | None = None) -> bool:
        """Repeat some runs, and note what varies. Tell whether the `blocks` stay steady.

        Return False too if a run crashes that had not, or the reverse.
        """
        is_costly = self.seconds > _COSTLY_SECONDS or self.capture.size > _COSTLY_SIZE
        may_vary = self.varying or self.capture.source.has_atomics()
        count = _FEWER_REPEATS if is_costly and not may_vary else _REPEATS
        is_lost = any(isinstance(result, Lost) for _, result in runs)
        rounds = 1 if is_lost else count // len(runs)  # a crash costs a new worker, and so a second
        order = [*runs] * rounds
        random.Random(0).shuffle(order)
        for variant, first in order:
            if blocks is not None and not self.is_steady(blocks):
                return False
            again = self.run(variant)
            if isinstance(first, Outcome) != isinstance(again, Outcome):
                return False
            if isinstance(first, Outcome) and isinstance(again, Outcome):
                self.note_varying(first, again)
        return blocks is None or self.is_steady(blocks)

    def differ(self, first: Run, second: Run, but_for_fills: bool = False) -> bool:
        """Tell whether two variants give different results, every time."""
        (_, a), (_, b) = first, second
        if isinstance(a, Outcome) and isinstance(b, Outcome):
            return self.repeat([first, second], differing(a, b, but_for_fills))
        return isinstance(a, Outcome) and self.repeat([first, second])

    def errors(self, *rules: str) -> list[Finding]:
        return [each for each in self.findings if each.is_error and each.rule in rules]

    def report(
        self,
        rule: str,
        is_proved: object,
        message: str,
        remedy: str,
        argument: Argument | None = None,
        lines: Iterable[Location] = (),
        is_fatal: bool = False,
    ) -> None:
        """`message` follows the kernel's name. A launch with a fatal finding must not run."""
        capture, locations = self.capture, [Location(str(self.capture), self.capture.site), *lines]
        if argument is not None and argument.made:
            locations.append(Location("the memory was made", argument.made))
        words = f"{capture} {message}", tuple(locations), remedy
        name = argument.name if argument else ""
        found = Finding(rule, error_if(is_proved), *words, kernel=capture.kernel, parameter=name)
        self.findings.append(found)
        if is_proved and (is_fatal or self.has_crashed):
            self.fatal.append(found)

    def add_lines(self, finding: Finding, lines: Iterable[Location]) -> None:
        first, *others = finding.locations
        self.replace(finding, evolve(finding, locations=(first, *lines, *others)))

    def replace(self, old: Finding, new: Finding) -> None:
        for findings in self.findings, self.fatal:
            findings[:] = [new if each is old else each for each in findings]
