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
from ..poison import POISON, REMEDY, WORD, Poisoned, left_unwritten, whole_words
from ..probes import Bytes, Reader, repeated
from ..reporting import Gap
from ..rule import Findings, Rule, at, located, made
from ..shadow import Accesses, ObservedAccess, Probe, asked_size

_FEWEST = 16  # bytes of poison that count as unwritten after a writer of single bytes
_LARGEST = 1 << 30  # filling makes a driver commit the memory, which a program may never use
_HEAD = 256  # bytes that are read first; nearly every kernel writes some of them


class Uninitialized(Rule):
    name = "uninitialized"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._heads = StateKey[Probe]()  # on a blank argument: its start, after the launch

    def allocated(self, memory: ObservedAccess) -> None:
        if memory.reader is None or memory.flags & cl.mem_flags.COPY_HOST_PTR:
            return
        size = min(asked_size(memory.allocation), len(memory.reader.span))
        if size > _LARGEST or _is_left_to_oclgrind(memory.reader):
            memory.shadow.gap = Gap.NO_POISON
            return
        memory.reader.fill_words(range(size), WORD)
        # A kernel may reach SVM through a pointer in other memory.
        unit = 1 if memory.is_fine_grained else 4 if isinstance(memory.operand, SVMPointer) else 0
        memory.shadow.poisoned = Poisoned([range(size)], unit)
        memory.shadow.is_blank = True

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind != "launch":
            return
        for access in accesses:
            if access.shadow.is_blank and access.reader is not None:
                for span in whole_words(_asked(access)):
                    self._heads.set(access, access.read_after(span[:_HEAD]))

    def after(self, command: Command, accesses: Accesses) -> Findings:
        has_blank_input = False  # what is computed from poison is poison, and looks unwritten
        for access in sorted(accesses, key=lambda each: not each.is_const):
            if access.reader is None:
                continue
            if (head := self._heads.get(access)) is not None:
                for note in self._check_argument(command, access, access.reader, head.data):
                    if access.is_const or not has_blank_input:
                        yield note
                    has_blank_input |= access.is_const
            elif command.kind in ("download", "map") and not access.writes:
                if (poisoned := access.shadow.poisoned) and poisoned.spans:
                    yield from self._check_read(command, access, access.reader, poisoned)

    def _check_read(
        self, command: Command, access: ObservedAccess, reader: Reader, poisoned: Poisoned
    ) -> Findings:
        if is_called_from("capture_call.py"):  # that saves a launch, and reads its outputs too
            return
        unit = 1 if access.record is not None and access.record.exposed else poisoned.unit
        spans = _asked(access)
        parts = list(common(spans, poisoned.spans))
        found, hull = _poison_in(reader, words := whole_words(parts))
        if not unit and (ends := without(parts, words)):
            expected = b"".join(repeated(WORD, span) for span in ends)
            if b"".join(map(bytes, reader.pieces(ends))) == expected:
                found, hull = found + len(expected), range(parts[0].start, parts[-1].stop)
        size, total = sum(map(len, spans)), sum(map(len, whole_words(spans) if unit else spans))
        by_chance = total >> 24 if unit else 0  # random data equals poison now and then
        if found <= by_chance:
            poisoned.replace(without(poisoned.spans, words))
            return
        message, writer = f"{command} reads {size:,} bytes of {access}", poisoned.writer
        if found == total and (unit != 1 or total >= _FEWEST):
            # Page-locked memory is mapped like this, to be the target of downloads.
            is_error = not (command.kind == "map" and reader.flags & cl.mem_flags.ALLOC_HOST_PTR)
            message += ", and none of them was ever written"
            remedy = f"{REMEDY} What is computed from it looks the same." if unit else REMEDY
            if writer is not None and writer.kind == "launch":
                message += f": {writer} left them all"
                is_error, remedy = False, f"{REMEDY} All is well if the kernel had no output."
        else:
            is_error, remedy = False, f"{REMEDY} All is well if those bytes are padding."
            amount = f"up to {found:,}" if found == total else f"{found:,}"
            message += f", and {amount} of them were never written"
            if writer is not None and found != total:
                start = access.record.offset if access.record else 0
                hull = range(hull.start - start, hull.stop - start)
                message += f": {left_unwritten(at(writer).role, hull, found, poisoned.element)}"
        source = located("they were copied from the memory that was made", poisoned.copied_from)
        others = [*([at(writer)] if writer else []), source, made(access.record)]
        yield self.finding(is_error, message, at(command), others, remedy)

    def _check_argument(
        self, command: Command, access: ObservedAccess, reader: Reader, head: Bytes
    ) -> Findings:
        may_hide_store = not access.is_const and _unit_of(access) == 1 and len(head) < _FEWEST
        if access.change is None and _is_all_poison(head) and not may_hide_store:
            if is_called_from("scan.py"):  # each kernel of pyopencl's scan gets every argument
                return
            if all(map(_is_all_poison, reader.pieces(whole_words(_asked(access))))):
                message = (
                    f"{command} was given {access}, which was never written, and left it unchanged"
                )
                remedy = f"{REMEDY} All is well if the kernel does not read it."
                others = [made(access.record)]
                yield self.finding(False, message, at(command), others, remedy, *access.subject)
                return
        access.is_first_write = access.writes

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        source: ObservedAccess | None = None  # of a copy that may bring poison
        for access in accesses:
            if access.writes or access.index is not None:  # an argument is reported once
                access.shadow.is_blank = False
            poisoned = access.shadow.poisoned
            if access.writes and source is not None:
                _note_copy(source, access)
            elif poisoned is None or not poisoned.spans:
                continue
            elif access.writes and command.kind in ("upload", "copy", "fill"):
                poisoned.replace(without(poisoned.spans, access.spans))
                poisoned.writer, poisoned.element = command, 0
            elif access.writes and (access.change is not None or not access.is_const):
                poisoned.note_writer(_unit_of(access))
                is_unchanged = access.is_compared and access.change is None
                if access.index is not None and not (poisoned.writer and is_unchanged):
                    poisoned.writer = command
                    poisoned.element = access.parameter.size if access.parameter else 0
            elif command.kind == "copy" and any(common(access.spans, poisoned.spans)):
                source = access
        return ()


def _note_copy(source: ObservedAccess, target: ObservedAccess) -> None:
    old = typed(source.shadow.poisoned, Poisoned)
    new = target.shadow.poisoned = target.shadow.poisoned or Poisoned([], 0)
    unit = 1 if without(source.spans, old.spans) else old.unit or 4
    spans = [*without(new.spans, target.spans), *target.spans]
    new.replace(sorted(spans, key=lambda span: span.start))
    new.note_writer(unit)
    new.copied_from = old.copied_from or (source.record and source.record.site) or ()
    is_in_place = source.span.start == target.span.start
    new.writer, new.element = old.writer, old.element if is_in_place else 0


def _poison_in(reader: Reader, words: Sequence[range]) -> tuple[int, range]:
    """Return how many bytes of some spans are poison, and the span from the first to the last."""
    count, hull, places = 0, range(0), iter(words)
    left = range(0)
    for piece in reader.pieces(words):
        left = left or next(places)
        found = np.flatnonzero(piece.view("<u4") == POISON)
        if len(found):
            start = hull.start if count else left.start + 4 * int(found[0])
            count, hull = count + 4 * len(found), range(start, left.start + 4 * int(found[-1]) + 4)
        left = left[len(piece) :]
    return count, hull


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
    """Return the spans of an access, as far as they lie in the memory that was asked for."""
    assert access.reader is not None
    end = min(access.reader.span.stop, asked_size(access.allocation))
    return list(common(access.spans, [range(end)]))


def _is_all_poison(data: Bytes) -> bool:
    return bool((data.view("<u4") == POISON).all())
