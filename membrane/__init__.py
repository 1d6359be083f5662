"""One wrapper per OpenCL object, checked release, and a list of what is alive and why.

Importing this package changes pyopencl for the whole process.
"""

import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing

from _membrane_settings import is_set as _is_set


def _is_command() -> bool:
    """Tell whether this import only leads to the ``membrane`` command.

    That must not import pyopencl before the program does. It has this file run again then.
    """
    first, *others = _sys.argv or [""]
    name = _sys.orig_argv[-len(others) - 1 :][:1] if first == "-m" else [_os.path.basename(first)]
    return name in (["membrane"], ["-mmembrane"], ["membrane.exe"], ["membrane-script.py"])


_is_empty = _is_command() and "membrane.frontends" not in _sys.modules
if not _is_empty:
    from .boundary.api import is_released, live, release, retain, unwrap, wrap
    from .boundary.errors import (
        DoubleReleaseError,
        ForkedProcessError,
        MembraneError,
        OwnershipError,
        UseAfterReleaseError,
    )
    from .boundary.patching.install import install as _install
    from .refusals.table import Explainer as _Explainer

__version__ = "0.3.0"

__all__ = [
    "Budget",
    "BudgetExceededError",
    "DeferredRelease",
    "DoubleReleaseError",
    "ForkedProcessError",
    "Hazard",
    "HazardError",
    "HazardNote",
    "HazardWarning",
    "Hazards",
    "Leak",
    "Leaks",
    "MembraneError",
    "OwnershipError",
    "Profile",
    "Scope",
    "Snapshot",
    "SnapshotDiff",
    "Stats",
    "UseAfterReleaseError",
    "budget",
    "check",
    "debug",
    "deferred_release",
    "faults",
    "hazards",
    "is_released",
    "leaks",
    "live",
    "profile",
    "release",
    "report",
    "retain",
    "scope",
    "snapshot",
    "stats",
    "unwrap",
    "why_alive",
    "wrap",
]

if _typing.TYPE_CHECKING:
    from . import testing as testing
    from .control.budgets import Budget, BudgetExceededError, budget
    from .control.deferral import DeferredRelease, deferred_release
    from .control.scopes import Scope, scope
    from .frontends.checking import check
    from .leakcheck.census import Stats, faults, stats
    from .leakcheck.debug import debug
    from .leakcheck.why_alive import why_alive
    from .reports.hazards import Hazard, Hazards, hazards
    from .reports.leaks import Leak, Leaks, leaks
    from .reports.profiles import Profile, profile
    from .reports.snapshots import Snapshot, SnapshotDiff, report, snapshot
    from .sanitizer.reporting import HazardError, HazardNote, HazardWarning
else:
    # The upper layers are loaded on first use, to keep the import quick.
    _LATER = {
        ".control.budgets": ("Budget", "BudgetExceededError", "budget"),
        ".control.deferral": ("DeferredRelease", "deferred_release"),
        ".control.scopes": ("Scope", "scope"),
        ".leakcheck.census": ("Stats", "faults", "stats"),
        ".leakcheck.why_alive": ("why_alive",),
        ".leakcheck.debug": ("debug",),
        ".reports.hazards": ("Hazard", "Hazards", "hazards"),
        ".reports.leaks": ("Leak", "Leaks", "leaks"),
        ".reports.profiles": ("Profile", "profile"),
        ".reports.snapshots": ("Snapshot", "SnapshotDiff", "report", "snapshot"),
        ".sanitizer.reporting": ("HazardError", "HazardNote", "HazardWarning"),
        ".frontends.checking": ("check",),
        ".frontends.notebook": ("load_ipython_extension", "unload_ipython_extension"),
    }

    def __getattr__(name):
        if name == "testing":
            return _importlib.import_module(".testing", __name__)
        for module, names in _LATER.items():
            if name in names:
                value = getattr(_importlib.import_module(module, __name__), name)
                return globals().setdefault(name, value)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


if not _is_empty and _install():
    _Explainer().subscribe()
    if _is_set("MEMBRANE_DEBUG"):
        _importlib.import_module(".leakcheck.debug", __name__).debug()
    if _os.environ.get("MEMBRANE_BUDGET"):
        _importlib.import_module(".control.budgets", __name__).budget_from_environment()
    if _is_set("MEMBRANE_CHECK"):
        _importlib.import_module(".frontends.checking", __name__).check_process()
    if _os.environ.get("MEMBRANE_PARENT") or "membrane.frontends.monitor" in _sys.modules:
        from . import findings, profiler, registry, replay, reports, sanitizer  # noqa: F401 (as loaded)

        _importlib.import_module(".frontends.children", __name__).attach()
