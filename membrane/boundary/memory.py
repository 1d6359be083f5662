"""What buffers, images and pipes share: accounting, dependents and host arrays."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any

import pyopencl as cl

from ..registry import ledger, lifecycle, records, storage
from ..registry.hooks import admission
from ..registry.storage import MemoryRecord, Storage
from .contexts import account_of
from .crossing import Call, argument
from .mirror import mirror
from .native import Original, raw
from .sharing import BindableRecord, expose_bindable
from .views import rebased
from .wrapper import Wrapper, classes, look_up, record_type

_INFO = cl.mem_info
_get_info = raw.MemoryObjectHolder.get_info


class Stored(Wrapper):
    """A wrapper that may have a Storage."""

    __slots__ = ("_mb_storage",)

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_storage = None
        super()._mb_attach(native, created)

    def _mb_own(self, owned: Storage) -> None:
        self._mb_storage = owned
        self._mb_record.survivors += (weakref.ref(owned),)

    def _mb_borrow(self, native: Any) -> None:
        super()._mb_borrow(native)
        if self._mb_storage is None:
            self._mb_own(Storage().take_over(self._mb_record))
        assert self._mb_storage is not None
        mark = native._mb_mark
        borrowed = (mark.borrowed and mark.borrowed()) or _Borrowed(native, self._mb_original)
        mark.borrowed = weakref.ref(borrowed)
        self._mb_storage.uses.update(mark.uses.unfinished())
        token = self._mb_storage.token
        storage.kept[token] = borrowed, storage.kept.get(token)

    def _mb_detach(self) -> object:
        native = super()._mb_detach()
        held, self._mb_storage = self._mb_storage, None
        return native, held


class _Borrowed:
    """Releases a native object that the user still holds, once nothing uses its memory."""

    def __init__(self, native: Any, original: Original) -> None:
        self.native, self.release = native, original.release

    def __del__(self) -> None:
        # An array from svm_empty points at its allocation, and cannot be told.
        if self.native._mb_mark.released and not hasattr(self.native, "__array_interface__"):
            with suppress(cl.Error):
                self.release(self.native)


class ClMemRecord(BindableRecord, MemoryRecord):
    __slots__ = ()

    def driver_count(self) -> int:
        busy = self.stamp is not None and self.stamp[1] > self.stamp[0].done
        if not self.foreign and (busy or self.address in storage.shared):
            return 1  # queued commands and sub-buffers hold references too
        native = raw.MemoryObject.from_int_ptr(self.address)
        return int(_get_info(native, _INFO.REFERENCE_COUNT)) - 1


@mirror(raw.MemoryObjectHolder, info=(_get_info, _INFO))
class MemoryObjectHolder(Stored):
    __slots__ = ()

    def get_host_array(self, *args: Any, **kwargs: Any) -> Any:
        call = Call("MemoryObjectHolder.get_host_array")
        array = call.invoke(raw.MemoryObjectHolder.get_host_array, (self, *args), kwargs)
        return rebased(array, self, [storage.kept.get(held.token) for held in call.storages])

    def _mb_share(self, call: Call | None = None) -> Storage:
        """Return the Storage for an object that is about to depend on this one.

        The `call` that makes that object still has the Storage if another thread has released this.
        """
        record, held = self._mb_record, self._mb_storage
        if held is None and call is not None and call.storages:
            held = call.storages[0]
        if held is None:
            made = Storage()
            if self._mb_storage is None and self._mb_native is not None: self._mb_storage = made
            held = self._mb_storage or storage.shared.get(record.address) or made
            record.survivors += (weakref.ref(held.take_over(record)),)
        storage.shared[record.address] = held
        return held


@mirror(raw.MemoryObject, releasable=True)
class MemoryObject(MemoryObjectHolder):
    __slots__ = ()
    _mb_type = record_type("MemoryObject", records.PIPE, ClMemRecord)  # how pipes come back

    _mb_expose = expose_bindable

    @classmethod
    def _mb_find(cls, address: int) -> Any:
        for kind in (records.BUFFER, records.IMAGE, records.PIPE):
            found = kind.table.find(address)
            if found is not None:
                return found
        return None

    def _mb_attach(self, native: Any, created: bool) -> None:
        super()._mb_attach(native, created)
        record: Any = self._mb_record
        record.size = _get_info(native, _INFO.SIZE)
        if not created and self._mb_join(record.address):
            return
        parent = self._mb_parent(native)
        if parent is not None:
            held = storage.shared.get(raw.MemoryObject.int_ptr(parent))
            self._mb_storage = held or look_up(classes[type(parent)], parent)._mb_share()
            record.borrowed = True
        elif _get_info(native, _INFO.FLAGS) & cl.mem_flags.USE_HOST_PTR:
            host = raw.MemoryObject.hostbuf(native)
            # The view keeps the array from being resized or closed, as the native object does.
            owned = Storage(keep=None if host is None else memoryview(host))
            pin = (record.address, record.size) if host is None else ledger.pin_of(host)
            record.borrowed = not (owned.pin_host(pin) and pin[1])
            self._mb_own(owned)
        else:
            record.charge(account_of(_get_info(native, _INFO.CONTEXT)))

    def _mb_parent(self, native: Any) -> Any:
        return _get_info(native, _INFO.ASSOCIATED_MEMOBJECT)

    def _mb_join(self, address: int) -> bool:
        """Share the Storage that this handle already has, if it has one."""
        lease = records.POOLED_BUFFER.table.find(address)
        held = storage.shared.get(address) if lease is None else lease._mb_storage
        if held is None:
            return False
        self._mb_own(held)
        self._mb_record.borrowed = True
        if lease is not None:
            lease._mb_record.aliases += (self._mb_record,)
        return True

    def _mb_allocate(self, call: Call, size: Any, make: Any, args: Any, kwargs: Any) -> None:
        """Create and adopt the native object, within the limits. The context comes first."""
        crossed = call.cross(args, kwargs, {})
        account = account_of(argument(crossed, kwargs, 0, "context"))
        with admission(as_size(size), account):
            self._mb_attach(call.run(make, crossed, kwargs), True)
        lifecycle.adopt(self)


def as_size(size: Any) -> int:
    """Return a size as an int. One that is not valid is left for pyopencl to refuse."""
    try:
        return int(size.__index__())
    except (AttributeError, TypeError):
        return 0


@mirror(raw.Pipe, info=(raw.Pipe.get_pipe_info, cl.pipe_info))
class Pipe(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("Pipe", records.PIPE, ClMemRecord)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        size = as_size(argument(args, kwargs, 2, "packet_size"))
        size *= as_size(argument(args, kwargs, 3, "max_packets"))
        self._mb_allocate(Call("Pipe"), size, raw.Pipe.cls, args, kwargs)
