"""Debug mode: sites are recorded, and a watch keeps the history and takes the looks."""

from __future__ import annotations

from ..registry import listeners
from ..registry.debug import trace
from .history import History
from .lookout import Lookout

current: list[Watch] = []  # one at most


class Watch:
    def __init__(self) -> None:
        self.history = History()
        self.lookout = Lookout(self.history, self.on_progress)

    def start(self) -> None:
        for earlier in current[:]:
            earlier.abandon()
        current[:] = [self]
        trace()
        self.history.start()

    def abandon(self) -> None:
        self._stop_listening()
        current.clear()

    def _stop_listening(self) -> None:
        for listener in (self.history, self.lookout):
            if listener in listeners.of_objects:
                listeners.of_objects.remove(listener)

    @property
    def is_current(self) -> bool:
        return self in current

    def on_progress(self) -> None:
        """Called inside the program's own calls, from its first OpenCL object on."""


def debug(enabled: bool = True) -> None:
    """Start, or stop, recording where objects are created and released, and how they pile up."""
    trace(enabled)
    if enabled and not current:
        Watch().start()
    for watch in current[:]:
        if not enabled and type(watch) is Watch:  # that of `membrane run` goes on
            watch.abandon()
