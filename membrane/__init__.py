"""One wrapper per OpenCL object, checked release, and a list of what is alive and why.

Importing this package changes pyopencl for the whole process.
"""

import importlib as _importlib
import os as _os
import typing as _typing

from _membrane_settings import is_set as _is_set

from .boundary.api import is_released, release, retain, unwrap, wrap
from .boundary.errors import (
    BudgetExceededError,
    DoubleReleaseError,
    ForkedProcessError,
    HazardError,
    HazardNote,
    HazardWarning,
    MembraneError,
    OwnershipError,
    UseAfterReleaseError,
)
from .boundary.kinds import live
from .boundary.patching.install import install as _install

__all__ = [
    "Budget",
    "BudgetExceededError",
    "DeferredRelease",
    "DoubleReleaseError",
    "ForkedProcessError",
    "HazardError",
    "HazardNote",
    "HazardWarning",
    "Leak",
    "Leaks",
    "MembraneError",
    "OwnershipError",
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
    "is_released",
    "leaks",
    "live",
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
    from .control.budgets import Budget, budget
    from .control.deferral import DeferredRelease, deferred_release
    from .control.scopes import Scope, scope
    from .diagnostics.counters import faults, stats
    from .diagnostics.questions import why_alive
    from .diagnostics.values import Stats
    from .diagnostics.watch import debug
    from .reports.leaks import Leak, Leaks, leaks
    from .reports.snapshots import Snapshot, SnapshotDiff, report, snapshot
    from .running.checking import check
else:
    # The upper layers are loaded on first use, to keep the import quick.
    _LATER = {
        ".control.budgets": ("Budget", "budget"),
        ".control.deferral": ("DeferredRelease", "deferred_release"),
        ".control.scopes": ("Scope", "scope"),
        ".diagnostics.counters": ("faults", "stats"),
        ".diagnostics.questions": ("why_alive",),
        ".diagnostics.watch": ("debug",),
        ".reports.leaks": ("Leak", "Leaks", "leaks"),
        ".reports.snapshots": ("Snapshot", "SnapshotDiff", "report", "snapshot"),
        ".diagnostics.values": ("Stats",),
        ".running.checking": ("check",),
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


if _install():
    if _is_set("MEMBRANE_DEBUG"):
        _importlib.import_module(".diagnostics.watch", __name__).debug()
    if _os.environ.get("MEMBRANE_BUDGET"):
        _importlib.import_module(".control.budgets", __name__).budget_from_environment()
    if _is_set("MEMBRANE_CHECK"):
        _importlib.import_module(".running.checking", __name__).begin()
    if _os.environ.get("MEMBRANE_PARENT"):
        _importlib.import_module(".running.child", __name__).join()
