"""What a worker can be asked to do: build the source of a capture, and run it on one device."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from attrs import evolve

from ..boundary import driver
from ..workers.messages import STDOUT, Lost
from . import local_redzones, oclgrind, stale_memory
from .capture import Argument, Bytes, Capture, Source
from .compiler import Compiler
from .runners import DeviceName, OpenedDevice
from .skips import NotReplayedError, Skip
from .variant import Blocks, Edge, Outcome, Variant
from .worker_memory import DIGEST, WorkingCopy

_LOCAL_SIZE = cl.kernel_work_group_info.LOCAL_MEM_SIZE


def _find(wanted: DeviceName | str) -> cl.Device:
    devices = [each for platform in cl.get_platforms() for each in _devices_of(platform)]
    try:
        if isinstance(wanted, str):
            return cl.choose_devices(interactive=False, answers=[*wanted.split(":")])[0]
        alike = [each for each in devices if evolve(_name(each), index=wanted.index) == wanted]
        return sorted(alike, key=lambda each: _name(each) != wanted)[0]
    except (IndexError, RuntimeError, cl.Error):
        platforms = cl.get_platforms()
        known = (f"{platforms.index(d.platform)}:{_name(d).index} is {d.name}" for d in devices)
        detail = f"there is no such device ({', '.join(known)})"
        raise NotReplayedError(Skip.NO_WORKER, detail) from None


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error:
        return []


def _name(device: cl.Device) -> DeviceName:
    platform = device.platform
    return DeviceName(platform.name, device.name, platform.get_devices().index(device))


class BaseRunner:
    """A run has two steps, so that a crash in the second is known to be the kernel's."""

    _context: cl.Context
    _queue: cl.CommandQueue
    _compiler: Compiler

    def __init__(self, folder: Path) -> None:
        os.environ["OCLGRIND_LOG"] = str(folder / oclgrind.LOG)
        self._folder = folder
        self._values: list[Any] = []  # a kernel does not keep its arguments alive
        self._enqueue: Callable[[], cl.Event] | None = None

    def open(self, wanted: DeviceName | str) -> OpenedDevice:
        device = _find(wanted)
        self._context = cl.Context([device])  # Intel's driver does not give back a dropped one
        self._queue = cl.CommandQueue(self._context)
        self._compiler = Compiler(self._queue, self._folder)
        return OpenedDevice(_name(device), bool(device.type & cl.device_type.CPU))

    def _take_values(self, capture: Capture, memory: Callable[[Argument], Any]) -> None:
        self._values = []
        for argument in capture.arguments:
            if argument.kind == "memory":
                self._values.append(memory(argument))
            elif argument.kind == "local":
                self._values.append(cl.LocalMemory(argument.size))
            elif argument.kind == "sampler":
                is_normalized, *modes = argument.sampler
                self._values.append(cl.Sampler(self._context, bool(is_normalized), *modes))
            else:
                self._values.append(argument.value if argument.kind == "value" else None)

    def _set(self, kernel: cl.Kernel, capture: Capture) -> None:
        for index, value in enumerate(self._values):
            if value is None:  # pyopencl 2025.1's set_arg refuses it
                driver.set_null(kernel, index)
            else:
                kernel.set_arg(index, value)
        sizes = capture.global_size, capture.local_size, capture.global_offset
        self._enqueue = lambda: cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes)
        self._queue.finish()

    def release(self) -> None:
        self._values, self._enqueue = [], None


class Runner(BaseRunner):
    """It keeps one working copy of a capture, from the first run until `release`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._copies: list[WorkingCopy] = []
        self._copied: object = None  # what they are of
        self._locals: list[int] = []  # the arguments that have a row in the table
        self._fill_stale: Callable[[], None] | None = None

    def errors(self, source: Source) -> str:
        return self._compiler.errors(source)

    def macros(self, names: Sequence[str], options: str) -> dict[str, str]:
        return self._compiler.macros(names, options)

    def is_here_first(self, is_quoted: bool, is_in_header: bool) -> bool:
        return self._compiler.is_here_first(is_quoted, is_in_header)

    def may_have_variables(self, source: Source) -> bool:
        return self._compiler.may_have_variables(source)

    def prepare(self, variant: Variant) -> None:
        capture, redzones = variant.capture, variant.redzones
        kernel, self._locals = self._compiler.kernel(capture.source, capture.kernel), []
        if self._copied != (wanted := (capture.segments, variant.regions)):
            self.release()
            digest = self._compiler.helper(DIGEST)
            self._copies = [
                WorkingCopy(self._queue, digest, capture, at, variant.regions.get(at))
                for at in range(len(capture.segments))
            ]
            self._copied = wanted
        for at, copy in enumerate(self._copies):
            before, behind = (redzones.get(Edge(False, at, end), 0) for end in (False, True))
            copy.restore(variant.edits.get(at), (before, behind), variant.gap)
        self._take_values(capture, lambda each: self._copies[each.segment].part(each))
        declared: Any = kernel.get_work_group_info(_LOCAL_SIZE, self._queue.device)
        padded = local_redzones.padded_sizes(capture, self._queue.device, declared)
        for index, size in padded.items():
            self._values[index] = cl.LocalMemory(size)
        if variant.local_fill is not None:
            kernel = local_redzones.kernel_for(self._compiler, capture)
            # What becomes of a called kernel's local arrays is up to the driver. PoCL makes one
            # copy for all work-groups, which it does not count as local memory.
            counted: Any = kernel.get_work_group_info(_LOCAL_SIZE, self._queue.device)
            fills = redzones, variant.local_fill
            table = np.array(
                local_redzones.table(capture, padded, *fills, counted < declared), "u4"
            )
            self._values.append(cl.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=table))
            self._locals = list(padded)
        self._fill_stale = None
        if stale_memory.may_be_read_by(capture):
            size = declared + sum(padded.values())
            self._fill_stale = stale_memory.filler(self._queue, self._compiler, size, variant.stale)
        self._set(kernel, capture)

    def launch(self) -> Outcome | Lost:
        assert self._enqueue is not None
        if self._fill_stale is not None:  # only now, since Intel's runtime uses this thread's stack
            self._fill_stale()
        os.ftruncate(1, os.lseek(1, 0, os.SEEK_SET))
        start = time.monotonic()
        event = self._enqueue()
        try:
            event.wait()
            self._queue.finish()  # for printf
            seconds, found = time.monotonic() - start, [each.examine() for each in self._copies]
        except cl.MemoryError:
            raise
        except cl.Error as error:  # so a GPU reports a fault, after which its context is useless
            return Lost(str(error))
        reaches = {(False, at): ends for at, (_, ends) in enumerate(found)}
        if self._locals:
            table = np.empty((len(self._locals), local_redzones.ROW), np.uint32)
            cl.enqueue_copy(self._queue, table, self._values[-1])
            rows = zip(self._locals, table.tolist(), strict=True)
            reaches |= {(True, at): (row[6], row[7]) for at, row in rows}
        strays = {
            Edge(*key, bool(is_end)): reach
            for key, ends in reaches.items()
            for is_end, reach in enumerate(ends)
            if reach
        }
        with open(self._folder / STDOUT, "rb") as file:
            printed = file.read(4096)
        changed = {at for at, each in enumerate(self._copies) if each.is_changed}
        has_redzones = all(each.has_redzones for each in self._copies)
        return Outcome([each for each, _ in found], changed, strays, seconds, printed, has_redzones)

    def read(self, blocks: Blocks) -> dict[int, Bytes]:
        """Return what the latest run has left in some blocks."""
        return {at: self._copies[at].read_blocks(each) for at, each in blocks.items()}

    def release(self) -> None:
        super().release()
        self._copies, self._copied = [], None
