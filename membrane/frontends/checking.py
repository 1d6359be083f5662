"""Turn the hazard checks on, in this process and in the children that it starts."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal

from ..findings import suppression
from ..registry.locks import holding, new_lock
from ..replay.rule import Replay
from ..sanitizer import reporting, rules, switch
from ..sanitizer.options import CheckOptions
from .options import CHECK, CHECK_OPTIONS, path_for_children, verified

rules.RULES.append(Replay)  # the sanitizer cannot name what lies above it

# Held here, since dropping one would end it.
_whole_process: list[ExitStack] = []
_blocks: list[ExitStack] = []

_LOCK_TIMEOUT = 10.0  # seconds
_lock = new_lock()  # for the environment, and these two
_users: set[object] = set()
_changed_variables = ExitStack()


@contextmanager
def _for_children(options: CheckOptions) -> Iterator[None]:
    """Blocks in different tasks or threads can end in any order, so the last restores it all."""
    user = object()
    try:
        with holding(_lock, _LOCK_TIMEOUT):
            _users.add(user)
            variables = {CHECK: "1", "PYTHONPATH": path_for_children()}
            if options != CheckOptions() or CHECK_OPTIONS in os.environ:
                variables[CHECK_OPTIONS] = json.dumps(options)
            for name, value in variables.items():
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


def start(options: CheckOptions) -> None:
    """Check the whole process."""
    reporting.of_process.options = options
    switch.start()


def check_process(options: CheckOptions | None = None) -> None:
    """Check the whole process, and its children. Without `options` it has those of its parent."""
    options = options or CheckOptions(*json.loads(os.environ.get(CHECK_OPTIONS) or "[]"))
    _whole_process.append(stack := ExitStack())
    start(options)
    stack.callback(switch.stop, True)
    stack.enter_context(_for_children(options))


def undo_check_process() -> None:
    """Undo `check_process`, whose variable a flag may overrule."""
    if _whole_process:
        _whole_process.pop().close()
        os.environ.pop(CHECK, None)


def check(
    *,
    allow: str | Iterable[str] = (),
    replay: Literal["sample", "all", "none"] | None = None,
    nan: bool | None = None,
    compare: str | None = None,
    save_launches: str | os.PathLike[str] | None = None,
) -> AbstractContextManager[object]:
    """Look for mistakes that give wrong numbers, from now on or until a ``with`` block ends.

    Each is issued once as a HazardWarning, or as a HazardNote if it may be deliberate. The
    other arguments are the flags of ``membrane run``. Each that is left out stays as it was.
    """
    patterns = suppression.parse(allow)
    given = zip(CheckOptions._fields, (replay, nan, compare, save_launches), strict=True)
    changes: dict[str, Any] = {name: value for name, value in given if value is not None}
    options = verified(reporting.options()._replace(**changes))
    _blocks.append(stack := ExitStack())
    stack.callback(_blocks.remove, stack)
    stack.enter_context(_for_children(options))
    stack.enter_context(switch.period(patterns, options))
    return stack
