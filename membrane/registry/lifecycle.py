"""Every transition in the life of a wrapper.

    from       by                     to         effect
    ---------  ---------------------  ---------  -----------------------------------------------
    (none)     adopt: a creation      live       takes the table entry, whatever was there
    (none)     offer: a query         live       takes the entry only if no wrapper has it
    live       retain                 live       one more owner
    live       release, owners > 1    live       one owner fewer
    live       move, unpin            live       names other memory, or none
    live       release, last owner    released   unregister, revoke, drop the native object
    live       last reference gone    dropped    Python drops the native object
    live       a fork                 released   revoke, and free nothing
    released   release, retain        released   refused
    released   catch_up               ended      counts, listeners, the `on_end` task
    dropped    catch_up               ended      the same, and the dead table entry goes

`catch_up` is in `accounting.py`.

Released is final. One operation on the list of owners decides a race, and every step after it can
be repeated, so an interrupted release is run again. The native object goes last, which keeps its
address from being reused while the table has it. Its own ``release()`` is not called: a running
call or a view that still holds it stays safe.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from operator import not_
from typing import Any, TypeVar

from . import accounting, background, listeners, records
from .accounting import BRIEFLY, catch_up, changes
from .allocations import Allocation
from .journal import clock, journal, note_death
from .listeners import tracing
from .locks import completely
from .records import EVENT, INTERNAL, Record, View, Wrapped
from .sites import capture
from .timelines import busy

W = TypeVar("W", bound=Wrapped)
R = TypeVar("R", bound=Record)

_BELOW_SUBMIT = 5  # frames from `capture` up, of which the last is the caller of `submit`
FORKED = "It belongs to the parent process."

_events, _forget_event = EVENT.members, EVENT.members.discard
_listeners = listeners.of_objects


def new_record(cls: type[R], wrapper: object, address: int | None, serial: int = 0) -> R:
    """Return a record that nothing knows of yet. Without a `serial` it takes the next tick."""
    record = cls(wrapper, note_death)
    serial = record.serial = serial or next(clock)
    record.key = -serial if address == 0 else address
    return record


def new_view(
    cls: type[View], wrapper: object, address: int, size: int, allocation: Allocation | None
) -> View:
    view = cls(wrapper, note_death)
    view.serial = serial = next(clock)
    view.key = address or -serial
    view.size = size
    view.allocation = allocation
    view.counted = None
    return view


def adopt(wrapper: Wrapped, created: bool = True) -> None:
    """Register a wrapper without looking for an older one: drivers and pools reuse addresses."""
    record = wrapper._mb_record
    kind = record.kind
    kind.members.add(record)
    if not kind.is_lazy:
        kind.table.data[record.key or 0] = record
    _announce(wrapper, record, created)


def adopt_with_allocation(wrapper: Wrapped, view: View, allocation: Allocation) -> None:
    """Register new memory. No other thread knows its allocation, so the count needs no lock."""
    kind = view.kind
    view.counted, allocation.views = allocation, 1
    kind.members.add(view)
    kind.table.data[view.key] = view  # type: ignore[index]
    changes.append(allocation)
    catch_up()
    if _listeners or tracing or len(kind.members) > kind.peak:
        _announce(wrapper, view, True)


def adopt_event(event: Any, cls: type[Record], serial: int) -> None:
    """Register an event that pins nothing. If nobody listens its death needs no journal."""
    event._mb_record = record = cls(event, note_death if _listeners else _forget_event)
    record.serial = serial
    _events.add(record)
    if tracing:
        record.site = capture(_BELOW_SUBMIT)
    if _listeners or len(_events) > EVENT.peak:
        _announce(event, record, True)


def offer(wrapper: W) -> W:
    """Register a wrapper, unless another got there first. Return the one that is registered."""
    record = wrapper._mb_record
    record.found = True
    try:
        return _claim(wrapper, record)
    except BaseException:
        if record.kind.table.find(record.key or 0) is not wrapper:
            record.kind.members.discard(record)
        elif isinstance(record, View):
            changes.append(record)
        raise


def _claim(wrapper: W, record: Record) -> W:
    kind = record.kind
    kind.members.add(record)  # first, so that no thread finds it in the table but unlisted
    winner: W = kind.table.claim(record.key or 0, wrapper, None if kind.is_lazy else record)
    if winner is wrapper:
        _announce(wrapper, record, False)
    else:
        kind.members.discard(record)
    return winner


def publish(wrapper: Wrapped, address: int) -> None:
    """Enter a wrapper of a lazy kind in its table, now that its address is known."""
    record = wrapper._mb_record
    record.kind.table.claim(address, wrapper)
    record.key = address
    if not record.owners:  # released meanwhile
        _unregister(wrapper, record)


def _announce(wrapper: Wrapped, record: Record, created: bool) -> None:
    if tracing and not record.site:
        record.site = capture(4)
    allocation = record.allocation
    if allocation is not None and record.counted is not allocation:  # type: ignore[attr-defined]
        changes.append(record)  # type: ignore[arg-type]
    if changes or journal:
        catch_up(BRIEFLY if _listeners else 0)
    kind = record.kind
    if len(kind.members) > kind.peak:
        kind.peak = len(kind.members)
    if _listeners:
        for listener in _listeners[:]:
            listener.born(wrapper, record, created)


class _InternalView(View):
    __slots__ = ()
    kind, title = INTERNAL, "internal"


def add_view(owner: object, allocation: Allocation | None) -> View:
    """Count an allocation as in use for as long as `owner`, which is no wrapper, lives."""
    view = new_view(_InternalView, owner, 0, 0, allocation)
    INTERNAL.members.add(view)
    changes.append(view)
    catch_up()  # now, since the death of another view would be applied first
    return view


def repoint(view: View, allocation: Allocation | None) -> None:
    def step() -> None:
        view.allocation = allocation
        changes.append(view)

    completely(step)


def unpin(view: View) -> None:
    """Note that an event has let go of its host array."""
    allocation = view.allocation
    repoint(view, None)
    if _listeners and allocation is not None:
        catch_up(BRIEFLY)
        for listener in _listeners[:]:
            listener.unpinned(view, allocation)


def move(wrapper: Wrapped, view: View, address: int, allocation: Allocation) -> None:
    """Register a pooled block's wrapper under the block that it has been given instead."""
    _unregister(wrapper, view)
    view.key = address
    view.kind.table.data[address] = view
    repoint(view, allocation)
    if not view.owners:  # released meanwhile
        _unregister(wrapper, view)
        wrapper._mb_detach()


def retain(wrapper: Wrapped) -> bool:
    """Add an owner. Return False if there was none."""
    owners = wrapper._mb_record.__dict__.setdefault("owners", [True])
    owners.extend(map(not_, islice(owners, 1)))  # one step, which adds nothing to an empty list
    return bool(owners)


def release(wrapper: Wrapped, cause: str = "") -> bool:
    """Take away one owner. Return False if there was none."""
    record = wrapper._mb_record
    owners: list[bool] = record.__dict__.setdefault("owners", [True])
    try:
        return _disown(wrapper, record, owners, cause)
    except BaseException:
        if not owners:
            _revoke(wrapper, record, cause)
        raise


def _disown(wrapper: Wrapped, record: Record, owners: list[bool], cause: str) -> bool:
    try:
        was_last = owners.pop()
    except IndexError:
        return False
    if was_last:
        _revoke(wrapper, record, cause)
    return True


def release_all(wrapper: Wrapped, cause: str = "") -> None:
    while release(wrapper, cause):
        pass


def _revoke(wrapper: Wrapped, record: Record, cause: str) -> None:
    is_attached = wrapper._mb_native is not None
    if is_attached:
        if cause:
            record.cause = cause
        if tracing:
            record.released_at = capture(3)
    _unregister(wrapper, record)
    remains = wrapper._mb_detach()
    if _listeners and is_attached:
        for listener in _listeners[:]:
            listener.released(record, remains)
    journal.append(record)
    if _listeners or record.on_end is not None:
        del remains
        catch_up(BRIEFLY)


def _unregister(wrapper: Wrapped, record: Record) -> None:
    # Nobody replaces the entry of a wrapper that is alive and has its native object.
    data, key = record.kind.table.data, record.key or 0
    entry = data.get(key)
    if entry is record or (entry is not None and entry() is wrapper):
        data.pop(key, None)


def revoke_for_fork(kinds: Iterable[records.Kind]) -> list[object]:
    """Release every wrapper in a forked child. Return what must never be freed there."""
    remains: list[object] = [busy.copy(), background.tasks.copy(), journal.copy()]
    for kind in kinds:
        remains.append(kind.members.copy())
        for wrapper in records.wrappers([kind]):
            record = wrapper._mb_record
            record.owners, record.cause = [], FORKED
            remains.append((wrapper, wrapper._mb_detach()))
        kind.members.clear()
        kind.table.data.clear()
    for collection in (busy, background.tasks, INTERNAL.members):
        collection.clear()
    accounting.start_afresh()
    return remains
