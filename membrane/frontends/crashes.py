"""Give the report of a program that has crashed, from what it has saved as it went.

The program has a `CrashRecord`. When it is gone, `crash_watcher.py` calls `report` for it.
"""

from __future__ import annotations

import marshal
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from _membrane_settings import Settings

from ..findings.coverage import Coverage
from ..findings.finding import Finding, Location, SiteReader, error_if, worst_first
from ..findings.rules import CAUSES_OF_CRASH, CRASH
from ..findings.stacks import print_stack_on_crash, stop_printing_to
from ..findings.streams import Stream, complain
from ..findings.summary import Ending, RunSummary
from ..leakcheck.census import Stats, stats
from ..registry.frames import ignoring
from ..registry.sites import RawSite
from ..reports import snapshot_file
from ..reports.files import descriptor_of, write_atomically
from ..reports.formats import Report
from ..sanitizer.section import HazardSection
from ..workers import python
from . import crash_watcher
from .children import ChildReports
from .monitor import empty_summary
from .outputs import Outputs

_SETTINGS, _REPORT, _LAUNCH = "settings", "report", "launch"  # files in the folder
_LONGEST_DEATH = 2.0  # seconds from when a process has closed its files
_PACKAGE = f"{Path(__file__).absolute().parents[1]}{os.sep}"


class CrashRecord:
    def __init__(self, program: str, options: Settings) -> None:
        """Raise OSError if its files cannot be made, or its watcher cannot be started."""
        self._folder = folder = Path(tempfile.mkdtemp(prefix="membrane-crash-"))
        (folder / _SETTINGS).write_text(options.to_json())
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._launch = Stream.take(os.open(folder / _LAUNCH, flags))
        reader, self._stacks = map(Stream.take, os.pipe())
        script = [sys.executable, "-I", "-S", crash_watcher.__file__, str(folder), _PACKAGE]
        command = python.calling(f"{__name__}:report", str(folder), program, str(os.getpid()))
        try:
            self._watcher = subprocess.Popen(
                [*script, *command],
                stdin=reader.descriptor(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        finally:
            reader.close()
        if hasattr(os, "fork"):
            self._watcher.wait()
        print_stack_on_crash(self._stacks)

    def save(self, summary: RunSummary, totals: Stats) -> None:
        with suppress(OSError):
            data = snapshot_file.render(Report(time.time(), totals, (), summary))
            write_atomically(self._folder / _REPORT, data)

    def note_launch(self, kernel: str, site: RawSite, is_running: bool) -> None:
        with ignoring(OSError):  # the program has closed its descriptors
            os.lseek(descriptor := self._launch.descriptor(), 0, os.SEEK_SET)
            os.write(descriptor, marshal.dumps((kernel, site, is_running)))

    def abandon(self) -> None:
        """Leave the watcher to the parent, in a forked child."""
        stop_printing_to(self._stacks)
        self._stacks.close()
        self._launch.close()

    def close(self) -> None:
        """Let the watcher go, since the program is to give its own report. Safe to repeat."""
        self._launch.close()  # Windows removes no file that is open
        shutil.rmtree(self._folder, ignore_errors=True)
        self.abandon()
        with suppress(subprocess.TimeoutExpired):  # it is still a child only on Windows
            self._watcher.wait(_LONGEST_DEATH)


def report(folder: str, program: str, pid: str, cause: str = "") -> None:
    """Without a `cause` there was no stack: the program was killed, or has its own faulthandler."""
    with suppress(FileNotFoundError):
        options = Settings.from_json(Path(folder, _SETTINGS).read_text())
        if not (cause or _has_died(int(pid))):  # it has only closed its descriptors
            return
        ending: Ending = "crash" if cause == crash_watcher.CRASHED else "unknown"
        _deliver(_saved(Path(folder), program, options, ending), options)
    shutil.rmtree(folder, ignore_errors=True)


def _has_died(pid: int) -> bool:
    import psutil

    deadline = time.monotonic() + _LONGEST_DEATH
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    return True


def _saved(folder: Path, program: str, options: Settings, ending: Ending) -> Report:
    saved = Report(time.time(), stats(), ())
    with suppress(FileNotFoundError):
        saved = snapshot_file.load(folder / _REPORT)
    summary, others = saved.summary or empty_summary(program, options), []
    if options.reports is not None:
        others = (children := ChildReports(options.reports)).read()
        children.close()
    if launch := _last_launch(folder, ending):
        hazards = summary.section(HazardSection) or HazardSection()
        found = worst_first([*launch, *hazards.findings])
        summary = summary.with_sections(evolve(hazards, findings=found))
    summary = summary.join(others, options.allow)
    if counted := summary.section(HazardSection):
        summary = summary.with_sections(evolve(counted, coverage=Coverage()))  # its counts are old
    return evolve(saved, summary=evolve(summary, ending=ending, project=options.project))


def _last_launch(folder: Path, ending: Ending) -> list[Finding]:
    try:
        kernel, site, is_running = marshal.loads((folder / _LAUNCH).read_bytes())
    except (ValueError, EOFError, TypeError):  # there was none, or the crash came as it was noted
        return []
    if not (is_running or ending == "crash"):
        return []
    name, end = f"kernel {kernel!r}", "crashed" if ending == "crash" else "ended"
    message = f"{name} was running when the program {end}"
    remedy = f"With --replay all, every launch is tried in another process first. {CAUSES_OF_CRASH}"
    if not is_running:
        message = f"{name} was the last to be launched before the program crashed"
        remedy += " All is well with the kernel if the crash was in other code."
    places = (Location(name, SiteReader()[site]),)
    severity = error_if(is_running and ending == "crash")
    return [Finding(CRASH, severity, message, places, remedy, kernel=kernel)]


def _deliver(report: Report, options: Settings) -> None:
    """A program that was killed, and in which nothing was found, needs no last word."""
    assert report.summary is not None
    if report.summary.findings or report.summary.ending == "crash":
        files = {
            name: path for name, path in options.outputs.items() if descriptor_of(path) is None
        }
        try:
            outputs = Outputs(files, "", "")
        except ValueError as error:
            complain(str(error))
            outputs = Outputs({}, "", "")
        outputs.deliver(report, options.verbose)
