"""Read and fill the program's memory, and wait for its commands.

Probes use native objects and a queue of their own, so nothing counts them and they order nothing.
They block, and so may touch only memory on which no command is unfinished: see `pending.py`.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ..boundary import driver
from ..boundary.driver import native, typed
from ..boundary.objects.images import Image, PixelLayout
from ..boundary.objects.memory import Memory
from ..boundary.redzones import bytes_at
from ..registry.records import POOLED_SVM, SVM, ContextTotal, View
from ..registry.timelines import QueueHandle

Bytes = NDArray[np.uint8]

LONGEST_WAIT = 10.0  # seconds; a kernel may be spinning until the host tells it to stop
_SPIN = 0.0003  # seconds; most commands end sooner than the shortest sleep would
_CHUNK = 4 << 20
_NOTHING = np.empty(0, np.uint8)
_UNREADABLE = int(cl.mem_flags.HOST_NO_ACCESS | cl.mem_flags.HOST_WRITE_ONLY)
_BUFFERS = native.Buffer, native.PooledBuffer


def wait(queue: QueueHandle, event: native.Event, seconds: float) -> int:
    """Return an event's status once it is over, or the time is up."""
    queue.flush_for(event, True)
    start = time.monotonic()
    while (status := driver.status(event)) > 0 and (spent := time.monotonic() - start) < seconds:
        if spent > _SPIN:
            time.sleep(min(spent / 16, 0.005))
    return status


def queue_for(context_total: ContextTotal, member: object) -> native.CommandQueue | None:
    """Return the probes' queue in a context. `member` is a native object that belongs to it."""
    wrapper = None if context_total.origin is None else context_total.origin()
    context = None if wrapper is None else wrapper._mb_native
    if context is None and isinstance(member, native.CommandQueue):
        context = driver.queue_info(member, cl.command_queue_info.CONTEXT)
    elif context is None and isinstance(member, native.MemoryObjectHolder):
        context = driver.memory_info(member, cl.mem_info.CONTEXT)
    if context is None:
        return None
    kept = vars(context)  # so that the queue does not outlive the program's reference
    if "_mb_probes" not in kept:
        device = typed(driver.context_info(context, cl.context_info.DEVICES), list)[0]
        can_fill = driver.version_of(device) >= (1, 2)
        kept["_mb_probes"] = native.CommandQueue(context, device) if can_fill else None
    return typed(kept["_mb_probes"], native.CommandQueue)


class Reader:
    """Reads and fills the memory behind a wrapper. Spans count from the start of its allocation."""

    chunk = _CHUNK

    def __init__(self, queue: native.CommandQueue, memory: Any, span: range, flags: int) -> None:
        self.queue, self.memory = queue, memory  # for a sub-buffer, those of its parent
        self.span, self.flags = span, flags

    def begin_read(self, start: int, out: Bytes) -> object:
        """Begin a read into `out`. Hold the result until the queue has finished."""
        raise NotImplementedError

    def begin_fill(self, span: range, pattern: bytes) -> None:
        """Begin to fill a span, whose start and length are multiples of the pattern's."""
        raise NotImplementedError

    def fill_words(self, span: range, word: bytes) -> None:
        """Begin to fill a span with a four-byte word, aligned to the start of the allocation."""
        whole = range(span.start + -span.start % 4, span.stop - span.stop % 4)
        if whole:
            self.begin_fill(whole, word)
        ends = (range(span.start, whole.start), range(whole.stop, span.stop)) if whole else (span,)
        for part in ends:
            for at in part:
                self.begin_fill(range(at, at + 1), word[at % 4 : at % 4 + 1])

    def finish(self) -> None:
        driver.finish(self.queue)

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


def read_all(parts: Sequence[tuple[Reader, range]]) -> list[Bytes]:
    """Read several spans for the price of one wait."""
    found = [np.empty(len(span), np.uint8) for _, span in parts]
    pairs = zip(parts, found, strict=True)
    running: list[object] = []
    try:
        running.extend(reader.begin_read(span.start, out) for (reader, span), out in pairs)
    finally:
        if parts:
            parts[0][0].finish()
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

    def begin_fill(self, span: range, pattern: bytes) -> None:
        driver.fill_buffer(self.queue, self.memory, pattern, span.start, len(span))


class _SVMReader(Reader):
    def _tag(self, start: int, size: int) -> Any:
        return native.SVM(bytes_at(driver.svm_address(self.memory) + start, size))

    def begin_read(self, start: int, out: Bytes) -> object:
        source = self._tag(start, len(out))
        return driver.copy_svm(self.queue, False, native.SVM(out), source)

    def begin_fill(self, span: range, pattern: bytes) -> None:
        driver.fill_svm(self.queue, self._tag(span.start, len(span)), pattern)


class _ImageReader(Reader):
    """Reads and writes an image whole, whichever span is asked for."""

    layout: PixelLayout

    def begin_read(self, start: int, out: Bytes) -> object:
        pixels = np.empty(len(self.span), np.uint8)
        driver.read_image(self.queue, self.memory, (0, 0, 0), self.layout.region, pixels)
        out[:] = pixels[start : start + len(out)]
        return None

    def fill_words(self, span: range, word: bytes) -> None:
        pixels = word * (len(self.span) // 4 + 1)
        driver.write_image(self.queue, self.memory, (0, 0, 0), self.layout.region, pixels)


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
