"""Memory is used that was never written. New memory is filled with poison, to tell."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from ...boundary.callers import is_called_from
from ...registry.listeners import Command
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..probes import Bytes, Reader
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses, ObservedAccess, Probe, asked_size

_POISON = 0x7FF9A5C3  # a NaN as a float, and twice over as a double
_LARGEST = 1 << 30  # filling makes a driver commit the memory, which a program may never use
_HEAD = 256  # bytes that are read first; nearly every kernel writes some of them
_REMEDY = "Write it or fill it first. New memory holds old data, and is zero only by chance."


class Uninitialized(Rule):
    name = "uninitialized"
    description = "A download, a map or a kernel gets memory that was never written"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._has_poison = StateKey[bool]()  # on a shadow: some of it may
        self._heads = StateKey[Probe]()  # on a blank argument of a launch

    def allocated(self, memory: ObservedAccess) -> None:
        if memory.reader is not None and not memory.flags & cl.mem_flags.COPY_HOST_PTR:
            size = min(asked_size(memory.allocation), len(memory.reader.span))
            if size <= _LARGEST:
                memory.reader.fill_words(range(size), _POISON.to_bytes(4, "little"))
                memory.shadow.is_blank = self._has_poison.set(memory.shadow, True)

    def before(self, command: Command, accesses: Accesses) -> None:
        for access in accesses if command.kind == "launch" else ():
            if access.shadow.is_blank and access.reader is not None:
                for span in _words(access):
                    self._heads.set(access, access.read_after(span[:_HEAD]))

    def after(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if access.reader is None:
                continue
            if (head := self._heads.get(access)) is not None:
                yield from self._check_argument(command, access, access.reader, head.data)
            elif command.kind in ("download", "map") and not access.writes:
                if self._has_poison.get(access.shadow):
                    yield from self._check_read(command, access, access.reader)

    def _check_read(self, command: Command, access: ObservedAccess, reader: Reader) -> Findings:
        if is_called_from("capture_call.py"):  # it saves every argument, outputs too
            return
        spans, asked = _words(access), asked_size(access.allocation)
        total, found = sum(map(len, spans)) // 4, sum(map(_unwritten, reader.pieces(spans)))
        if found <= total >> 24:  # random data equals the poison once in a while
            if access.extent.covers(range(asked)):
                self._has_poison.set(access.shadow, False)
            return
        message = f"{command} reads {min(sum(map(len, access.spans)), asked):,} bytes of {access}"
        if found == total:
            # Page-locked memory is mapped like this, to be the target of downloads.
            is_error = not (command.kind == "map" and reader.flags & cl.mem_flags.ALLOC_HOST_PTR)
            message += ", and none of them was ever written"
            remedy = _REMEDY + " What is computed from it looks the same." * (
                not access.shadow.is_blank
            )
        else:
            is_error, remedy = False, f"{_REMEDY} All is well if those bytes are padding."
            message += f", and {4 * found:,} of them were never written"
        yield self.finding(is_error, message, at(command), [made(access.record)], remedy)

    def _check_argument(
        self, command: Command, access: ObservedAccess, reader: Reader, head: Bytes
    ) -> Findings:
        if access.change is None and _is_all_poison(head):
            if is_called_from("scan.py"):  # each stage of pyopencl's scan is given every argument
                return
            if all(map(_is_all_poison, reader.pieces(_words(access)))):
                message = (
                    f"{command} was given {access}, which was never written, and left it unchanged"
                )
                remedy = f"{_REMEDY} All is well if the kernel does not read it."
                yield self.finding(False, message, at(command), [made(access.record)], remedy)
                return
        access.is_first_write = access.writes

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if access.writes or access.index is not None:  # an argument is reported once
                access.shadow.is_blank = False
        if command.kind in ("upload", "copy", "fill"):
            is_copied = any(each.reads and self._has_poison.get(each.shadow) for each in accesses)
            for access in accesses:
                is_whole = access.extent.covers(range(asked_size(access.allocation)))
                if access.writes and (is_copied or is_whole):
                    self._has_poison.set(access.shadow, is_copied)
        return ()


def _words(access: ObservedAccess) -> Sequence[range]:
    """Return the whole words in its spans. Fewer bytes could equal the poison by chance."""
    assert access.reader is not None
    end = min(access.reader.span.stop, asked_size(access.allocation)) & ~3
    spans = (range(span.start + 3 & ~3, min(span.stop & ~3, end)) for span in access.extent.spans)
    first = range(access.extent.start & ~3, end)[:4]
    return [span for span in spans if span] or [first] * bool(first)


def _unwritten(data: Bytes) -> int:
    return int(np.count_nonzero(data.view("<u4") == _POISON))


def _is_all_poison(data: Bytes) -> bool:
    return 4 * _unwritten(data) == len(data)
