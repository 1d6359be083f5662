"""Memory is used that was never written. New memory is filled with poison, to tell."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from ...boundary import driver
from ...boundary.callers import is_called_from
from ...boundary.driver import native, typed
from ...boundary.objects.svm import SVMPointer
from ...registry.listeners import Command
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..extents import common, without
from ..probes import Bytes, Reader, repeated
from ..reporting import Gap
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses, ObservedAccess, Probe, asked_size

_POISON = 0x7FF9A5C3  # a NaN as a float, and twice over as a double
_WORD = _POISON.to_bytes(4, "little")
_FEWEST = 16  # bytes of poison that count as unwritten after a writer of single bytes
_MOST_SPANS = 64
_LARGEST = 1 << 30  # filling makes a driver commit the memory, which a program may never use
_HEAD = 256  # bytes that are read first; nearly every kernel writes some of them
_REMEDY = "Write it or fill it first. New memory holds old data, and is zero only by chance."


class _Poisoned:
    """The parts of an allocation that may still hold poison. No copy or fill has written them."""

    def __init__(self, spans: list[range], unit: int) -> None:
        self.spans = spans
        # The fewest bytes that a kernel or the host may have stored there unseen, or 0 if neither
        # has had the chance. A store of one or two bytes often equals the poison that it replaces.
        self.unit = unit
        # pyopencl's scan has had it. In copy_if and the like, that writes nothing without a match.
        self.may_stay_empty = False

    def note_writer(self, unit: int) -> None:
        self.unit = min(self.unit or 4, unit)

    def replace(self, spans: list[range]) -> None:
        if len(spans) > _MOST_SPANS:
            spans, self.unit = [range(spans[0].start, spans[-1].stop)], 1
        self.spans = spans


class Uninitialized(Rule):
    name = "uninitialized"
    description = "A download, a map or a kernel gets memory that was never written"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._poisoned = StateKey[_Poisoned]()  # on a shadow
        self._heads = StateKey[Probe]()  # on a blank argument of a launch

    def allocated(self, memory: ObservedAccess) -> None:
        if memory.reader is None or memory.flags & cl.mem_flags.COPY_HOST_PTR:
            return
        size = min(asked_size(memory.allocation), len(memory.reader.span))
        if size > _LARGEST or _is_left_to_oclgrind(memory.reader):
            memory.shadow.gap = Gap.NO_POISON
            return
        memory.reader.fill_words(range(size), _WORD)
        # A kernel may reach SVM through a pointer in other memory.
        unit = 1 if memory.is_fine_grained else 4 if isinstance(memory.operand, SVMPointer) else 0
        self._poisoned.set(memory.shadow, _Poisoned([range(size)], unit))
        memory.shadow.is_blank = True

    def before(self, command: Command, accesses: Accesses) -> None:
        for access in accesses if command.kind == "launch" else ():
            if access.shadow.is_blank and access.reader is not None:
                for span in _words(_asked(access)):
                    self._heads.set(access, access.read_after(span[:_HEAD]))

    def after(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if access.reader is None:
                continue
            if (head := self._heads.get(access)) is not None:
                yield from self._check_argument(command, access, access.reader, head.data)
            elif command.kind in ("download", "map") and not access.writes:
                if (poisoned := self._poisoned.get(access.shadow)) and poisoned.spans:
                    yield from self._check_read(command, access, access.reader, poisoned)

    def _check_read(
        self, command: Command, access: ObservedAccess, reader: Reader, poisoned: _Poisoned
    ) -> Findings:
        if is_called_from("capture_call.py"):  # it saves every argument, outputs too
            return
        unit = 1 if access.record is not None and access.record.exposed else poisoned.unit
        spans = _asked(access)
        parts = list(common(spans, poisoned.spans))
        found = 4 * sum(map(_unwritten, reader.pieces(words := _words(parts))))
        if not unit and (ends := without(parts, words)):
            expected = b"".join(repeated(_WORD, span) for span in ends)
            found += len(expected) * (b"".join(map(bytes, reader.pieces(ends))) == expected)
        size, total = sum(map(len, spans)), sum(map(len, _words(spans) if unit else spans))
        if found <= (total >> 24 if unit else 0):  # random data equals poison now and then
            poisoned.replace(without(poisoned.spans, words))
            return
        message = f"{command} reads {size:,} bytes of {access}"
        if found == total and (unit != 1 or total >= _FEWEST):
            # Page-locked memory is mapped like this, to be the target of downloads.
            is_error = not (command.kind == "map" and reader.flags & cl.mem_flags.ALLOC_HOST_PTR)
            message += ", and none of them was ever written"
            remedy = _REMEDY + " What is computed from it looks the same." * bool(unit)
            if poisoned.may_stay_empty:
                is_error, remedy = False, f"{_REMEDY} All is well if its scan had no output."
        else:
            is_error, remedy = False, f"{_REMEDY} All is well if those bytes are padding."
            message += f", and {'up to ' * (found == total)}{found:,} of them were never written"
        yield self.finding(is_error, message, at(command), [made(access.record)], remedy)

    def _check_argument(
        self, command: Command, access: ObservedAccess, reader: Reader, head: Bytes
    ) -> Findings:
        may_hide_store = not access.is_const and _unit_of(access) == 1 and len(head) < _FEWEST
        if access.change is None and _is_all_poison(head) and not may_hide_store:
            if is_called_from("scan.py"):  # each stage of pyopencl's scan is given every argument
                return
            if all(map(_is_all_poison, reader.pieces(_words(_asked(access))))):
                message = (
                    f"{command} was given {access}, which was never written, and left it unchanged"
                )
                remedy = f"{_REMEDY} All is well if the kernel does not read it."
                yield self.finding(False, message, at(command), [made(access.record)], remedy)
                return
        access.is_first_write = access.writes

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        copied = 0  # the unit of the poison that it copies, if it may copy any
        for access in accesses:
            if access.writes or access.index is not None:  # an argument is reported once
                access.shadow.is_blank = False
            poisoned = self._poisoned.get(access.shadow)
            if access.writes and copied:
                poisoned = poisoned or self._poisoned.set(access.shadow, _Poisoned([], 0))
                spans = [*without(poisoned.spans, access.spans), *access.spans]
                poisoned.replace(sorted(spans, key=lambda span: span.start))
                poisoned.note_writer(copied)
            elif poisoned is None or not poisoned.spans:
                continue
            elif access.writes and command.kind in ("upload", "copy", "fill"):
                poisoned.replace(without(poisoned.spans, access.spans))
            elif access.writes and (access.change is not None or not access.is_const):
                poisoned.note_writer(_unit_of(access))
                poisoned.may_stay_empty |= command.kind == "launch" and is_called_from("scan.py")
            elif command.kind == "copy" and any(common(access.spans, poisoned.spans)):
                copied = 1 if without(access.spans, poisoned.spans) else poisoned.unit or 4
        return ()


def _unit_of(access: ObservedAccess) -> int:
    """Return 4 if a writer stores whole words, and else 1."""
    number = access.parameter and access.parameter.number
    return 4 if number is not None and number.itemsize >= 4 else 1


def _is_left_to_oclgrind(reader: Reader) -> bool:
    """Tell whether Oclgrind looks for unwritten memory itself. Poison would count as written."""
    if os.environ.get("OCLGRIND_UNINITIALIZED") != "1":
        return False
    device = driver.queue_info(reader.queue, cl.command_queue_info.DEVICE)
    return driver.is_oclgrind(typed(device, native.Device))


def _asked(access: ObservedAccess) -> list[range]:
    """Return its spans, as far as they lie in the memory that was asked for."""
    assert access.reader is not None
    end = min(access.reader.span.stop, asked_size(access.allocation))
    return list(common(access.spans, [range(end)]))


def _words(spans: Sequence[range]) -> list[range]:
    """Return the whole words in some spans. Fewer bytes could equal the poison by chance."""
    return [words for span in spans if (words := range(span.start + 3 & ~3, span.stop & ~3))]


def _unwritten(data: Bytes) -> int:
    return int(np.count_nonzero(data.view("<u4") == _POISON))


def _is_all_poison(data: Bytes) -> bool:
    return 4 * _unwritten(data) == len(data)
