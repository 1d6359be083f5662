"""Every transition in the life of a wrapper.

    from       by                     to         effect
    ---------  ---------------------  ---------  ---------------------------------------------
    (none)     adopt: a creation      live       takes the table entry, whatever was there
    (none)     offer: a query         live       takes the entry only if no live wrapper has it
    live       retain                 live       one more owner
    live       release, owners > 1    live       one owner fewer
    live       release, last owner    released   revoke, unregister, drop the native object
    live       last reference gone    (none)     unregister; Python drops the native object
    released   release                released   DoubleReleaseError
    released   anything else          released   UseAfterReleaseError

Released is final. The step that changes `owners` decides a race, and all that follows it can be
repeated, so an interrupted or overtaken release is simply run again. The native object goes last,
which keeps its address from being reused while the table still has it. Its own ``release()`` is
never called: a running call or a view that still holds it stays safe.
"""

from __future__ import annotations

import _thread
import weakref
from typing import Any

from . import errors
from .debug import tracing
from .hooks import observers
from .records import Handle, Record, clock
from .sites import capture


def prepare(wrapper: Any, native: Any, record_type: type[Record], address: int | None) -> Record:
    """Give a wrapper its native object and a record that no table has yet."""
    serial = next(clock)
    key = -serial if address == 0 else address
    r = record_type(wrapper, dropped); r.key = key; r.owners = 1; r.account = None
    r.serial, r.size = serial, 0
    r.stamp = r.site = None
    wrapper._mb_record = r; wrapper._mb_native = native
    return r


def adopt(wrapper: Handle, created: bool = True) -> None:
    """Register a prepared wrapper without looking for an older one."""
    record = wrapper._mb_record
    kind = record.kind
    if kind.is_lazy:
        kind.roll.add(record)
    else:
        kind.table.data[record.key or 0] = record
    _announce(wrapper, record, created)


def offer(wrapper: Handle) -> Any:
    """Register a prepared wrapper, unless another got there first. Return the canonical one."""
    record = wrapper._mb_record
    record.found, kind = True, record.kind
    if kind.is_lazy:
        kind.roll.add(record)  # first, so that no thread finds it in the table but not alive
        winner = publish(wrapper, record.address)
    else:
        winner = kind.table.claim(record.key or 0, record)
    if winner is wrapper:
        _announce(wrapper, record, False)
    else:
        kind.roll.discard(record)
    return winner


def publish(wrapper: Handle, address: int) -> Any:
    """Enter a wrapper of a lazy kind in its table. Return the canonical one."""
    table: Any = wrapper._mb_record.kind.table
    winner = table.claim(address, weakref.KeyedRef(wrapper, table._remove, address))
    wrapper._mb_record.key = address
    return winner


def _announce(wrapper: Handle, record: Record, created: bool) -> None:
    kind = record.kind
    count = kind.count()
    if count > kind.peak: kind.peak = count
    if tracing:
        record.site = record.site or capture(3)
    if observers:
        notify_born(wrapper, record, created)


def notify_born(wrapper: Handle, record: Record, created: bool) -> None:
    for observer in observers[:]:
        observer.born(wrapper, record, created)


def retain(wrapper: Handle) -> None:
    record = wrapper._mb_record
    owners = record.owners = record.owners + (record.owners > 0)
    if owners <= 0:
        raise errors.use_after_release(record, "membrane.retain")


def release(wrapper: Handle) -> None:
    if not release_if_live(wrapper):
        raise errors.double_release(wrapper._mb_record)


def release_if_live(wrapper: Handle, cause: str = "", every_owner: bool = False) -> bool:
    """Take away one owner, or all. Return False if there was none."""
    record = wrapper._mb_record
    keeps_others = not every_owner
    try:
        had = record.owners; record.owners = (had - 1) * (had > 0) * keeps_others
        if cause and had > 0 and not record.owners:
            record.cause = cause
        if not record.owners:
            revoke(wrapper)
    except BaseException:
        if not record.owners:
            revoke(wrapper)
        raise
    return had > 0


def revoke(wrapper: Handle) -> None:
    record = wrapper._mb_record
    was_attached = wrapper._mb_native is not None
    remains = wrapper._mb_detach()
    if was_attached:
        if tracing:
            record.released_at = capture(3)
        for observer in observers[:]:
            observer.released(record, remains)
    end(record)


def end(record: Record) -> None:
    """Unregister a record. An entry goes only if it is still this record's."""
    kind, key = record.kind, record.key
    listed = False
    if kind.is_lazy:
        if record in kind.roll: listed = True; kind.roll.discard(record)
    else:
        data = kind.table.data
        if key in data and data[key] is record: listed = True; del data[key]
    if listed:
        for observer in observers[:]:
            observer.died(record)
    record.vacate()


class Interrupt:
    """Return one from a finalizer to raise the Ctrl-C that Python would swallow there.

    The signal is sent again when the result is discarded, after the finalizer's frame has ended.
    """

    __del__ = staticmethod(_thread.interrupt_main)


def dropped(record: Record) -> Interrupt | None:
    """The callback of a record: its wrapper is about to be freed."""
    try:
        if record.owners:
            end(record)
    except KeyboardInterrupt:
        end(record)
        return Interrupt()
    return None
