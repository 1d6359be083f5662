"""Read and fill the program's memory, and wait for its commands.

Probes use native objects and a queue of their own, so nothing counts them and they order nothing.
They may touch only memory on which no command is unfinished: see `pending.py`. No wait is without
a bound, since a kernel that fills the device may be waiting for the host.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..boundary import driver
from ..boundary.driver import STATUS, native, typed
from ..boundary.objects.images import Image, PixelLayout
from ..boundary.objects.memory import Memory
from ..boundary.objects.queues import CommandQueue
from ..boundary.patching.process import keep_forever
from ..boundary.redzones import bytes_at
from ..registry import records
from ..registry.allocations import Allocation
from ..registry.frames import ignoring
from ..registry.records import POOLED_SVM, SVM, ContextTotal, View
from ..registry.timelines import QueueHandle

Bytes = NDArray[np.uint8]

LONGEST_WAIT = 10.0  # seconds; a kernel may be spinning until the host tells it to stop
_SPIN = 0.0003  # seconds; most commands end sooner than the shortest sleep would
_CHUNK = 4 << 20
_NOTHING = np.empty(0, np.uint8)
_UNREADABLE = int(cl.mem_flags.HOST_NO_ACCESS | cl.mem_flags.HOST_WRITE_ONLY)
_CONTEXT = cl.command_queue_info.CONTEXT
_BUFFERS = native.Buffer, native.PooledBuffer


def wait(queue: QueueHandle, event: native.Event, seconds: float) -> int:
    """Return an event's status once it is over, or the time is up."""
    queue.flush_for(event, True)
    return _poll(event, seconds)


def _poll(event: native.Event, seconds: float) -> int:
    # Not `driver.status`: a kernel's crash prints this thread's stack from another thread, and
    # stops at a Python frame that has just returned.
    start, ask = time.monotonic(), cast("Callable[..., int]", driver.event_info)
    while (status := ask(event, STATUS)) > 0 and (spent := time.monotonic() - start) < seconds:
        if spent > _SPIN:
            time.sleep(min(spent / 16, 0.005))
    return status


class ProbeTimeoutError(cl.Error):
    """Something that membrane does not know of fills the device."""


class _Overdue(NamedTuple):
    """Probes that had not ended when the wait for them ran out."""

    marker: native.Event
    context: int | None  # its address, if they write
    held: list[object]  # their memory, and their events, whose destructors would wait


_overdue: list[_Overdue] = []
keep_forever(_overdue)


def is_overdue() -> bool:
    """Tell whether a probe is still waiting for its device."""
    for each in _overdue[:]:
        if driver.status(each.marker) <= 0:
            with ignoring(ValueError):  # another thread was first
                _overdue.remove(each)
    return bool(_overdue)


def put_behind_overdue(queue: CommandQueue) -> None:
    """A fill cannot be taken back, so the program's later commands must not overtake it."""
    for each in _overdue[:]:
        with ignoring(cl.Error):
            if queue._mb_native is not None:
                own = driver.queue_at(queue._mb_record.address)
                if each.context == _context_address(own):
                    driver.barrier(own, [each.marker])


def _context_address(queue: native.CommandQueue) -> int:
    return driver.context_address(typed(driver.queue_info(queue, _CONTEXT), native.Context))


def _context_of(context_total: ContextTotal, member: object) -> native.Context | None:
    """`member` is a native object that belongs to the context."""
    wrapper = None if context_total.origin is None else context_total.origin()
    context = None if wrapper is None else wrapper._mb_native
    if context is None and isinstance(member, native.CommandQueue):
        context = driver.queue_info(member, _CONTEXT)
    elif context is None and isinstance(member, native.MemoryObjectHolder):
        context = driver.memory_info(member, cl.mem_info.CONTEXT)
    return context


def _queue_on(context: native.Context, device: native.Device) -> native.CommandQueue | None:
    kept = vars(context).setdefault("_mb_probes", {})  # so that they go with the context
    if (address := driver.device_address(device)) not in kept:
        can_fill = driver.version_of(device) >= (1, 2)
        kept[address] = native.CommandQueue(context, device) if can_fill else None
    return typed(kept[address], native.CommandQueue)


def queue_beside(queue: CommandQueue) -> native.CommandQueue | None:
    """Return the probes' queue on the device of one of the program's.

    On another device, a probe would make some drivers move the memory there.
    """
    if queue._mb_native is None:
        return None
    own = driver.queue_at(queue._mb_record.address)  # the program's may warn when it is used
    context = _context_of(queue._mb_context_total, own)
    device = typed(driver.queue_info(own, cl.command_queue_info.DEVICE), native.Device)
    return None if context is None else _queue_on(context, device)


def only_queue(context_total: ContextTotal, memory: Memory) -> native.CommandQueue | None:
    """Return the probes' queue for new memory, unless its context has several devices."""
    context = _context_of(context_total, memory._mb_native)
    if context is None:
        return None
    devices = typed(driver.context_info(context, cl.context_info.DEVICES), list)
    return _queue_on(context, devices[0]) if len(devices) == 1 else None


class Reader:
    """Reads and fills the memory behind a wrapper. Spans count from the start of its allocation."""

    chunk = _CHUNK

    def __init__(self, queue: native.CommandQueue, memory: Any, span: range, flags: int) -> None:
        self.queue, self.memory = queue, memory  # for a sub-buffer, those of its parent
        self.span, self.flags = span, flags
        self._fills: list[object] = []  # those that have begun

    def begin_read(self, start: int, out: Bytes) -> object:
        """Begin a read into `out`. Hold the result until the queue has finished."""
        raise NotImplementedError

    def _begin_fill(self, span: range, pattern: bytes) -> object:
        """Begin to fill a span, whose start and length are multiples of the pattern's."""
        raise NotImplementedError

    def fill_words(self, span: range, word: bytes) -> None:
        """Begin to fill a span with a four-byte word, aligned to the start of the allocation."""
        whole = range(span.start + -span.start % 4, span.stop - span.stop % 4)
        if whole:
            self._fills.append(self._begin_fill(whole, word))
        ends = (range(span.start, whole.start), range(whole.stop, span.stop)) if whole else (span,)
        for part in ends:
            for at in part:
                self._fills.append(self._begin_fill(range(at, at + 1), word[at % 4 :][:1]))

    def finish(self, reads: Sequence[object] = ()) -> None:
        """Wait for its fills, and for some reads on its queue. Or raise ProbeTimeoutError."""
        if not (self._fills or reads):
            return
        fills, self._fills = self._fills, []
        marker, is_over = driver.marker(self.queue), False
        try:
            driver.flush(self.queue)
            is_over = _poll(marker, LONGEST_WAIT) <= 0
        finally:  # a signal handler may raise
            if not is_over:
                context = _context_address(self.queue) if fills else None
                _overdue.append(_Overdue(marker, context, [self.memory, *fills, *reads]))
                for queue in records.wrappers([records.QUEUE]):
                    put_behind_overdue(queue)
        if not is_over:
            raise ProbeTimeoutError

    def reaches_redzone(self, allocation: Allocation) -> bool:
        return not self.flags & cl.mem_flags.USE_HOST_PTR and len(self.span) == allocation.size

    def read(self, span: range) -> Bytes:
        return read_all([(self, span)])[0]

    def pieces(self, spans: Sequence[range], data: Bytes = _NOTHING) -> Iterator[Bytes]:
        """Yield the bytes of some spans in pieces of a bounded size. `data` may be the first."""
        at = spans[0].start if spans else 0
        for span in spans:
            start = span.start
            while start < span.stop:
                if not at <= start < at + len(data):
                    at, data = start, self.read(range(start, spans[-1].stop)[: self.chunk])
                piece = data[start - at : span.stop - at]
                start += len(piece)
                yield piece


def repeated(word: bytes, span: range) -> bytes:
    """Return what `Reader.fill_words` leaves in a span."""
    return (word * (len(span) // 4 + 2))[span.start % 4 :][: len(span)]


def read_all(parts: Sequence[tuple[Reader, range]]) -> list[Bytes]:
    """Read several spans for the price of one wait."""
    found = [np.empty(len(span), np.uint8) for _, span in parts]
    pairs = zip(parts, found, strict=True)
    running: list[object] = []
    try:
        running.extend((r.begin_read(span.start, out), r.memory, out) for (r, span), out in pairs)
    finally:
        if parts:
            parts[0][0].finish(running)
    return found


class _BufferReader(Reader):
    def begin_read(self, start: int, out: Bytes) -> object:
        memory, offset = self.memory, start - self.span.start
        if self.flags & _UNREADABLE:
            context = typed(driver.memory_info(memory, cl.mem_info.CONTEXT), native.Context)
            memory = native.Buffer(context, cl.mem_flags.READ_WRITE, len(out))
            driver.copy_buffer(self.queue, self.memory, memory, len(out), offset, 0)
            offset = 0
        return driver.read_buffer(self.queue, memory, out, offset, None, False)

    def _begin_fill(self, span: range, pattern: bytes) -> object:
        return driver.fill_buffer(self.queue, self.memory, pattern, span.start, len(span))


class _SVMReader(Reader):
    def _tag(self, start: int, size: int) -> Any:
        return native.SVM(bytes_at(driver.svm_address(self.memory) + start, size))

    def begin_read(self, start: int, out: Bytes) -> object:
        source = self._tag(start, len(out))
        return driver.copy_svm(self.queue, False, native.SVM(out), source)

    def _begin_fill(self, span: range, pattern: bytes) -> object:
        return driver.fill_svm(self.queue, self._tag(span.start, len(span)), pattern)


class _ImageReader(Reader):
    """Reads and writes an image whole, whichever span is asked for."""

    layout: PixelLayout

    def begin_read(self, start: int, out: Bytes) -> object:
        pixels = np.empty(len(self.span), np.uint8)
        where = self.queue, self.memory, (0, 0, 0), self.layout.region
        self.finish([driver.read_image(*where, pixels, is_blocking=False)])
        out[:] = pixels[start : start + len(out)]
        return None

    def fill_words(self, span: range, word: bytes) -> None:
        pixels = repeated(word, self.span)
        where = self.queue, self.memory, (0, 0, 0), self.layout.region
        self._fills.append(driver.write_image(*where, pixels, is_blocking=False))


def reader_for(wrapper: Memory, flags: int, queue: native.CommandQueue) -> Reader | None:
    """Return a reader, or None if it cannot be probed. A part inherits the `flags` used here."""
    memory, record = wrapper._mb_native, wrapper._mb_record
    if record.kind is SVM or record.kind is POOLED_SVM:
        memory = getattr(wrapper, "_mb_owner", wrapper)._mb_native  # of a tag
        return None if memory is None else _SVMReader(queue, memory, range(record.size), 0)
    while (parent := getattr(memory, "_mb_parent", None)) is not None:
        memory, record = parent.native, typed(parent.record, View)
    if isinstance(memory, _BUFFERS):
        return _BufferReader(
            queue, memory, range(record.offset, record.offset + record.size), flags
        )
    if memory is None or record.title != "Image" or flags & _UNREADABLE or record.offset:
        return None  # that includes OpenGL's images, which it may be using
    layout = typed(wrapper, Image)._mb_layout()
    reader = _ImageReader(queue, memory, range(layout.size), flags)
    reader.layout, reader.chunk = layout, layout.size
    return reader
