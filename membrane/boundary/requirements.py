"""Check that the installed pyopencl and the running Python are ones that membrane supports."""

from __future__ import annotations

import sys
import warnings

OLDEST = (2025, 1)
NEWEST = (2026, 1)  # any patch release of it


def check_version(version: tuple[int, ...]) -> None:
    found = ".".join(map(str, version))
    supported = "pyopencl {}.{} to {}.{}".format(*OLDEST, *NEWEST)
    if version[:2] < OLDEST:
        raise ImportError(f"membrane supports {supported}, not {found}: upgrade pyopencl")
    if version[:2] > NEWEST:
        warnings.warn(
            f"membrane supports {supported}, not {found}: "
            "calls that are new in this release may go unchecked",
            RuntimeWarning,
            stacklevel=2,
        )


def check_gil() -> None:
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        warnings.warn(
            "membrane needs the GIL, which is off in this process: its checks and counts are not "
            "safe between threads. Run without PYTHON_GIL=0 or -X gil=0.",
            RuntimeWarning,
            stacklevel=2,
        )
