"""The ``membrane`` command."""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

import _membrane_settings
from _membrane_settings import CHECK_FLAGS, SWITCHES, Settings

from .. import __version__
from ..findings.streams import complain
from ..findings.summary import RunSummary
from ..profiler.section import ProfileSection
from ..registry.formatting import parse_size
from ..reports import snapshot_file
from ..reports.formats import WRITERS, Report
from ..sanitizer.section import HazardSection
from . import launcher
from .children import VARIABLE
from .main_process import HAZARD_STATUS, LEAK_STATUS, MainMonitor
from .options import CHECK, CHECK_OPTIONS, SIZES, verified
from .outputs import Outputs

if TYPE_CHECKING:
    from ..reports.terminal import Part

T = TypeVar("T")

_VERBOSE = "print the memory tables and every remark, even if there is no leak"


def _refuse(message: str) -> NoReturn:
    complain(message)
    raise SystemExit(2)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _refuse(f"{message} (see `{self.prog} --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="membrane",
        description="Find crashes, leaks, wrong numbers, hangs and lost time in pyopencl programs.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run an unchanged program, and report its leaks, its hazards or its profile",
        usage="membrane run [options] (script | command | -m module) [args ...]",
        epilog="[tool.membrane] in pyproject.toml gives the defaults. SIGUSR1 asks for a report.",
        allow_abbrev=False,
    )
    for each in (parser, run):
        each.add_argument("--version", action="version", version=f"membrane {__version__}")
    add, either = run.add_argument, argparse.BooleanOptionalAction
    add(
        "--allow",
        metavar="PATTERN",
        action="append",
        help="excuse the findings whose holder or creation site matches; may be repeated",
    )
    add("--budget", metavar="SIZE", help="reclaim unused memory above SIZE, as 2GiB")
    add("--hard-budget", metavar="SIZE", help="refuse an allocation that would pass SIZE")
    add(
        "--check",
        action=either,
        help=f"also find mistakes that give wrong numbers; exit with {HAZARD_STATUS} for one",
    )
    add("--profile", action=either, help="say where the time goes, and do not look for leaks")
    for name, keywords in CHECK_FLAGS.items():
        add(f"--{name}", **{"action": either if name in SWITCHES else "store", **keywords})
    for name, writer in WRITERS.items():
        add(f"--{name}", metavar="FILE", help=f"also write {writer.description}")
    add("--verbose", action=either, help=_VERBOSE)
    add("--every", metavar="SECONDS", type=float, help="rewrite those files this often")
    add("--fail-on-leak", action=either, help=f"exit with {LEAK_STATUS} if there is a leak")
    add(
        "--frames",
        metavar="N",
        type=int,
        help="record N frames of your code, and N of a library's (default: 4 and 1)",
    )
    add("--children", action=either, help="watch child processes, as is the default")
    add(
        "--settings", type=bytes.fromhex, help=argparse.SUPPRESS
    )  # of a program that has exec'd Python
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    add("script", nargs=argparse.REMAINDER, help="the program and its arguments")
    show = commands.add_parser("show", help="print a saved snapshot")
    for name, writer in WRITERS.items():
        show.add_argument(f"--{name}", metavar="OUT", help=f"write {writer.description} instead")
    show.add_argument("--verbose", action="store_true", help=_VERBOSE)
    show.add_argument("file")
    diff = commands.add_parser(
        "diff", help="print what changed between two saved snapshots or profiles"
    )
    diff.add_argument("earlier")
    diff.add_argument("later")
    replay = commands.add_parser(
        "replay",
        help="repeat a saved launch without its program",
        description="This runs the kernel in FILE, so it needs the trust that a program does.",
    )
    replay.add_argument(
        "file", metavar="FILE", help="as written by --save-launch or --save-launches"
    )
    replay.add_argument(
        "--debug", metavar="ID", help="open Oclgrind's debugger at a work-item, such as 17,3"
    )
    replay.add_argument(
        "--device", help="as in PYOPENCL_CTX (default: the one that it was saved on)"
    )
    replay.add_argument("--compare", **CHECK_FLAGS["compare"])
    replay.add_argument("--strict", action="store_true", **CHECK_FLAGS["strict"])
    doctor = commands.add_parser(
        "doctor",
        help="test this machine's OpenCL drivers, and which rules work on them",
        description="It ends with text for a bug report, on standard output.",
    )
    doctor.add_argument(
        "--device", help="as in PYOPENCL_CTX (default: that, or the first that works)"
    )
    doctor.add_argument("--no-rules", action="store_true", help="test only the devices")
    return parser


def main(argv: list[str] | None = None) -> int:
    flags = _parser().parse_args(argv)
    if flags.command == "run":
        return _run(flags)
    if flags.command == "show" and (paths := _paths(flags)):
        return _convert(flags.file, paths)
    from ..reports import terminal, text

    status = 0
    if flags.command == "show":
        parts = text.of_report(_load(flags.file), flags.verbose)
    elif flags.command == "doctor":
        lines, status = _doctor(flags)
        parts = map(terminal.line, lines)
    elif flags.command == "replay":
        if (summary := _replay(flags)) is None:
            return 0
        parts = chain([terminal.line(summary.program)], text.of_summary(summary))
        hazards = summary.section(HazardSection)
        status = HAZARD_STATUS if hazards and hazards.fails(bool(flags.strict)) else 0
    else:
        parts = _difference(flags.earlier, flags.later)
    try:
        terminal.show(parts, sys.stdout)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _difference(*paths: str) -> Iterator[Part]:
    from ..reports import profile_diff, text
    from ..reports.snapshots import Snapshot

    reports = [*map(_load, paths)]
    before, after = (each.summary and each.summary.section(ProfileSection) for each in reports)
    if before and after:
        return profile_diff.difference(before, after)
    if before or after:
        _refuse(f"{paths[bool(before)]} has no profile, and {paths[bool(after)]} has one")
    earlier, later = map(Snapshot._of, reports)
    return text.difference((later - earlier).groups, earlier.stats, later.stats)


def _doctor(flags: argparse.Namespace) -> tuple[list[str], int]:
    from . import doctor_command

    try:
        lines, status = doctor_command.run(flags.device, not flags.no_rules)
    except ValueError as error:
        _refuse(str(error))
    complain("Done. For a bug report, paste all that follows.")
    return lines, status


def _replay(flags: argparse.Namespace) -> RunSummary | None:
    """Return None after the debugger."""
    from ..replay import launch_file
    from ..workers.shared_file import SharedFile
    from . import replay_command

    shared = SharedFile()  # it holds the launch's memory for as long as it lives
    launch = _read(lambda path: launch_file.load(path, shared), flags.file)
    try:
        if flags.debug is not None:
            replay_command.debug(launch, flags.device, flags.debug)
            return None
        compare = verified(Settings(check=True, compare=flags.compare)).compare
        return replay_command.replay(launch, flags.device, compare)
    except ValueError as error:
        _refuse(str(error).strip().partition("\n\n")[0])


def _load(path: str) -> Report:
    return _read(snapshot_file.load, path)


def _read(load: Callable[[str], T], path: str) -> T:
    try:
        return load(path)
    except OSError as error:
        _refuse(f"cannot read {path}: {error.strerror}")
    except ValueError as error:
        _refuse(str(error))


def _paths(flags: argparse.Namespace) -> dict[str, str]:
    """Return the output files by format."""
    return {name: path for name in WRITERS if (path := getattr(flags, name)) is not None}


def _convert(file: str, paths: dict[str, str]) -> int:
    loaded = _load(file)
    try:
        outputs = Outputs(paths, file, "the snapshot")
    except ValueError as error:
        _refuse(str(error))
    return 0 if outputs.write(loaded) else 2


def _program(flags: argparse.Namespace) -> tuple[str, list[str], bool]:
    is_module = flags.module is not None
    words = [*(flags.module or ()), *flags.script]
    if not is_module and words[:1] == ["--"]:
        del words[0]
    if not words:
        raise ValueError("name a script, or a module after -m (see `membrane run --help`)")
    target, *args = words
    if is_module:
        launcher.check_module(target)
    return (target if is_module else launcher.find_script(target)), args, is_module


def _folders(flags: argparse.Namespace, script: str | None) -> list[Path]:
    """Return where to look for the project."""
    is_named = script is not None and script in flags.script[:2]  # and not found on PATH
    return [*([Path(os.path.abspath(script)).parent] if script and is_named else []), Path.cwd()]


def _choice_of_profile(
    flags: argparse.Namespace, given: Mapping[str, object], settings: Settings
) -> dict[str, bool]:
    """A profile takes the place of the other features. A flag for either overrules a setting."""
    names = ("check", "fail-on-leak", *CHECK_FLAGS)
    others = [name for name in names if given.get(name.replace("-", "_")) not in (None, False)]
    asked = "--profile" if flags.profile else "--trace" if flags.trace is not None else ""
    if asked and flags.profile is False:
        raise ValueError("--trace writes a profile, which --no-profile turns off")
    if asked and others:
        raise ValueError(
            f"{asked} cannot be combined with --{others[0]}, whose cost would distort the times: "
            "run the program once with each"
        )
    if asked or (settings.profile and flags.profile is None and not others):
        return {"profile": True, "check": False}
    return {"profile": False}


def _settings(flags: argparse.Namespace, script: str | None) -> Settings:
    """Return the project's settings, with the flags in their place. Patterns add up."""
    if flags.settings is not None:
        return Settings.from_json(flags.settings.decode())
    folders = _folders(flags, script)
    settings = _membrane_settings.find(*folders)
    given = {key: v for key in Settings._fields if (v := getattr(flags, key, None)) is not None}
    for key in given.keys() & SIZES:
        given[key] = parse_size(given[key], "--" + key.replace("_", "-"))
    if flags.every is not None and not (0 < flags.every < math.inf):
        raise ValueError(f"--every takes a positive number of seconds, not {flags.every:g}")
    if flags.frames is not None and flags.frames < 1:
        raise ValueError(f"--frames takes a positive number, not {flags.frames}")
    given |= _choice_of_profile(flags, given, settings)
    if _membrane_settings.is_set(CHECK) or _membrane_settings.asks_for_checks(given):
        given.setdefault("check", True)
    given["allow"] = (*settings.allow, *given.get("allow", ()))
    given["outputs"] = {**settings.outputs, **_paths(flags)}
    if not given["profile"]:
        given["outputs"].pop("trace", None)
    settings = settings._replace(**given, project=_membrane_settings.project_root(*folders))
    if flags.every is not None and not settings.outputs:
        names = ", ".join(f"--{name}" for name in WRITERS)
        raise ValueError(f"--every rewrites the files of {names}: name at least one")
    return verified(settings)


def _run(flags: argparse.Namespace) -> int:
    try:
        target, args, is_module = _program(flags)
        settings = _settings(flags, None if is_module else target)
        outputs = Outputs(settings.outputs, target, "the program")
    except ValueError as error:
        _refuse(str(error))
    for name in (VARIABLE, CHECK, CHECK_OPTIONS):  # an outer run's, or overruled by a flag
        os.environ.pop(name, None)
    try:
        monitor = MainMonitor(target, settings, outputs)
    except OSError as error:
        _refuse(f"cannot watch child processes ({error}): set TMPDIR, or use --no-children")

    status = monitor.run(args, is_module)
    if status is None:
        sys.excepthook = lambda *_: None  # it has been printed
        raise KeyboardInterrupt  # so that the interpreter ends by the signal, as it would have
    return status
