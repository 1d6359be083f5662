"""Turn the hazard checks on, in this process and in the children that it starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from ..findings import suppression
from ..sanitizer import switch
from .options import CHECK, path_for_children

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
