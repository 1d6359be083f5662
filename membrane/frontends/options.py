"""The settings that change what happens inside a process, in children too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from _membrane_settings import Settings

from ..control.budgets import budget
from ..control.sizes import parse_size
from ..findings import suppression
from ..registry import sites
from ..registry.formatting import format_size
from ..sanitizer import switch


class Options(NamedTuple):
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

    def apply(self) -> None:
        if self.frames is not None:
            sites.set_depth(self.frames)
        if (self.budget, self.hard_budget) != (None, None):
            budget(self.budget, self.hard_budget)
        suppression.add_to_project(self.allow)
        if self.check:
            switch.start()
