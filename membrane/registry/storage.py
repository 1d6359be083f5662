"""Memory whose life is more than that of one wrapper.

A plain buffer needs none of this: the driver keeps it for queued work, and its record counts its
bytes. A Storage exists for memory that the driver does not protect (SVM, the host array of
USE_HOST_PTR, a pooled block) or that several objects share (sub-buffers, maps, views). Each of
those, and each running call, holds the Storage, so Python's reference count says when it is unused.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from . import ledger, process
from .lanes import Lane, Pending, Stamp
from .ledger import Gauge, Pin
from .lifecycle import Interrupt
from .records import Record, clock

# What keeps each Storage's memory valid. Held here and not by the Storage, so that a finalizer
# that is cut short leaks the memory and does not free it under running work.
kept: dict[int, object] = {}

# The Storage of each cl_mem that others depend on, for when it is reached again by its address.
shared: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()


class MemoryRecord(Record):
    """The record of a memory object, which has slots for the facts that each one needs."""

    __slots__ = ("account", "key", "owners", "site", "size")

    def charge(self, account: Gauge) -> None:
        self.account = account; ledger.add(self.size, ledger.device, account, self.kind.bytes)

    def vacate(self) -> None:
        account, self.account = self.account, None
        if account is not None:
            ledger.add(-self.size, ledger.device, account, self.kind.bytes)
            if self.stamp is not None:
                lane, tick = self.stamp
                if tick > lane.done:
                    lane.count(tick, self.size)


class Storage:
    """One allocation, its last use on each queue, and what keeps it valid."""

    __slots__ = (
        "__weakref__", "account", "calls", "earlier", "fixed", "gauge", "pin", "size", "token",
        "uses",
    )  # fmt: skip

    def __init__(self, keep: object = None) -> None:
        self.size = 0
        self.account = self.gauge = ledger.nowhere
        self.pin: Pin | None = None
        self.uses: dict[Lane, int] = {}
        self.calls = 0  # begun and not finished: running, failed or interrupted
        self.earlier: Stamp | None = None  # the work of a pooled block's last owner
        self.fixed = False  # its address or contents may be relied on
        self.token = next(clock)
        if keep is not None:
            kept[self.token] = keep

    def charge(self, size: int, account: Gauge, gauge: Gauge) -> None:
        self.account, self.gauge = account, gauge
        self.size = size; ledger.add(size, ledger.device, account, gauge)

    def pin_host(self, pin: Pin) -> bool:
        self.pin = pin; return ledger.pin(pin)

    def take_over(self, record: Record) -> Storage:
        """Count a plain buffer's bytes in place of its record, unless another Storage does."""
        size, stamp = record.size, record.stamp
        if record.account:
            self.gauge = record.kind.bytes
            if stamp is not None:
                self.uses.setdefault(*stamp)
        if record.account: self.account = record.account; self.size = size; record.account = None
        return self

    def conflicts_with(self, lane: Lane) -> bool:
        """Tell whether a command on `lane` could overtake an earlier owner's work."""
        earlier = self.earlier
        return earlier is not None and earlier[0] is not lane and earlier[1] > earlier[0].done

    def begin(self, lane: Lane) -> None:
        """Announce a command on `lane`."""
        uses = self.uses
        if lane not in uses and len(uses) > 8:  # short-lived queues would pile up
            for other in uses.copy():
                if not self.calls and other in uses and uses[other] <= other.done: del uses[other]
        self.fixed = True; self.calls += 1
        if lane not in uses: uses[lane] = 0
        if lane.guarded <= lane.done: lane.guarded = lane.done + 1

    def unfinished(self) -> list[Stamp]:
        if self.calls:
            now = next(clock)
            return [(lane, now) for lane in self.uses]
        return [stamp for stamp in self.uses.copy().items() if stamp[1] > stamp[0].done]

    def retire(self, stamps: list[Stamp], size: int) -> None:
        """Let the memory go once the commands in `stamps` have finished."""
        if stamps:
            hold(stamps, Pending(size, self.account, kept.get(self.token)))

    def __del__(self) -> Interrupt | None:
        try:
            self._end()
        except KeyboardInterrupt:
            self._end()
            return Interrupt()
        return None

    def _end(self) -> None:
        if not hasattr(self, "token"):  # its construction was interrupted
            return
        size = self.size; self.size = 0; ledger.add(-size, ledger.device, self.account, self.gauge)
        pin, self.pin = self.pin, None
        if pin is not None:
            ledger.unpin(pin)
        self.retire(self.unfinished(), size if pin is None else pin[1])
        kept.pop(self.token, None)


def finish(storages: Iterable[Storage], stamp: Stamp) -> None:
    """Note the command that `begin` announced to each of `storages`."""
    lane, tick = stamp
    if tick > lane.guarded: lane.guarded = tick
    for storage in storages:
        if tick > storage.uses[lane]: storage.uses[lane] = tick
        storage.calls -= 1


def hold(stamps: list[Stamp], item: object) -> None:
    """Keep `item` until all the stamped commands have finished."""
    if process.exiting:
        process.keep_forever(item)
        return
    for lane, tick in stamps:
        lane.hold(tick, item)
        lane.watch()
