"""The source of an upload changes before the program has waited for it."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...boundary.objects import hosts
from ...boundary.objects.events import NannyEvent
from ...registry.allocations import Allocation
from ...registry.listeners import Command
from ...registry.records import Record
from .. import reporting
from ..command_order import CommandOrder
from ..extents import Extent, overlap
from ..reporting import Gap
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
    find_source: Callable[[], object]  # called once; it gives None if the source is gone
    targets: list[Record | None]
    # The count of late commands at its start. A further one may be a download into the source.
    late_commands: int


def _checksum(source: object, spans: Sequence[range]) -> int | None:
    data, value = hosts.bytes_of(source), 0
    if data is None:
        return None
    for span in spans:
        value = zlib.crc32(data[span.start : span.stop].data, value)
    return value


def _take_source(event: Record) -> object:
    wrapper = event()
    return None if wrapper is None else vars(wrapper).pop("_mb_source", None)


class ChangedUpload(Rule):
    name = "host-memory"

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
            if access.host is None or not (access.reads and any(access.spans)):
                continue
            root, extent = hosts.root_of(access.host), extent_in_root(access)
            source, spans = access.host, access.spans
            find_source: Callable[[], object] | None = None
            if isinstance(event, NannyEvent):  # it holds the source, as pyopencl's does
                vars(event)["_mb_source"] = source
                find_source = partial(_take_source, event._mb_record)
            elif isinstance(root, np.ndarray):  # with SVM, nothing may keep the source alive
                source, spans, find_source = root, extent.spans, weakref.ref(root)
            if find_source is not None and (checksum := _checksum(source, spans)) is not None:
                where = id(root), extent, hosts.allocation_of(source)
                targets, late = [each.record for each in accesses], self.order.late_commands
                self._running.append(
                    _Upload(command, spans, checksum, *where, find_source, targets, late)
                )
        if oldest := self._running[:-_MOST_UPLOADS]:
            reporting.count(0, Gap.BOUND)
        return self._end(oldest)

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
        """Return its source, unless that has gone."""
        self._running = [each for each in self._running if each is not upload]
        return upload.find_source()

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
