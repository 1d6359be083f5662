"""A kernel that gives redzones to the arguments in local memory, which the host cannot reach.

It fills those arguments and their redzones, calls the real kernel, and reads the redzones. A driver
may compile that call wrongly, so `bounds.add_local_redzones` compares it with the real kernel.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

import pyopencl as cl
from attrs import evolve

from .capture import Capture, Source
from .compiler import Compiler
from .skips import NotReplayedError, Skip
from .variant import Edge

_ALIGNMENT, _WATCHED = 128, 512  # bytes
_SUB_GROUP_SIZE = re.compile(r"\b\w+_reqd_sub_group_size\s*\([^()]*\)")
_INFO = cl.kernel_arg_info
_SPACE = cl.kernel_arg_address_qualifier
_ACCESS = cl.kernel_arg_access_qualifier
_SPACES: dict[object, str] = {_SPACE.GLOBAL: "global", _SPACE.CONSTANT: "constant"}
_ACCESSES: dict[object, str] = {
    _ACCESS.READ_ONLY: "read_only",
    _ACCESS.WRITE_ONLY: "write_only",
    _ACCESS.READ_WRITE: "read_write",
}

# For each argument, a row of the table has the offsets at which it starts, at which it ends and at
# which its second redzone ends; the three bytes that fill those parts; and two results.
# The first row ends with a lock, which lets one work-group run at a time unless it is _NO_LOCK.
ROW = 9
_UNLOCKED, _NO_LOCK = 0, 2
# Each name has a prefix, since the source may have made a macro of any other.
_FUNCTIONS = """
#define MB_WORDS(mb_from, mb_to) \\
    for (uint mb_at = (mb_from) / 4 + mb_item, mb_n = (mb_to) / 4; mb_at < mb_n; mb_at += mb_items)
#define MB_WORD(mb_column) (mb_row[mb_column] * 0x01010101u)
void membrane_fill(local uint *mb_p, global uint *mb_row, uint mb_item, uint mb_items) {
    uint mb_before = MB_WORD(3), mb_inside = MB_WORD(4), mb_behind = MB_WORD(5);
    uint mb_stop = mb_row[1];
    MB_WORDS(0, mb_row[0]) mb_p[mb_at] = mb_before;
    MB_WORDS(mb_row[0], mb_stop) mb_p[mb_at] = mb_inside;
    MB_WORDS(mb_stop + 3, mb_row[2]) mb_p[mb_at] = mb_behind;
    for (uint mb_at = mb_stop & ~3u; mb_item == 0 && mb_at < ((mb_stop + 3) & ~3u); mb_at++)
        ((local uchar *)mb_p)[mb_at] = mb_at < mb_stop ? mb_inside : mb_behind;
}
void membrane_read(local uint *mb_p, global uint *mb_row, uint mb_item, uint mb_items) {
    uint mb_before = MB_WORD(3), mb_behind = MB_WORD(5), mb_start = mb_row[0], mb_stop = mb_row[1];
    MB_WORDS(0, mb_start)
        if (mb_p[mb_at] != mb_before) atomic_max(mb_row + 6, mb_start - 4 * mb_at);
    MB_WORDS(mb_stop, mb_row[2]) if (mb_p[mb_at] != mb_behind)
        for (uint mb_byte = max(4 * mb_at, mb_stop); mb_byte < 4 * mb_at + 4; mb_byte++)
            if (((local uchar *)mb_p)[mb_byte] != mb_row[5])
                atomic_max(mb_row + 7, mb_byte + 1 - mb_stop);
}
"""
_KERNEL = """
kernel {attributes} void membrane_{kernel}({parameters}, global uint *mb_table) {{
    uint mb_item = get_local_id(0)
        + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2));
    uint mb_items = get_local_size(0) * get_local_size(1) * get_local_size(2);
    if (mb_item == 0) while (atomic_cmpxchg(mb_table + 8, 0u, 1u) == 1);
    {fills}
    barrier(CLK_LOCAL_MEM_FENCE);
    {kernel}({arguments});
    barrier(CLK_LOCAL_MEM_FENCE);
    if (mb_item == 0) atomic_cmpxchg(mb_table + 8, 1u, 0u);
    {reads}
}}
"""


def padded_sizes(capture: Capture, device: cl.Device, declared: int) -> dict[int, int]:
    """Return a size for each local argument at which a stray write past its end is harmless.

    `declared` is the size of the kernel's own arrays. On a GPU, more would leave room for so few
    groups that the kernel might be stopped for taking too long.
    """
    sizes = {index: argument.size for index, argument in capture.of_kind("local")}
    spare = (device.local_mem_size - declared - sum(sizes.values())) // max(len(sizes), 1)
    spare = max(spare - 4 * _ALIGNMENT, 0)  # for the driver's own padding
    times, least = (32, 32 << 10) if device.type & cl.device_type.CPU else (3, 1024)
    return {at: size + min(spare, max(times * size, least)) for at, size in sizes.items()}


def table(
    capture: Capture, padded: Mapping[int, int], fills: Mapping[Edge, int], inside: int, locks: bool
) -> list[list[int]]:
    rows = []
    for index, total in padded.items():
        size = capture.arguments[index].size
        if total - size < 2 * _ALIGNMENT:
            raise NotReplayedError(Skip.LOCAL)
        start = _ALIGNMENT * (1 + (total - size >= 4 * _ALIGNMENT))
        ends = start, start + size, min(start + size + _WATCHED, total)
        before, behind = (fills.get(Edge(True, index, is_end), 0) for is_end in (False, True))
        rows.append([*ends, before, inside, behind, 0, 0, _UNLOCKED if locks else _NO_LOCK])
    return rows


def kernel_for(compiler: Compiler, capture: Capture) -> cl.Kernel:
    """One build serves all the kernels of a source."""
    source = capture.source
    described = evolve(source, options=f"{source.options} -cl-kernel-arg-info")
    attributes = _attributes(source)
    kernels = (_calling(each, attributes) for each in compiler.program(described).all_kernels())
    name = compiler.kernel(described, capture.kernel).function_name
    text = source.text + "\n" + _FUNCTIONS + "".join(kernels)
    return compiler.kernel(evolve(source, text=text), f"membrane_{name}")


def _attributes(source: Source) -> str:
    """Return the source's required size of sub-groups, on which its use of local memory may rest.

    No query gives that attribute, so it is copied from the text.
    """
    if not source.mentions("sub_group"):
        return ""
    required = set(_SUB_GROUP_SIZE.findall(source.all_text()))
    if len(required) != 1:
        raise NotReplayedError(Skip.LOCAL)
    return f"__attribute__(({required.pop()}))"


def _calling(kernel: cl.Kernel, attributes: str) -> str:
    """Return the text of the kernel that calls this one, or nothing if it needs none."""
    parameters, arguments = [], []
    rows: list[str] = []
    for index in range(kernel.num_args):
        name, kind = f"mb_{index}", str(kernel.get_arg_info(index, _INFO.TYPE_NAME))
        space = kernel.get_arg_info(index, _INFO.ADDRESS_QUALIFIER)
        argument = name
        if space == _SPACE.LOCAL:
            # The widest type makes a driver align it for any.
            parameters.append(f"local long16 *{name}")
            argument = f"(local void *)((local uchar *){name} + mb_table[{len(rows) * ROW}])"
            rows.append(f"(local uint *){name}, mb_table + {len(rows) * ROW}, mb_item, mb_items")
        elif kind.endswith("*"):
            parameters.append(f"{_SPACES[space]} void *{name}")
        else:
            access = kernel.get_arg_info(index, _INFO.ACCESS_QUALIFIER)
            parameters.append(f"{_ACCESSES.get(access, '')} {kind} {name}")
        arguments.append(argument)
    if not rows:
        return ""
    return _KERNEL.format(
        attributes=attributes,
        kernel=kernel.function_name,
        parameters=", ".join(parameters),
        arguments=", ".join(arguments),
        fills=" ".join(f"membrane_fill({row});" for row in rows),
        reads=" ".join(f"membrane_read({row});" for row in rows),
    )
