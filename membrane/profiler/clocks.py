"""Read a command's times from its event, and put them on the host's clock."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import native, typed
from ..registry.listeners import DriverCall
from .tally import DeviceTotals

_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END
_stamp = cast("Callable[[native.Event, int], int]", driver.profiling_info)
_LAST_DUMMY = 3  # rusticl numbers the four stamps from 0 if its device has no timer


def times_of(call: DriverCall, device: DeviceTotals) -> tuple[int, int] | None:
    """Return a command's start and end, or None if the driver's stamps make no sense.

    A command is queued while its call runs, and that bounds the offset between the clocks. Each
    moves the device's offset only as far as it has to, which also follows a drift.
    """
    event = typed(call.event, native.Event)
    queued, start, end = _stamp(event, _QUEUED), _stamp(event, _START), _stamp(event, _END)
    if end <= _LAST_DUMMY or not 0 < start <= end:
        return None
    has_queued = 0 < queued <= start  # some drivers leave it out
    least = call.called - (queued if has_queued else start)
    offset = least if device.offset is None else max(device.offset, least)
    if has_queued:
        offset = min(offset, call.returned - queued)
    device.offset = offset
    return start + offset, end + offset


def device_name(queue: native.CommandQueue) -> str:
    """Return a name that is the same in each process, and that no other device has."""
    device = driver.device_of(queue)
    address = driver.root_address(device)
    platform = typed(driver.device_info(device, cl.device_info.PLATFORM), native.Platform)
    names = {
        driver.device_address(each): str(driver.device_info(each, cl.device_info.NAME)).strip()
        for each in driver.devices_of(platform)
    }
    name = names.get(address, "device")
    twins = [each for each in names if names[each] == name]
    return f"{name} #{twins.index(address) + 1}" if len(twins) > 1 else name
