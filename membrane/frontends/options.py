"""The settings that a process applies, and that it hands on to its children."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from _membrane_settings import Settings

from ..findings import suppression
from ..registry.formatting import format_size, parse_size


class Options(NamedTuple):
    """The settings that change what happens inside a process, in children too."""

    frames: int | None
    budget: int | None
    hard_budget: int | None = None
    allow: Sequence[str] = ()
    check: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Options:
        """Raise ValueError for a bad size or pattern."""
        where = f"{settings.file}: [tool.membrane] "
        soft, hard = (
            None if size is None else parse_size(size, where + key)
            for key, size in (("budget", settings.budget), ("hard-budget", settings.hard_budget))
        )
        if soft is not None and hard is not None and soft > hard:
            sizes = format_size(soft), format_size(hard)
            raise ValueError("the budget, {}, is above the hard budget, {}".format(*sizes))
        return cls(settings.frames, soft, hard, suppression.parse(settings.allow), settings.check)


CHECK = "MEMBRANE_CHECK"

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def path_for_children() -> str:
    """Return a value for PYTHONPATH. An empty entry would stand for the current directory."""
    path = os.environ.get("PYTHONPATH", "")
    if _STARTUP in path.split(os.pathsep):
        return path
    return os.pathsep.join(filter(None, [_STARTUP, path]))
