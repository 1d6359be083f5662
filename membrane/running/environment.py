"""What a child process needs in its environment to load membrane."""

from __future__ import annotations

import os

CHECK = "MEMBRANE_CHECK"

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def path_for_children() -> str:
    """Return a value for PYTHONPATH. An empty entry would stand for the current directory."""
    path = os.environ.get("PYTHONPATH", "")
    if _STARTUP in path.split(os.pathsep):
        return path
    return os.pathsep.join(filter(None, [_STARTUP, path]))
