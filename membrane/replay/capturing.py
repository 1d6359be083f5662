"""Make the capture of a launch that the program is about to run."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from attrs import evolve

from ..boundary import driver
from ..boundary.driver import native, typed
from ..boundary.objects.arguments import KernelBase, Packed
from ..boundary.objects.buffers import Buffer
from ..boundary.objects.contexts import Sampler
from ..boundary.objects.images import Image
from ..boundary.objects.svm import SVMPointer
from ..boundary.parameters import Parameter, Parameters
from ..boundary.wrapper import Wrapper
from ..findings.finding import SiteReader
from ..registry import records
from ..registry.frames import ignoring
from ..registry.listeners import Command
from ..registry.records import Record
from ..sanitizer import contents
from ..sanitizer.probes import Reader
from ..sanitizer.rule import at
from ..sanitizer.shadow import Accesses, ObservedAccess, Shadow, asked_size
from .capture import LARGEST, Argument, Bytes, Capture, ImageLayout, Segment
from .messages import DeviceName, NotReplayedError, Skip
from .sources import source_of

_IMMUTABLE = frozenset({*np.sctypeDict.values(), bytes, type(None), Packed, native.LocalMemory})
_IMMUTABLE -= {np.void, np.object_}
_SAMPLER = cl.sampler_info
_NEAR = 34  # bits. Two addresses that differ only in these lie in one part of a process


Reaches = dict[ObservedAccess, range]  # what a kernel may reach through each argument


class _Pointer(NamedTuple):
    offset: int  # in its SVM allocation


class _SamplerModes(NamedTuple):
    modes: tuple[int, int, int]


def plain_values(arguments: Mapping[int, object]) -> dict[int, object]:
    """Return what a later launch needs to know of some arguments. It keeps no object alive."""
    return {i: each if type(each) in _IMMUTABLE else _plain(each) for i, each in arguments.items()}


def _plain(value: Any) -> object:
    """Return an ellipsis for memory that the launch itself describes, and for what is unknown."""
    if type(value) is Buffer:  # the usual case
        return ...
    if isinstance(value, SVMPointer):
        return _Pointer(value._mb_offset())
    if isinstance(value, Wrapper):
        if isinstance(value, Sampler) and (sampler := value._mb_native) is not None:
            asked = _SAMPLER.NORMALIZED_COORDS, _SAMPLER.ADDRESSING_MODE, _SAMPLER.FILTER_MODE
            modes: Any = (driver.sampler_info(typed(sampler, native.Sampler), x) for x in asked)
            return _SamplerModes(tuple(map(int, modes)))  # type: ignore[arg-type]
        return ...
    with ignoring(TypeError, ValueError, BufferError):
        return value.tobytes("A") if isinstance(value, np.ndarray) else bytes(memoryview(value))
    return ...


class Origin(NamedTuple):
    """Where a segment is in the program."""

    shadow: Shadow
    span: range


def capture_of(
    command: Command, parameters: Parameters, values: Mapping[int, object], accesses: Accesses
) -> tuple[Capture, list[Origin]]:
    """Raise NotReplayedError if there can be none."""
    kernel = typed(command.operands[0], KernelBase)
    inputs = kernel._mb_state.build_inputs
    source = inputs and source_of(inputs)
    count = driver.kernel_info(typed(kernel._mb_native, native.Kernel), cl.kernel_info.NUM_ARGS)
    if not source or len(parameters) != count:
        raise NotReplayedError(Skip.NO_SOURCE)
    if not command.global_size or not all(each.reader and each.record for each in accesses):
        raise NotReplayedError(Skip.NO_ARGUMENT)
    # Some libraries, such as xobjects, use a sub-buffer as a pointer into its parent.
    reaches = {each: _bounds(each, source.builder == "library") for each in accesses}
    groups = list(_overlapping(reaches))
    if sum(len(span) for span, _ in groups) > LARGEST:
        raise NotReplayedError(Skip.TOO_LARGE)
    in_memory = {
        access.index: _memory_argument(access, number, span, values)
        for number, (span, group) in enumerate(groups)
        for access in group
    }
    arguments = tuple(
        in_memory.get(index) or _other_argument(parameter, values.get(index, ...))
        for index, parameter in enumerate(parameters)
    )
    segments = tuple(_segment(span, group) for span, group in groups)
    data = [segment.data for segment in segments if not segment.image]
    data += [np.frombuffer(each.value, np.uint8) for each in arguments]
    capture = Capture(
        command.name,
        source,
        _device_of(command),
        command.global_size,
        command.local_size,
        command.global_offset,
        arguments,
        segments,
        SiteReader()[command.site],
        _may_hold_pointers(data),
    )
    return capture, [Origin(next(iter(group)).shadow, span) for span, group in groups]


def _bounds(access: ObservedAccess, with_parent: bool = False) -> range:
    """Return what a kernel may reach through an argument: of SVM, that is its whole allocation."""
    record, whole = typed(access.record, Record), typed(access.reader, Reader).span
    if isinstance(access.operand, Image):
        return range(record.offset, record.offset + access.operand._mb_size())
    size = access.allocation.size if access.may_know_block else asked_size(access.allocation)
    own = whole if with_parent else range(record.offset, record.offset + record.size)
    return range(own.start, min(own.stop, size))


def _overlapping(reaches: Reaches) -> Iterator[tuple[range, Reaches]]:
    """Yield the span of each segment, and its arguments in their order there."""
    by_shadow: dict[Shadow, list[ObservedAccess]] = {}
    for access in reaches:
        by_shadow.setdefault(access.shadow, []).append(access)
    for accesses in by_shadow.values():
        first, *others = sorted(accesses, key=lambda each: reaches[each].start)
        span, group = reaches[first], {first: reaches[first]}
        for access in others:
            if (more := reaches[access]).start >= span.stop:
                yield span, group
                span, group = more, {}
            span, group[access] = range(span.start, max(span.stop, more.stop)), more
        yield span, group


def _segment(span: range, group: Reaches) -> Segment:
    access, data, done = next(iter(group)), np.empty(len(span), np.uint8), span.start
    for each, reach in group.items():
        is_image = isinstance(each.operand, Image) or isinstance(access.operand, Image)
        if is_image and each.record is not access.record:
            raise NotReplayedError(Skip.NO_ARGUMENT)  # an image on a buffer, and that buffer
        if part := range(done, reach.stop):  # buffers on one host array each have their own reader
            reader, done = typed(each.reader, Reader), part.stop
            data[part.start - span.start : done - span.start] = reader.read(part)
    poisoned = access.shadow.poisoned
    unwritten = poisoned.unwritten(span, data) if poisoned else None
    writer = at(poisoned.writer) if poisoned and poisoned.writer else None
    if isinstance(access.operand, Image):
        return _image_segment(access.operand, Segment(data, unwritten, writer))
    room = (
        reader.span.stop
        - span.stop
        + access.allocation.redzone * reader.reaches_redzone(access.allocation)
    )
    return Segment(data, unwritten, writer, None, isinstance(access.operand, SVMPointer), room)


def _image_segment(wrapper: Image, segment: Segment) -> Segment:
    """Leave out the gaps between rows, which an image on a buffer may have."""
    image, (pixel, (pitch, _), region) = (
        typed(wrapper._mb_native, native.Image),
        wrapper._mb_layout(),
    )
    form = wrapper._mb_format()
    kind = typed(driver.memory_info(image, cl.mem_info.TYPE), int)
    if len(segment.data) != pitch * region[1] * region[2]:
        raise NotReplayedError(Skip.NO_ARGUMENT)

    def packed(data: Any) -> Any:
        return None if data is None else data.reshape(-1, pitch)[:, : pixel * region[0]].ravel()

    layout = ImageLayout(int(kind), int(form.channel_order), int(form.channel_data_type), region)
    return evolve(
        segment, data=packed(segment.data), unwritten=packed(segment.unwritten), image=layout
    )


def _memory_argument(
    access: ObservedAccess, segment: int, span: range, values: Mapping[int, object]
) -> Argument:
    bounds, parameter = _bounds(access), typed(access.parameter, Parameter)
    if isinstance(access.operand, SVMPointer):
        if not isinstance(pointer := values.get(typed(access.index, int)), _Pointer):
            raise NotReplayedError(Skip.NO_ARGUMENT)
        bounds = bounds[pointer.offset :]
    element = contents.element_type(access)
    number = None if element is None else contents.number_of(element)
    return Argument(
        parameter.name,
        "memory",
        size=len(bounds),
        segment=segment,
        offset=bounds.start - span.start,
        number="" if number is None else number.name,
        has_three=parameter.has_three,
        is_const=parameter.is_const,
        is_write_only=bool(access.flags & cl.mem_flags.WRITE_ONLY),
        is_mistyped=access.is_mistyped,
        noun=access.noun,
        made=SiteReader()[typed(access.record, Record).site],
    )


def _other_argument(parameter: Parameter, value: Any) -> Argument:
    name, number = parameter.name, "" if parameter.number is None else parameter.number.name
    if isinstance(value, _SamplerModes):
        return Argument(name, "sampler", sampler=value.modes)
    if isinstance(value, native.LocalMemory):
        noun = f"local memory of {value.size:,} bytes"
        return Argument(name, "local", size=value.size, number=number, noun=noun)
    if type(value) is Packed:
        with ignoring(struct.error, OverflowError, TypeError):
            value = struct.pack(*value)
    if isinstance(value, np.generic):
        value = value.tobytes()
    if value is None or (parameter.is_pointer and isinstance(value, bytes) and not any(value)):
        return Argument(name, "null")
    if not isinstance(value, bytes) or parameter.is_pointer or parameter.type.startswith("image"):
        raise NotReplayedError(Skip.NO_ARGUMENT)
    return Argument(name, "value", value, number=number)


def _device_of(command: Command) -> DeviceName:
    queue = driver.queue_at(typed(command.timeline.handle.record, Record).address)
    device = typed(driver.queue_info(queue, cl.command_queue_info.DEVICE), native.Device)
    platform = typed(driver.device_info(device, cl.device_info.PLATFORM), native.Platform)
    addresses = [*map(driver.device_address, driver.devices_of(platform))]
    address = driver.device_address(device)  # that of a sub-device is not among them
    return DeviceName(
        str(driver.platform_info(platform, cl.platform_info.NAME)),
        str(driver.device_info(device, cl.device_info.NAME)),
        addresses.index(address) if address in addresses else 0,
    )


def _may_hold_pointers(data: Sequence[Bytes]) -> bool:
    """Tell whether some data looks like an address. Raise if one leads into SVM."""
    kinds = records.SVM, records.POOLED_SVM
    svm = sorted((each.address, each.size) for kind in kinds for each in kind.members.copy())
    starts, sizes = np.array([*svm, (0, 0)], np.uint64)[:-1].T
    # A driver for the CPU also lets a kernel follow a pointer to any other memory.
    samples = (
        id(data),
        id(None),
        np.empty(1 << 20, np.uint8).ctypes.data,
        np.empty(2000).ctypes.data,
    )
    near = [(each >> _NEAR) + step for each in samples for step in (-1, 0, 1)]
    found = False
    for each in data:
        words = each[: len(each) - len(each) % 8].view(np.uint64)
        found = found or bool(np.isin(words[words >> 32 != 0] >> _NEAR, near).any())
        if svm:
            words = words[words >= starts[0]]
            nearest = np.searchsorted(starts, words, "right") - 1
            if (words - starts[nearest] < sizes[nearest]).any():
                raise NotReplayedError(Skip.POINTERS)
    return found
