"""Text before a source, by which a kernel's work-items can be run in another order.

Each work-item takes the ids of its mirror image in its group, and each group those of its mirror
image in the grid. The order is chosen when the kernel runs, by bits of the global offset. So both
orders are the same compiled code, and a compiler's choices cannot make them differ.
"""

from __future__ import annotations

import re
from typing import Literal

from attrs import evolve

from ..sourcemap.build_log import LogPosition
from .capture import HEADER_NUMBER, Capture, Source

Warnings = Literal["all", "uninitialized", "none"]

AS_GIVEN, ITEMS_REVERSED, GROUPS_REVERSED = 0, 1, 2
LARGEST_OFFSET = 1 << 24  # shifted by three bits, it still has to fit an int

# Each name has a prefix, since an option may have made a macro of any other. With groups of unequal
# size, which OpenCL 2.0 allows, the groups keep their order.
_TEXT = """\
#pragma clang diagnostic LEVEL "-Wuninitialized"
#pragma clang diagnostic ignored "-Wsometimes-uninitialized"
size_t membrane_offset(uint mb_d) { return get_global_offset(mb_d) >> (mb_d ? 0 : 3); }
size_t membrane_item(uint mb_d) {
    size_t mb_id = get_local_id(mb_d);
    return get_global_offset(0) & 1 ? get_local_size(mb_d) - 1 - mb_id : mb_id;
}
size_t membrane_group(uint mb_d) {
    size_t mb_id = get_group_id(mb_d), mb_n = get_num_groups(mb_d);
    int mb_is_even = mb_n * get_local_size(mb_d) == get_global_size(mb_d);
    return (get_global_offset(0) & 2) != 0 && mb_is_even ? mb_n - 1 - mb_id : mb_id;
}
size_t membrane_index(uint mb_d) {
    return get_global_id(mb_d) - get_global_offset(mb_d) + membrane_item(mb_d) - get_local_id(mb_d)
        + (membrane_group(mb_d) - get_group_id(mb_d)) * get_local_size(mb_d);
}
size_t membrane_id(uint mb_d) { return membrane_index(mb_d) + membrane_offset(mb_d); }
#define MB_LINEAR(mb_id, mb_size) (mb_id(0) + mb_size(0) * (mb_id(1) + mb_size(1) * mb_id(2)))
#define get_global_offset(mb_d) membrane_offset(mb_d)
#define get_local_id(mb_d) membrane_item(mb_d)
#define get_group_id(mb_d) membrane_group(mb_d)
#define get_global_id(mb_d) membrane_id(mb_d)
#if __OPENCL_C_VERSION__ >= 200
#define get_local_linear_id() MB_LINEAR(membrane_item, get_local_size)
#define get_global_linear_id() MB_LINEAR(membrane_index, get_global_size)
#endif
"""
_LINES = _TEXT.count("\n")


def added_to(source: Source, errors: Warnings) -> Source:
    """`errors` are the warnings for which the build is to fail.

    rusticl logs no warnings, and a driver's cache may keep none, but every driver logs an error.
    """
    options = re.sub(r"(?<!\S)-(w|Werror)(?!\S)", "", source.options)
    options = f"{options} -Werror".strip() if errors == "all" else options
    text = _TEXT.replace("LEVEL", "ignored" if errors == "none" else "error")
    return evolve(source, text=text + source.text, options=options)


def position_in(source: Source, logged: LogPosition) -> tuple[int | None, int] | None:
    """Return the header's index and the line for a position in a log, unless it is in neither."""
    if header := re.search(HEADER_NUMBER, logged.file):
        return int(header[1]), logged.line
    is_own = not logged.file and source.line(None, logged.line - _LINES)
    return (None, logged.line - _LINES) if is_own else None


def in_order(capture: Capture, order: int, errors: Warnings) -> Capture:
    """Return the capture with the prelude, and with that order in the low bits of its offset.

    One more bit is always set, since PoCL compiles a kernel anew for an offset of zero.
    """
    first, *others = capture.global_offset or (0,) * len(capture.global_size)
    offset = first << 3 | 4 | order, *others
    return evolve(capture, source=added_to(capture.source, errors), global_offset=offset)
