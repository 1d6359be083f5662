"""Platforms, devices, contexts and samplers."""

from __future__ import annotations

from contextlib import suppress

import pyopencl as cl

from ...registry import lifecycle, records
from ...registry.journal import Table
from ...registry.records import UNKNOWN_CONTEXT, ContextTotal
from .. import driver, errors
from ..crossing import constructor, wrap_callable
from ..driver import native, typed
from ..wrapper import Wrapper, WrapperType, create, record_type, refuse, wraps_native
from .bindings import Bindable

_permanent_serials: dict[int, int] = {}  # by address


def _attach_permanent(wrapper: Wrapper, handle: object) -> None:
    """Attach a platform or a root device. It is never freed, so it keeps its serial number.

    Ticks measure the program's work, and pyopencl asks for these several times in each build. If
    those queries took ticks, a short run's first step would look like most of it.
    """
    address = wrapper._mb_address(handle)
    serial = _permanent_serials.get(address, 0)
    wrapper._mb_record = lifecycle.new_record(wrapper._mb_type, wrapper, address, serial)
    wrapper._mb_native = handle
    _permanent_serials[address] = wrapper._mb_record.serial


@wraps_native(native.Platform, info=(driver.platform_info, cl.platform_info), releasable=True)
class Platform(Wrapper, metaclass=WrapperType):
    __slots__ = ()
    _mb_type = record_type("Platform", records.PLATFORM)

    def _mb_attach(self, platform: native.Platform, created: bool) -> None:
        _attach_permanent(self, platform)
        name = driver.platform_info(platform, cl.platform_info.NAME)
        self._mb_record.name = repr(typed(name, str).strip())

    def _mb_check_releasable(self, operation: str) -> None:
        raise errors.uncounted(self._mb_record, operation, "a platform")


def _name_of(device: native.Device) -> str:
    return repr(typed(driver.device_info(device, cl.device_info.NAME), str).strip())


@wraps_native(native.Device, info=(driver.device_info, cl.device_info), releasable=True)
class Device(Wrapper, metaclass=WrapperType):
    __slots__ = ("_mb_is_root",)
    _mb_type = record_type("Device", records.DEVICE)

    create_sub_devices = wrap_callable(
        driver.create_sub_devices,
        "Device.create_sub_devices",
        result=lambda devices: [create(Device, device) for device in devices],
    )

    @property
    def int_ptr(self) -> int | None:  # arrays ask for it in every operation
        if self._mb_native is None:
            refuse(self, "Device.int_ptr")
        return self._mb_record.key

    def _mb_attach(self, device: native.Device, created: bool) -> None:
        self._mb_is_root = True
        with suppress(cl.Error):  # there are no sub-devices before OpenCL 1.2
            self._mb_is_root = driver.device_info(device, cl.device_info.PARENT_DEVICE) is None
        if self._mb_is_root:
            _attach_permanent(self, device)
        else:
            super()._mb_attach(device, created)
        self._mb_record.name = _name_of(device)

    def _mb_check_releasable(self, operation: str) -> None:
        if self._mb_is_root:
            raise errors.uncounted(self._mb_record, operation, "a root device")

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if not name.startswith("_mb_"):
            # Queues hold their device, which `device.queue = queue` would turn into a cycle.
            for queue in records.wrappers([records.QUEUE]):
                queue._mb_device = None


_CONTEXT_LISTS = {"devices": 0, "properties": 1}
_totals: Table[ContextTotal] = Table()


@wraps_native(
    native.Context,
    info=(driver.context_info, cl.context_info),
    lists={"__init__": _CONTEXT_LISTS},
    releasable=True,
)
class Context(Wrapper, metaclass=WrapperType):
    __slots__ = ("_mb_buffer_counters", "_mb_context_total")
    _mb_type = record_type("Context", records.CONTEXT)
    _mb_native: native.Context | None

    __init__ = constructor(native.Context, _CONTEXT_LISTS)

    def _mb_attach(self, context: native.Context, created: bool) -> None:
        if created:  # it may have the address of an old one
            _totals.data.pop(driver.context_address(context), None)
        context_total = self._mb_context_total = total_of(context)
        self._mb_buffer_counters = context_total.of_kind[records.BUFFER]
        devices = typed(driver.context_info(context, cl.context_info.DEVICES), list)
        limits = (driver.device_info(each, cl.device_info.MAX_MEM_ALLOC_SIZE) for each in devices)
        if not driver.is_oclgrind(devices[0]):  # a redzone would hide stray accesses from it
            context_total.largest_with_redzone = min(typed(limit, int) for limit in limits)
        super()._mb_attach(context, created)
        record = self._mb_record
        record.name = "on " + ", ".join(sorted(set(map(_name_of, devices))))
        # A queue often outlives the first wrapper of its context, which knew where it was made.
        origin, context_total.origin = context_total.origin, record
        if origin is not None:
            record.site, record.label = origin.site, origin.label


def total_of(context: object) -> ContextTotal:
    """Return the total of a native context. Anything else is left for pyopencl to refuse."""
    if not isinstance(context, native.Context):
        return UNKNOWN_CONTEXT
    address = driver.context_address(context)
    return _totals.find(address) or _totals.claim(address, ContextTotal())


@wraps_native(native.Sampler, info=(driver.sampler_info, cl.sampler_info), releasable=True)
class Sampler(Bindable, metaclass=WrapperType):
    __slots__ = ()
    _mb_type = record_type("Sampler", records.SAMPLER)
    _mb_is_retainable = True

    __init__ = constructor(native.Sampler)

    def _mb_detach(self) -> object:
        if self._mb_binding is not None:
            self._mb_binding.parent_ref = None
        return super()._mb_detach()

    @staticmethod
    def _mb_count(sampler: native.Sampler, /) -> int:
        return typed(driver.sampler_info(sampler, cl.sampler_info.REFERENCE_COUNT), int)
