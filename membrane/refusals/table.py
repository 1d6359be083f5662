"""The table of causes, and the listener that adds the first confirmed one to an error.

A cause is a function that asks the driver, and returns an explanation only if its rule is broken.
It is tried only for the codes that it can explain, since a call may also break a rule that this
driver does not enforce. The codes are the specification's, and those that drivers give instead.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pyopencl as cl

from ..boundary import driver
from ..boundary.objects.kernels import INVOKER
from ..boundary.refused import add_to_message, plain_message
from ..registry.formatting import printable
from ..registry.frames import ignoring
from ..registry.listeners import Listener
from . import (
    arguments,
    buffers,
    builds,
    conversions,
    images,
    kernel_memory,
    memory_use,
    objects,
    transfers,
    work_sizes,
)
from .refusal import Explanation, Refusal


class Row(NamedTuple):
    routines: str  # a pattern for the error's routine, or for the operation if it has none
    codes: str  # the names of status codes; PYTHON stands for a TypeError or a RuntimeError
    cause: Callable[[Refusal], Explanation | str | None]  # a str is shown as it is


_LAUNCH = "clEnqueueNDRangeKernel|enqueue_nd_range_kernel"
_BUFFER = "clCreateBuffer.*|Buffer|create_buffer"  # the last in pyopencl 2025.1
_SUB_BUFFER = "clCreateSubBuffer"
_IMAGE = "clCreateImage.*"
_LINEAR, _RECTANGLE = "clEnqueue(Read|Write|Copy|Fill|Map)Buffer", "clEnqueue.*BufferRect"
_OF_IMAGE, _FILL = "clEnqueue.*Image.*", "clEnqueueFillBuffer|clEnqueueSVMMemFill"
_WORK_SIZE = "INVALID_WORK_GROUP_SIZE INVALID_WORK_ITEM_SIZE INVALID_GLOBAL_WORK_SIZE"
_ARGUMENT = "INVALID_ARG_SIZE INVALID_ARG_VALUE INVALID_MEM_OBJECT INVALID_SAMPLER INVALID_VALUE"
_NO_MEMORY = "MEM_OBJECT_ALLOCATION_FAILURE OUT_OF_HOST_MEMORY"
_NO_RESOURCES = f"OUT_OF_RESOURCES {_NO_MEMORY}"
_SHAPE = "INVALID_IMAGE_SIZE INVALID_IMAGE_DESCRIPTOR INVALID_OPERATION INVALID_VALUE"
_FORMAT = "IMAGE_FORMAT_NOT_SUPPORTED INVALID_IMAGE_FORMAT_DESCRIPTOR INVALID_OPERATION"
_NOT_COMPILED = "BUILD_PROGRAM_FAILURE COMPILE_PROGRAM_FAILURE"

TABLE = [
    Row(arguments.SETTERS, "INVALID_MEM_OBJECT INVALID_SAMPLER", objects.in_several_contexts),
    Row(arguments.SETTERS, f"INVALID_ARG_INDEX {_ARGUMENT}", arguments.wrong_value),
    Row(f"{_LAUNCH}|Kernel.set_args", "PYTHON", arguments.not_as_declared),
    Row(_LAUNCH, "INVALID_KERNEL_ARGS", arguments.unset),
    Row(_LAUNCH, "PYTHON", work_sizes.not_integers),
    Row(_LAUNCH, "INVALID_WORK_DIMENSION INVALID_VALUE", work_sizes.dimensions),
    Row(_LAUNCH, _WORK_SIZE, work_sizes.zero),
    Row(_LAUNCH, _WORK_SIZE, work_sizes.not_as_required),
    Row(_LAUNCH, _WORK_SIZE, work_sizes.too_large_for_device),
    Row(_LAUNCH, _WORK_SIZE, work_sizes.not_a_divisor),
    Row(_LAUNCH, _WORK_SIZE, work_sizes.too_large_for_kernel),
    Row(_LAUNCH, "INVALID_GLOBAL_WORK_SIZE INVALID_GLOBAL_OFFSET", work_sizes.beyond_size_t),
    Row(_LAUNCH, _NO_RESOURCES, kernel_memory.over_limit),
    Row(_LAUNCH, "OUT_OF_RESOURCES", work_sizes.too_large_for_device),
    Row(_LAUNCH, "OUT_OF_RESOURCES", work_sizes.too_large_for_kernel),
    Row(_BUFFER, "PYTHON", buffers.array_for_size),
    Row(".*", "PYTHON", conversions.not_sizes),
    Row(".*", "PYTHON", conversions.not_events),
    Row(f"{_BUFFER}|{_SUB_BUFFER}|{_IMAGE}", "INVALID_VALUE INVALID_HOST_PTR", buffers.bad_flags),
    Row(f"{_BUFFER}|{_IMAGE}", "INVALID_HOST_PTR INVALID_BUFFER_SIZE", buffers.host_array),
    Row(_BUFFER, "INVALID_VALUE", buffers.larger_than_host_array),
    Row(_BUFFER, "INVALID_BUFFER_SIZE", buffers.bad_size),
    Row(f"{_BUFFER}|clSVMAlloc", _NO_RESOURCES, buffers.no_room),
    Row("clSVMAlloc", "OUT_OF_RESOURCES", buffers.unsupported_svm),
    Row(_SUB_BUFFER, "INVALID_MEM_OBJECT", buffers.nested),
    Row(_SUB_BUFFER, "INVALID_VALUE INVALID_BUFFER_SIZE", buffers.outside_parent),
    Row(_SUB_BUFFER, "MISALIGNED_SUB_BUFFER_OFFSET", buffers.misaligned),
    Row(_SUB_BUFFER, "INVALID_VALUE", buffers.flags_against_parent),
    Row(_IMAGE, _FORMAT, images.unsupported_format),
    Row(_IMAGE, f"{_SHAPE} INVALID_BUFFER_SIZE", images.bad_shape),
    Row(_IMAGE, _SHAPE, images.bad_pitches),
    Row(_IMAGE, f"{_SHAPE} INVALID_IMAGE_FORMAT_DESCRIPTOR", images.unaligned_pitch),
    Row(_IMAGE, f"{_SHAPE} INVALID_MEM_OBJECT", images.larger_than_buffer),
    Row("clEnqueue(Read|Write|Map).*", "INVALID_OPERATION INVALID_VALUE", transfers.host_access),
    Row("clEnqueue(SVM)?Map.*", "INVALID_VALUE", transfers.map_flags),
    Row(_FILL, "INVALID_VALUE", transfers.bad_pattern),
    Row(_LINEAR, "INVALID_VALUE", transfers.bad_range),
    Row(f"{_RECTANGLE}|{_OF_IMAGE}", "INVALID_VALUE", transfers.empty_region),
    Row(_RECTANGLE, "INVALID_VALUE", transfers.bad_rectangle),
    Row(".*svm_memcpy", "INVALID_VALUE", transfers.svm_sizes),
    Row("clEnqueueCopy.*", "MEM_COPY_OVERLAP", transfers.overlap),
    Row(_OF_IMAGE, "INVALID_VALUE", images.bad_region),
    Row(_OF_IMAGE, "INVALID_VALUE", images.bad_host_pitches),
    Row(_OF_IMAGE, "INVALID_VALUE", images.beyond_buffer),
    Row(_OF_IMAGE, "IMAGE_FORMAT_MISMATCH", images.different_formats),
    Row("clEnqueue.*", "MISALIGNED_SUB_BUFFER_OFFSET", buffers.misaligned_for_queue),
    Row(f"{_LINEAR}|clEnqueueFillImage", "INVALID_MEM_OBJECT", objects.wrong_kind),
    Row(_LAUNCH, "INVALID_PROGRAM_EXECUTABLE", objects.not_built_for_queue),
    Row("clCreateKernel", "INVALID_KERNEL_NAME INVALID_PROGRAM_EXECUTABLE", objects.no_such_kernel),
    Row("clBuildProgram", "BUILD_PROGRAM_FAILURE", builds.unknown_cpu),
    Row("cl(Build|Compile)Program", _NOT_COMPILED, builds.first_errors),
    Row("clGetPlatformIDs", "PLATFORM_NOT_FOUND_KHR", objects.no_driver),
    Row(".*", "INVALID_CONTEXT", objects.by_context),
    Row(".*", _NO_MEMORY, memory_use.in_use),
    Row(f"{_BUFFER}|{_IMAGE}|clSVMAlloc|.*Migrate.*", "OUT_OF_RESOURCES", memory_use.in_use),
    Row(".*", "OUT_OF_RESOURCES", memory_use.nearly_full),
]
# A launch that was refused further in comes here a second time. A surplus argument is taken for
# the global offset, and a buffer there is asked for its items.
_OF_INVOKER = [Row(f"{INVOKER}|Buffer.__getitem__", "PYTHON INVALID_VALUE", arguments.wrong_count)]

# The names of the positional arguments, for the operations that are no commands.
_SIGNATURES = {
    "Buffer": "context flags size hostbuf",
    "Buffer.get_sub_region": "parent origin size flags",
    "Buffer.__getitem__": "parent slice",
    "SVMAllocation": "context size alignment flags",
    "AllocatorBase.__call__": "allocator size",
    "SVMAllocator.__call__": "allocator size",
    "Image": "context flags format desc hostbuf",
    "Kernel": "program name",
    "wait_for_events": "wait_for",
}


class Explainer(Listener):
    def refused(self, error: Exception, operation: str, arguments: Mapping[Any, Any]) -> None:
        if not sys.is_finalizing() and (text := _explanation(error, operation, arguments)):
            add_to_message(error, text)


def _explanation(error: Exception, operation: str, given: Mapping[Any, Any]) -> str | None:
    what = driver.error_record(error)
    routine, code = (operation, None) if what is None else (what.routine(), what.code())
    status = "PYTHON" if code is None else driver.name_of(cl.status_code, code)
    names = dict(enumerate(_SIGNATURES.get(operation, "").split()))
    named = {names.get(key, key): value for key, value in given.items()}
    refusal = Refusal(routine, code, plain_message(error), named)
    for row in _OF_INVOKER if operation == INVOKER else TABLE:
        if status in row.codes.split() and re.fullmatch(row.routines, routine):
            # A cause that meets a missing argument, or a failed query, has confirmed nothing.
            with ignoring(Exception):
                if (found := row.cause(refusal)) is not None:
                    return found if type(found) is str else printable(str(found))
    return None
