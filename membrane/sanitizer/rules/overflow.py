"""A kernel wrote past the size that was asked for."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...boundary import redzones
from ...findings.finding import Finding
from ...registry.listeners import Command
from ...registry.records import IMAGE
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..overruns import Overrun
from ..probes import Reader, repeated
from ..reporting import Gap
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
    data: bytes  # what it held when it was last read: a driver may drop a fill
    # False until it is read again before a launch, since an allocator's migration may wipe it.
    is_settled: bool = True


_UNFILLED = _Redzone(range(0), b"")


class Overflow(Rule):
    name = "overflow"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._redzones = StateKey[_Redzone]()  # on a shadow
        self._watched = StateKey[list[tuple[_Redzone, Probe]]]()  # on the access of a launch
        self._migrations = StateKey[bool]()  # on an allocation that may have lost its redzone

    def allocated(self, memory: ObservedAccess) -> None:
        if memory.reader is not None and memory.record and memory.record.kind is not IMAGE:
            # While a lease is new, the rest of its block is a part of its redzone.
            zone = self._fill(memory, memory.reader, asked_size(memory.allocation))
            self._redzones.set(memory.shadow, zone._replace(is_settled=False))

    def _fill(self, access: ObservedAccess, reader: Reader, start: int) -> _Redzone:
        """Fill the redzone from `start` on, and read it back."""
        allocation, word = access.allocation, _word()
        span = range(start, allocation.size + allocation.redzone)[:_WATCHED]
        self._redzones.set(access.shadow, _UNFILLED)  # in case the probe fails
        if not span:
            return _UNFILLED
        reader.fill_words(span, word)
        data = reader.read(span).tobytes()
        if data != repeated(word, span):
            access.shadow.gap = Gap.NO_POISON
        return self._redzones.set(access.shadow, _Redzone(span, data))

    def _ready(self, access: ObservedAccess, reader: Reader) -> _Redzone:
        """Return the redzone as it is before a launch."""
        zone = self._known(access)
        if not zone.span:
            return self._fill(access, reader, access.allocation.size)
        if zone.is_settled:
            return zone
        data = reader.read(zone.span).tobytes()
        return self._redzones.set(access.shadow, _Redzone(zone.span, data))

    def _known(self, access: ObservedAccess) -> _Redzone:
        """Return what the redzone holds, unless something may rightly have changed that."""
        if self._migrations.get(access.allocation):
            self._migrations.set(access.allocation, False)
            self._redzones.set(access.shadow, _UNFILLED)
        # C code is told the size with the redzone, and so may rightly use that.
        is_exposed = access.record is not None and access.record.exposed
        zone = self._redzones.get(access.shadow) or _UNFILLED
        return _UNFILLED if is_exposed or zone.span.start < asked_size(access.allocation) else zone

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind != "launch":
            return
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
            if last[access.shadow] is access and reader.reaches_redzone(access.allocation):
                zones.append(self._ready(access, reader))
            if access.record is not None and access.record.size < access.allocation.size:
                if span := _rest_of_parent(access, reader, accesses):
                    zones.append(_Redzone(span, reader.read(span).tobytes()))
            if not self._watch(access, zones) and last[access.shadow] is access:
                if not (access.is_const or (access.record and access.record.kind is IMAGE)):
                    access.gap = Gap.NO_REDZONE

    def _watch(self, access: ObservedAccess, zones: list[_Redzone]) -> bool:
        """Return whether there is anything to watch."""
        watched = [(zone, access.read_after(zone.span)) for zone in zones if zone.span]
        return bool(self._watched.set(access, watched))

    def after(self, command: Command, accesses: Accesses) -> Findings:
        return self._check([command], accesses)

    def _check(self, launches: Sequence[Command], accesses: Accesses) -> Findings:
        for access in accesses:
            for zone, probe in self._watched.get(access) or ():
                if probe.data.tobytes() != zone.data:
                    differs = probe.data != np.frombuffer(zone.data, np.uint8)
                    yield self._finding(launches, access, zone.span, differs)
                    if access.reader is not None and zone is self._redzones.get(access.shadow):
                        self._fill(access, access.reader, access.allocation.size)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            # A copy may use the whole of a pooled block, whose size is what the program is told.
            if access.writes and access.is_exact:
                if access.extent.stop > (self._redzones.get(access.shadow) or _UNFILLED).span.start:
                    self._redzones.set(access.shadow, _UNFILLED)
        if command.kind == "other":  # a migration may wipe a redzone
            for operand in command.operands:
                if (allocation := operand._mb_record.allocation) is not None:
                    self._migrations.set(allocation, True)
        return ()

    def caught_up(
        self, launches: Sequence[Command], shadow: Shadow, memory: ObservedAccess | None
    ) -> Findings:
        reader = memory and memory.reader
        is_readable = memory and reader and reader.reaches_redzone(memory.allocation)
        if memory and is_readable and self._known(memory).span:
            self._watch(memory, [self._known(memory)])
            read_probes([memory])
            return self._check(launches, [memory])
        self._redzones.set(shadow, _UNFILLED)  # so that a later launch is not blamed
        return ()

    def _finding(
        self,
        launches: Sequence[Command],
        access: ObservedAccess,
        span: range,
        differs: NDArray[np.bool_],
    ) -> Finding:
        """There are several `launches` only if they went unprobed."""
        number = access.parameter and access.parameter.number
        element = 4 if number is None else number.itemsize
        reach = -(-(int(np.flatnonzero(differs)[-1]) + 1) // element) * element
        amount = f"at least {len(differs):,}" if reach >= len(differs) else f"{reach:,}"
        who = " or ".join(dict.fromkeys(map(str, launches)))
        size = span.start - (access.record.offset if access.record else 0)
        is_exact = reach < len(differs) and access.record and access.record.size == size
        grid = launches[0].global_size or ()
        overrun = Overrun(size, access.parameter.size if access.parameter else 0, grid)
        overrun = overrun._replace(offset=size + reach - 1) if is_exact else overrun
        remedy = overrun.remedy()
        is_proved = not (access.may_know_block and span[:reach].stop <= access.allocation.size)
        return self.finding(
            is_proved,
            f"{who} wrote {amount} bytes past the end of {access}{overrun.access('writes')}",
            at(launches[0]),
            [*(located(f"or {each}", each.site) for each in launches[1:]), made(access.record)],
            remedy if is_proved else f"{remedy} All is well if it goes by the size of the block.",
            *access.subject,
        )


def _rest_of_parent(access: ObservedAccess, reader: Reader, accesses: Accesses) -> range:
    """Return what follows a sub-buffer, as far as the kernel and the host have no right to it."""
    record = access.record
    if record is None or record.title != "Buffer" or not access.writes:
        return range(0)
    start = record.offset + record.size
    stop = min(start + _WATCHED, reader.span.stop, asked_size(access.allocation))
    if start < stop:
        taken = [each.extent for each in access.shadow.maps.copy().values()]
        for other in accesses:
            sibling = other.record if other.shadow is access.shadow and not other.is_const else None
            if sibling and sibling is not record and sibling.offset + sibling.size > start:
                stop = min(stop, sibling.offset)
        stop = min([stop, *(extent.start for extent in taken if extent.stop > start)])
    return range(start, stop)
