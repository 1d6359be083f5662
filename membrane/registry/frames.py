"""Whose code a stack frame runs: the user's, a library's, pyopencl's or membrane's."""

from __future__ import annotations

import os
import sys
import sysconfig
from typing import Any

# A site ends at a LAUNCHER frame, beyond which lies the code that has started the user's.
USER, LIBRARY, LAUNCHER, STANDARD, PYOPENCL, MEMBRANE = range(6)

_MEMBRANE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
# Asked at the import, since sysconfig's first use is not thread-safe before Python 3.12.
_SCRIPTS_FOLDER = sysconfig.get_path("scripts") + os.sep

# By a part of the file's name. Beyond this one lies a worker's start-up, or its parent's stack.
_assigned = {os.path.join(_STANDARD_FOLDER, "multiprocessing", "process.py"): LAUNCHER}


def _role_of(file: str) -> int:
    for part, role in _assigned.copy().items():
        if part in file:
            return role
    if file.startswith(_MEMBRANE_FOLDER):
        return MEMBRANE
    if "site-packages" in file or "dist-packages" in file:
        return STANDARD if f"{os.sep}pytools{os.sep}" in file else LIBRARY
    return STANDARD if file.startswith(("<frozen", _STANDARD_FOLDER, _SCRIPTS_FOLDER)) else USER


class _Roles(dict[str, int]):
    def __missing__(self, file: str) -> int:
        role = self[file] = _role_of(file)
        if role in (STANDARD, PYOPENCL, MEMBRANE):
            skipped_files.add(file)
        return role


roles = _Roles()  # by file name
skipped_files: set[str] = set()  # those that a site leaves out; faster to ask than `roles`


def assign_role(part: str, role: int) -> None:
    """Give a role to the files whose name contains `part`."""
    _assigned[part] = role
    roles.clear()
    skipped_files.clear()


def drop_own_frames(error: BaseException) -> None:
    """Take membrane's frames out of a traceback, but for that of the handler which has it now."""
    kept = entry = error.__traceback__
    while kept is not None and entry is not None:
        entry = entry.tb_next
        if entry is None or roles[entry.tb_frame.f_code.co_filename] != MEMBRANE:
            kept.tb_next = entry  # in place, since a bare raise in Python 3.10 has the old head
            kept = entry


def ipython_shell() -> Any:
    """Return IPython's shell if this process runs one, without importing IPython."""
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def cell_numbers() -> dict[str, int]:
    """Return them by file. A cell that is run again keeps its file, and gets a new number."""
    return getattr(getattr(ipython_shell(), "compile", None), "_filename_map", {})


def cell_name(file: str) -> str:
    """Return such as ``In[7]`` if `file` stands for a cell, and else nothing."""
    number = cell_numbers().get(file)
    return "" if number is None else f"In[{number}]"


_OWN_PACKAGES = {"membrane", "pyopencl", "numpy", "attr", "psutil", *sys.stdlib_module_names}


def is_own_failure(error: BaseException) -> bool:
    """Tell whether membrane's own work has raised an error that membrane has just caught.

    A signal handler may raise at any line, and its error is the program's. Then the traceback has
    the handler's frame, which is in none of the packages that membrane calls.
    """
    if isinstance(error, TimeoutError) and error.errno is None:
        return False  # another thread can raise it here, with no frame, to stop this one
    modules, entry = [type(error).__module__], error.__traceback__
    while entry is not None:
        modules.append(entry.tb_frame.f_globals.get("__name__", ""))
        entry = entry.tb_next
    is_own = all(str(each).partition(".")[0] in _OWN_PACKAGES for each in modules)
    return is_own and isinstance(error, Exception)


class ignoring:  # named as contextlib's are, since it is used as they are
    """Suppress some failures of membrane's own work, but not what a signal handler raises there."""

    def __init__(self, *errors: type[Exception]) -> None:
        self._errors = errors

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._errors) and is_own_failure(error)
