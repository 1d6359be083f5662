"""A host array changes while a command may be using it."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...boundary.objects import hosts
from ...boundary.objects.events import NannyEvent
from ...boundary.objects.memory import Memory
from ...boundary.wrapper import Wrapper
from ...registry.allocations import Allocation
from ...registry.records import BUFFER, Record
from ..extents import Extent, overlap
from ..findings import Finding, Mention, command, made
from ..operations import Deed, Operation, Shadow, Use

_MOST_UPLOADS = 256


class _Upload(NamedTuple):
    deed: Deed
    spans: Sequence[range]
    checksum: int
    root: int  # the id of what owns the source
    extent: Extent  # in that
    allocation: Allocation | None
    # The event holds the source, as pyopencl's does. With SVM there is no such event.
    event: Record | None
    source: object
    mentions: Sequence[Mention]


def _checksum(source: object, spans: Sequence[range]) -> int | None:
    data, value = hosts.bytes_of(source), 0
    if data is None:
        return None
    for span in spans:
        value = zlib.crc32(data[span.start : span.stop].data, value)
    return value


def _extent(host: object, spans: Sequence[range]) -> Extent:
    start = hosts.offset_of(host)
    return Extent([range(start + span.start, start + span.stop) for span in spans])


class Uploads:
    """The uploads that the program has not waited for."""

    def __init__(self, may_have_waited: Callable[[], bool]) -> None:
        """`may_have_waited` tells whether another thread has news that is not in the order yet."""
        self.pending: list[_Upload] = []
        self._may_have_waited = may_have_waited

    def add(self, operation: Operation, event: Wrapper) -> Iterator[Finding]:
        for source, access in operation.hosts:
            if (
                access.reads
                and any(access.spans)
                and (checksum := _checksum(source, access.spans)) is not None
            ):
                is_pinned = isinstance(event, NannyEvent)
                if is_pinned:
                    vars(event)["_mb_source"] = source
                self.pending.append(
                    _Upload(
                        operation.deed,
                        access.spans,
                        checksum,
                        id(hosts.root_of(source)),
                        _extent(source, access.spans),
                        hosts.allocation_of(source),
                        event._mb_record if is_pinned else None,
                        None if is_pinned else source,
                        [mention for use in operation.uses for mention in made(use)],
                    )
                )
        yield from self._end(self.pending[:-_MOST_UPLOADS])

    def before(self, operation: Operation) -> Iterator[Finding]:
        """End the uploads whose source a command may change, or is about to send again."""
        ending = []
        sources = [
            (id(hosts.root_of(h)), _extent(h, a.spans)) for h, a in operation.hosts if any(a.spans)
        ]
        changed = [
            use.allocation for use in operation.uses if use.writes or operation.deed.kind == "unmap"
        ]
        for upload in self.pending:
            met = (
                root == upload.root and overlap(extent, upload.extent) for root, extent in sources
            )
            if upload.allocation in changed or any(met):
                ending.append(upload)
        return self._end(ending)

    def after_wait(self) -> Iterator[Finding]:
        return self._end([upload for upload in self.pending if upload.deed.step.is_passed])

    def end_all(self) -> Iterator[Finding]:
        return self._end(self.pending[:])

    def forget(self) -> None:
        """Drop those that were passed some time ago, so that their source may rightly differ."""
        for upload in self.pending[:]:
            if upload.deed.step.is_passed:
                self._take(upload)

    def forget_all(self) -> None:
        for upload in self.pending[:]:
            self._take(upload)

    def _take(self, upload: _Upload) -> object:
        self.pending[:] = [each for each in self.pending if each is not upload]
        if upload.event is None:
            return upload.source
        event = upload.event()
        return None if event is None else vars(event).pop("_mb_source", None)

    def _end(self, uploads: Sequence[_Upload]) -> Iterator[Finding]:
        for upload in uploads:
            source = self._take(upload)
            if source is None or _checksum(source, upload.spans) == upload.checksum:
                continue
            if not self._may_have_waited():
                size = sum(map(len, upload.spans))
                yield Finding(
                    "host-memory",
                    upload.deed.is_certain,
                    f"the source of an upload of {size:,} bytes changed before it was waited for",
                    upload.deed,
                    upload.mentions,
                    "Wait for its event before you change the array, or pass is_blocking=True.",
                )


class _Alias(NamedTuple):
    """A USE_HOST_PTR buffer."""

    newest_seen: int = 0  # the serial of the newest buffer on its array, when it was last used
    spoilt_by: tuple[Deed, Record] | None = None


def add_alias(shadow: Shadow, memory: Memory) -> None:
    """Note a buffer on the array, unless it is a part of another."""
    aliases, record = shadow.aliases, memory._mb_record
    if (
        record not in aliases
        and record.kind is BUFFER
        and not hasattr(memory._mb_native, "_mb_parent")
    ):
        for old in [each for each in aliases.copy() if each() is None or not each.owners]:
            aliases.pop(old, None)
        aliases[record] = _Alias()


def _others(use: Use, extent: Extent) -> list[Record]:
    """Return the other live buffers that lie on some of these bytes of the host array."""
    window, found = use.window, []
    for record in use.shadow.aliases.copy() if window is not None else ():
        wrapper = record()
        handle = None if wrapper is None else wrapper._mb_native
        if handle is not None and window is not None and handle is not window.memory:
            met = overlap(extent, Extent([range(record.offset, record.offset + record.size)]))
            found += [record] if met and met.is_proved else []
    return found


def wants_comparison(use: Use) -> bool:
    return use.is_on_host and bool(_others(use, use.extent))


def check_aliases(operation: Operation, use: Use) -> Iterator[Finding]:
    """A buffer that was last used before this one was made may only be waiting to be dropped."""
    aliases, record, deed = use.shadow.aliases, use.record, operation.deed
    if record is None or record not in aliases or deed.kind == "unmap":
        return
    spoilt_by = aliases[record].spoilt_by
    aliases[record] = _Alias(max(each.serial for each in aliases.copy()))
    if spoilt_by is not None:
        writer, other = spoilt_by
        yield _overlapping(
            deed,
            f"{deed} used {use}, which shares its host array with one that {writer} wrote",
            [command(writer), *made(use)],
            other,
        )
    for other in _others(use, use.written) if use.written else ():
        is_idle = 0 < aliases[other].newest_seen < record.serial
        if is_idle and all(each.record is not other for each in operation.uses):
            aliases[other] = aliases[other]._replace(spoilt_by=(deed, record))
        else:
            text = (
                f"{deed} wrote {use}, which shares its host array with another USE_HOST_PTR buffer"
            )
            yield _overlapping(deed, text, made(use), other)


def _overlapping(deed: Deed, text: str, mentions: list[Mention], other: Record) -> Finding:
    remedy = "Give each buffer an array of its own, or use COPY_HOST_PTR, or use one buffer."
    return Finding(
        "host-memory",
        True,
        text,
        deed,
        [*mentions, Mention("the other buffer was made", other.site)],
        remedy,
    )
