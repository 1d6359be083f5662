"""How each free function of pyopencl's compiled layer is guarded."""

from __future__ import annotations

from typing import Any

from . import events, programs
from .commands import command
from .crossing import guard
from .kernels import check_bound
from .launch import with_bound_arguments
from .maps import mapping
from .native import is_compiled, raw

TAKE_NO_HANDLE = frozenset(
    {"_sizeof_size_t", "bitlog2", "get_apple_cgl_share_group", "get_cl_header_version", "have_gl"}
)

# name: position of wait_for, position of is_blocking, and further lists
_COMMANDS: dict[str, tuple[int | None, int | None, dict[str, int]]] = {
    "_enqueue_barrier": (None, None, {}),
    "_enqueue_barrier_with_wait_list": (1, None, {}),
    "_enqueue_copy_buffer": (6, None, {}),
    "_enqueue_copy_buffer_rect": (8, None, {}),
    "_enqueue_copy_buffer_to_image": (6, None, {}),
    "_enqueue_copy_image": (6, None, {}),
    "_enqueue_copy_image_to_buffer": (6, None, {}),
    "_enqueue_fill_buffer": (5, None, {}),
    "_enqueue_marker": (None, None, {}),
    "_enqueue_marker_with_wait_list": (1, None, {}),
    "_enqueue_read_buffer": (4, 5, {}),
    "_enqueue_read_buffer_rect": (8, 9, {}),
    "_enqueue_read_image": (7, 8, {}),
    "_enqueue_svm_map": (4, 1, {}),
    "_enqueue_svm_memcpy": (4, 1, {}),
    "_enqueue_svm_memfill": (4, None, {}),
    "_enqueue_svm_migrate_mem": (3, None, {"svms": 1}),
    "_enqueue_svm_unmap": (2, None, {}),
    "_enqueue_wait_for_events": (1, None, {}),
    "_enqueue_write_buffer": (4, 5, {}),
    "_enqueue_write_buffer_rect": (8, 9, {}),
    "_enqueue_write_image": (7, 8, {}),
    "enqueue_acquire_gl_objects": (2, None, {"mem_objects": 1}),
    "enqueue_fill_image": (5, None, {}),
    "enqueue_migrate_mem_objects": (3, None, {"mem_objects": 1}),
    "enqueue_release_gl_objects": (2, None, {"mem_objects": 1}),
}


def _guarded(name: str, function: Any) -> Any:
    operation = name.lstrip("_")
    if name in _COMMANDS:
        wait_for, blocking, lists = _COMMANDS[name]
        if wait_for is not None:
            lists = {**lists, "wait_for": wait_for}
        return command(function, operation, lists, blocking)
    match name:
        case "enqueue_nd_range_kernel":
            general = command(function, name, {"wait_for": 5}, before=check_bound)
            return with_bound_arguments(general)
        case "enqueue_copy_buffer_p2p_amd":
            return command(function, name, {"wait_for": 5}, queue_at=1)
        case "enqueue_map_buffer":
            return mapping(function, name, "buf", 8)
        case "enqueue_map_image":
            return mapping(function, name, "img", 9)
        case "wait_for_events":
            return events.wait_for_events
        case "_create_program_with_il":
            return guard(function, "Program", result=programs.created)
        case "get_gl_context_info_khr":
            return guard(function, name, {"properties": 0})
    return guard(function, operation)


def replacements() -> list[tuple[Any, Any]]:
    """Return each native function with the checked one that is to take its place."""
    pairs = []
    for name, function in vars(raw).items():
        if is_compiled(function) and name not in TAKE_NO_HANDLE:
            checked = _guarded(name, function)
            checked.__name__ = checked.__qualname__ = name
            checked.__doc__, checked.__module__ = function.__doc__, function.__module__
            pairs.append((function, checked))
    return pairs
