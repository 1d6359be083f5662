"""The ``membrane`` command."""

from __future__ import annotations

import argparse
import math
import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import NoReturn

from .control.sizes import parse_size
from .diagnostics.snapshots import Snapshot
from .running import child
from .running.family import Family
from .running.main import LEAK_STATUS, MainWatch
from .running.outputs import Outputs, complain


def _refuse(message: str) -> NoReturn:
    complain(message)
    raise SystemExit(2)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _refuse(f"{message} (see `{self.prog} --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="membrane", description="Find lifetime mistakes in pyopencl programs.")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run an unchanged program and report its leaks",
        usage="membrane run [options] (script | -m module) [args ...]",
        allow_abbrev=False,
    )
    run.add_argument("--budget", metavar="SIZE", help="reclaim unused memory above SIZE, as 2GiB")
    run.add_argument("--json", metavar="FILE", help="save the snapshot and the findings")
    run.add_argument("--html", metavar="FILE", help="write the report as one self-contained page")
    run.add_argument(
        "--every", metavar="SECONDS", type=float, help="rewrite those files this often"
    )
    run.add_argument(
        "--fail-on-leak", action="store_true", help=f"exit with {LEAK_STATUS} if there is a leak"
    )
    run.add_argument(
        "--frames",
        metavar="N",
        type=int,
        help="record N frames of your code, and N of a library's (default: 4 and 1)",
    )
    run.add_argument("--no-children", action="store_true", help="do not watch child processes")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the program and its arguments")
    show = commands.add_parser("show", help="print a saved snapshot")
    show.add_argument("file")
    diff = commands.add_parser("diff", help="print what changed between two saved snapshots")
    diff.add_argument("earlier")
    diff.add_argument("later")
    return parser


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if options.command == "run":
        return _run(options)
    from .diagnostics import text

    if options.command == "show":
        loaded = _load(options.file)
        parts = text.saved(loaded._findings, loaded.by_site(), loaded.stats)
    else:
        earlier, later = _load(options.earlier), _load(options.later)
        parts = text.difference((later - earlier).groups, earlier.stats, later.stats)
    try:
        text.show(parts, sys.stdout)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _load(path: str) -> Snapshot:
    try:
        return Snapshot.load(path)
    except OSError as error:
        _refuse(f"cannot read {path}: {error.strerror}")
    except ValueError as error:
        _refuse(str(error))


def _program(options: argparse.Namespace) -> tuple[str, list[str], bool]:
    is_module = options.module is not None
    words = [*(options.module or ()), *options.script]
    if not is_module and words[:1] == ["--"]:
        del words[0]
    if not words:
        _refuse("name a script, or a module after -m (see `membrane run --help`)")
    target, *args = words
    if is_module:
        package = target.partition(".")[0]
        with suppress(ValueError, ImportError):
            if PathFinder.find_spec(package, [os.getcwd()]) or find_spec(package):
                return target, args, True
        _refuse(f"no module named {target!r}")
    if not os.path.exists(target):
        _refuse(f"cannot run {target}: no such file")
    if not os.access(target, os.R_OK):
        _refuse(f"cannot run {target}: permission denied")
    return target, args, False


def _run(options: argparse.Namespace) -> int:
    target, args, is_module = _program(options)
    if options.every is not None:
        if not (0 < options.every < math.inf):
            _refuse(f"--every takes a positive number of seconds, not {options.every:g}")
        if not (options.json or options.html):
            _refuse("--every rewrites the files of --json and --html: name at least one")
    if options.frames is not None and options.frames < 1:
        _refuse(f"--frames takes a positive number, not {options.frames}")
    try:
        outputs = Outputs(options.json, options.html, target)
        soft = None if options.budget is None else parse_size(options.budget, "--budget")
    except ValueError as error:
        _refuse(str(error))
    settings = child.Settings(options.frames, soft)
    settings.apply()
    os.environ.pop(child.VARIABLE, None)  # of an outer run
    try:
        family = None if options.no_children else Family(settings)
    except OSError as error:
        _refuse(f"cannot watch child processes ({error}): set TMPDIR, or use --no-children")

    watch = MainWatch(target, outputs, family, options.fail_on_leak)
    status = watch.run(args, is_module, options.every)
    if status is None:
        sys.excepthook = lambda *_: None  # it has been printed
        raise KeyboardInterrupt  # so that the interpreter ends by the signal, as it would have
    return status
