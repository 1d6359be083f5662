"""Prove, for a sample of a line's uploads, that the device had their bytes already.

The bytes have to equal those of the line's last upload, and the memory that got those has to hold
them still. So a line that resets memory which a kernel changes is left alone. One sample that
fails ends the sampling of its line.
"""

from __future__ import annotations

import random
import zlib
from time import perf_counter_ns as now
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import native, typed
from ..boundary.objects import hosts
from ..boundary.objects.queues import WeakQueue
from ..registry import backlog
from ..registry.allocations import Allocation
from ..registry.frames import ignoring
from ..registry.records import Record

LEAST_SIZE = 4096  # bytes; the time of a smaller upload is its fixed cost
_ENOUGH = 3  # samples, for a proof
_MOST_UNDECIDED = 2
_CHUNK = 4 << 20
_LONGEST_WAIT = 1.0  # seconds
_MOST_READS = 3  # of one sample, before its next upload

_random = random.Random(0)


class _Target(NamedTuple):
    """The memory that an upload went to. It keeps none alive."""

    record: Record
    allocation: Allocation
    span: range


class UploadLine:
    """The uploads of one size from one line and its callers."""

    def __init__(self) -> None:
        self.count = self._proved = self._undecided = 0
        self._is_refuted = False
        self._next_sample = 2
        self._digest: int | None = None
        self._target: _Target | None = None  # of the upload that is being sampled
        self._intact_at = 0  # the tick of the last command after which that was found unchanged
        self._reads = 0
        # An intact target that the next upload did not go to. If the program keeps it, both are
        # needed, as when one line fills many buffers alike.
        self._replaced: Record | None = None

    @property
    def is_proved(self) -> bool:
        return self._proved >= _ENOUGH and not self._is_refuted

    @property
    def wants_early_look(self) -> bool:
        """Tell whether the memory that is being sampled may be gone by the next upload."""
        return self._target is not None and self._undecided > 0 and self._reads < _MOST_READS

    def note(self, host: object, record: Record, span: range) -> int:
        """Take in an upload. Return the nanoseconds that it has waited for earlier commands."""
        self.count += 1
        if (replaced := self._replaced) is not None:
            self._replaced = None
            self._conclude(replaced() is None or not replaced.owners)
        target, waited = self._target, 0
        if self._is_refuted or (target is None and self.count < self._next_sample):
            return 0
        data = hosts.bytes_of(host)
        digest = None if data is None else zlib.crc32(data[: len(span)].data)
        self._is_refuted = digest is None or self._digest not in (None, digest)
        self._digest = digest
        if target is not None and not self._is_refuted:
            waited = self._wait_for(target)
            self.read_back()
            last = target.allocation.last
            is_intact = last is None or last[1] == self._intact_at
            if is_intact and (target.allocation, target.span) != (record.allocation, span):
                self._replaced = target.record
            else:
                self._conclude(is_intact)
        self._target, self._intact_at, self._reads = None, 0, 0
        if self.count >= self._next_sample and record.allocation and not self._is_refuted:
            self._target = _Target(record, record.allocation, span)
        return waited

    def _conclude(self, is_proved: bool) -> None:
        self._proved += is_proved
        self._undecided += not is_proved
        self._is_refuted |= self._undecided > _MOST_UNDECIDED
        if self._proved >= _ENOUGH:  # at random, since a program may change its data in a rhythm
            self._next_sample = self.count + _random.randint(self.count, 2 * self.count)

    def _wait_for(self, target: _Target) -> int:
        start, last = now(), target.allocation.last
        if target.record() is not None and last is not None:
            self._is_refuted = not backlog.drain(last[1], _LONGEST_WAIT)
        return now() - start

    def read_back(self) -> None:
        """Look at the memory that is being sampled, on which no command may be unfinished."""
        if (target := self._target) is None or self._is_refuted:
            return
        memory, last = getattr(target.record(), "_mb_native", None), target.allocation.last
        if memory is None or last is None or last[1] == self._intact_at:
            return
        self._reads += 1
        digest, queue = None, typed(last[0].handle, WeakQueue).native_queue()
        with ignoring(cl.Error, TypeError):  # it is an image or SVM, or the host may not read it
            digest = None if queue is None else _digest_of(memory, target, queue)
        self._intact_at, self._is_refuted = last[1], digest != self._digest


def _digest_of(memory: native.Buffer, target: _Target, like: native.CommandQueue) -> int:
    """Read on a queue of its own, where nothing of the program's can hold it up."""
    queue, span, digest = driver.new_queue_like(like), target.span, 0
    scratch = np.empty(min(len(span), _CHUNK), np.uint8)
    for start in span[::_CHUNK]:
        piece = scratch[: span.stop - start]
        driver.read_buffer(queue, memory, piece, start - target.record.offset)
        digest = zlib.crc32(piece.data, digest)
    return digest
