"""Find the program that a command line names."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec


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
