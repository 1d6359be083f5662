"""Debug mode: sites are recorded, and a detector follows the growth of each site."""

from __future__ import annotations

from ..registry import listeners
from ..registry.listeners import SiteRecorder
from .scheduler import ScanScheduler
from .tracker import Tracker

_sites = SiteRecorder()
current: list[LeakDetector] = []  # one at most


class LeakDetector:
    """The site histories of this process, and the heap scans that explain them."""

    def __init__(self) -> None:
        self.tracker = Tracker()
        self.scheduler = ScanScheduler(self.tracker, self.on_progress)

    def start(self) -> None:
        for earlier in current[:]:
            earlier.abandon()
        current[:] = [self]
        _sites.subscribe()
        self.tracker.subscribe()

    def abandon(self) -> None:
        self.stop_listening()
        current.clear()

    def stop_listening(self) -> None:
        self.tracker.unsubscribe()
        self.scheduler.unsubscribe()

    @property
    def is_listening(self) -> bool:
        return self.tracker in listeners.of_objects

    @property
    def is_current(self) -> bool:
        return self in current

    def on_progress(self) -> None:
        """Called inside the program's own calls, from its first OpenCL object on."""


def is_debugging() -> bool:
    return bool(current) and _sites in listeners.tracing


def debug(enabled: bool = True) -> None:
    """Start, or stop, recording where objects are created and released, and how they pile up."""
    (_sites.subscribe if enabled else _sites.unsubscribe)()
    if enabled and not current:
        LeakDetector().start()
    for detector in current[:]:
        if not enabled and type(detector) is LeakDetector:  # that of `membrane run` goes on
            detector.abandon()
