"""Run a script or a module as ``python`` would. A site ends at the frames of this file."""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import marshal
import os
import pkgutil
import runpy
import sys
import threading
from types import CodeType, ModuleType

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
