"""Follow each wait of the host to the command, or the user event, that holds it up.

This only reads the backlog. It never asks the driver about a command, since that can block.
"""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from time import perf_counter_ns as now
from typing import NamedTuple

from ..boundary.objects.events import is_unset
from ..findings.finding import Location, SiteReader
from ..findings.stalls import Stall, State
from ..registry import backlog, sites
from ..registry.backlog import CHECK, QUEUED, RUNNING, WAIT
from ..registry.formatting import counted
from ..registry.frames import MEMBRANE, STANDARD, roles
from ..registry.listeners import DriverCall
from ..registry.records import Record

SHORTEST_STALL = 1.0  # seconds; a busy program is nearly always in some shorter wait
_JUST_NOW = 5 * 10**9  # nanoseconds, in which a KeyboardInterrupt reaches the report
_MOST_BEHIND = 3  # lines
_MOST_HOSTS = 3


class Holdup(NamedTuple):
    root: DriverCall  # the first command in the way, or else the wait itself
    gate: Record | None  # the user event that this waits for
    waits: Sequence[DriverCall]  # of the host's threads

    @property
    def age(self) -> float:
        """The seconds since it last got further."""
        root = self.root
        if root.tick:
            return (now() - root.since) / 1e9 if root.since else 0.0
        is_own = root.kind == CHECK or self.gate is not None
        return (now() - (root.called if is_own else max(root.called, backlog.progress[0]))) / 1e9

    @property
    def waited(self) -> float:
        """The seconds for which the host has waited for this one command."""
        wait = min(self.waits, key=lambda each: each.called)
        seconds = (now() - wait.called) / 1e9
        # The checks try a launch in another process first, and then wait for it.
        is_checked = wait.kind == CHECK and self.root.called >= wait.called
        return seconds if is_checked else min(seconds, self.age)


class _Dependencies:
    """The unfinished commands, and what each waits for."""

    def __init__(self) -> None:
        self.commands = {call.tick: call for call in backlog.unfinished()}
        self._roots: dict[DriverCall, tuple[DriverCall, Record | None]] = {}
        self.first: dict[object, DriverCall] = {}  # by queue, the one that runs, or else the oldest
        for call in self.commands.values():
            earlier = self.first.setdefault(call.timeline, call)
            if call.status == RUNNING and earlier.status != RUNNING:
                self.first[call.timeline] = call

    def _before(self, call: DriverCall) -> DriverCall | Record | None:
        if call.status == RUNNING:
            return None
        first = self.first.get(call.timeline)
        if first is not None and call.tick and first.tick >= call.tick:
            first = None
        if first is not None and call.timeline is not None and call.timeline.in_order:
            return first
        for event in call.waits:
            if event.serial in self.commands:
                return self.commands[event.serial]
            if is_unset(event):
                return event
        return first

    def root_of(self, call: DriverCall) -> tuple[DriverCall, Record | None]:
        """Return the first command in its way, and the user event that this waits for."""
        at = call
        while at not in self._roots:
            if isinstance(before := self._before(at), DriverCall):
                at = before
            else:
                self._roots[at] = at, before
        return self._roots.setdefault(call, self._roots[at])


def _is_in_membrane(thread: int) -> bool:
    """A signal handler may run inside a call that the driver has long returned from."""
    frame = sys._current_frames().get(thread)
    while frame is not None and roles[frame.f_code.co_filename] == STANDARD:
        frame = frame.f_back
    return frame is not None and roles[frame.f_code.co_filename] == MEMBRANE


def _is_its_own_cause(wait: DriverCall) -> bool:
    """Tell whether a wait with no command and no user event in its way is still held up."""
    if wait.thread == threading.get_ident():  # so it has been interrupted for this report
        ended = wait.returned if wait in backlog.interrupted else now()
        return wait.kind == CHECK and ended - wait.called >= SHORTEST_STALL * 1e9
    may_be_unseen = wait.timeline is not None and wait.timeline.handle.is_shared
    return (wait.kind != WAIT or may_be_unseen) and _is_in_membrane(wait.thread)


def holdups(is_for_report: bool = False) -> list[Holdup]:
    """Return one for each cause. For a report, running commands that nobody waits for count too."""
    order = _Dependencies()
    found: dict[DriverCall, Holdup] = {}
    just_ended = [each for each in backlog.interrupted if now() - each.returned < _JUST_NOW]
    for wait in [*backlog.current_waits(), *(just_ended if is_for_report else ())]:
        root, gate = order.root_of(wait)
        if root is not wait or gate is not None or _is_its_own_cause(wait):
            earlier = found[root].waits if root in found else ()
            found[root] = Holdup(root, gate, [*earlier, wait])
    for call in order.first.values() if is_for_report else ():
        root, gate = order.root_of(call)
        if gate is None and root.status < QUEUED:  # some drivers start nothing unasked
            found.setdefault(root, Holdup(root, None, ()))
    return [*found.values()]


def _subject(call: DriverCall, count: int = 1) -> str:
    if call.kind == "launch":
        return f"{counted(count, 'launch')} of kernel {call.name!r}"
    return counted(count, "command" if call.kind == "other" else call.kind)


def _behind(holdup: Holdup, reader: SiteReader) -> Iterator[Location]:
    order, root = _Dependencies(), holdup.root
    later = [c for c in order.commands.values() if c is not root and order.root_of(c)[0] is root]
    counts = Counter((call.kind, call.name, call.site) for call in later)
    first = {(call.kind, call.name, call.site): call for call in reversed(later)}
    for key, count in [*counts.items()][:_MOST_BEHIND]:
        yield Location(f"behind it, {_subject(first[key], count)}", reader[first[key].site][:1])
    if rest := sum([*counts.values()][_MOST_BEHIND:]):
        yield Location(f"and {counted(rest, 'more command')}", ())


def stall_of(holdup: Holdup) -> Stall:
    (root, gate, waits), reader = holdup, SiteReader()
    state: State = "running" if root.status == RUNNING else "unfinished"
    if root.kind == CHECK:
        subject, state, waits = root.name, "checked", ()
    elif root.kind == WAIT:
        subject = "work that C code has enqueued" if gate is None else "the host"
    else:
        subject = f"kernel {root.name!r}" if root.kind == "launch" else f"the {root.kind}"
    places = [] if root in waits else [Location(subject, reader[root.site])]
    if gate is not None:
        state = "user event"
        places.append(Location("the user event was made", reader[gate.site]))
    places += _behind(holdup, reader)
    for wait in waits[:_MOST_HOSTS]:
        site = (
            wait.site
            if wait.kind == CHECK
            else sites.of_frame(sys._current_frames().get(wait.thread))
        )
        places.append(Location("the host waits", reader[site]))
    return Stall(subject, state, holdup.age, tuple(places), bool(holdup.waits))
