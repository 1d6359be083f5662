"""Byte counts, kept as running totals so that reading them takes constant time."""

from __future__ import annotations

from collections import defaultdict
from typing import Any
from weakref import WeakValueDictionary

import numpy as np


class Gauge:
    """A number of bytes, and the highest it has been."""

    __slots__ = ("__weakref__", "now", "peak")

    def __init__(self) -> None:
        self.now = self.peak = 0


class Account(Gauge):
    """One context's device, pooled and pending bytes together."""

    __slots__ = ("origin",)

    def __init__(self) -> None:
        super().__init__()
        self.origin: Any = None  # the record of the context's latest wrapper


device = Gauge()  # in use
pooled = Gauge()  # held by pools, unused
pending = Gauge()  # let go by the program, still needed by queued work
host = Gauge()  # host arrays pinned by events and USE_HOST_PTR
nowhere = Gauge()  # stands in where no gauge applies

_accounts: WeakValueDictionary[int, Account] = WeakValueDictionary()


def account_of(context_address: int) -> Account:
    return _accounts.get(context_address) or _accounts.setdefault(context_address, Account())


def open_account(context_address: int) -> None:
    """Start afresh for a new context, which may have the address of an old one."""
    _accounts.pop(context_address, None)


def allocated() -> int:
    """Return the bytes that the driver has handed out, in all contexts."""
    return device.now + pooled.now + pending.now


def add(size: int, a: Gauge, b: Gauge, c: Gauge = nowhere) -> None:
    """Add `size`, which may be negative, to several gauges in one step."""
    a.now += size; b.now += size; c.now += size
    if a.now > a.peak: a.peak = a.now
    if c.now > c.peak: c.peak = c.now


Pin = tuple[int, int]  # id and size of a host allocation

_pins: defaultdict[Pin, int] = defaultdict(int)


def root_of(memory: Any) -> Any:
    """Return the object that owns the memory behind an array or a memoryview."""
    base: Any
    while True:
        if isinstance(memory, np.ndarray):
            base = memory.base
        else:
            base = memory.obj if type(memory) is memoryview else None
        if base is None:
            return memory
        memory = base


def pin_of(memory: Any) -> Pin:
    """Identify what holding `memory` keeps: a slice keeps its whole array."""
    root = root_of(memory)
    if isinstance(root, np.ndarray):
        return id(root), root.nbytes
    try:
        return id(root), memoryview(root).nbytes
    except TypeError:  # a view of a map or of SVM is counted as device memory already
        return id(root), 0 if getattr(root, "_mb_device_memory", False) else memory.nbytes


def pin(key: Pin) -> bool:
    """Count a host allocation once, however often it is pinned. Return whether it is new."""
    n = _pins[key] = _pins[key] + 1; host.now += key[1] * (n == 1)
    if host.now > host.peak: host.peak = host.now
    return n == 1


def unpin(key: Pin) -> None:
    if key in _pins: n = _pins[key] = _pins[key] - 1; host.now -= key[1] * (n == 0)
    if key in _pins and not _pins[key]: del _pins[key]


def format_size(size: int) -> str:
    """Return a size in binary units, such as ``200 MiB`` or ``1.5 KiB``."""
    value = float(size)
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(value) < 1023.95:
            return f"{value:.1f}".removesuffix(".0") + " " + unit
        value /= 1024
    return f"{value:.1f}".removesuffix(".0") + " TiB"
