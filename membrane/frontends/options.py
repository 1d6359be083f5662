"""Turn on what the settings ask for, in this process and in the children that it starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from _membrane_settings import Settings

from ..control.budgets import budget
from ..findings import suppression
from ..registry import sites
from ..registry.formatting import format_size, parse_size
from ..sanitizer import switch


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

    def apply(self) -> None:
        if self.frames is not None:
            sites.set_depth(self.frames)
        if (self.budget, self.hard_budget) != (None, None):
            budget(self.budget, self.hard_budget)
        suppression.add_to_project(self.allow)
        if self.check:
            switch.start()


# Held here, since dropping one would end it.
_whole_process: list[ExitStack] = []
_blocks: list[ExitStack] = []


@contextmanager
def _for_children() -> Iterator[None]:
    changes = {CHECK: "1", "PYTHONPATH": path_for_children()}
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) == changes[name]:  # or the program has set it since
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})


def check_process() -> None:
    """Check the whole process, and its children."""
    _whole_process.append(stack := ExitStack())
    switch.start()
    stack.callback(switch.stop, True)
    stack.enter_context(_for_children())


def undo_check_process() -> bool:
    """Undo `check_process`, whose variable a flag may overrule. Tell whether it was on."""
    if not _whole_process:
        return False
    _whole_process.pop().close()
    os.environ.pop(CHECK, None)
    return True


def check(*, allow: str | Iterable[str] = ()) -> AbstractContextManager[object]:
    """Look for mistakes that give wrong numbers, from now on or until a ``with`` block ends.

    Each is issued once as a HazardWarning, or as a HazardNote if it may be deliberate.
    """
    patterns = suppression.parse(allow)
    _blocks.append(stack := ExitStack())
    stack.callback(_blocks.remove, stack)
    stack.enter_context(_for_children())
    stack.enter_context(switch.period(patterns))
    return stack


CHECK = "MEMBRANE_CHECK"

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def path_for_children() -> str:
    """Return a value for PYTHONPATH. An empty entry would stand for the current directory."""
    path = os.environ.get("PYTHONPATH", "")
    if _STARTUP in path.split(os.pathsep):
        return path
    return os.pathsep.join(filter(None, [_STARTUP, path]))
