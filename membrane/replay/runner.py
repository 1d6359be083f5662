"""What a worker can be asked to do: build the source of a capture, and run it on one device."""

from __future__ import annotations

import hashlib
import os
import re
import time
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyopencl as cl
from attrs import evolve

from ..boundary import driver
from . import local_redzones
from .capture import Capture, Edge, Outcome, Sizes, Source, Variant, header_file
from .messages import DeviceName, NotReplayedError, Skip, WorkerLostError
from .worker_memory import DeviceSegment

_FLAGS = cl.mem_flags
_GROUP = cl.kernel_work_group_info
_MOST_PROGRAMS = 32
_LOCAL_ALIGNMENT, _LOCAL_WATCHED = 128, 512  # bytes
_SIMULATED_GROUP = 64  # work-items, if the program leaves that to the driver
_ADDRESS_OF = Source(
    "kernel void address_of(global char *p, global ulong *out) { *out = (ulong)p; }", "", "user"
)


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


class Runner:
    """A run has two steps, so that a crash in the second is known to be the kernel's."""

    _context: cl.Context
    _queue: cl.CommandQueue

    def __init__(self, folder: Path, printed: BinaryIO) -> None:
        self._folder, self._printed = folder, printed
        self._build = lru_cache(_MOST_PROGRAMS)(self._build_afresh)
        self._launch: tuple[cl.Kernel, Sizes, Sizes | None, Sizes | None] | None = None
        self._segments: list[DeviceSegment] = []
        self._values: list[Any] = []  # a kernel does not keep its arguments alive
        self._locals: list[int] = []  # the arguments that have a row in the table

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

    def build_log(self, source: Source) -> str:
        info = cl.program_build_info.LOG
        return str(self._build(source).get_build_info(self._queue.device, info))

    def prepare(self, variant: Variant) -> None:
        capture, redzones = variant.capture, variant.redzones
        program = self._build(capture.source)
        is_modern = re.search("-cl-std=CL[^1]", capture.source.options, re.IGNORECASE)
        if is_modern and _size_of_variables(program, self._queue.device):
            raise NotReplayedError(Skip.VARIABLES)
        self._segments = []
        for at, segment in enumerate(capture.segments):
            before, behind = (redzones.get(Edge(False, at, end), 0) for end in (False, True))
            self._segments.append(
                DeviceSegment(self._queue, segment, (before, behind), _FLAGS.READ_WRITE)
            )
        kernel = _kernel(program, capture.kernel)
        self._values, self._locals = self._values_of(capture), []
        local_size = capture.local_size or self._required_size(kernel)
        if variant.local_fill is not None:
            kernel = self._with_local_redzones(variant, kernel)
        self._set(kernel, capture, local_size)

    def _values_of(self, capture: Capture) -> list[Any]:
        values: list[Any] = []
        for argument in capture.arguments:
            if argument.kind == "memory":
                values.append(self._segments[argument.segment].part(argument))
            elif argument.kind == "local":
                values.append(cl.LocalMemory(argument.size))
            elif argument.kind == "sampler":
                is_normalized, *modes = argument.sampler
                values.append(cl.Sampler(self._context, bool(is_normalized), *modes))
            else:
                values.append(argument.value if argument.kind == "value" else None)
        return values

    def _required_size(self, kernel: cl.Kernel) -> Sizes | None:
        size: Any = kernel.get_work_group_info(_GROUP.COMPILE_WORK_GROUP_SIZE, self._queue.device)
        return tuple(size) if any(size) else None

    def _set(self, kernel: cl.Kernel, capture: Capture, local_size: Sizes | None) -> None:
        for index, value in enumerate(self._values):
            if value is None:  # pyopencl 2025.1's set_arg refuses it
                driver.set_null(kernel, index)
            else:
                kernel.set_arg(index, value)
        local_size = capture.local_size or (local_size and local_size[: len(capture.global_size)])
        self._launch = kernel, capture.global_size, local_size, capture.global_offset
        self._queue.finish()

    def _with_local_redzones(self, variant: Variant, plain: cl.Kernel) -> cl.Kernel:
        """Return the kernel that calls `plain`, and change the values to be its arguments."""
        capture, device = variant.capture, self._queue.device
        source = evolve(capture.source, options=f"{capture.source.options} -cl-kernel-arg-info")
        text = source.text + local_redzones.appendix(_kernel(self._build(source), capture.kernel))
        kernel = cl.Kernel(self._build(evolve(capture.source, text=text)), local_redzones.NAME)
        sizes = {index: argument.size for index, argument in capture.of_kind("local")}
        own: Any = plain.get_work_group_info(_GROUP.LOCAL_MEM_SIZE, device)
        # What becomes of a called kernel's local arrays is up to the driver. PoCL makes one copy
        # for all work-groups, which it does not count as local memory.
        counted: Any = kernel.get_work_group_info(_GROUP.LOCAL_MEM_SIZE, device)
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

    def launch(self) -> Outcome:
        assert self._launch is not None
        self._printed.seek(0)  # stdout shares the position
        self._printed.truncate()
        start = time.monotonic()
        event = cl.enqueue_nd_range_kernel(self._queue, *self._launch)
        try:
            event.wait()
            self._queue.finish()  # for printf
            seconds, found = (
                time.monotonic() - start,
                [segment.read() for segment in self._segments],
            )
        except cl.MemoryError:
            raise
        except cl.Error as error:  # so a GPU reports a fault, after which its context is useless
            raise WorkerLostError(Skip.NO_WORKER, str(error)) from None
        reaches = {(False, at): ends for at, (_, *ends) in enumerate(found)}
        if self._locals:
            table = np.empty((len(self._locals), local_redzones.ROW), np.uint32)
            cl.enqueue_copy(self._queue, table, self._values[-1])
            reaches |= {
                (True, at): row[6:8].tolist() for at, row in zip(self._locals, table, strict=True)
            }
        strays = {
            Edge(*key, bool(is_end)): reach
            for key, ends in reaches.items()
            for is_end, reach in enumerate(ends)
            if reach
        }
        self._launch, self._segments, self._values = None, [], []
        self._printed.seek(0)
        return Outcome([data for data, *_ in found], strays, seconds, self._printed.read(4096))

    def prepare_simulation(self, capture: Capture, is_whole: bool) -> dict[int, int]:
        """Prepare a run on Oclgrind, which needs no redzones. Return the address of each buffer.

        Unless the run `is_whole`, it has only the first work-group and the last.
        """
        kernel = _kernel(self._build(capture.source), capture.kernel)
        self._segments, addresses = [], {}
        for at, segment in enumerate(capture.segments):
            is_write_only = all(each.is_write_only for each in capture.in_segment(at))
            flags = _FLAGS.WRITE_ONLY if is_write_only else _FLAGS.READ_WRITE
            self._segments.append(DeviceSegment(self._queue, segment, None, flags))
            if segment.image is None:
                addresses[at] = self._address_of(self._segments[-1].whole)
        os.environ["OCLGRIND_QUICK"] = str(int(not is_whole))
        self._values, self._locals = self._values_of(capture), []
        self._set(kernel, capture, self._required_size(kernel) or _small_group(capture.global_size))
        return addresses

    def simulate(self) -> None:
        self.launch()

    def _address_of(self, buffer: cl.Buffer) -> int:
        address, out = np.empty(1, np.uint64), cl.Buffer(self._context, _FLAGS.READ_WRITE, 8)
        kernel = cl.Kernel(self._build(_ADDRESS_OF), "address_of")
        kernel.set_arg(0, buffer)
        kernel.set_arg(1, out)
        cl.enqueue_nd_range_kernel(self._queue, kernel, (1,), None)
        cl.enqueue_copy(self._queue, address, out)
        return int(address[0])


def _kernel(program: Any, name: str) -> cl.Kernel:
    """PoCL puts a prefix before the name of a kernel that a built-in function has too."""
    plain, names = name.removeprefix("_cl_"), program.kernel_names.split(";")
    return cl.Kernel(program, next((n for n in (name, plain, f"_cl_{plain}") if n in names), name))


def _small_group(global_size: Sizes) -> Sizes:
    """Oclgrind's own choice is one work-item, in which no barrier could be missing."""
    found, room = [], _SIMULATED_GROUP
    for length in global_size:
        found.append(max(size for size in range(1, room + 1) if length % size == 0))
        room //= found[-1]
    return tuple(found)


def _size_of_variables(program: Any, device: cl.Device) -> int:
    """OpenCL 2.0 lets a program keep variables in global memory, which no capture has."""
    try:
        info = cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE
        return int(program.get_build_info(device, info))
    except (AttributeError, cl.Error):
        return 0
