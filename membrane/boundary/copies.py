"""The fast path of ``enqueue_copy``, between a plain buffer and a NumPy array."""

from __future__ import annotations

from functools import wraps
from typing import Any

import pyopencl as cl
from numpy import ndarray

from ..registry.records import clock
from .buffers import Buffer
from .events import of_command
from .native import raw

_general = cl.enqueue_copy
_read, _write = raw._enqueue_read_buffer, raw._enqueue_write_buffer
_KEYWORDS = {
    _read: frozenset({"src_offset", "wait_for", "is_blocking"}),
    _write: frozenset({"dst_offset", "wait_for", "is_blocking"}),
}


@wraps(_general)
def enqueue_copy(queue: Any, dest: Any, src: Any, **kwargs: Any) -> Any:
    if type(dest) is Buffer and type(src) is ndarray:
        function, buffer, host, offset = _write, dest, src, "dst_offset"
    elif type(src) is Buffer and type(dest) is ndarray:
        function, buffer, host, offset = _read, src, dest, "src_offset"
    else:
        return _general(queue, dest, src, **kwargs)
    native = None
    if buffer._mb_storage is None and (not kwargs or kwargs.keys() <= _KEYWORDS[function]):
        try:
            lane, memory, serial = queue._mb_lane, buffer._mb_native, next(clock)
            if kwargs:
                blocking, waits = kwargs.get("is_blocking", True), kwargs.get("wait_for")
                if waits is not None:
                    waits = kwargs["wait_for"] = [*waits]
                    waits = [event._mb_native for event in waits]
                start = kwargs.get(offset, 0)
                native = function(queue._mb_open, memory, host, start, waits, blocking)
            else:
                native, blocking = function(queue._mb_open, memory, host), True
        except Exception:  # nothing was enqueued; the general path explains why
            pass
    if native is None:
        return _general(queue, dest, src, **kwargs)
    stamp = buffer._mb_record.stamp = lane, next(clock)
    return of_command(native, serial, stamp, blocking, host)
