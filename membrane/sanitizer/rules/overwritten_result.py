"""An upload overwrites a kernel's result, which nothing ever reads: a copy in the wrong direction.

Scratch memory and counters are overwritten like that too. So the note waits until the end, and any
sign that the kernel's results are read takes it back.
"""

from __future__ import annotations

from typing import NamedTuple

from ...findings.finding import Finding
from ...registry.listeners import Command
from ...registry.sites import RawSite
from ...registry.state import StateKey
from .. import reporting
from ..command_order import CommandOrder
from ..extents import Extent
from ..reporting import Gap
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses, ObservedAccess

_MOST = 4096  # places
_REMEDY = (
    "enqueue_copy takes the destination first: a download is enqueue_copy(queue, array, buffer). "
    "All is well if the result is not wanted."
)

Place = tuple[str, RawSite]  # of a launch


class _Result(NamedTuple):
    launch: Command
    extent: Extent


class OverwrittenResult(Rule):
    name = "unread-result"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._results = StateKey[_Result | None]()  # on a shadow
        self._read: set[Place] = set()  # some result of a launch from there has been read
        self._notes: dict[Place, Finding] = {}

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            result = self._results.get(access.shadow)
            if result is not None and (place := _place(result.launch)) != _place(command):
                if command.kind == "upload":
                    self._note_upload(command, access, result)
                elif access.reads:
                    self._read.add(place)
                    self._notes.pop(place, None)
                    self._results.set(access.shadow, None)
            if access.change is not None and len(self._read) >= _MOST:
                reporting.count(0, Gap.BOUND)
            elif access.change is not None:
                hull = range(access.change.extent.start, access.change.extent.stop)
                hull = range(hull.start, min(hull.stop, access.span.stop))
                self._results.set(access.shadow, _Result(command, Extent([hull])))
        return ()

    def _note_upload(self, upload: Command, access: ObservedAccess, result: _Result) -> None:
        place, is_exposed = _place(result.launch), access.record is None or access.record.exposed
        if place in self._read or is_exposed or access.is_on_host or access.is_fine_grained:
            return  # the host may have read it without a command
        if access.extent.covers(result.extent) and len(self._notes) < _MOST:
            message = f"{upload} overwrites what {result.launch} wrote to {access}"
            message += ", and nothing has read that"
            others = at(result.launch), made(access.record)
            note = self.finding(False, message, at(upload), others, _REMEDY, result.launch.name)
            self._notes.setdefault(place, note)

    def concluded(self) -> Findings:
        notes, self._notes = self._notes, {}
        return notes.values()


def _place(command: Command) -> Place:
    return command.name, command.site
