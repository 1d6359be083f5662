"""Turn the hazard checks on, in this process and in the children that it starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from ..findings import suppression
from ..registry.locks import holding, new_lock
from ..sanitizer import switch
from .options import CHECK, path_for_children

# Held here, since dropping one would end it.
_whole_process: list[ExitStack] = []
_blocks: list[ExitStack] = []

_LOCK_TIMEOUT = 10.0  # seconds
_lock = new_lock()  # for the environment, and these two
_users: set[object] = set()
_changed_variables = ExitStack()


@contextmanager
def _for_children() -> Iterator[None]:
    """Blocks in different tasks or threads can end in any order, so the last restores it all."""
    user = object()
    try:
        with holding(_lock, _LOCK_TIMEOUT):
            _users.add(user)
            for name, value in {CHECK: "1", "PYTHONPATH": path_for_children()}.items():
                if (before := os.environ.get(name)) != value:
                    _changed_variables.callback(_restore, name, value, before)
                    os.environ[name] = value
        yield
    finally:
        with holding(_lock, _LOCK_TIMEOUT):
            _users.discard(user)
            if not _users:
                _changed_variables.close()


def _restore(name: str, value: str, before: str | None) -> None:
    if os.environ.get(name) == value:  # or the program has set it since
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})


def check_process() -> None:
    """Check the whole process, and its children."""
    _whole_process.append(stack := ExitStack())
    switch.start()
    stack.callback(switch.stop, True)
    stack.enter_context(_for_children())


def undo_check_process() -> None:
    """Undo `check_process`, whose variable a flag may overrule."""
    if _whole_process:
        _whole_process.pop().close()
        os.environ.pop(CHECK, None)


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
