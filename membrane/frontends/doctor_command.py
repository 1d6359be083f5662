"""``membrane doctor``: test the drivers and the rules, and print the text for a bug report."""

from __future__ import annotations

import os
import platform
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata

from .. import __version__
from ..doctor.devices import Survey, TestedDevice, TestedPlatform
from ..doctor.rules import FAILS, NOT_TRIED, WORKS, TestedRule, try_rules
from ..doctor.samples import SAMPLES
from ..findings.streams import complain
from ..replay import oclgrind

_LONGEST = 55.0  # seconds
_FOR_RULES = 25.0  # of those, the ones that a device which hangs must leave
_VARIABLES = "PYOPENCL_", "OCL_ICD_", "POCL_", "MEMBRANE_", "CUDA_VISIBLE_DEVICES", "RUSTICL_"

_INSTALL = """\
No OpenCL driver that builds and runs a kernel was found. For a GPU, install its vendor's driver.
For the CPU, install one of these:
  Debian, Ubuntu:  apt install pocl-opencl-icd
  Fedora:          dnf install pocl
  conda:           conda install -c conda-forge pocl
  Windows:         Intel's CPU Runtime for OpenCL, from its installer
A driver that is installed but not listed lacks its file in /etc/OpenCL/vendors, or in a conda
environment needs the package ocl-icd-system. On Linux, OCL_ICD_VENDORS=FILE selects one driver
by its library, which also shows which of several crashes."""


def run(wanted: str | None, tries_rules: bool) -> tuple[list[str], int]:
    """Return the lines to print, and the exit status. Raise ValueError for an unknown device."""
    deadline = time.monotonic() + _LONGEST
    survey = Survey(deadline - _FOR_RULES * tries_rules, complain)
    named = os.environ.get("PYOPENCL_CTX", "").strip() if wanted is None else wanted.strip()
    key = survey.key_of(named) if named else None  # first, since a hang would leave it no time
    library = oclgrind.library()
    has_oclgrind = library is not None and survey.can_load(library)
    platforms, problem = survey.platforms()
    devices = [device for each in platforms for device in each.devices]
    if wanted is not None and key is None and devices:
        known = ", ".join(f"{each.key} is {each.name}" for each in devices)
        raise ValueError(f"there is no device {wanted!r} ({known})")
    lines = [
        *_versions(),
        "",
        *_platforms(platforms, problem),
        _oclgrind(library, has_oclgrind),
        "",
    ]
    working = [each for each in devices if not each.problem]
    chosen = next((each for each in working if each.key == key), None)
    if not working:
        return [*lines, *_INSTALL.splitlines()], 1
    if chosen is None and named:
        lines.append(
            f"{'PYOPENCL_CTX' if wanted is None else '--device'} names no device that works."
        )
        if wanted is not None:
            return lines, 1
    chosen = chosen or working[0]
    lines.append(f"Chosen: PYOPENCL_CTX={chosen.key}, {chosen.name}")
    rules = _try_rules(chosen, has_oclgrind, deadline) if tries_rules else []
    return [*lines, *_rules(rules)], int(any(each.state == FAILS for each in rules))


def _version_of(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "is not installed"


def _private(text: str) -> str:
    """Keep the user's name out of a bug report."""
    home = os.path.expanduser("~")
    return text.replace(home + os.sep, "~" + os.sep) if len(home) > 1 else text


def _versions() -> Iterator[str]:
    others = (f"{name} {_version_of(name)}" for name in ("pyopencl", "numpy"))
    yield ", ".join([f"membrane {__version__}", *others])
    yield f"{platform.python_implementation()} {platform.python_version()} on {platform.platform()}"
    for name, value in sorted(os.environ.items()):
        if name.startswith(_VARIABLES):
            yield _private(f"{name}={value}")


def _platforms(platforms: Sequence[TestedPlatform], problem: str) -> Iterator[str]:
    if not platforms:
        yield f"No platform could be listed: {problem or 'there is none'}"
    for index, each in enumerate(platforms):
        yield f"Platform {index}: {each.name}" + (f": {each.problem}" if each.problem else "")
        for device in each.devices:
            yield f"  {device.key}  {device.name} ({device.details})"
            verdict = f"FAILS to build and run a kernel: {_private(device.problem)}"
            yield f"       {verdict if device.problem else 'builds and runs a kernel'}"


def _oclgrind(library: str | None, is_loaded: bool) -> str:
    if library is not None and is_loaded:
        return f"Oclgrind: found, {_private(library)}"
    if library is not None:
        return (
            f"Oclgrind: not usable, since pyopencl cannot load {_private(library)}. That takes an "
            "ICD loader, which its wheel for macOS lacks and its package on conda-forge has."
        )
    if os.environ.get(oclgrind.VARIABLE, "").strip():
        return f"Oclgrind: not found, since {oclgrind.VARIABLE} names no file."
    return (
        "Oclgrind: not found, so barriers are not checked, nor races that change no result. "
        "Install it, as with `apt install oclgrind`."
    )


def _try_rules(device: TestedDevice, has_oclgrind: bool, deadline: float) -> list[TestedRule]:
    found: list[TestedRule] = []
    complain(f"Trying {len(SAMPLES)} rules on device {device.key}")
    for each in try_rules(device, has_oclgrind, deadline):
        found.append(each)
        complain(f"[{len(found)}/{len(SAMPLES)}] {each.name}")
    return found


def _rules(rules: Sequence[TestedRule]) -> Iterator[str]:
    for each in rules:
        yield f"  {each.name:18} {each.state}" + (
            f": {_private(each.reason)}" if each.reason else ""
        )
    if counts := Counter(each.state for each in rules):
        yield (
            f"{counts[WORKS]} of {len(rules)} rules work on this device; "
            f"{counts[FAILS]} failed, and {counts[NOT_TRIED]} could not be tried."
        )
