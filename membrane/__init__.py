"""One wrapper per OpenCL object, checked release, and a list of what is alive and why.

Importing this package changes pyopencl for the whole process.
"""

import importlib as _importlib
import typing as _typing

from .boundary.api import is_released, release, retain, unwrap, wrap
from .boundary.install import install as _install
from .boundary.kinds import live
from .control.budgets import Budget, budget
from .control.budgets import budget_from_environment as _budget_from_environment
from .control.deferral import DeferredRelease, deferred_release
from .control.scopes import Scope, scope
from .registry.debug import debug
from .registry.debug import debug_from_environment as _debug_from_environment
from .registry.errors import (
    BudgetExceededError,
    DoubleReleaseError,
    ForkedProcessError,
    MembraneError,
    OwnershipError,
    UseAfterReleaseError,
)

__all__ = [
    "Budget",
    "BudgetExceededError",
    "DeferredRelease",
    "DoubleReleaseError",
    "ForkedProcessError",
    "MembraneError",
    "OwnershipError",
    "Scope",
    "Snapshot",
    "SnapshotDiff",
    "Stats",
    "UseAfterReleaseError",
    "budget",
    "debug",
    "deferred_release",
    "faults",
    "is_released",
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
    from .diagnostics.counters import faults, stats
    from .diagnostics.heap import why_alive
    from .diagnostics.snapshots import Snapshot, SnapshotDiff, report, snapshot
    from .diagnostics.values import Stats
else:
    # Diagnostics are loaded on first use, to keep the import quick.
    _DIAGNOSTICS = {
        "faults": "counters",
        "stats": "counters",
        "why_alive": "heap",
        "Snapshot": "snapshots",
        "SnapshotDiff": "snapshots",
        "report": "snapshots",
        "snapshot": "snapshots",
        "Stats": "values",
    }

    def __getattr__(name):
        if name == "testing":
            return _importlib.import_module(".testing", __name__)
        if name not in _DIAGNOSTICS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(f".diagnostics.{_DIAGNOSTICS[name]}", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__():
        return sorted({*globals(), *__all__})


if _install():
    _debug_from_environment()
    _budget_from_environment()
