"""Buffers. The life of a plain one is a hot path, so it is written out here in full."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from ..registry import ledger, lifecycle, records
from ..registry.debug import tracing
from ..registry.hooks import limits, observers
from ..registry.lifecycle import Interrupt, dropped, notify_born
from ..registry.records import BUFFER, clock
from ..registry.sites import capture
from .crossing import Call
from .memory import ClMemRecord, MemoryObject, as_size
from .mirror import constructor, mirror
from .native import raw
from .wrapper import create, record_type

_NativeBuffer, _int_ptr = raw.Buffer.cls, raw.Buffer.int_ptr
_Record = record_type("Buffer", BUFFER, ClMemRecord)
_table, _device, _bytes = BUFFER.table.data, ledger.device, BUFFER.bytes
_HOST_FLAGS = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.COPY_HOST_PTR


def _sub_buffer(name: str) -> Any:
    def method(self: Buffer, *args: Any, **kwargs: Any) -> Buffer:
        call = Call(f"Buffer.{name}")
        native = call.invoke(raw.Buffer.method(name), (self, *args), kwargs)
        call.held.append(self._mb_share(call))
        return create(Buffer, native)

    return method


@mirror(raw.Buffer)
class Buffer(MemoryObject):
    __slots__ = ()
    _mb_type = _Record

    get_sub_region = _sub_buffer("get_sub_region")
    __getitem__ = _sub_buffer("__getitem__")

    def __init__(
        self, context: Any, flags: Any, size: Any = 0, hostbuf: Any = None, properties: Any = None
    ) -> None:
        native = None
        if hostbuf is None and properties is None and type(size) is int and not limits:
            try:
                account = context._mb_account
                native = _NativeBuffer(context._mb_native, flags, size)
            except Exception:  # tried again below, where the error is explained
                pass
        if native is None:
            self._mb_create(context, flags, size, hostbuf, properties)
            return
        # lifecycle.prepare, MemoryRecord.charge and lifecycle.adopt, without the calls
        key = _int_ptr(native)
        r = _Record(self, _dropped); r.key = key; r.owners = 1; r.account = r.stamp = r.site = None
        r.serial = next(clock)
        r.size = size
        self._mb_record = r; self._mb_storage = None; self._mb_native = native
        _table[key] = r
        r.account = account; account.now += size; _device.now += size; _bytes.now += size
        if _device.now > _device.peak: _device.peak = _device.now
        if _bytes.now > _bytes.peak: _bytes.peak = _bytes.now
        if len(_table) > BUFFER.peak: BUFFER.peak = len(_table)
        if tracing:
            r.site = capture(2)
        if observers:
            notify_born(self, r, True)

    def _mb_create(self, context: Any, flags: Any, size: Any, host: Any, properties: Any) -> None:
        call, bits = Call("Buffer"), as_size(flags)
        call.may_warn = host is not None and not bits & _HOST_FLAGS
        wanted = 0 if bits & cl.mem_flags.USE_HOST_PTR else as_size(size) or _length(host)
        extra = {} if properties is None else {"properties": properties}
        self._mb_allocate(call, wanted, _NativeBuffer, (context, flags, size, host), extra)

    def release(self) -> None:
        r: Any = self._mb_record
        account = r.account
        if account is None or r.stamp is not None or observers:
            return lifecycle.release(self)
        # lifecycle.release, without the calls, for a buffer that no command has used. The local
        # keeps the address from being reused while the table has it.
        n, key, native = r.size, r.key, None
        try:
            if r.owners == 1: r.owners = 0; native = self._mb_native; self._mb_native = None
            if native is not None and self._mb_storage is None:
                if tracing:
                    r.released_at = capture(2)
                if key in _table and _table[key] is r: del _table[key]
                if r.account: r.account = None; account.now -= n; _device.now -= n; _bytes.now -= n
                return None
        except BaseException:
            if native is not None:
                lifecycle.revoke(self)
            raise
        return lifecycle.release(self) if native is None else lifecycle.revoke(self)


def _dropped(r: Any) -> object:
    """lifecycle.dropped, without the calls, for a plain buffer."""
    if not r.owners:
        return None
    account = r.account
    if account is None or observers or r.exposed:
        return dropped(r)
    key, size, stamp = r.key, r.size, r.stamp
    try:
        if key in _table and _table[key] is r: del _table[key]
        r.account = None; account.now -= size; _device.now -= size; _bytes.now -= size
        if stamp is not None and stamp[1] > stamp[0].done:
            stamp[0].count(stamp[1], size)
    except KeyboardInterrupt:
        dropped(r)
        return Interrupt()
    return None


def _length(host: Any) -> int:
    try:
        return memoryview(host).nbytes
    except (TypeError, ValueError):
        return 0


@mirror(raw.GLBuffer)
class GLBuffer(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("GLBuffer", records.BUFFER, ClMemRecord)

    __init__ = constructor(raw.GLBuffer)
