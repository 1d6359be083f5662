"""Platforms, devices, contexts and samplers."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pyopencl as cl

from ..registry import errors, ledger, records
from ..registry.ledger import Account, Gauge
from .crossing import guard
from .mirror import constructor, mirror
from .native import raw
from .sharing import BindableRecord, expose_bindable
from .wrapper import Wrapper, create, native_of, record_type


def _refuse(wrapper: Wrapper, operation: str, what: str) -> None:
    text = f"{wrapper!r} is {what}, which has no reference count: it lasts as long as the process."
    raise errors.make(errors.OwnershipError, operation, text, wrapper._mb_record.kind.status)


@mirror(raw.Platform, info=(raw.Platform.get_info, cl.platform_info), releasable=True)
class Platform(Wrapper):
    __slots__ = ()
    _mb_type = record_type("Platform", records.PLATFORM)

    def _mb_attach(self, native: Any, created: bool) -> None:
        name = raw.Platform.get_info(native, cl.platform_info.NAME)
        super()._mb_attach(native, created)
        self._mb_record.name = repr(name.strip())

    def _mb_check_releasable(self, operation: str) -> None:
        _refuse(self, operation, "a platform")


@mirror(raw.Device, info=(raw.Device.get_info, cl.device_info), releasable=True)
class Device(Wrapper):
    __slots__ = ("_mb_root",)
    _mb_type = record_type("Device", records.DEVICE)
    _mb_root: bool

    create_sub_devices = guard(
        raw.Device.create_sub_devices,
        "Device.create_sub_devices",
        result=lambda natives: [create(Device, native) for native in natives],
    )

    @property
    def int_ptr(self) -> Any:  # arrays ask for it in every operation
        if self._mb_native is None:
            native_of(self, "Device.int_ptr")
        return self._mb_record.key

    def _mb_attach(self, native: Any, created: bool) -> None:
        name = raw.Device.get_info(native, cl.device_info.NAME)
        self._mb_root = True
        with suppress(cl.Error, AttributeError):  # there are no sub-devices before OpenCL 1.2
            self._mb_root = raw.Device.get_info(native, cl.device_info.PARENT_DEVICE) is None
        super()._mb_attach(native, created)
        self._mb_record.name = repr(name.strip())

    def _mb_check_releasable(self, operation: str) -> None:
        if self._mb_root:
            _refuse(self, operation, "a root device")

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_mb_"):
            # Queues hold their device, which `device.queue = queue` would turn into a cycle.
            for queue in records.wrappers([records.QUEUE]):
                queue._mb_device = None


_CONTEXT_LISTS = {"devices": 0, "properties": 1}


@mirror(
    raw.Context,
    info=(raw.Context.get_info, cl.context_info),
    lists={"__init__": _CONTEXT_LISTS},
    releasable=True,
)
class Context(Wrapper):
    __slots__ = ("_mb_account",)
    _mb_type = record_type("Context", records.CONTEXT)
    _mb_account: Account

    __init__ = constructor(raw.Context, _CONTEXT_LISTS)

    def _mb_attach(self, native: Any, created: bool) -> None:
        address = self._mb_address(native)
        if created:
            ledger.open_account(address)
        self._mb_account = ledger.account_of(address)
        devices = raw.Context.get_info(native, cl.context_info.DEVICES)
        names = {raw.Device.get_info(device, cl.device_info.NAME).strip() for device in devices}
        super()._mb_attach(native, created)
        self._mb_record.name = "on " + ", ".join(map(repr, sorted(names)))
        # A queue often outlives the first wrapper of its context, which knew where it was made.
        origin, self._mb_account.origin = self._mb_account.origin, self._mb_record
        if origin is not None:
            self._mb_record.site, self._mb_record.label = origin.site, origin.label


def account_of(native_context: Any) -> Gauge:
    """Return the gauge of a native context. For anything else pyopencl is about to complain."""
    if not isinstance(native_context, raw.Context.cls):
        return ledger.nowhere
    return ledger.account_of(raw.Context.int_ptr(native_context))


class _SamplerRecord(BindableRecord):
    __slots__ = ()

    def driver_count(self) -> int:
        native = raw.Sampler.from_int_ptr(self.address)
        return int(raw.Sampler.get_info(native, cl.sampler_info.REFERENCE_COUNT)) - 1


@mirror(raw.Sampler, info=(raw.Sampler.get_info, cl.sampler_info), releasable=True)
class Sampler(Wrapper):
    __slots__ = ()
    _mb_type = record_type("Sampler", records.SAMPLER, _SamplerRecord)

    __init__ = constructor(raw.Sampler)
    _mb_expose = expose_bindable
