"""The fast launch path: one generated function for each kernel signature.

It does what pyopencl's invoker does, but sorts the arguments in Python, where pyopencl's
``set_arg`` tries one type after another by throwing C++ exceptions. It never raises an error of
its own. At anything unusual it hands the whole launch to pyopencl's invoker, which then runs
through the general checks, so both paths fail in the same way. Setting an argument twice is
harmless.
"""

from __future__ import annotations

import struct
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from ..registry.hooks import observers
from ..registry.records import EVENT, Record, clock
from . import events
from .buffers import Buffer
from .crossing import Call
from .native import raw
from .wrapper import new

# How an argument is passed. Other codes are the type characters of declared scalars.
ANY, ARRAY, ARRAY_WITH_OFFSET, STRUCT = "any", "array", "array+offset", "V"
Signature = tuple[str, ...]

SCALARS = frozenset({*np.sctypeDict.values(), np.ndarray, bytes}) - {np.object_}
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


def set_native(kernel: Any, index: Any, native: Any) -> None:
    """Set one argument by the native method that takes it without first trying the others."""
    if type(native) in SCALARS:
        _Kernel._set_arg_buf(kernel, index, native)
    elif isinstance(native, raw.SVMPointer.cls):
        _Kernel._set_arg_svm(kernel, index, native)
    elif native is None:
        _Kernel._set_arg_null(kernel, index)
    else:
        _Kernel.set_arg(kernel, index, native)


def _bind(call: Call | None, queue: Any, state: Any, index: int, arg: Any) -> Call | None:
    """Set an argument that is neither a plain buffer nor a scalar."""
    record: Record | None = None
    if hasattr(arg, "_mb_record"):
        call = call or Call("Kernel.__call__", queue)
        if arg._mb_native is None:
            raise LookupError
        record, arg = arg._mb_record, call.take(arg)
    elif arg is not None and type(arg) is not raw.LocalMemory and type(arg) not in SCALARS:
        raise LookupError
    set_native(state.native, index, arg)
    state.bound[index] = record
    return call


class _Unstamped:
    """Takes the stamp in place of an argument that needs none."""

    stamp: object


_TEMPLATE = """\
def launch(self, queue, global_size, local_size, {params}global_offset=None,
           g_times_l=False, allow_empty_ndrange=False, wait_for=None):
    with self.lock:
        try:
            kernel, bound, call, lane = self.native, self.bound, None, queue._mb_lane
            if wait_for is not None and type(wait_for) is not list:
                wait_for = [*wait_for]
            waits = {waits}
            if waits:
                waits = [event._mb_native for event in waits]
{setting}
            if call is not None and call.fences:
                waits = [*(waits or ()), *call.fences]
            serial = next(clock)
            if waits or global_offset is not None or g_times_l is not False \\
                    or allow_empty_ndrange is not False:
                native = enqueue(queue._mb_open, kernel, global_size, local_size, global_offset,
                                 waits, g_times_l, allow_empty_ndrange)
            else:
                native = enqueue(queue._mb_open, kernel, global_size, local_size)
        except Exception:
            native = None
    if native is None:
        return self.through_pyopencl(queue, global_size, local_size, {params}global_offset,
                                     g_times_l, allow_empty_ndrange, wait_for)
    {stamping}stamp = (lane, next(clock)) if call is None else call.stamp()
    if observers:
        return of_command(native, serial, stamp)
    event = new(Event)
    event._mb_native = native
    record = event._mb_record = EventRecord(event, forget)
    record.serial = serial
    record.stamp = stamp
    roll.add(record)
    if len(roll) > EVENT.peak:
        EVENT.peak = len(roll)
    return event
"""

# The local `native{i}` keeps the buffer valid if another thread releases it before the enqueue.
_SET_ANY = """\
if type({arg}) is Buffer and {arg}._mb_storage is None \\
        and (native{i} := {arg}._mb_native) is not None:
    set_arg(kernel, {i}, native{i})
    record{i} = bound[{i}] = {arg}._mb_record
elif type({arg}) in SCALARS:
    set_bytes(kernel, {i}, {arg})
    record{i}, bound[{i}] = unstamped, None
else:
    record{i}, call = unstamped, bind(call, queue, self, {i}, {arg})
"""

_CHECK_ARRAY = """\
if __debug__ and not ({arg}.flags.forc and ({arg}.queue is queue or {arg}.queue is None)):
    raise LookupError
data{i} = {arg}.base_data
"""

_GLOBALS = {
    "Buffer": Buffer,
    "EVENT": EVENT,
    "Event": events.Event,
    "EventRecord": events.EventRecord,
    "SCALARS": SCALARS,
    "bind": _bind,
    "clock": clock,
    "enqueue": raw.enqueue_nd_range_kernel,
    "forget": events.forget,
    "new": new,
    "observers": observers,
    "of_command": events.of_command,
    "pack": struct.pack,
    "roll": EVENT.roll,
    "set_arg": _Kernel.set_arg,
    "set_bytes": _Kernel._set_arg_buf,
    "set_packed": _Kernel._set_arg_buf_pack_multi,
    "unstamped": _Unstamped(),
}


def source_for(signature: Signature) -> str:
    setting, packed, stamping, waits = "", "", "", ""
    index = 0
    for position, code in enumerate(signature):
        arg = f"arg{position}"
        if code in (ANY, ARRAY, ARRAY_WITH_OFFSET):
            if code != ANY:
                setting += _CHECK_ARRAY.format(arg=arg, i=index)
                waits += f", *{arg}.events"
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
                packed += f"{index}, {code.encode()!r}, {arg}, "
            else:
                setting += f"set_bytes(kernel, {index}, pack({code!r}, {arg}))\n"
        index += 1
    if packed:
        setting += f"set_packed(kernel, ({packed}))\n"
    return _TEMPLATE.format(
        params="".join(f"arg{position}, " for position in range(len(signature))),
        waits=f"[*(wait_for or ()){waits}]" if waits else "wait_for",
        setting="\n".join(" " * 12 + line for line in setting.splitlines()),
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
