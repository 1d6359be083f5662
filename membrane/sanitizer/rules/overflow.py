"""A kernel wrote past the size that was asked for."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ...boundary import redzones
from ...findings.finding import Finding
from ...registry.listeners import Command
from ...registry.records import IMAGE
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..probes import Reader
from ..rule import Findings, Rule, at, located, made
from ..shadow import Accesses, ObservedAccess, Probe, Shadow, asked_size, read_probes

_WATCHED = redzones.SMALLEST  # bytes of a redzone that are read; the rest only absorbs stray writes
_numbers = count(1)


def _word() -> bytes:
    """Return a small, ordinary number as a float and as a double, and another each time.

    Arithmetic would leave a NaN as it is. And a copy that runs over from one redzone into another
    would change nothing if they were alike.
    """
    return (0x1E310101 | next(_numbers) * 0x9E3779B1 >> 8 & 0xFFFFF).to_bytes(4, "little")


class _Redzone(NamedTuple):
    span: range
    data: bytes  # what it held when it was last seen


_UNFILLED = _Redzone(range(0), b"")


class Overflow(Rule):
    name = "overflow"
    description = "A kernel writes past the size that was asked for"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._redzones = StateKey[_Redzone]()  # on a shadow
        self._watched = StateKey[list[tuple[_Redzone, Probe]]]()  # on the access of a launch
        self._migrations = StateKey[bool]()  # on an allocation that may have lost its redzone

    def allocated(self, memory: ObservedAccess) -> None:
        if memory.reader is not None and memory.record and memory.record.kind is not IMAGE:
            # While a lease is new, the rest of its block is a part of its redzone.
            self._fill(memory, memory.reader, asked_size(memory.allocation))

    def _fill(self, access: ObservedAccess, reader: Reader, start: int) -> _Redzone:
        """Begin to fill the redzone, from `start` on."""
        allocation, word = access.allocation, _word()
        span = range(start, allocation.size + allocation.redzone)[:_WATCHED]
        if span:
            reader.fill_words(span, word)
        data = (word * (len(span) // 4 + 2))[start % 4 :][: len(span)]
        return self._redzones.set(access.shadow, _Redzone(span, data))

    def _refill(self, access: ObservedAccess, reader: Reader) -> _Redzone:
        redzone = self._fill(access, reader, access.allocation.size)
        reader.finish()
        return redzone

    def _known(self, access: ObservedAccess) -> _Redzone:
        """Return what the redzone holds, unless something may rightly have changed that."""
        if self._migrations.get(access.allocation):
            self._migrations.set(access.allocation, False)
            self._redzones.set(access.shadow, _UNFILLED)
        is_exposed = access.record is not None and access.record.exposed  # C sees the whole size
        return _UNFILLED if is_exposed else self._redzones.get(access.shadow) or _UNFILLED

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind == "launch":
            self._watch(accesses)

    def _watch(self, accesses: Accesses) -> None:
        last: dict[Shadow, ObservedAccess] = {}  # of the arguments in each allocation
        for access in accesses:
            if (
                access.writes
                and last.setdefault(access.shadow, access).span.stop < access.span.stop
            ):
                last[access.shadow] = access
        for access in accesses:
            reader, zones = access.reader, []
            if reader is None or not access.writes:
                continue
            if last[access.shadow] is access and _reaches_redzone(access, reader):
                known = self._known(access)
                zones.append(known if known.span else self._refill(access, reader))
            if access.record is not None and access.record.size < access.allocation.size:
                if span := _rest_of_parent(access, reader, accesses):
                    zones.append(_Redzone(span, reader.read(span).tobytes()))
            self._watched.set(access, [(z, access.read_after(z.span)) for z in zones if z.span])

    def after(self, command: Command, accesses: Accesses) -> Findings:
        return self._check([command], accesses)

    def _check(self, launches: Sequence[Command], accesses: Accesses) -> Findings:
        for access in accesses:
            for zone, probe in self._watched.get(access) or ():
                if probe.data.tobytes() != zone.data:
                    differs = probe.data != np.frombuffer(zone.data, np.uint8)
                    yield self._finding(launches, access, differs)
                    if access.reader is not None and zone is self._redzones.get(access.shadow):
                        self._refill(access, access.reader)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            # A copy may use the whole of a pooled block, whose size is what the program is told.
            if access.writes and access.is_exact:
                if access.extent.stop > (self._redzones.get(access.shadow) or _UNFILLED).span.start:
                    self._redzones.set(access.shadow, _UNFILLED)
        for operand in command.operands if command.kind == "other" else ():
            if (allocation := operand._mb_record.allocation) is not None:  # a migration may wipe it
                self._migrations.set(allocation, True)
        return ()

    def caught_up(
        self, launches: Sequence[Command], shadow: Shadow, memory: ObservedAccess | None
    ) -> Findings:
        reader = memory and memory.reader
        if memory and reader and _reaches_redzone(memory, reader) and self._known(memory).span:
            self._watch([memory])
            read_probes([memory])
            return self._check(launches, [memory])
        self._redzones.set(shadow, _UNFILLED)  # so that a later launch is not blamed
        return ()

    def _finding(
        self, launches: Sequence[Command], access: ObservedAccess, differs: NDArray[np.bool_]
    ) -> Finding:
        """There are several `launches` only if they went unprobed."""
        number = access.parameter and access.parameter.number
        element = 4 if number is None else number.itemsize
        reach = -(-(int(np.flatnonzero(differs)[-1]) + 1) // element) * element
        amount = f"at least {len(differs):,}" if reach >= len(differs) else f"{reach:,}"
        who = " or ".join(dict.fromkeys(map(str, launches)))
        return self.finding(
            True,
            f"{who} wrote {amount} bytes past the end of {access}",
            at(launches[0]),
            [*(located(f"or {each}", each.site) for each in launches[1:]), made(access.record)],
            "Make the memory larger, or let the work-items past its end return at once.",
        )


def _reaches_redzone(access: ObservedAccess, reader: Reader) -> bool:
    is_own = not reader.flags & cl.mem_flags.USE_HOST_PTR
    return is_own and len(reader.span) == access.allocation.size


def _rest_of_parent(access: ObservedAccess, reader: Reader, accesses: Accesses) -> range:
    """Return what follows a sub-buffer, as far as the kernel and the host have no right to it."""
    record = access.record
    if record is None or record.title != "Buffer" or not access.writes:
        return range(0)
    start = record.offset + record.size
    stop = min(start + _WATCHED, reader.span.stop, asked_size(access.allocation))
    if start < stop:
        taken = [each.extent for each in access.shadow.maps.values()]
        for other in accesses:
            if (
                other.shadow is access.shadow
                and other.record is not None
                and other.record is not record
            ):
                if other.record.offset + other.record.size > start:
                    stop = min(stop, other.record.offset)
        stop = min([stop, *(extent.start for extent in taken if extent.stop > start)])
    return range(start, stop)
