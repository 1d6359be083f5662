"""The command that calls one of membrane's functions in a new Python."""

from __future__ import annotations

import sys
from pathlib import Path

_ROOT = str(Path(__file__).resolve().parents[2])
# The program's own folders come last, so that none of its files shadows a module. Under the
# command's name, the import of membrane leaves pyopencl alone.
_MAIN = """
import sys
sys.argv[0], function, root, count, *rest = sys.argv[1:]
path, arguments = rest[: int(count)], rest[int(count) :]
sys.path[:] = [root, *filter(None, sys.path)]
import membrane, pkgutil
sys.path[:] = sys.path[1:] + path
pkgutil.resolve_name(function)(*arguments)
"""


def calling(function: str, *arguments: str, is_plain: bool = True) -> list[str]:
    """`function` is as ``module:name``. Unless it `is_plain`, its pyopencl is behind membrane."""
    name, path = "membrane" if is_plain else "worker", [*map(str, sys.path)]
    return [sys.executable, "-c", _MAIN, name, function, _ROOT, str(len(path)), *path, *arguments]
