"""The ``membrane`` command."""

from __future__ import annotations

import argparse
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import TYPE_CHECKING, NoReturn

from . import launcher
from .control.budgets import budget
from .control.sizes import parse_size
from .diagnostics import files
from .diagnostics.examination import examine, examine_from_outside
from .diagnostics.history import History
from .diagnostics.lookout import THREAD_NAME, Lookout
from .diagnostics.snapshots import Snapshot
from .registry import listeners
from .registry.debug import debug
from .registry.formatting import printable

if TYPE_CHECKING:
    from .diagnostics.text import Part

LEAK_STATUS = 3  # 1 is an exception and 2 is bad usage


def _complain(message: str) -> None:
    print(f"membrane: {printable(message)}", file=sys.__stderr__)


def _refuse(message: str) -> NoReturn:
    _complain(message)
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
        parts = _report(_load(options.file))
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


def _report(snapshot: Snapshot) -> Iterator[Part]:
    from .diagnostics import text

    if snapshot._findings is None:
        return text.snapshot(snapshot.by_site(), snapshot.stats)
    return text.run(snapshot._findings, snapshot.by_site(), snapshot.stats)


class _Outputs:
    """The files that a run writes."""

    def __init__(self, json: str | None, html: str | None, program: str) -> None:
        for path in (json, html):
            if path is None:
                continue
            try:
                files.check_writable(path or os.curdir)
            except OSError as error:
                _refuse(f"cannot write {path}: {error.strerror}")
            if os.path.realpath(path) == os.path.realpath(program):
                _refuse(f"cannot write {path}: it is the program itself")
        # Absolute, since the program may change directory.
        self._json, self._html = (path and os.path.abspath(path) for path in (json, html))
        if json and self._json == self._html:
            _refuse(f"--json and --html both name {json}")
        self._writing = threading.Lock()
        self._finished = threading.Event()

    def write(self, snapshot: Snapshot) -> bool:
        def write_page(path: str) -> None:
            from .diagnostics import page

            assert snapshot._findings is not None
            data = page.report(snapshot._findings, snapshot.by_site(), snapshot.stats)
            files.write_atomically(path, data)

        written = True
        for path, write in ((self._json, snapshot.save), (self._html, write_page)):
            try:
                if path:
                    write(path)
            except (OSError, ValueError) as error:
                _complain(f"cannot write {path}: {getattr(error, 'strerror', error)}")
                written = False
        return written

    def keep_fresh(self, seconds: float, take: Callable[[], Snapshot]) -> None:
        def rewrite() -> None:
            while not self._finished.wait(seconds):
                with self._writing:
                    if not self._finished.is_set():
                        self.write(take())

        self.write(take())  # also makes the imports, before the program can shadow a module
        threading.Thread(target=rewrite, name=THREAD_NAME, daemon=True).start()

    def stop(self) -> None:
        with self._writing:
            self._finished.set()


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
    outputs = _Outputs(options.json, options.html, target)
    if options.every is not None:
        if not (0 < options.every < math.inf):
            _refuse(f"--every takes a positive number of seconds, not {options.every:g}")
        if not (options.json or options.html):
            _refuse("--every rewrites the files of --json and --html: name at least one")
    if options.budget is not None:
        try:
            budget(parse_size(options.budget, "--budget"))
        except ValueError as error:
            _refuse(str(error))

    debug()
    history, pid, path = History(), os.getpid(), sys.path[:]
    lookout = Lookout(history, every_pile=options.every is not None)
    history.start(note_cycles=True)
    listeners.of_objects.append(lookout)
    if options.every is not None:
        outputs.keep_fresh(options.every, lambda: examine_from_outside(history, target, lookout))
    status = launcher.run(target, args, is_module)

    if os.getpid() == pid:  # a forked child that ran to the end has no report of its own
        outputs.stop()
        listeners.of_objects.remove(lookout)
        snapshot = examine(history, target)
        history.stop()
        sys.path[:], path = path[1:], sys.path[:]  # the program's folder must not shadow a module
        from .diagnostics import text

        with suppress(OSError, ValueError):  # the program may have closed either
            sys.stdout.flush()
        with suppress(OSError, ValueError):
            assert sys.__stderr__ is not None
            text.show(_report(snapshot), sys.__stderr__)
        is_written = outputs.write(snapshot)
        sys.path[:] = path
        assert snapshot._findings is not None
        if status == 0 and options.fail_on_leak and snapshot._findings.leaks:
            status = LEAK_STATUS
        elif status == 0 and not is_written:
            status = 2
    if status is None:
        sys.excepthook = lambda *_: None  # it has been printed
        raise KeyboardInterrupt  # so that the interpreter ends by the signal, as it would have
    return status
