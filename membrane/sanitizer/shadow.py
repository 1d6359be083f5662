"""Shadow memory: what the sanitizer knows of each allocation, and of one command's access to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ..boundary import driver
from ..boundary.callers import arrays_in_call
from ..boundary.driver import native, typed
from ..boundary.objects import hosts
from ..boundary.objects.memory import Memory
from ..boundary.objects.queues import CommandQueue
from ..boundary.objects.svm import ATOMICS, FINE_GRAINED, SVM, SVMPointer
from ..boundary.parameters import Parameter, Parameters
from ..registry import records
from ..registry.allocations import Allocation, HostAllocation
from ..registry.listeners import Access, Command
from ..registry.pools import Lease, Pool
from ..registry.records import HELPER, PIPE, POOLED_SVM, Record
from ..registry.sites import RawSite
from ..registry.state import Stateful, StateKey
from ..registry.timelines import Timeline
from .extents import Extent
from .poison import Poisoned
from .probes import Bytes, Reader, queue_beside, read_all, reader_for
from .reporting import Gap

Shape = tuple[int, ...]


_FLAGS = cl.mem_info.FLAGS


class Content(NamedTuple):
    """The type, and perhaps the layout, of what a span holds."""

    dtype: np.dtype[Any]
    origin: RawSite
    is_declared: bool  # by a NumPy array or an Array; a pointer may be a way to move bits
    layout: tuple[Shape, bool] | None = None  # its shape, and whether it is in Fortran order
    is_used: bool = False  # it has been read, so its memory may be reused for another type
    is_stale: bool = False  # it is what is left of used data that has been overwritten in part
    is_mapped: bool = False  # its type is that of a map, and the host may have used another


EMPTY = Content(np.dtype([("empty", np.uint8)]), (), False)  # zeros or poison, which have no type


def asked_size(allocation: Allocation) -> int:
    """A program that has read the size of its pooled block may use all of it."""
    if isinstance(allocation, Lease) and not allocation.is_size_known:
        return int(allocation.requested)
    return allocation.size


def flags_of(memory: Memory) -> int:
    """Return the flags of some memory. SVM and buffers use the same bits for access."""
    handle, kind = memory._mb_native, memory._mb_record.kind
    if kind is HELPER or kind is records.SVM or kind is POOLED_SVM:
        return memory._mb_flags() if isinstance(memory, SVMPointer) else 0
    if handle is None:
        return 0
    return typed(driver.memory_info(typed(handle, native.Buffer), _FLAGS), int)


_NOUNS = {
    "PooledBuffer": "a pooled buffer",
    "Image": "an image",
    "GLTexture": "an image",
    "SVM": "an SVM array",
    "SVMAllocation": "an SVM allocation",
    "PooledSVM": "a pooled SVM allocation",
}


class MappedRange(NamedTuple):
    command: Command
    extent: Extent
    writes: bool
    content: Content | None  # what the host is taken to write


class Change(NamedTuple):
    """The bytes that a launch has changed."""

    extent: Extent
    is_whole: bool  # no element has kept its value


class Storage(Stateful):
    """The bytes behind an allocation. The successive leases of a pooled block share them."""


class Unprepared(NamedTuple):
    """New memory in a context of several devices. Its first command says on which to fill it."""

    flags: int
    routes: list[Record]  # the objects through which C code may have written it by then


class Shadow(Stateful):
    """What all rules know of one allocation. Each keeps its own state here too, under a key."""

    is_blank = False  # it is new, and no command has written it
    is_lost = False  # work on it may never be seen to end, so it cannot be probed

    poisoned: Poisoned | None = None
    unprepared: Unprepared | None = None
    gap: Gap | None = None  # to be counted for the next command that uses it
    declared: np.dtype[Any] | None = None  # by the Array that it was made for

    def __init__(self, previous: Shadow | None = None) -> None:
        self.block: Storage = Storage() if previous is None else previous.block
        self.owner: int = 0 if previous is None else previous.owner + 1  # counts its leases
        self.contents: dict[range, Content] = {}  # they do not overlap; the rest is unknown
        self.maps: dict[object, MappedRange] = {}  # by the map's record; for SVM, by its command


class Probe:
    """A read that is made after the command, together with the others."""

    data: Bytes

    def __init__(self, span: range) -> None:
        self.span = span


class ObservedAccess(Access, Stateful):
    """An access to an allocation, with the means to probe it and with what the probes have seen."""

    allocation: Allocation
    operand: Memory | None  # None for a host array, or if only a kernel still names it
    record: Record | None = None
    flags = 0
    parameter: Parameter | None = None
    subject = "", ""  # of an argument: the names of its kernel and of its parameter
    array: Any = None  # the Array that it was given as
    declared: np.dtype[Any] | None = None  # by the Array or the SVM array that it was given as
    first_block: Storage | None = None  # the block that the core has moved its lease away from
    gap: Gap | None = None  # a rule sets this if it has to leave something unchecked
    map_key: object = None  # of an unmap: its map's key in `Shadow.maps`

    reader: Reader | None = None  # None if its memory cannot be probed now
    probes: tuple[Probe, ...] = ()
    wants_comparison = False  # a rule sets this before a launch, to get `change` after it
    is_compared = False  # the whole argument was compared before and after the launch
    change: Change | None = None
    is_usually_written = False  # other launches from this place have changed this argument
    is_first_write = False  # a launch has written memory that was blank

    def __init__(self, access: Access, allocation: Allocation, shadow: Shadow) -> None:
        self.allocation, self.shadow, self.index = allocation, shadow, access.index
        self.reads, self.writes, self.is_exact = access.reads, access.writes, access.is_exact
        self.is_on_host = type(allocation) is HostAllocation
        self.cover(Extent(access.spans))
        if isinstance(memory := access.operand, Memory):
            self.operand, self.record, self.flags = memory, memory._mb_record, flags_of(memory)

    def cover(self, extent: Extent) -> None:
        self.extent, self.spans, self.span = extent, extent.spans, range(extent.start, extent.stop)

    def read_after(self, span: range) -> Probe:
        """Ask, before the command, for what a span of the allocation holds after it."""
        self.probes += (probe := Probe(span),)
        return probe

    def drop_objects(self) -> None:
        self.operand = self.reader = self.array = self.host = None

    @property
    def written(self) -> Extent | None:
        """The bytes that it is known to have written."""
        if self.change is not None:
            return self.change.extent
        return self.extent if self.writes and self.is_exact else None

    @property
    def is_const(self) -> bool:
        return self.parameter is not None and self.parameter.is_const

    @property
    def is_fine_grained(self) -> bool:
        """The host may use such SVM at any time, so mapping it forbids nothing."""
        return bool(self.flags & FINE_GRAINED)

    @property
    def has_atomics(self) -> bool:
        """Such SVM is made for the host and several kernels to use at once."""
        return bool(self.flags & ATOMICS)

    @property
    def may_be_polled(self) -> bool:
        """Tell whether a kernel may be waiting for the host to write this argument."""
        is_shared = self.is_fine_grained or self.is_on_host or bool(self.shadow.maps)
        parameter = self.parameter
        is_volatile = parameter is not None and (parameter.is_volatile or parameter.is_atomic)
        return self.has_atomics or (is_shared and is_volatile)

    @property
    def name(self) -> str:
        """The name of a kernel's argument."""
        return repr(self.parameter.name) if self.parameter else f"argument {self.index}"

    @property
    def may_know_block(self) -> bool:
        """Tell whether it is pooled, and the program has read the size of a block like its own."""
        pool = getattr(self.operand, "_mb_keep_alive", None)
        return isinstance(pool, Pool) and self.allocation.size in pool.known_sizes

    def __str__(self) -> str:
        return self.noun if self.index is None else f"{self.name}, {self.noun}"

    @property
    def noun(self) -> str:
        """Such as ``a buffer of 4,096 bytes``."""
        record = self.record
        if record is None:
            noun, size = "a host array" if self.is_on_host else "memory", self.allocation.size
        else:
            size = min(record.size, asked_size(self.allocation))
            noun = _NOUNS.get(record.title, "a buffer")
            if noun == "a buffer" and size < asked_size(self.allocation) and not self.is_on_host:
                noun = "a sub-buffer"
            if record.label is not None:
                noun = f"the {noun.partition(' ')[2]} {record.label!r}"
        return f"{noun} of {size:,} bytes"


Accesses = Sequence[ObservedAccess]


class ShadowMemory(StateKey[Shadow]):
    """The shadows of all allocations. What happened before it was made is unknown."""

    def of(self, allocation: Allocation) -> Shadow:
        return self.get(allocation) or self.renew(allocation)

    def renew(self, allocation: Allocation) -> Shadow:
        previous = allocation.previous if isinstance(allocation, Lease) else None
        return self.set(allocation, Shadow(None if previous is None else self.get(previous)))

    def observe(self, command: Command, parameters: Parameters) -> list[ObservedAccess]:
        """Return the command's accesses to allocations, but for those of no bytes."""
        arrays = arrays_in_call() if command.kind == "launch" else []
        found = []
        for access in command.accesses:
            if (allocation := access.allocation) is not None and any(access.spans):
                observed = ObservedAccess(access, allocation, self.of(allocation))
                if isinstance(allocation, Lease) and allocation.moved_from is not None:
                    observed.first_block = self.of(allocation.moved_from).block
                if access.index is None or _as_argument(observed, access.index, parameters, arrays):
                    found.append(observed)
                    if access.index is not None:
                        observed.subject = command.name, observed.name.strip("'")
        return found

    def observe_hosts(self, command: Command) -> Iterator[ObservedAccess]:
        """Yield its accesses to host arrays. Those have allocations once its event pins them."""
        for access in command.accesses:
            if access.host is not None and any(access.spans):
                allocation = hosts.allocation_of(access.host)
                if isinstance(allocation, HostAllocation) and allocation.counted:
                    observed = ObservedAccess(access, allocation, self.of(allocation))
                    observed.cover(extent_in_root(access))
                    yield observed

    def observe_whole(self, memory: Memory, allocation: Allocation) -> ObservedAccess:
        """Return an access to all that a wrapper names, for probes outside any command."""
        record = memory._mb_record
        access = Access([range(record.offset, record.offset + record.size)], True, True, False)
        access.operand = memory
        return ObservedAccess(access, allocation, self.of(allocation))


def open_readers(accesses: Accesses, timeline: Timeline) -> None:
    """Give each access a reader on the device of a queue, if it can be probed."""
    queue = timeline.handle.record()
    if accesses and isinstance(queue, CommandQueue):
        own = queue_beside(queue)
        for access in accesses:
            if own is not None and access.operand is not None:
                access.reader = reader_for(access.operand, access.flags, own)


def read_probes(accesses: Accesses) -> None:
    """Make all the reads that were asked for, with one wait."""
    asked = [(each.reader, probe) for each in accesses if each.reader for probe in each.probes]
    if asked:
        data = read_all([(reader, probe.span) for reader, probe in asked])
        for (_, probe), each in zip(asked, data, strict=True):
            probe.data = each


def extent_in_root(access: Access) -> Extent:
    """Return the bytes of an access to a host array, counted from the start of its owner."""
    start = hosts.offset_of(access.host)
    return Extent([range(start + span.start, start + span.stop) for span in access.spans])


def _as_argument(
    access: ObservedAccess, index: int, parameters: Parameters, arrays: list[Any]
) -> bool:
    """Add what is known of a kernel's argument. Return whether it has bytes to check.

    `arrays` are those of the call that no earlier argument has stood for.
    """
    span, memory, array = access.span, access.operand, None
    for at, each in enumerate(arrays):
        if each.base_data is memory:
            array = access.array = arrays.pop(at)
            span = span[each.offset : each.offset + each.nbytes] if each.flags.forc else span
            break
    if type(access.allocation) is Lease:
        span = span[: max(asked_size(access.allocation) - span.start, 0)]
    if not span or (access.record is not None and access.record.kind is PIPE):
        return False
    if span != access.span:
        access.cover(Extent([span]))
    if array is None and type(memory) is SVM:
        array = driver.tagged_memory(memory._mb_tag)
    access.declared = getattr(array, "dtype", None)
    if index < len(parameters):
        access.parameter = parameters[index]
        access.writes = not access.parameter.is_const
    else:
        access.gap = Gap.NO_TYPES
    return True
