"""What the registry knows of each wrapper, and the kinds that they are listed under."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, ClassVar, Protocol

from .allocations import (
    HOST,
    ONLY_PENDING,
    Allocation,
    Counters,
    Gauge,
    device,
    held_back,
    managed,
    pending,
)
from .background import DeferredTask
from .formatting import format_size
from .journal import Ref, Table
from .sites import RawSite
from .state import Stateful


class Wrapped(Protocol):
    """What the life cycle needs of a wrapper. The prefix keeps clear of libraries' attributes."""

    @property
    def _mb_record(self) -> Record: ...

    @property
    def _mb_native(self) -> object:
        """None once it is released."""

    def _mb_detach(self) -> object:
        """Give up the native object; safe to repeat. The result holds the driver's reference."""


class Record(Ref, Stateful):
    """A weak reference to one wrapper, with the facts that have to outlive it.

    Most facts are class-level defaults, so that making a record stores only what differs.
    """

    __slots__ = ("__dict__", "serial")

    kind: ClassVar[Kind]
    title: ClassVar[str]

    serial: int
    key: int | None = None  # the address; None until it is read; negative for a null handle
    owners: Sequence[bool] = (True,)  # an item each, and only the first is true; a list once used
    allocation: Allocation | None = None
    offset = size = 0
    label: str | None = None
    name = ""
    site: RawSite | None = None
    released_at: RawSite | None = None
    exposed_at: RawSite | None = None
    cause = ""  # why it ended, if not by the user's own release
    on_end: DeferredTask | None = None  # started when the record ends
    # Gives what keeps the object valid, for as long as something does after its wrapper has died.
    survivor: Callable[[], object] | None = None
    exposed = False  # its address was given out
    aliased = False  # was reached through from_int_ptr
    found = False  # wraps an object that existed before it
    of_array = False  # an event that an Array waits for
    is_protected = False  # released by a call of membrane's, which promises that this is safe
    cached = False  # was made for one of pyopencl's caches

    @property
    def address(self) -> int:
        return max(self.key or 0, 0)

    def brief(self) -> str:
        name = f" {self.name}" if self.name and self.kind in (PLATFORM, DEVICE) else ""
        state = "" if self.owners else " (released)"
        return f"{self.title}#{self.serial}@{self.address:#x}{name}{state}"

    def describe(self) -> str:
        words = [self.title, f"#{self.serial}"]
        if self.label is not None:
            words.append(repr(self.label))
        words.append(f"at {self.address:#x}")
        if self.kind.is_memory:
            words.append(format_size(self.size))
        if self.name:
            words.append(self.name)
        if not self.owners:
            words.append("released")
        return f"<{' '.join(words)}>"


class View(Record):
    """The record of something that names `size` bytes of an allocation, from `offset` on."""

    __slots__ = ("allocation", "counted", "key", "size")

    counted: Allocation | None  # the allocation whose `views` include this one
    viewed_as: tuple[Any, ...] = ()  # the dtypes that Array.view has given its bytes

    # These two are called only by `accounting.catch_up`.

    def update_gauges(self) -> None:
        """Count it in the allocation that it names now, and no longer where it was."""
        allocation = self.allocation
        if self.counted is not allocation and self in self.kind.members:
            if self.counted:
                self.uncount()
            if allocation:
                allocation.views += 1
                allocation.update_gauges()
                self.counted = allocation

    def uncount(self) -> None:
        if allocation := self.counted:
            allocation.views -= 1
            # A native object that the user holds can bring the allocation back.
            if allocation.views or self.survivor or not allocation.discard():
                allocation.update_gauges()
            self.counted = None


class Kind:
    """One kind of object: its records, and its wrappers by address.

    Those of a `lazy` kind enter the table only once their address has been read, for until then
    it cannot come back.
    """

    def __init__(self, name: str, memory: bool = False, lazy: bool = False) -> None:
        self.name = name
        self.is_memory = memory
        self.is_lazy = lazy
        self.members: set[Record] = set()
        self.table: Table[Any] = Table()
        self.peak = 0
        self.bytes = Gauge()


PLATFORM = Kind("platform")
DEVICE = Kind("device")
CONTEXT = Kind("context")
QUEUE = Kind("queue")
BUFFER = Kind("buffer", memory=True)
IMAGE = Kind("image", memory=True)
PIPE = Kind("pipe", memory=True)
SVM = Kind("svm", memory=True)
POOLED_BUFFER = Kind("pooled_buffer", memory=True)
POOLED_SVM = Kind("pooled_svm", memory=True)
SAMPLER = Kind("sampler")
PROGRAM = Kind("program", lazy=True)
KERNEL = Kind("kernel")
EVENT = Kind("event", lazy=True)

# Not listed to users.
PROGRAM_HANDLE = Kind("program handle")  # the handle inside a Program
HELPER = Kind("helper")  # maps, allocators and pools
INTERNAL = Kind("internal", lazy=True)  # views that are no wrappers

LISTED = (
    PLATFORM, DEVICE, CONTEXT, QUEUE, BUFFER, IMAGE, PIPE, SVM, POOLED_BUFFER, POOLED_SVM,
    SAMPLER, PROGRAM, KERNEL, EVENT,
)  # fmt: skip
WRAPPED = (*LISTED, PROGRAM_HANDLE, HELPER)


class ContextTotal(Gauge):
    """One context's device, pooled and pending bytes together. It is 0 until it is `enabled`."""

    origin: Record | None = None  # of the context's latest wrapper
    # The most that a piece of memory and its redzone may come to. 0 rules redzones out.
    largest_with_redzone = 0

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled = False
        self.of_pools = Counters((managed,))
        self.of_kind = {
            kind: Counters((device, kind.bytes), _pending_gauges(kind))
            for kind in LISTED
            if kind.is_memory
        }

    def enable(self) -> None:
        """Have its allocations counted here too. That takes a recount: see `accounting`."""
        if not self.is_enabled:
            self.is_enabled = True
            self.of_pools.in_use += (self,)
            for counters in self.of_kind.values():
                counters.in_use += (self,)
                counters.pending += (self,)


def _pending_gauges(kind: Kind) -> tuple[Gauge, ...]:
    return ONLY_PENDING if kind in (BUFFER, IMAGE, PIPE) else (pending, held_back)


UNKNOWN_CONTEXT = ContextTotal()  # for memory whose context is unknown


def live_records(kinds: Collection[Kind] = LISTED) -> list[Record]:
    """Return the unreleased records of `kinds`, oldest first, without touching their wrappers."""
    found = [record for kind in kinds for record in kind.members.copy() if record.owners]
    return sorted(found, key=attrgetter("serial"))


def wrappers(kinds: Collection[Kind] = LISTED) -> list[Any]:
    """Return the unreleased wrappers of `kinds`, oldest first."""
    return [wrapper for record in live_records(kinds) if (wrapper := record()) is not None]


def with_bytes(live: Iterable[Record]) -> Iterator[tuple[Record, int, int]]:
    """Yield each record with its device bytes and its pinned host bytes.

    Bytes that several share go to the first of them.
    """
    seen = set()
    for record in live:
        allocation = record.allocation
        if allocation is None or allocation in seen:
            yield record, 0, 0
        else:
            seen.add(allocation)
            is_host = allocation.counters is HOST
            yield (record, 0, allocation.size) if is_host else (record, allocation.size, 0)
