"""Find the program that a command line names, and run it as ``python`` would."""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import marshal
import os
import pkgutil
import re
import runpy
import shutil
import sys
import sysconfig
import threading
import zipfile
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType

from ..registry.frames import LAUNCHER, assign_role, drop_own_frames

assign_role(__file__, LAUNCHER)

# An option of the interpreter, but for -S and -h and those that name the program.
_OPTION = re.compile(r"-(?=.)[bBdEIOPqRsuvx]*(?:(?P<wants_value>[WX])|[WX].+)?")
_replaced: list[ModuleType] = []  # the launcher's own __main__, which is still running


def _fresh_main(target: str, argv: list[str], path: str) -> ModuleType:
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    # A program may start itself again by these.
    program = ["-m", target, *argv[1:]] if argv[0] == "-m" else argv
    sys.orig_argv[1:] = [*_split_options(sys.orig_argv[1:])[0], *program]
    sys.argv[:] = argv
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = path
    return module


def _compile(file: str) -> CodeType:
    with open(file, "rb") as stream:
        data = stream.read()
    if data.startswith(importlib.util.MAGIC_NUMBER):
        return marshal.loads(data[16:])  # type: ignore[no-any-return]
    return compile(data, file, "exec", dont_inherit=True)


def _start(target: str, args: list[str], is_module: bool) -> None:
    # The function that the interpreter itself calls. The public ones put __main__ back too early.
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    file = os.path.join(os.getcwd(), target)
    if is_module:
        _fresh_main(target, ["-m", *args], os.getcwd())
        run_as_main(target)
    elif pkgutil.get_importer(file) is not None:  # a directory or a zip file
        _fresh_main(target, [target, *args], file)
        if sys.path[0] != file:
            sys.path.insert(0, file)
        run_as_main("__main__", alter_argv=False)
    else:
        module = _fresh_main(target, [target, *args], os.path.dirname(os.path.realpath(file)))
        loader = importlib.machinery.SourceFileLoader("__main__", file)
        vars(module).update(__file__=file, __cached__=None, __loader__=loader)
        exec(_compile(file), vars(module))


def _status_of(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return stop.code or 0
    _print(stop.code)
    return 1


def _print(text: object) -> None:
    with suppress(Exception):  # the program may have closed the stream
        print(text, file=sys.stderr or sys.__stderr__)


def _from_program_on(error: BaseException) -> BaseException:
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_code.co_filename == __file__:
        traceback = traceback.tb_next
    return error.with_traceback(traceback)


def _show(error: BaseException) -> int | None:
    """Show an uncaught exception as the interpreter does, and return the exit status."""
    details = type(error), error, error.__traceback__
    # These also keep the failed frames' variables for the report.
    sys.last_type, sys.last_value, sys.last_traceback = details
    try:
        sys.excepthook(*details)
    except SystemExit as stop:
        return _status_of(stop)
    except BaseException as of_hook:
        _print("Error in sys.excepthook:")
        sys.__excepthook__(type(of_hook), _from_program_on(of_hook), of_hook.__traceback__)
        _print("\nOriginal exception was:")
        sys.__excepthook__(*details)
    return None if isinstance(error, KeyboardInterrupt) else 1


def run(target: str, args: list[str], is_module: bool) -> tuple[int | None, bool]:
    """Run a program and its threads.

    Return its exit status, or None if Ctrl-C ended it, and whether an exception did.
    """
    status: int | None = 0
    failure = None
    try:
        _start(target, args, is_module)
    except SystemExit as stop:
        status = _status_of(stop)
    except BaseException as error:
        if type(error).__module__.partition(".")[0] in ("membrane", "pyopencl"):
            drop_own_frames(error)  # any other type may come of a bug in membrane
        failure = _from_program_on(error)
    if failure is not None:  # outside the handler, or it would be the context of a hook's error
        status = _show(failure)
    try:  # its threads are part of the program
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt:
        status = None
    return status, failure is not None


def _split_options(args: list[str]) -> tuple[list[str], list[str]]:
    """Split the arguments of ``python`` into its own options and the rest."""
    at = 0
    while at < len(args) and (match := _OPTION.fullmatch(args[at])):
        at += 2 if match["wants_value"] else 1
    if at < len(args) and (match := re.fullmatch("-([a-zA-Z]*?)m(.*)", args[at])):  # as in -um
        options = [*args[:at], *([f"-{match[1]}"] if match[1] else [])]
        return options, ["-m", *filter(None, [match[2]]), *args[at + 1 :]]
    return args[:at], args[at:]


def python_command(path: str, args: list[str]) -> tuple[list[str], list[str]] | None:
    """Return this Python with its options, and the program, if that is what an exec would run."""
    folders = {os.path.realpath(os.path.dirname(each)) for each in (path, sys.executable)}
    if len(folders) == 1 and os.path.samefile(path, sys.executable):
        options, program = _split_options(args[1:])
        python = [args[0], *options]
    else:
        python, program = [sys.executable], [] if _objection(path) else [path, *args[1:]]
    is_membrane = program[:2] == ["-m", "membrane"] or Path(*program[:1]).stem == "membrane"
    if not program or is_membrane or (program[0] != "-m" and not os.path.exists(program[0])):
        return None
    return python, program


def check_module(name: str) -> None:
    package = name.partition(".")[0]
    with suppress(ValueError, ImportError):
        if PathFinder.find_spec(package, [os.getcwd()]) or find_spec(package):
            return
    raise ValueError(f"no module named {name!r}")


def find_script(name: str) -> str:
    """Return the path of a script, or of a console script. Raise ValueError if there is none."""
    # A project's package often has the name of its command.
    is_mere_folder = os.path.isdir(name) and not os.path.exists(os.path.join(name, "__main__.py"))
    if not os.path.dirname(name) and (is_mere_folder or not os.path.exists(name)):
        # The second is for an environment that is not activated, and for a shim on PATH.
        paths = shutil.which(name), shutil.which(name, path=sysconfig.get_path("scripts"))
        objections = {path: _objection(path) for path in map(_script_of, filter(None, paths))}
        for path, objection in objections.items():
            if not objection:
                return path
        for path, objection in objections.items():
            raise ValueError(f"cannot run {path}: {objection}")
    if not os.path.exists(name):
        nor = "" if os.path.dirname(name) else ", and no such command on PATH"
        raise ValueError(f"cannot run {name}: no such file{nor}")
    if not os.access(name, os.R_OK):
        raise ValueError(f"cannot run {name}: permission denied")
    return name


def _script_of(command: str) -> str:
    """On Windows, conda and setuptools put a command's script beside its launcher."""
    stem, suffix = os.path.splitext(command)
    script = f"{stem}-script.py"
    return script if suffix.lower() == ".exe" and os.path.isfile(script) else command


def _objection(path: str) -> str:
    if path.endswith("-script.py"):  # its launcher runs it with the Python of its own environment
        return ""
    try:
        with open(path, "rb") as file:
            # pip's launcher for Windows ends with a shebang and a zip file, which Python can run.
            if path.lower().endswith(".exe") and zipfile.is_zipfile(file):
                file.seek(0)
                data = file.read()
                file.seek(max(data.rfind(b"#!", 0, data.find(b"\nPK\3\4")), 0))
            else:
                file.seek(0)
            first, second = (file.readline(4096).decode(errors="replace") for _ in range(2))
    except OSError as error:
        return str(error.strerror)
    if second.startswith("'''exec'"):  # what pip writes if the path is long, or has a space
        return ""
    if not first.startswith("#!") or "python" not in first:
        return "it is not a Python script"
    python = first.split('"')[1] if first.startswith('#!"') else first[2:].split()[0]
    folders = {os.path.realpath(os.path.dirname(each)) for each in (python, sys.executable)}
    if "python" in os.path.basename(python) and os.path.isabs(python) and len(folders) > 1:
        return f"it belongs to {python}. Install membrane there, or give the script's full path"
    return ""
