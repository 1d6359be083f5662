"""Find the program that a command line names, and run it as ``python`` would."""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import marshal
import os
import pkgutil
import runpy
import shutil
import sys
import sysconfig
import threading
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from types import CodeType, ModuleType

from ..registry.frames import LAUNCHER, assign_role

assign_role(__file__, LAUNCHER)

_replaced: list[ModuleType] = []  # the launcher's own __main__, which is still running


def _fresh_main(argv: list[str], path: str) -> ModuleType:
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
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
        _fresh_main(["-m", *args], os.getcwd())
        run_as_main(target)
    elif pkgutil.get_importer(file) is not None:  # a directory or a zip file
        _fresh_main([target, *args], file)
        if sys.path[0] != file:
            sys.path.insert(0, file)
        run_as_main("__main__", alter_argv=False)
    else:
        module = _fresh_main([target, *args], os.path.dirname(os.path.realpath(file)))
        loader = importlib.machinery.SourceFileLoader("__main__", file)
        vars(module).update(__file__=file, __cached__=None, __loader__=loader)
        exec(_compile(file), vars(module))


def run(target: str, args: list[str], is_module: bool) -> int | None:
    """Run a program and its threads. Return its exit status, or None if Ctrl-C ended it."""
    status: int | None = 0
    try:
        _start(target, args, is_module)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            status = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
            status = 1
    except BaseException as error:
        traceback = error.__traceback__
        while traceback is not None and traceback.tb_frame.f_code.co_filename == __file__:
            traceback = traceback.tb_next
        # As the interpreter does. It also keeps the failed frames' variables for the report.
        sys.last_type, sys.last_value = type(error), error.with_traceback(traceback)
        sys.last_traceback = traceback
        sys.excepthook(type(error), error, traceback)
        status = None if isinstance(error, KeyboardInterrupt) else 1
    try:  # its threads are part of the program
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt:
        status = None
    return status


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
    if os.sep not in name and (is_mere_folder or not os.path.exists(name)):
        # The second is for an environment that is not activated, and for a shim on PATH.
        paths = shutil.which(name), shutil.which(name, path=sysconfig.get_path("scripts"))
        objections = {path: _objection(path) for path in paths if path is not None}
        for path, objection in objections.items():
            if not objection:
                return path
        for path, objection in objections.items():
            raise ValueError(f"cannot run {path}: {objection}")
    if not os.path.exists(name):
        nor = "" if os.sep in name else ", and no such command on PATH"
        raise ValueError(f"cannot run {name}: no such file{nor}")
    if not os.access(name, os.R_OK):
        raise ValueError(f"cannot run {name}: permission denied")
    return name


def _objection(path: str) -> str:
    try:
        with open(path, "rb") as file:
            first, second = (os.fsdecode(file.readline(4096)) for _ in range(2))
    except OSError as error:
        return str(error.strerror)
    if second.startswith("'''exec'"):  # what pip writes if the path is long, or has a space
        return ""
    if not first.startswith("#!") or "python" not in first:
        return "it is not a Python script"
    python = first[2:].split()[0]
    folders = {os.path.realpath(os.path.dirname(each)) for each in (python, sys.executable)}
    if "python" in os.path.basename(python) and os.path.isabs(python) and len(folders) > 1:
        return f"it belongs to {python}. Install membrane there, or give the script's full path"
    return ""
