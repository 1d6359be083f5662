"""Make the capture of a launch that the program is about to run."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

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
from ..registry.frames import ignoring, is_own_failure
from ..registry.listeners import Command
from ..registry.records import Record
from ..sanitizer import contents
from ..sanitizer.poison import POISON
from ..sanitizer.probes import Reader
from ..sanitizer.rule import at
from ..sanitizer.shadow import Accesses, ObservedAccess, Shadow, asked_size
from ..workers.shared_file import CHUNK, SharedFile
from . import pointers
from .capture import Argument, Bytes, Capture, ImageLayout, Segment, Sizes
from .runners import DeviceName
from .skips import NotReplayedError, Skip
from .sources import source_of

_IMMUTABLE = frozenset({*np.sctypeDict.values(), bytes, type(None), Packed, native.LocalMemory})
_IMMUTABLE -= {np.void, np.object_}
_MOST_FIELDS = 256
_SAMPLER = cl.sampler_info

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


class GivenArguments(NamedTuple):
    parameters: Parameters
    values: dict[int, object]  # as from `plain_values`


def capture_of(
    command: Command, given: GivenArguments, accesses: Accesses, file: SharedFile, limit: float
) -> tuple[Capture, list[Origin]]:
    """Copy a launch's memory into `file`. Raise NotReplayedError if that cannot be done."""
    parameters, values = given
    kernel = typed(command.operands[0], KernelBase)
    inputs = kernel._mb_state.build_inputs
    device = _device_of(command)
    device_name = _name_of(device)
    source = inputs and source_of(inputs, device_name)
    count = driver.kernel_info(typed(kernel._mb_native, native.Kernel), cl.kernel_info.NUM_ARGS)
    if not source or len(parameters) != count:
        raise NotReplayedError(Skip.NO_SOURCE)
    if not command.global_size or not all(each.reader and each.record for each in accesses):
        raise NotReplayedError(Skip.NO_ARGUMENT)
    # Some libraries, such as xobjects, use a sub-buffer as a pointer into its parent.
    reaches = {each: _bounds(each, source.builder == "library") for each in accesses}
    groups = list(_overlapping(reaches))
    size = sum(len(span) for span, _ in groups)
    if size > limit:
        raise NotReplayedError(Skip.LIMIT)
    if size > CHUNK and not file.has_room(size, size if _uses_host_memory(device) else 0):
        raise NotReplayedError(Skip.NO_ROOM)
    in_memory = {
        access.index: _memory_argument(access, number, span, values)
        for number, (span, group) in enumerate(groups)
        for access in group
    }
    arguments = tuple(
        in_memory.get(index) or _other_argument(parameter, values.get(index, ...))
        for index, parameter in enumerate(parameters)
    )
    try:
        segments = tuple(_segment(span, group, file) for span, group in groups)
    except (cl.Error, OSError, MemoryError) as error:
        if not is_own_failure(error):
            raise
        is_of_driver = isinstance(error, cl.Error)
        raise NotReplayedError(Skip.NO_ARGUMENT if is_of_driver else Skip.NO_ROOM) from None
    capture = Capture(
        command.name,
        source,
        device_name,
        command.global_size,
        command.local_size or _required_size(kernel, device, len(command.global_size)),
        command.global_offset,
        arguments,
        segments,
        SiteReader()[command.site],
    )
    if pointers.lead_into_svm(capture):
        raise NotReplayedError(Skip.POINTERS)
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


def _segment(span: range, group: Reaches, file: SharedFile) -> Segment:
    access, poisoned = next(iter(group)), next(iter(group)).shadow.poisoned
    if any(isinstance(each.operand, Image) for each in group):
        if any(each.record is not access.record for each in group):
            raise NotReplayedError(Skip.NO_ARGUMENT)  # an image on a buffer, and that buffer
    reader, has_poison = typed(access.reader, Reader), False
    parts = poisoned.certain_spans(span) if poisoned else []
    unwritten = tuple((each.start - span.start, each.stop - span.start) for each in parts)
    writer = at(poisoned.writer) if poisoned and poisoned.writer else None
    pieces, image = _pieces(span, group), None
    if isinstance(access.operand, Image):
        image, pixels = _packed(access.operand, reader.read(span))
        pieces = iter([pixels])
        if unwritten and len(pixels) != len(span):
            unwritten = ((0, len(pixels) & ~3),)

    def watched(piece: Bytes) -> memoryview:
        nonlocal has_poison
        if unwritten and not has_poison:
            has_poison = bool((piece[: len(piece) & ~3].view("<u4") == POISON).any())
        return piece.data

    data = file.append(map(watched, pieces))
    if not (has_poison or any(end % 4 for each in unwritten for end in each)):
        unwritten = ()
    reader = typed(max(group, key=lambda each: group[each].stop).reader, Reader)
    redzone = access.allocation.redzone * reader.reaches_redzone(access.allocation)
    room = 0 if image else reader.span.stop - span.stop + redzone
    is_svm, room_before = isinstance(access.operand, SVMPointer), span.start - reader.span.start
    return Segment(data, unwritten, writer, image, is_svm, room, max(room_before, 0))


def _pieces(span: range, group: Reaches) -> Iterator[Bytes]:
    """Buffers on one host array each have their own reader."""
    done = span.start
    for access, reach in group.items():
        if part := range(done, reach.stop):
            yield from typed(access.reader, Reader).pieces([part])
            done = part.stop


def _packed(wrapper: Image, data: Bytes) -> tuple[ImageLayout, Bytes]:
    """Leave out the gaps between rows, which an image on a buffer may have."""
    (pixel, (pitch, _), region), form = wrapper._mb_layout(), wrapper._mb_format()
    kind = typed(driver.memory_info(typed(wrapper._mb_native, native.Image), cl.mem_info.TYPE), int)
    if len(data) != pitch * region[1] * region[2]:
        raise NotReplayedError(Skip.NO_ARGUMENT)
    layout = ImageLayout(int(kind), int(form.channel_order), int(form.channel_data_type), region)
    return layout, data.reshape(-1, pitch)[:, : pixel * region[0]].ravel()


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
    fields: tuple[tuple[int, str], ...] = ()
    if parameter.number is None and element is not None and element.itemsize == parameter.size:
        fields = tuple(islice(_numbers_in(element, 0), _MOST_FIELDS))
    return Argument(
        parameter.name,
        "memory",
        size=len(bounds),
        segment=segment,
        offset=bounds.start - span.start,
        number="" if number is None else number.name,
        element=parameter.size,
        fields=fields,
        has_three=parameter.has_three,
        is_const=parameter.is_const,
        is_write_only=bool(access.flags & cl.mem_flags.WRITE_ONLY),
        is_volatile=parameter.is_volatile or parameter.is_atomic,
        noun=access.noun,
        made=SiteReader()[typed(access.record, Record).site],
    )


def _numbers_in(dtype: np.dtype[Any], offset: int) -> Iterator[tuple[int, str]]:
    """Yield the offset and the type of each. A field such as pad or padding0 holds nothing."""
    if dtype.fields:
        for name, (field, start, *_) in dtype.fields.items():
            if not re.fullmatch(r"_*pad(ding)?_?\d*", name):
                yield from _numbers_in(field, offset + start)
    elif dtype.subdtype:
        for start in range(offset, offset + dtype.itemsize, dtype.base.itemsize):
            yield from _numbers_in(dtype.base, start)
    elif (number := contents.number_of(dtype)) is not None:
        for start in range(offset, offset + dtype.itemsize, number.itemsize):
            yield start, number.name


def _other_argument(parameter: Parameter, value: Any) -> Argument:
    name, number = parameter.name, "" if parameter.number is None else parameter.number.name
    if isinstance(value, _SamplerModes):
        return Argument(name, "sampler", sampler=value.modes)
    if isinstance(value, native.LocalMemory):
        noun = f"local memory of {value.size:,} bytes"
        return Argument(
            name, "local", size=value.size, number=number, element=parameter.size, noun=noun
        )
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


def _device_of(command: Command) -> native.Device:
    return driver.device_of(driver.queue_at(typed(command.timeline.handle.record, Record).address))


def _name_of(device: native.Device) -> DeviceName:
    platform = typed(driver.device_info(device, cl.device_info.PLATFORM), native.Platform)
    addresses = [*map(driver.device_address, driver.devices_of(platform))]
    address = driver.device_address(device)  # that of a sub-device is not among them
    return DeviceName(
        str(driver.platform_info(platform, cl.platform_info.NAME)),
        str(driver.device_info(device, cl.device_info.NAME)),
        addresses.index(address) if address in addresses else 0,
    )


def _uses_host_memory(device: native.Device) -> bool:
    with ignoring(cl.Error):  # OpenCL 2.0 has deprecated this query
        return bool(driver.device_info(device, cl.device_info.HOST_UNIFIED_MEMORY))
    return True


def _required_size(kernel: KernelBase, device: native.Device, dimensions: int) -> Sizes | None:
    handle, info = typed(kernel._mb_native, native.Kernel), cl.kernel_work_group_info
    size = typed(driver.work_group_info(handle, info.COMPILE_WORK_GROUP_SIZE, device), list)
    return tuple(size[:dimensions]) if any(size) else None
