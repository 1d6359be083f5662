"""What the registry knows of each wrapper, and the tables that find it by address."""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, ClassVar

import pyopencl as cl

from .ledger import Gauge, Pin, format_size
from .sites import Site

if TYPE_CHECKING:
    from .lanes import Stamp
    from .storage import Storage

# One clock gives serial numbers and orders commands, so serial numbers have gaps.
clock = itertools.count(1)


class Handle:
    """The part of a wrapper that the registry works on.

    The prefix keeps these names apart from those that libraries put on pyopencl's objects.
    """

    __slots__ = ()

    _mb_native: Any  # None once released
    _mb_record: Record
    _mb_storage: Storage | None = None
    _mb_pin: Pin | None = None  # the host array that an event holds

    def _mb_detach(self) -> object:
        """Give up the native object. Dropping the result drops the driver's reference."""
        native, self._mb_native = self._mb_native, None
        return native


class Record(weakref.ref[Any]):
    """A weak reference to one wrapper, with the facts that have to outlive it.

    Most facts are class-level defaults, so that making a record stores only what differs.
    """

    __slots__ = ("__dict__", "serial", "stamp")
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    kind: ClassVar[Kind]
    title: ClassVar[str]

    serial: int
    stamp: Stamp | None  # the last command that used it, while it has no Storage

    key: int | None = None  # the address; None until it is read; negative for a null handle
    owners = 1
    label: str | None = None
    name = ""
    size = 0
    account: Gauge | None = None  # set while this record, not a Storage, counts the bytes
    borrowed = False  # another object counts these bytes
    aliased = False  # was reached through from_int_ptr
    foreign = False  # from_int_ptr made it, for an object that has another owner
    lent = False  # the user has its native object
    found = False  # wraps an object that existed before it
    of_array = False  # an event that an Array waits for
    cached = False  # was made for one of pyopencl's caches
    site: Site | None = None
    released_at: Site | None = None
    cause = ""  # why it ended, if not by the user's own release
    # Each gives a Storage for as long as another owner keeps the object after its wrapper died.
    survivors: tuple[Callable[[], Storage | None], ...] = ()

    def vacate(self) -> None:
        """Undo what the wrapper's life set up. May be called more than once."""

    @property
    def address(self) -> int:
        return max(self.key or 0, 0)

    def brief(self) -> str:
        name = f" {self.name}" if self.name and self.kind in (PLATFORM, DEVICE) else ""
        state = " (released)" if self.owners <= 0 else ""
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
        if self.owners <= 0:
            words.append("released")
        return f"<{' '.join(words)}>"


class Table(weakref.WeakValueDictionary[int, Any]):
    """Wrappers by address. Records serve as its weak references, which saves one per object."""

    data: dict[int, Any]

    def find(self, address: int) -> Any:
        """Return the unreleased wrapper at `address`, or None."""
        entry = self.data.get(address)
        wrapper = None if entry is None else entry()
        return None if wrapper is None or wrapper._mb_native is None else wrapper

    def claim(self, address: int, entry: weakref.ref[Any]) -> Any:
        """Insert `entry` unless an unreleased wrapper is there; return the one that stays."""
        data = self.data
        while True:
            held = data.setdefault(address, entry)
            wrapper = held()
            if held is entry or (wrapper is not None and wrapper._mb_native is not None):
                return wrapper
            if address in data and data[address] is held: del data[address]


class Kind:
    """One kind of handle: its table, and how many of it are alive.

    The members of a `lazy` kind are a set of records, and enter the table only once their address
    has been read, for until then it cannot come back.
    """

    def __init__(
        self, name: str, status: str, memory: bool = False, lazy: bool = False, listed: bool = True
    ) -> None:
        self.name = name
        self.is_listed = listed
        self.status: int = getattr(cl.status_code, status)
        self.is_memory = memory
        self.is_lazy = lazy
        self.table = Table()
        self.roll: set[Record] = set()
        self.members: Collection[Record] = self.roll if lazy else self.table.data.values()
        self.peak = 0
        self.bytes = Gauge()

    def count(self) -> int:
        return len(self.members)

    def records(self) -> list[Record]:
        return list(self.roll.copy() if self.is_lazy else self.table.data.copy().values())


class EventKind(Kind):
    """Events are too many and too short-lived to get a record before someone asks for it.

    Each live one holds `token` instead. Its reference count is their number, and the collector
    can list them by it.
    """

    def __init__(self) -> None:
        super().__init__("event", "INVALID_EVENT", lazy=True)
        self.token = object()
        self.baseline = sys.getrefcount(self.token)
        self.ceiling = self.baseline  # the reference count at the peak

    def count(self) -> int:
        return sys.getrefcount(self.token) - self.baseline

    def raise_peak(self) -> None:
        count = self.count()
        if count > self.peak: self.peak = count
        self.ceiling = self.peak + self.baseline

    def records(self) -> list[Record]:
        if self.count() > sum(record() is not None for record in self.roll.copy()):
            for holder in gc.get_referrers(self.token):
                if issubclass(type(holder), Handle):
                    holder._mb_record  # noqa: B018 (reading it makes it)
        return super().records()


PLATFORM = Kind("platform", "INVALID_PLATFORM")
DEVICE = Kind("device", "INVALID_DEVICE")
CONTEXT = Kind("context", "INVALID_CONTEXT")
QUEUE = Kind("queue", "INVALID_COMMAND_QUEUE")
BUFFER = Kind("buffer", "INVALID_MEM_OBJECT", memory=True)
IMAGE = Kind("image", "INVALID_MEM_OBJECT", memory=True)
PIPE = Kind("pipe", "INVALID_MEM_OBJECT", memory=True)
SVM = Kind("svm", "INVALID_VALUE", memory=True)
POOLED_BUFFER = Kind("pooled_buffer", "INVALID_MEM_OBJECT", memory=True)
POOLED_SVM = Kind("pooled_svm", "INVALID_VALUE", memory=True)
SAMPLER = Kind("sampler", "INVALID_SAMPLER")
PROGRAM = Kind("program", "INVALID_PROGRAM", lazy=True)
KERNEL = Kind("kernel", "INVALID_KERNEL")
EVENT = EventKind()

# Not listed to users: the handle inside a Program, and maps, allocators and pools.
PROGRAM_HANDLE = Kind("program handle", "INVALID_PROGRAM", listed=False)
HELPER = Kind("helper", "INVALID_VALUE", listed=False)

LISTED = (
    PLATFORM, DEVICE, CONTEXT, QUEUE, BUFFER, IMAGE, PIPE, SVM, POOLED_BUFFER, POOLED_SVM,
    SAMPLER, PROGRAM, KERNEL, EVENT,
)  # fmt: skip
ALL = (*LISTED, PROGRAM_HANDLE, HELPER)


def wrappers(kinds: Collection[Kind] = LISTED) -> list[Any]:
    """Return the unreleased wrappers of `kinds`, oldest first."""
    records = [record for kind in kinds for record in kind.records()]
    records.sort(key=lambda record: record.serial)
    return [w for record in records if record.owners > 0 and (w := record()) is not None]
