"""What a worker can be asked to do: build the source of a capture, and run it on one device."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from attrs import evolve

from ..boundary import driver
from ..workers.messages import STDOUT, Lost
from . import local_redzones, oclgrind
from .capture import Argument, Bytes, Capture, Source, header_file
from .runners import DeviceName
from .skips import NotReplayedError, Skip
from .variant import Blocks, Edge, Outcome, Variant
from .worker_memory import DIGEST, WorkingCopy

_FLAGS = cl.mem_flags
_LOCAL_SIZE = cl.kernel_work_group_info.LOCAL_MEM_SIZE
_MOST_PROGRAMS = 48
_LOCAL_ALIGNMENT, _LOCAL_WATCHED = 128, 512  # bytes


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

    def __init__(self, folder: Path) -> None:
        os.environ["OCLGRIND_LOG"] = str(folder / oclgrind.LOG)
        self._folder = folder
        self._build = lru_cache(_MOST_PROGRAMS)(self._build_afresh)
        self._helper = cache(lambda source: self._build(source).all_kernels()[0])
        self._values: list[Any] = []  # a kernel does not keep its arguments alive
        self._enqueue: Callable[[], cl.Event] | None = None

    def open(self, wanted: DeviceName | str) -> DeviceName:
        device = _find(wanted)
        self._context = cl.Context([device])  # Intel's driver does not give back a dropped one
        self._queue = cl.CommandQueue(self._context)
        return _name(device)

    def _build_afresh(self, source: Source) -> Any:
        """Return a program. pyopencl's stubs lack most of its methods."""
        options = [source.options] if source.options else []
        if source.headers:
            # A driver's cache knows the folder's name, and may not look at the files.
            name = hashlib.sha256(repr(source.headers).encode()).hexdigest()[:32]
            (self._folder / name).mkdir(exist_ok=True)
            for index, header in enumerate(source.headers):
                (self._folder / name / header_file(index)).write_bytes(header.text.encode())
            os.chdir(self._folder)
            options += ["-I", name]
        return cl.Program(self._context, source.text).build(options)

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

    def build_log(self, source: Source) -> str:
        info = cl.program_build_info.LOG
        return str(self._build(source).get_build_info(self._queue.device, info))

    def prepare(self, variant: Variant) -> None:
        capture, redzones = variant.capture, variant.redzones
        program = self._build(capture.source)
        is_modern = re.search("-cl-std=CL[^1]", capture.source.options, re.IGNORECASE)
        if is_modern and _size_of_variables(program, self._queue.device):
            raise NotReplayedError(Skip.VARIABLES)
        if self._copied != (wanted := (capture.segments, variant.regions)):
            self.release()
            self._copies = [
                WorkingCopy(self._queue, self._helper(DIGEST), capture, at, variant.regions.get(at))
                for at in range(len(capture.segments))
            ]
            self._copied = wanted
        for at, copy in enumerate(self._copies):
            before, behind = (redzones.get(Edge(False, at, end), 0) for end in (False, True))
            copy.restore(variant.edits.get(at), (before, behind), variant.gap)
        kernel, self._locals = kernel_of(program, capture.kernel), []
        declared: Any = kernel.get_work_group_info(_LOCAL_SIZE, self._queue.device)
        if declared:
            self._wipe_local_memory(declared)
        self._take_values(capture, lambda each: self._copies[each.segment].part(each))
        if variant.local_fill is not None:
            kernel = self._with_local_redzones(variant, declared)
        self._set(kernel, capture)

    def _wipe_local_memory(self, size: int) -> None:
        device, flags = self._queue.device, _FLAGS.READ_WRITE | _FLAGS.COPY_HOST_PTR
        size = min(size + 8 * _LOCAL_ALIGNMENT, device.local_mem_size - _LOCAL_ALIGNMENT)
        is_cpu = device.type & cl.device_type.CPU
        group = 1 if is_cpu else min(32, device.max_work_group_size)
        wait = local_redzones.LONGEST_WAIT if is_cpu else 0
        grid = group * device.max_compute_units * (1 if is_cpu else 32)
        begun = cl.Buffer(self._context, flags, hostbuf=np.zeros(1, np.uint32))
        values = cl.LocalMemory(size), np.uint32(size // 4), begun, np.int32(wait)
        self._helper(local_redzones.WIPE)(self._queue, (grid,), (group,), *values)

    def _with_local_redzones(self, variant: Variant, own: int) -> cl.Kernel:
        """Return the appended kernel, and change the values to be its arguments.

        `own` is the size of the arrays that the real kernel declares.
        """
        capture, device = variant.capture, self._queue.device
        source = evolve(capture.source, options=f"{capture.source.options} -cl-kernel-arg-info")
        described = kernel_of(self._build(source), capture.kernel)
        text = source.text + local_redzones.appendix(described)
        kernel = cl.Kernel(self._build(evolve(capture.source, text=text)), local_redzones.NAME)
        sizes = {index: argument.size for index, argument in capture.of_kind("local")}
        # What becomes of a called kernel's local arrays is up to the driver. PoCL makes one copy
        # for all work-groups, which it does not count as local memory.
        counted: Any = kernel.get_work_group_info(_LOCAL_SIZE, device)
        lock = local_redzones.UNLOCKED if counted < own else local_redzones.NO_LOCK
        spare = (device.local_mem_size - own - sum(sizes.values())) // len(sizes)
        spare -= 4 * _LOCAL_ALIGNMENT  # for the driver's own padding
        if spare < 2 * _LOCAL_ALIGNMENT:
            raise NotReplayedError(Skip.LOCAL)
        rows = []
        for index, size in sizes.items():
            before = _LOCAL_ALIGNMENT * (1 + (spare >= 4 * _LOCAL_ALIGNMENT))
            # Only the start of the second redzone is filled. The rest keeps a stray write harmless.
            total = before + size + min(spare - before, max(32 * size, 8192))
            end = min(before + size + _LOCAL_WATCHED, total)
            first, last = (variant.redzones.get(Edge(True, index, e), 0) for e in (False, True))
            rows.append([before, before + size, end, first, variant.local_fill, last, 0, 0, lock])
            self._values[index] = cl.LocalMemory(total)
        flags, table = _FLAGS.READ_WRITE | _FLAGS.COPY_HOST_PTR, np.array(rows, np.uint32)
        self._values.append(cl.Buffer(self._context, flags, hostbuf=table))
        self._locals = list(sizes)
        return kernel

    def launch(self) -> Outcome | Lost:
        assert self._enqueue is not None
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


def kernel_of(program: Any, name: str) -> cl.Kernel:
    """PoCL puts a prefix before the name of a kernel that a built-in function has too."""
    plain, names = name.removeprefix("_cl_"), program.kernel_names.split(";")
    return cl.Kernel(program, next((n for n in (name, plain, f"_cl_{plain}") if n in names), name))


def _size_of_variables(program: Any, device: cl.Device) -> int:
    """OpenCL 2.0 lets a program keep variables in global memory, which no capture has."""
    try:
        info = cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE
        return int(program.get_build_info(device, info))
    except (AttributeError, cl.Error):
        return 0
