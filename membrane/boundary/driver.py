"""pyopencl's compiled layer as it was before membrane patched it, with the types of its stubs.

Code in the boundary reaches native objects only through this module, since their own attributes
are patched to lead back to the wrappers.
"""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyopencl
import pyopencl.cache
from numpy.typing import NDArray
from pyopencl import _cl

from .requirements import check_gil, check_version

T = TypeVar("T")

check_version(tuple(pyopencl.VERSION))
check_gil()


class _Absent(type):
    """Stands in for a class that this build of pyopencl lacks, such as those for SVM or GL."""

    def __getattr__(cls, name: str) -> None:
        return None


class _Namespace(SimpleNamespace):
    def __getattr__(self, name: str) -> type:
        absent: type = vars(self).setdefault(name, _Absent(name, (), {}))
        return absent


if TYPE_CHECKING:
    from pyopencl import _cl as native
else:
    native = _Namespace(**vars(_cl))

__all__ = ["native"]


def exists(member: object) -> bool:
    return not isinstance(member, _Absent)


def is_compiled(member: object) -> bool:
    return type(member).__name__ in ("nb_func", "nb_method")


def _unstubbed(cls: type, name: str) -> Any:
    """Return a method that the stubs lack, or a property's getter. The caller gives the type."""
    member = getattr(cls, name, None)
    return member.fget if isinstance(member, property) else member


def _behind(function: Any, name: str) -> Any:
    """Return the compiled method that one of pyopencl's Python methods calls by `name`."""
    function = getattr(function, "__wrapped__", function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells[name].cell_contents if name in cells else function.__globals__.get(name, function)


def address_getter(cls: type[T]) -> Callable[[T], int]:
    getter: Callable[[T], int] = _unstubbed(cls, "int_ptr")
    return getter


def typed(value: object, cls: type[T]) -> T:
    """Give a type to the result of a query, which the stubs call an object."""
    return value  # type: ignore[return-value]


def name_of(constants: Any, value: int) -> str:
    """Return the name that a value has in one of pyopencl's classes of constants."""
    return str(constants.to_string(value, "%d"))


platform_info = native.Platform.get_info
devices_of = native.Platform.get_devices
device_info = native.Device.get_info
device_address = address_getter(native.Device)
create_sub_devices = native.Device.create_sub_devices
context_info = native.Context.get_info
context_address = address_getter(native.Context)
image_formats = native.get_supported_image_formats
sampler_info = native.Sampler.get_info


def version_of(device: _cl.Device) -> tuple[int, ...]:
    """The text is "OpenCL major.minor" and then the vendor's own."""
    text = typed(device_info(device, native.device_info.VERSION), str)
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def root_address(device: _cl.Device) -> int:
    """Return the address of the device that a sub-device is a part of, or else its own."""
    while version_of(device) >= (1, 2):
        if (parent := device_info(device, native.device_info.PARENT_DEVICE)) is None:
            break
        device = typed(parent, _cl.Device)
    return device_address(device)


def platform_name(device: _cl.Device) -> str:
    platform = typed(device_info(device, native.device_info.PLATFORM), _cl.Platform)
    return typed(platform_info(platform, native.platform_info.NAME), str)


def is_oclgrind(device: _cl.Device) -> bool:
    return platform_name(device) == "Oclgrind"


queue_info = native.CommandQueue.get_info
queue_address = address_getter(native.CommandQueue)
queue_at = native.CommandQueue.from_int_ptr
flush = native.CommandQueue.flush
finish = native.CommandQueue.finish
finalize_queue = native.CommandQueue._finalize


def device_of(queue: _cl.CommandQueue) -> _cl.Device:
    own = queue_at(queue_address(queue))  # the program's may warn when it is used
    return typed(queue_info(own, native.command_queue_info.DEVICE), _cl.Device)


def new_queue_like(queue: _cl.CommandQueue, properties: Any = 0) -> _cl.CommandQueue:
    """Return a new queue with the context and the device of another."""
    own = queue_at(queue_address(queue))
    context = typed(queue_info(own, native.command_queue_info.CONTEXT), _cl.Context)
    return native.CommandQueue(context, device_of(own), properties)


event_info = native.Event.get_info
event_address = address_getter(native.Event)
event_at = native.Event.from_int_ptr
wait = native.Event.wait
profiling_info = native.Event.get_profiling_info
set_callback = native.Event.set_callback
get_ward = native.NannyEvent.get_ward
set_status = native.UserEvent.set_status
STATUS = native.event_info.COMMAND_EXECUTION_STATUS


def status(event: _cl.Event) -> int:
    """Return a positive number until it is over; then 0, or a negative number if it failed."""
    return event_info(event, STATUS)  # type: ignore[return-value]


def holdable(event: Any) -> _cl.Event:
    """Return an event that membrane may hold. Dropping that of a copy must go on waiting for it."""
    return event_at(event_address(event)) if type(event) is native.NannyEvent else event


def _library() -> ctypes.CDLL:
    """Return the OpenCL library that pyopencl has loaded."""
    if sys.platform == "win32":  # its wheel brings one, under another name
        bundled = Path(_cl.__file__).parent.with_name("pyopencl.libs").glob("opencl*.dll")
        return ctypes.WinDLL(str(next(bundled, "OpenCL")))
    return ctypes.CDLL(_cl.__file__)  # a symbol is also looked for in its dependencies


@cache
def _get_event_info() -> Callable[..., int]:
    function, pointer = _library().clGetEventInfo, ctypes.c_void_p
    function.argtypes = pointer, ctypes.c_uint, ctypes.c_size_t, pointer, pointer
    return function


def status_without_gil(event: _cl.Event) -> int:
    """Return `status`, and let other threads run meanwhile, which pyopencl's query does not."""
    value = ctypes.c_int()
    failure = _get_event_info()(event_address(event), int(STATUS), 4, ctypes.byref(value), None)
    return status(event) if failure else value.value  # pyopencl raises in its own words


def image_pitch_alignment(device: _cl.Device) -> int:
    """Return it in pixels, or 0 if the driver has none. pyopencl names this query, but lacks it."""
    value, pointer, size = ctypes.c_uint(), ctypes.c_void_p, ctypes.c_size_t
    handle = pointer(device_address(device))
    _library().clGetDeviceInfo(handle, 0x104A, size(4), ctypes.byref(value), None)
    return value.value


memory_info = native.MemoryObjectHolder.get_info
memory_address = address_getter(native.MemoryObjectHolder)
get_host_array = native.MemoryObjectHolder.get_host_array
hostbuf: Callable[[_cl.MemoryObject], object] = _unstubbed(native.MemoryObject, "hostbuf")
buffer_at: Callable[[int], Any] = native.MemoryObject.from_int_ptr
get_sub_region = native.Buffer.get_sub_region
get_slice = native.Buffer.__getitem__
image_info = native.Image.get_image_info
image_init = native.Image.__init__  # Python code that ends in _custom_init
image_custom_init: Callable[..., None] = _unstubbed(native.Image, "_custom_init")
descriptor_shape: property = vars(native.ImageDescriptor).get("shape", property())
descriptor_pitches: property = vars(native.ImageDescriptor).get("pitches", property())
descriptor_buffer: property = vars(native.ImageDescriptor).get("buffer", property())
pipe_info = native.Pipe.get_pipe_info
unmap = native.MemoryMap.release


def memory_count(memory: Any, /) -> int:
    return typed(memory_info(memory, native.mem_info.REFERENCE_COUNT), int)


svm_address: Callable[[_cl.SVMPointer], int] = _unstubbed(native.SVMPointer, "svm_ptr")
svm_size: Callable[[_cl.SVMPointer], int] = _unstubbed(native.SVMPointer, "size")
svm_array: Callable[[_cl.SVMPointer], NDArray[np.uint8]] = _unstubbed(native.SVMPointer, "buf")
svm_enqueue_release = native.SVMAllocation.enqueue_release
tagged_memory: Callable[[_cl.SVMPointer], object] = _unstubbed(native.SVM, "mem")


class QueueBindingCalls:
    """The methods by which SVM, pooled or not, is bound to the queue that is to free it."""

    def __init__(self, cls: type) -> None:
        self.queue: Callable[[object], _cl.CommandQueue | None] = _unstubbed(cls, "_queue")
        self.bind: Callable[[object, object], None] = _unstubbed(cls, "bind_to_queue")
        self.unbind: Callable[[object], None] = _unstubbed(cls, "unbind_from_queue")


svm_binding = QueueBindingCalls(native.SVMAllocation)
pooled_svm_binding = QueueBindingCalls(native.PooledSVM)

# For reading and filling memory unseen, on native queues.
marker, barrier = native._enqueue_marker_with_wait_list, native._enqueue_barrier_with_wait_list
read_buffer, copy_buffer = native._enqueue_read_buffer, native._enqueue_copy_buffer
copy_to_image, copy_from_image = (
    native._enqueue_copy_buffer_to_image,
    native._enqueue_copy_image_to_buffer,
)
read_image, write_image = native._enqueue_read_image, native._enqueue_write_image
fill_buffer = native._enqueue_fill_buffer
copy_svm, fill_svm = native._enqueue_svm_memcpy, native._enqueue_svm_memfill


def error_record(error: BaseException) -> _cl._ErrorRecord | None:
    """Return the code and the routine of an error, if it is the driver's own."""
    what = error.args[0] if error.args else None
    return what if isinstance(what, native._ErrorRecord) else None


error_program: Callable[[object], _cl._Program] = _unstubbed(native._ErrorRecord, "_program")
program_info = native._Program.get_info
build_info: Callable[[Any, _cl.Device, int], object] = _unstubbed(native._Program, "get_build_info")
build_program = native._Program.build
_build: Callable[[_cl._Program, bytes], None] = _unstubbed(native._Program, "_build")
link_program = native._Program.link
built_in_program = native._Program.create_with_built_in_kernels
all_kernels = native._Program.all_kernels
ARRAY_SUFFIX = "__base"  # what pyopencl's generated kernels add to the name of an Array parameter
RENAMED = "_cl_"  # PoCL puts this before any name that a built-in function has too


def dependencies(source: bytes, folders: list[str]) -> Sequence[tuple[str, float, str]]:
    """Return the name, time and checksum of each header. pyopencl 2025.1 wants a str."""
    takes_text = isinstance(pyopencl.cache.C_INCLUDE_RE.pattern, str)
    given: Any = source.decode(errors="replace") if takes_text else source
    return pyopencl.cache.get_dependencies(given, folders)


def include_path(options: str) -> list[str]:
    return pyopencl._find_include_path(re.findall(r'(?:"[^"]*"|\S)+', options))


def own_options(options: str) -> str:
    """Return a build's options without pyopencl's folder of headers, which any build gets."""
    return options.replace(" ".join(pyopencl._DEFAULT_INCLUDE_OPTIONS), "").strip()


def build_kernels(context: _cl.Context, source: str | bytes, options: bytes) -> list[_cl.Kernel]:
    """Build a program with no cache and no warning, and return its kernels."""
    program = native._Program(context, source)
    _build(program, options)
    return list(all_kernels(program))


Setter = Callable[[_cl.Kernel, Sequence[object]], None]
kernel_info: Callable[[_cl.Kernel, int], object]
kernel_info = _behind(native.Kernel.get_info, "kernel_old_get_info")
work_group_info: Callable[[_cl.Kernel, int, _cl.Device], object]
work_group_info = native.Kernel.get_work_group_info
# pyopencl remembers the first answer, though that on local memory changes with the arguments.
current_work_group_info: Callable[[_cl.Kernel, int, _cl.Device], object]
current_work_group_info = _behind(work_group_info, "kernel_old_get_work_group_info")
parameter_info = native.Kernel.get_arg_info
call_kernel: Callable[..., object] = native.Kernel.__call__  # perhaps a library's own
set_args = native.Kernel.set_args
set_invokers: Callable[[_cl.Kernel, object, object], None]
set_invokers = _unstubbed(native.Kernel, "_set_enqueue_and_set_args")
clone_kernel: Callable[[_cl.Kernel], _cl.Kernel] = _unstubbed(native.Kernel, "clone")
# Each sets one argument, given its index and its value.
set_any: Callable[[_cl.Kernel, int, object], None] = _unstubbed(native.Kernel, "set_arg")
set_bytes: Callable[[_cl.Kernel, int, object], None] = _unstubbed(native.Kernel, "_set_arg_buf")
set_svm: Callable[[_cl.Kernel, int, object], None] = _unstubbed(native.Kernel, "_set_arg_svm")
set_null: Callable[[_cl.Kernel, int], None] = _unstubbed(native.Kernel, "_set_arg_null")
# Each sets several, given in one flat tuple.
set_many: Setter = _unstubbed(native.Kernel, "_set_arg_multi")
set_many_bytes: Setter = _unstubbed(native.Kernel, "_set_arg_buf_multi")
set_many_packed: Setter = _unstubbed(native.Kernel, "_set_arg_buf_pack_multi")


class PoolCalls:
    """The methods that MemoryPool and SVMPool have in common, though they share no base."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.allocate: Callable[[object, object], object] = _unstubbed(cls, "__call__")
        self.bin_number: Callable[[object, int], int] = _unstubbed(cls, "bin_number")
        self.alloc_size: Callable[[object, int], int] = _unstubbed(cls, "alloc_size")
        self.managed_bytes: Callable[[object], int] = _unstubbed(cls, "managed_bytes")
        self.active_bytes: Callable[[object], int] = _unstubbed(cls, "active_bytes")
        self.active_blocks: Callable[[object], int] = _unstubbed(cls, "active_blocks")
        self.held_blocks: Callable[[object], int] = _unstubbed(cls, "held_blocks")
        self.free_held: Callable[[object], None] = _unstubbed(cls, "free_held")
        self.stop_holding: Callable[[object], None] = _unstubbed(cls, "stop_holding")


buffer_pool, svm_pool = PoolCalls(native.MemoryPool), PoolCalls(native.SVMPool)
allocate_buffer = native.AllocatorBase.__call__
allocate_svm = native.SVMAllocator.__call__

# For native objects that the user holds: see objects/memory.py.
releases: dict[type, Callable[[Any], object]] = {
    cls: _unstubbed(cls, "release")
    for cls in (native.MemoryObject, native.PooledBuffer, native.SVMAllocation, native.PooledSVM)
}
