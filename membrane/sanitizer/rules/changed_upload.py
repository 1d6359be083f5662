"""The source of an upload changes before the program has waited for it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...boundary.objects import hosts
from ...boundary.objects.events import NannyEvent
from ...registry.allocations import Allocation
from ...registry.listeners import Command
from ...registry.records import Record
from ..command_order import CommandOrder
from ..extents import Extent, overlap
from ..rule import Findings, Rule, at, is_hidden_from_c, made
from ..shadow import Accesses, extent_in_root

_MOST_UPLOADS = 256


class _Upload(NamedTuple):
    command: Command
    spans: Sequence[range]
    checksum: int
    root: int  # the id of what owns the source
    extent: Extent  # in that owner
    allocation: Allocation | None
    # The event holds the source, as pyopencl's does. With SVM there is no such event.
    event: Record | None
    source: object
    targets: list[Record | None]
    late_commands: int  # of the order, at its start: a later one may have changed the source


def _checksum(source: object, spans: Sequence[range]) -> int | None:
    data, value = hosts.bytes_of(source), 0
    if data is None:
        return None
    for span in spans:
        value = zlib.crc32(data[span.start : span.stop].data, value)
    return value


class ChangedUpload(Rule):
    name = "host-memory"
    description = "The source of an upload changes before the program has waited for it"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._running: list[_Upload] = []  # those that the program has not waited for

    def submitting(self, command: Command, accesses: Accesses) -> Findings:
        """End the uploads whose source this command may change, or is about to send again."""
        if not self._running:
            return ()
        on_host = [each for each in command.accesses if each.host is not None and any(each.spans)]
        used = [(id(hosts.root_of(each.host)), extent_in_root(each)) for each in on_host]
        changed = [each.allocation for each in accesses if each.writes or command.kind == "unmap"]
        return self._end(
            upload
            for upload in self._running
            if upload.allocation in changed
            or any(root == upload.root and overlap(extent, upload.extent) for root, extent in used)
        )

    def after(self, command: Command, accesses: Accesses) -> Findings:
        event = command.event
        if command.blocks or command.kind == "launch" or event is None:
            return ()
        for access in command.accesses:
            source, spans = access.host, access.spans
            if source is None or not (access.reads and any(spans)):
                continue
            if (checksum := _checksum(source, spans)) is not None:
                is_pinned = isinstance(event, NannyEvent)
                if is_pinned:
                    vars(event)["_mb_source"] = source
                self._running.append(
                    _Upload(
                        command,
                        spans,
                        checksum,
                        id(hosts.root_of(source)),
                        extent_in_root(access),
                        hosts.allocation_of(source),
                        event._mb_record if is_pinned else None,
                        None if is_pinned else source,
                        [each.record for each in accesses],
                        self.order.late_commands,
                    )
                )
        return self._end(self._running[:-_MOST_UPLOADS])

    def waited(self, is_late: bool) -> Findings:
        if not self._running:
            return ()
        ended = [each for each in self._running if self.order.is_waited_for(each.command)]
        if not is_late:
            return self._end(ended)
        for upload in ended:  # since then the program has been free to change the source
            self._remove(upload)
        return ()

    def concluded(self) -> Findings:
        return self._end(self._running)

    def _remove(self, upload: _Upload) -> object:
        """Return its source, unless that has gone with its event."""
        self._running = [each for each in self._running if each is not upload]
        if upload.event is None:
            return upload.source
        event = upload.event()
        return None if event is None else vars(event).pop("_mb_source", None)

    def _end(self, uploads: Iterable[_Upload]) -> Findings:
        for upload in list(uploads):
            source = self._remove(upload)
            if source is None or _checksum(source, upload.spans) == upload.checksum:
                continue
            if (
                upload.late_commands == self.order.late_commands
                and not self.order.has_unheard_waits()
            ):
                size = sum(map(len, upload.spans))
                yield self.finding(
                    is_hidden_from_c(upload.command),
                    f"the source of an upload of {size:,} bytes changed before it was waited for",
                    at(upload.command),
                    map(made, upload.targets),
                    "Wait for its event before you change the array, or pass is_blocking=True.",
                )
