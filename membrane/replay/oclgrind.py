"""Oclgrind, an OpenCL driver that simulates a device: where it is, and what its log says."""

from __future__ import annotations

import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

VARIABLE = "MEMBRANE_OCLGRIND"
LOG = "oclgrind.log"  # in a worker's folder

_PREFIXES = "/usr/local", "/usr", "/opt/homebrew"
_IN_PREFIX = "lib*/oclgrind/", "lib*/", "lib/*-linux-*/", "lib/*-linux-*/oclgrind/", "bin/"
_FILE = "*oclgrind-rt-icd*"
_SHARED = re.compile(r"\.(so|dylib|dll)\b")
_LINE = re.compile(r"^\s*(.*)\n\s*At line (\d+) \(column (\d+)\) of (.*):$", re.MULTILINE)
_ITEM = re.compile(r"Global\(([\d,]+)\) Local\([\d,]+\) Group\(([\d,]+)\)")


def library() -> str | None:
    """Return the path of its driver. The variable names that file, or else turns Oclgrind off."""
    if named := os.environ.get(VARIABLE, "").strip():
        return os.path.abspath(named) if os.path.isfile(named) else None
    return _installed()


@cache
def _installed() -> str | None:
    command = shutil.which("oclgrind")
    beside = [str(Path(command).resolve().parent.parent)] if command else []
    patterns = [
        (Path(prefix), folder)
        for prefix in (*beside, sys.prefix, *_PREFIXES)
        for folder in _IN_PREFIX
    ]
    if programs := os.environ.get("PROGRAMFILES"):
        patterns.append((Path(programs), "Oclgrind/x64/lib/"))
    patterns += [(Path(folder), "pyopencl/.libs/") for folder in sys.path]  # that of the wheel
    found = (file for root, folder in patterns for file in sorted(root.glob(folder + _FILE)))
    return next((str(file) for file in found if _SHARED.search(file.name)), None)


def as_only_driver(path: str) -> dict[str, str]:
    """Return the variables for either ICD loader, with limits that no real device exceeds."""
    return {
        "OCL_ICD_VENDORS": path,
        "OCL_ICD_FILENAMES": path,
        # Windows looks there for the other library, which lies beside the driver.
        "PATH": os.pathsep.join([os.path.dirname(path), os.environ.get("PATH", "")]),
        "OCLGRIND_MAX_WGSIZE": str(1 << 16),
        "OCLGRIND_LOCAL_MEM_SIZE": str(16 << 20),
        "OCLGRIND_CONSTANT_MEM_SIZE": str(64 << 20),
        "OCLGRIND_GLOBAL_MEM_SIZE": str((1 << 31) - 1),
    }


def settings(path: str, finds_races: bool) -> dict[str, str]:
    """Unless it `finds_races`, it runs only the first work-group and the last.

    Its check for uninitialized values stays off: that one crashes, and raises false alarms. With
    one thread, its log has the same order in every run.
    """
    mode = "OCLGRIND_DATA_RACES" if finds_races else "OCLGRIND_QUICK"
    return as_only_driver(path) | {
        mode: "1",
        "OCLGRIND_NUM_THREADS": "1",
        "OCLGRIND_MAX_ERRORS": str(1 << 30),  # it counts those of all runs together
    }


class Instruction(NamedTuple):
    text: str  # in LLVM's language
    file: str
    line: int  # 0 for one that the optimizer has made of several
    column: int


class Complaint(NamedTuple):
    """One entry of the log."""

    title: str
    instructions: list[Instruction]
    items: list[tuple[str, str]]  # the global id of each work-item, and that of its group


def parse(log: str) -> list[Complaint]:
    """A fatal error has its cause on a second line, which is not indented."""
    log = re.sub(r"(FATAL ERROR).*\n", r"\1: ", log.replace("\r\n", "\n"))
    entries = (entry.strip() for entry in re.split(r"\n(?=\S)", log))
    return [
        Complaint(
            entry.partition("\n")[0],
            [Instruction(m[1], m[4], int(m[2]), int(m[3])) for m in _LINE.finditer(entry)],
            _ITEM.findall(entry),
        )
        for entry in entries
        if entry
    ]
