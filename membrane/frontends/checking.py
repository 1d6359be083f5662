"""Turn the hazard checks on, in this process and in the children that it starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Literal

from _membrane_settings import Settings

from ..findings import suppression
from ..registry.formatting import parse_size
from ..registry.locks import holding, new_lock
from ..replay.stage import Replay
from ..sanitizer import reporting, switch
from ..sanitizer.launch_notes import LaunchNotes
from ..sanitizer.reporting import Period
from .options import CHECK, CHECK_OPTIONS, path_for_children, verified

_STAGES = (Replay, LaunchNotes)

# Held here, since dropping one would end it.
_whole_process: list[ExitStack] = []
_blocks: list[ExitStack] = []

_LOCK_TIMEOUT = 10.0  # seconds
_lock = new_lock()  # for the environment, and these two
_open: dict[object, Settings] = {}  # the options of each block, innermost last
_variables: dict[str, tuple[str | None, str]] = {}  # by name: its earlier value, and membrane's


@contextmanager
def _for_children(options: Settings) -> Iterator[None]:
    """Blocks in different tasks or threads can end in any order. The newest that is open counts."""
    block = object()
    try:
        with holding(_lock, _LOCK_TIMEOUT):
            _open[block] = options
            _set_variables()
        yield
    finally:
        with holding(_lock, _LOCK_TIMEOUT):
            _open.pop(block, None)
            _set_variables()


def _set_variables() -> None:
    if not _open:
        _restore_variables()
        return
    options = next(reversed(_open.values()))
    wanted = {CHECK: "1", CHECK_OPTIONS: options.to_json(), "PYTHONPATH": path_for_children()}
    for name, value in wanted.items():
        if (now := os.environ.get(name)) != value:
            earlier, own = _variables.get(name, (now, None))
            _variables[name] = earlier if now == own else now, value
            os.environ[name] = value


def _restore_variables() -> None:
    while _variables:
        name, (earlier, own) = _variables.popitem()
        if os.environ.get(name) != own:  # the program has set it since
            continue
        if earlier is None:
            del os.environ[name]
        else:
            os.environ[name] = earlier


def start(options: Settings) -> None:
    """Check the whole process."""
    reporting.of_process.options = options
    switch.start(_STAGES)


def period() -> AbstractContextManager[Period]:
    """Check a block in this process, with the options that apply now."""
    return switch.period(_STAGES, (), reporting.options())


def check_process(options: Settings | None = None) -> None:
    """Check the whole process, and its children. Without `options` it has those of its parent."""
    options = options or Settings.from_json(os.environ.get(CHECK_OPTIONS) or "{}")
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
    replay_limit: int | str | None = None,
    nan: bool | None = None,
    compare: str | None = None,
    save_launches: str | os.PathLike[str] | None = None,
    save_launch: str | Sequence[str] | None = None,
) -> AbstractContextManager[object]:
    """Look for mistakes that give wrong numbers, from now on or until a ``with`` block ends.

    Each is issued once as a HazardWarning, or as a HazardNote if it may be deliberate. The
    other arguments are the flags of ``membrane run``. Each that is left out stays as it was.
    """
    patterns = suppression.parse(allow)
    given: dict[str, Any] = {
        "replay": replay,
        "replay_limit": None if replay_limit is None else parse_size(replay_limit, "replay_limit"),
        "nan": nan,
        "compare": compare,
        "save_launches": save_launches,
        "save_launch": save_launch,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    options = verified(reporting.options()._replace(check=True, **changes))
    _blocks.append(stack := ExitStack())
    stack.callback(_blocks.remove, stack)
    stack.enter_context(_for_children(options))
    stack.enter_context(switch.period(_STAGES, patterns, options))
    return stack
