"""Two USE_HOST_PTR buffers lie on the same bytes of a host array, and one of them is written.

A buffer that was last used before the other was made may only be waiting to be dropped. A write
over it is reported only if it is used again.
"""

from __future__ import annotations

from typing import NamedTuple

from ...registry.listeners import Command
from ...registry.records import BUFFER, Record
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..extents import Extent, overlap
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses, ObservedAccess, Shadow

_REMEDY = "Give each buffer an array of its own, or use COPY_HOST_PTR, or use one buffer."


class _HostBuffer(NamedTuple):
    newest_seen: int = 0  # the serial of the newest buffer on its array, when it was last used
    overwritten_by: tuple[Command, Record] | None = None


class OverlappingBuffers(Rule):
    name = "host-memory"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._buffers = StateKey[dict[Record, _HostBuffer]]()  # on the shadow of a host array

    def _on(self, shadow: Shadow) -> dict[Record, _HostBuffer]:
        return self._buffers.get(shadow) or self._buffers.set(shadow, {})

    def allocated(self, memory: ObservedAccess) -> None:
        if memory.is_on_host:
            self._add(memory)

    def before(self, command: Command, accesses: Accesses) -> None:
        on_host = [each for each in accesses if each.is_on_host and each.reader is not None]
        for access in on_host:
            self._add(access)
        for access in on_host:
            access.wants_comparison |= bool(self._others(access, access.extent))

    def _add(self, access: ObservedAccess) -> None:
        """Note a buffer on the array, unless it is a part of another."""
        buffers, record = self._on(access.shadow), access.record
        if record is None or record in buffers or record.kind is not BUFFER:
            return
        if access.operand is not None and not hasattr(access.operand._mb_native, "_mb_parent"):
            for old in [each for each in buffers.copy() if each() is None or not each.owners]:
                buffers.pop(old, None)
            buffers[record] = _HostBuffer()

    def _others(self, access: ObservedAccess, extent: Extent) -> list[Record]:
        """Return the other live buffers that lie on some of these bytes of the host array."""
        reader, found = access.reader, []
        for record in self._on(access.shadow).copy():
            handle = getattr(record(), "_mb_native", None)
            if handle is not None and reader is not None and handle is not reader.memory:
                met = overlap(extent, Extent([range(record.offset, record.offset + record.size)]))
                if met:
                    found.append(record)
        return found

    def after(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            record = access.record
            if access.is_on_host and command.kind != "unmap" and record in self._on(access.shadow):
                yield from self._check(command, access, record, accesses)

    def _check(
        self, command: Command, access: ObservedAccess, record: Record, accesses: Accesses
    ) -> Findings:
        buffers = self._on(access.shadow)
        overwritten_by = buffers[record].overwritten_by
        buffers[record] = _HostBuffer(max(each.serial for each in buffers.copy()))
        shares = f"{access}, which shares its host array with"
        if overwritten_by is not None:
            writer, other = overwritten_by
            message = f"{command} used {shares} one that {writer} wrote"
            others = at(writer), made(record), made(other, "the other buffer")
            yield self.finding(True, message, at(command), others, _REMEDY, *access.subject)
        if access.written:
            for other in self._others(access, access.written):
                is_idle = 0 < buffers[other].newest_seen < record.serial
                if is_idle and all(each.record is not other for each in accesses):
                    buffers[other] = buffers[other]._replace(overwritten_by=(command, record))
                else:
                    message = f"{command} wrote {shares} another USE_HOST_PTR buffer"
                    both = made(record), made(other, "the other buffer")
                    yield self.finding(True, message, at(command), both, _REMEDY, *access.subject)
