"""What the checks know of a command, and of the memory that it uses."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ..boundary import driver
from ..boundary.callers import arrays_in_call
from ..boundary.driver import native, typed
from ..boundary.objects import hosts
from ..boundary.objects.memory import Memory
from ..boundary.objects.svm import FINE_GRAINED, SVM, SVMPointer
from ..registry import records
from ..registry.allocations import Allocation, HostAllocation
from ..registry.listeners import Access, Command, CommandKind
from ..registry.pools import Lease
from ..registry.records import HELPER, PIPE, POOLED_SVM, Record
from ..registry.sites import Site, capture
from ..registry.timelines import Timeline
from .extents import Extent
from .order import Lane, gate
from .parameters import Parameter, Parameters
from .pictures import Change
from .probes import Window

Shape = tuple[int, ...]

_FLAGS = cl.mem_info.FLAGS


class Call:
    """Something that the program did, as findings name it."""

    __slots__ = ("kind", "name", "site")

    def __init__(self, kind: CommandKind, name: str, site: Site) -> None:
        self.kind, self.name, self.site = kind, name, site

    def __str__(self) -> str:
        if self.kind == "launch":
            return f"kernel {self.name!r}"
        article = "an" if self.kind.startswith("u") else "a"
        return self.name if self.kind == "other" else f"{article} {self.kind}"


class Deed(Call):
    """What is remembered of a command. It refers to no OpenCL object."""

    # Until the order hears of it.
    epoch: object = None
    step = gate()

    def __init__(self, kind: CommandKind, name: str, site: Site, timeline: Timeline) -> None:
        self.kind, self.name, self.site, self.timeline = kind, name, site, timeline

    @property
    def is_certain(self) -> bool:
        """C code that knows its queue may have waited for it, or changed its memory."""
        return not self.timeline.port.is_shared


class Effect(enum.Enum):
    WROTE = enum.auto()
    READ = enum.auto()
    GIVEN = enum.auto()  # a kernel left it unchanged, so presumably read it
    SUSPECT = enum.auto()  # not compared, but the kernel has changed this parameter before


class Touch(NamedTuple):
    deed: Deed
    effect: Effect
    extent: Extent
    whole: range  # the span that it wrote every element of, if there is one


class Content(NamedTuple):
    """The type, and perhaps the layout, of what a span holds."""

    dtype: np.dtype[Any]
    origin: Site
    is_declared: bool  # by a NumPy array or an Array; a pointer may be a way to move bits
    layout: tuple[Shape, bool] | None = None  # its shape, and whether it is in Fortran order
    is_used: bool = False  # it has been read as its own type, so its memory may be free again


class Mapped(NamedTuple):
    deed: Deed
    extent: Extent
    writes: bool
    dtype: np.dtype[Any] | None


class Shadow:
    """What is known of one allocation, since the checks began."""

    # Defaults, since most memory never needs its own.
    is_blank = False  # no command has written it
    has_pattern = False  # some of it may hold the pattern of new memory
    is_lost = False  # work on it may never be seen to end, so it cannot be probed
    guard = range(0)
    guard_bytes = b""  # what that held when it was last seen; none until it has been filled

    def __init__(self, epoch: object) -> None:
        self.epoch = epoch
        self.touches: dict[Lane, list[Touch]] = {}
        self.contents: dict[range, Content] = {}
        self.maps: dict[object, Mapped] = {}  # by the map's record; for SVM, by its deed
        self.aliases: dict[Record, Any] = {}  # the buffers on a host array


def shadow_of(allocation: Allocation, epoch: object) -> Shadow:
    """`epoch` stands for one period of checking. What happened in between is unknown."""
    shadow = getattr(allocation, "shadow", None)
    if not isinstance(shadow, Shadow) or shadow.epoch is not epoch:
        shadow = allocation.shadow = Shadow(epoch)
    return shadow


def asked_size(allocation: Allocation) -> int:
    return int(allocation.requested) if isinstance(allocation, Lease) else allocation.size


def flags_of(memory: Memory) -> int:
    """Those that say how it may be used have the same values for SVM as for buffers."""
    handle, kind = memory._mb_native, memory._mb_record.kind
    if kind is HELPER or kind is records.SVM or kind is POOLED_SVM:
        return memory._mb_flags() if isinstance(memory, SVMPointer) else 0
    if handle is None:
        return 0
    return typed(driver.memory_info(typed(handle, native.Buffer), _FLAGS), int)


class Use:
    """What one command does with one piece of memory."""

    wrapper: Memory | None = None  # None for a host array, or if only a kernel still names it
    record: Record | None = None
    flags = 0
    window: Window | None = None
    index: int | None = None
    parameter: Parameter | None = None
    array: Any = None  # the Array that it was given as
    is_compared = False  # before and after the launch
    change: Change | None = None
    is_first_write = False  # a launch has written memory that was blank
    declared: np.dtype[Any] | None = None  # by the Array or the SVM array that it was given as

    def __init__(
        self, allocation: Allocation, shadow: Shadow, extent: Extent, access: Access
    ) -> None:
        self.allocation, self.shadow, self.extent = allocation, shadow, extent
        self.span = range(extent.start, extent.stop)
        self.reads, self.writes, self.is_exact = access.reads, access.writes, access.is_exact
        self.is_on_host = type(allocation) is HostAllocation
        if isinstance(memory := access.operand, Memory):
            self.wrapper, self.record, self.flags = memory, memory._mb_record, flags_of(memory)

    @property
    def written(self) -> Extent | None:
        """Return the bytes that it is known to have written."""
        if self.change is not None:
            return self.change.extent
        return self.extent if self.writes and self.is_exact else None

    @property
    def is_fine_grained(self) -> bool:
        """The host may use such SVM at any time, so mapping it forbids nothing."""
        return bool(self.flags & FINE_GRAINED)

    @property
    def name(self) -> str:
        """Of a kernel's argument."""
        return repr(self.parameter.name) if self.parameter else f"argument {self.index}"

    def __str__(self) -> str:
        """Return such as ``'out', a buffer of 4,096 bytes``."""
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
        text = f"{noun} of {size:,} bytes"
        return text if self.index is None else f"{self.name}, {text}"


_NOUNS = {
    "PooledBuffer": "a pooled buffer",
    "Image": "an image",
    "GLTexture": "an image",
    "SVM": "an SVM array",
    "SVMAllocation": "an SVM allocation",
    "PooledSVM": "a pooled SVM allocation",
}


class Operation:
    """A command while it is being checked. Only its deed may outlast that."""

    def __init__(self, command: Command, epoch: object, parameters: Parameters) -> None:
        self.command, self.parameters, self.epoch = command, parameters, epoch
        self.uses: list[Use] = []
        self.waits = command.waits
        self.map_key: object = None  # of an unmap
        self.hosts: list[tuple[object, Access]] = []  # the host arrays of a transfer
        self.arrays = arrays_in_call() if command.kind == "launch" else []
        unmatched = self.arrays[:]
        for access in command.accesses:
            memory = access.operand
            host = access.memory if memory is None else None
            if command.kind in ("copy", "fill") and isinstance(memory, SVM):
                host = memory._mb_host()
            if host is not None and not isinstance(host, Allocation):
                self.hosts.append((host, access))
            elif isinstance(access.memory, Allocation) and any(access.spans):
                if access.parameter is None:
                    self.uses.append(self._use(access.memory, access.spans, access))
                else:
                    self._add_argument(access.memory, access, access.parameter, unmatched)
        kind = command.kind
        if kind == "copy" and len(self.hosts) == 1:
            kind = "upload" if self.hosts[0][1].reads else "download"
        self.deed = Deed(kind, command.name, command.site or capture(), command.timeline)

    def _use(self, allocation: Allocation, spans: Sequence[range], access: Access) -> Use:
        return Use(allocation, shadow_of(allocation, self.epoch), Extent(spans), access)

    def _add_argument(
        self, allocation: Allocation, access: Access, index: int, arrays: list[Any]
    ) -> None:
        """`arrays` are those that no earlier argument has stood for."""
        (span,), memory, array = access.spans, access.operand, None
        for at, each in enumerate(arrays):
            if each.base_data is memory:
                array = arrays.pop(at)
                span = span[each.offset : each.offset + each.nbytes] if each.flags.forc else span
                break
        if type(allocation) is Lease:
            span = span[: max(asked_size(allocation) - span.start, 0)]
        if not span or (isinstance(memory, Memory) and memory._mb_record.kind is PIPE):
            return
        use = self._use(allocation, [span], access)
        use.index, use.array = index, array
        if array is None and type(memory) is SVM:
            array = driver.tagged_memory(memory._mb_tag)
        use.declared = getattr(array, "dtype", None)
        if index < len(self.parameters):
            use.parameter = self.parameters[index]
            use.writes = not use.parameter.is_const
        self.uses.append(use)

    def uses_of_hosts(self) -> Iterator[Use]:
        """Yield the host arrays as memory. Ask once the event has pinned them."""
        for host, access in self.hosts:
            allocation = hosts.allocation_of(host)
            if isinstance(allocation, HostAllocation) and allocation.counted and any(access.spans):
                start = hosts.offset_of(host)
                spans = [range(start + span.start, start + span.stop) for span in access.spans]
                yield self._use(allocation, spans, access._replace(operand=None))
