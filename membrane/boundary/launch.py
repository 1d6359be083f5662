"""The fast launch path: one generated function for each kernel signature.

It does what pyopencl's invoker does, but sorts the arguments in Python, where pyopencl's
``set_arg`` tries one type after another by throwing C++ exceptions, and it leaves alone those that
the kernel already has. It never raises an error of its own. At anything unusual it hands the whole
launch to pyopencl's invoker, which then runs through the general checks, so both paths fail in the
same way. Setting an argument twice is harmless.
"""

from __future__ import annotations

import struct
import sys
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from ..registry.debug import tracing
from ..registry.hooks import observers
from ..registry.lanes import Lane, Stamp
from ..registry.records import EVENT, Handle, Record, clock
from ..registry.sites import capture
from ..registry.storage import Storage
from .arguments import SCALARS, UNKNOWN, Arguments, set_native
from .buffers import Buffer
from .events import Event, of_command
from .native import raw
from .pools import PooledBuffer
from .wrapper import new

# How an argument is passed. Other codes are the type characters of declared scalars.
ANY, ARRAY, ARRAY_WITH_OFFSET, STRUCT = "any", "array", "array+offset", "V"
Signature = tuple[str, ...]

_IMMUTABLE = (SCALARS | {int, float}) - {np.ndarray, np.void}
_PACKED_NATIVELY = "cbBhHiIlLfd"
_COMPLEX = {"F": "ff", "D": "dd"}
_Kernel = raw.Kernel


def signature_of(arg_types: tuple[Any, ...], num_args: int) -> Signature | None:
    """Return the signature for declared types, or None if only pyopencl can pass them."""
    from pyopencl.tools import VectorArg

    codes = []
    for arg_type in arg_types:
        if isinstance(arg_type, VectorArg):
            codes.append(ARRAY_WITH_OFFSET if arg_type.with_offset else ARRAY)
        else:
            codes.append(ANY if arg_type is None else np.dtype(arg_type).char)
    # The counts differ where pyopencl splits complex numbers to work around a driver's bug.
    return tuple(codes) if len(codes) + codes.count(ARRAY_WITH_OFFSET) == num_args else None


class _Held:
    """The wrappers of one launch that are no plain buffers, kept valid until it is enqueued."""

    __slots__ = ("natives", "records", "storages")

    def __init__(self) -> None:
        self.natives: list[Any] = []
        self.records: list[Record] = []  # those to stamp
        self.storages: list[Storage] = []

    def add(self, arg: Any, lane: Lane) -> Any:
        """Return the native object."""
        storage = arg._mb_storage
        if storage is not None and not storage.fixed:
            arg._mb_claim(lane)
            storage = arg._mb_storage
        native = arg._mb_native
        if native is None:
            raise LookupError
        self.natives.append(native)
        if storage is None:
            self.records.append(arg._mb_record)
        elif storage.earlier is None or not storage.conflicts_with(lane):
            storage.begin(lane)
            self.storages.append(storage)
        else:
            raise LookupError
        return native

    def stamp(self, queue: Any, native_queue: Any, stamp: Stamp) -> None:
        for record in self.records:
            record.stamp = stamp
        if self.storages:
            queue._mb_guard(self.storages, stamp, native_queue)


def _bind(state: Arguments, index: int, arg: Any, lane: Lane, held: _Held | None) -> _Held | None:
    """Set an argument that is neither a plain buffer nor a scalar."""
    record = None
    if isinstance(arg, Handle):
        held = held or _Held()
        record, native = arg._mb_record, held.add(arg, lane)
        if type(arg) is PooledBuffer:
            if record is not state.current[index]:
                _Kernel.set_arg(state.native, index, native)
                state.current[index] = state.bound[index] = record
            return held
        arg = native
    elif arg is not None and type(arg) is not raw.LocalMemory:
        raise LookupError
    state.current[index] = UNKNOWN
    set_native(state.native, index, arg)
    state.bound[index] = record
    return held


class _Unstamped:
    """Takes the stamp in place of an argument that needs none."""

    stamp: object


_TEMPLATE = """\
def launch(self, queue, global_size, local_size, {params}global_offset=None,
           g_times_l=False, allow_empty_ndrange=False, wait_for=None):
    try:
        taken = self.busy; self.busy = True
        if taken:
            self.wait_for_turn()
        kernel = self.native
        current = self.current
        native_queue = queue._mb_open
        held = None
        if wait_for is not None:
            wait_for = [*wait_for]
{setting}
        serial = next(clock)
        if wait_for{events} or global_offset is not None or g_times_l is not False \\
                or allow_empty_ndrange is not False:
            waits = [event._mb_native for event in [*(wait_for or ()){all_events}]]
            native = enqueue(native_queue, kernel, global_size, local_size, global_offset,
                             waits, g_times_l, allow_empty_ndrange)
        else:
            native = enqueue(native_queue, kernel, global_size, local_size)
    except BaseException as error:
        self.forget()
        if not isinstance(error, Exception):
            raise
        native = None
    finally:
        self.busy = False
    if native is None:
        return self.through_pyopencl(queue, global_size, local_size, {params}global_offset,
                                     g_times_l, allow_empty_ndrange, wait_for)
    {stamping}stamp = queue._mb_lane, next(clock)
    if held is not None:
        held.stamp(queue, native_queue, stamp)
    if observers:
        return of_command(native, serial, stamp)
    event = new(Event)
    event._mb_native = native
    event._mb_serial = serial
    event._mb_stamp = stamp
    event._mb_made = capture(2) if tracing else None
    event._mb_token = EVENT.token
    if getrefcount(EVENT.token) > EVENT.ceiling:
        EVENT.raise_peak()
    return event
"""

# The local `native{i}` keeps the buffer valid if another thread releases it before the enqueue.
_SET_ANY = """\
if type({arg}) is Buffer and {arg}._mb_storage is None \\
        and (native{i} := {arg}._mb_native) is not None:
    record{i} = {arg}._mb_record
    if record{i} is not current[{i}]:
        set_arg(kernel, {i}, native{i})
        current[{i}] = self.bound[{i}] = record{i}
elif type({arg}) in SCALARS:
    set_bytes(kernel, {i}, {arg})
    record{i}, current[{i}], self.bound[{i}] = unstamped, UNKNOWN, None
else:
    record{i}, held = unstamped, bind(self, {i}, {arg}, queue._mb_lane, held)
"""

_CHECK_ARRAY = """\
if __debug__ and not (
    ({arg}._flags or {arg}.flags).forc and ({arg}.queue is queue or {arg}.queue is None)
):
    raise LookupError
data{i} = {arg}.base_data
"""

_GLOBALS = {
    "Buffer": Buffer,
    "EVENT": EVENT,
    "Event": Event,
    "IMMUTABLE": _IMMUTABLE,
    "SCALARS": SCALARS,
    "UNKNOWN": UNKNOWN,
    "bind": _bind,
    "capture": capture,
    "clock": clock,
    "enqueue": raw.enqueue_nd_range_kernel,
    "getrefcount": sys.getrefcount,
    "new": new,
    "observers": observers,
    "of_command": of_command,
    "pack": struct.pack,
    "set_arg": _Kernel.set_arg,
    "set_bytes": _Kernel._set_arg_buf,
    "set_packed": _Kernel._set_arg_buf_pack_multi,
    "tracing": tracing,
    "unstamped": _Unstamped(),
}


def _set_packed(scalars: list[tuple[int, str, str]], remember: bool) -> str:
    flat = "".join(f"{index}, {code.encode()!r}, {arg}, " for index, code, arg in scalars)
    call = f"set_packed(kernel, ({flat}))\n"
    if not remember:
        return call
    changed = " or ".join(f"{arg} is not current[{index}]" for index, _, arg in scalars)
    return f"if {changed}:\n    {call}" + "".join(
        f"    current[{index}] = {arg} if type({arg}) in IMMUTABLE else UNKNOWN\n"
        for index, _, arg in scalars
    )


def source_for(signature: Signature) -> str:
    setting, stamping = "", ""
    packed, arrays = [], []
    index = 0
    for position, code in enumerate(signature):
        arg = f"arg{position}"
        if code in (ANY, ARRAY, ARRAY_WITH_OFFSET):
            if code != ANY:
                setting += _CHECK_ARRAY.format(arg=arg, i=index)
                arrays.append(arg)
            setting += _SET_ANY.format(arg=arg if code == ANY else f"data{index}", i=index)
            stamping += f"record{index}.stamp = "
            if code == ARRAY_WITH_OFFSET:
                index += 1
                code, arg = np.dtype(np.int64).char, f"{arg}.offset"
        if code == STRUCT:
            setting += f"set_bytes(kernel, {index}, {arg})\n"
        elif code in _COMPLEX:
            value = f"pack({_COMPLEX[code]!r}, {arg}.real, {arg}.imag)"
            setting += f"set_bytes(kernel, {index}, {value})\n"
        elif code not in (ANY, ARRAY):
            if code in _PACKED_NATIVELY:
                packed.append((index, code, arg))
            else:
                setting += f"set_bytes(kernel, {index}, pack({code!r}, {arg}))\n"
        index += 1
    if packed:
        # Array operations make their scalars anew each time, so comparing them would be wasted.
        setting += _set_packed(packed, remember=not arrays)
    return _TEMPLATE.format(
        params="".join(f"arg{position}, " for position in range(len(signature))),
        events="".join(f" or {array}.events" for array in arrays),
        all_events="".join(f", *{array}.events" for array in arrays),
        setting="\n".join(" " * 8 + line for line in setting.splitlines()),
        stamping=stamping,
    )


@lru_cache(maxsize=1024)
def function_for(signature: Signature, name: str) -> FunctionType:
    """Return the launch function, named like pyopencl's so that call errors read the same."""
    namespace: dict[str, Any] = dict(_GLOBALS)
    exec(_compiled(signature), namespace)
    function: FunctionType = namespace.pop("launch")
    function.__name__ = function.__qualname__ = f"enqueue_knl_{name}"
    return function


@lru_cache(maxsize=1024)
def _compiled(signature: Signature) -> Any:
    return compile(source_for(signature), "<membrane launch>", "exec")


def with_bound_arguments(general: Any) -> Any:
    """Return enqueue_nd_range_kernel with a fast path of the same kind in front of `general`."""
    enqueue = raw.enqueue_nd_range_kernel

    def enqueue_nd_range_kernel(
        queue: Any,
        kernel: Any,
        global_work_size: Any,
        local_work_size: Any,
        global_work_offset: Any = None,
        wait_for: Any = None,
        g_times_l: Any = False,
        allow_empty_ndrange: Any = False,
    ) -> Any:
        sizes = global_work_size, local_work_size, global_work_offset
        try:
            lane, native_queue, waits = queue._mb_lane, queue._mb_open, None
            held = _Held()
            for record in kernel._mb_state.bound:
                if record is not None:
                    held.add(record(), lane)
            if wait_for is not None:
                wait_for = [*wait_for]
                waits = [event._mb_native for event in wait_for]
            serial = next(clock)
            native = enqueue(
                native_queue, kernel._mb_native, *sizes, waits, g_times_l, allow_empty_ndrange
            )
        except Exception:
            native = None
        if native is None:
            return general(queue, kernel, *sizes, wait_for, g_times_l, allow_empty_ndrange)
        stamp = lane, next(clock)
        held.stamp(queue, native_queue, stamp)
        return of_command(native, serial, stamp)

    enqueue_nd_range_kernel._mb_lists = general._mb_lists  # type: ignore[attr-defined]
    return enqueue_nd_range_kernel
