"""Kernels that fill and read local memory, which the host cannot reach.

One is appended to the source. It fills the arguments in local memory and their redzones, calls the
real kernel, and reads the redzones. Another wipes the arrays that a kernel declares.
"""

from __future__ import annotations

import pyopencl as cl

from .capture import Source

NAME = "membrane_with_redzones"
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
# The first row ends with a lock, which lets one work-group run at a time unless it is NO_LOCK.
ROW = 9
UNLOCKED, NO_LOCK = 0, 2
# Each name has a prefix, since the source may have made a macro of any other.
_KERNEL = """
#define MB_WORDS(mb_from, mb_to) \\
    for (uint mb_at = (mb_from) / 4 + mb_item, mb_n = (mb_to) / 4; mb_at < mb_n; mb_at += mb_items)
#define MB_WORD(mb_column) (mb_row[mb_column] * 0x01010101u)
void membrane_fill(local uint *mb_p, global uint *mb_row, uint mb_item, uint mb_items) {{
    uint mb_before = MB_WORD(3), mb_inside = MB_WORD(4), mb_behind = MB_WORD(5);
    uint mb_stop = mb_row[1];
    MB_WORDS(0, mb_row[0]) mb_p[mb_at] = mb_before;
    MB_WORDS(mb_row[0], mb_stop) mb_p[mb_at] = mb_inside;
    MB_WORDS(mb_stop + 3, mb_row[2]) mb_p[mb_at] = mb_behind;
    for (uint mb_at = mb_stop & ~3u; mb_item == 0 && mb_at < ((mb_stop + 3) & ~3u); mb_at++)
        ((local uchar *)mb_p)[mb_at] = mb_at < mb_stop ? mb_inside : mb_behind;
}}
void membrane_read(local uint *mb_p, global uint *mb_row, uint mb_item, uint mb_items) {{
    uint mb_before = MB_WORD(3), mb_behind = MB_WORD(5), mb_start = mb_row[0], mb_stop = mb_row[1];
    MB_WORDS(0, mb_start)
        if (mb_p[mb_at] != mb_before) atomic_max(mb_row + 6, mb_start - 4 * mb_at);
    MB_WORDS(mb_stop, mb_row[2]) if (mb_p[mb_at] != mb_behind)
        for (uint mb_byte = max(4 * mb_at, mb_stop); mb_byte < 4 * mb_at + 4; mb_byte++)
            if (((local uchar *)mb_p)[mb_byte] != mb_row[5])
                atomic_max(mb_row + 7, mb_byte + 1 - mb_stop);
}}
kernel void {name}({parameters}, global uint *mb_table) {{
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
# What the last run left in local memory is just what a missing barrier needs to go unseen. On a CPU
# each thread has its own, so each group waits for the others, to be on another thread. The first
# that gives up ends the wait for all, since a driver may have fewer threads than compute units.
LONGEST_WAIT = 1 << 28  # rounds; longer than a busy machine takes to schedule a thread
WIPE = Source(
    """kernel void wipe(volatile local uint *p, uint count, volatile global uint *begun, int wait) {
    for (uint at = get_local_id(0); at < count; at += get_local_size(0)) p[at] = 0;
    atomic_inc(begun);
    for (int i = 0; i < wait && *begun < get_global_size(0); i++) {}
    atomic_max(begun, (uint)get_global_size(0));
}""",
    "",
    "user",
)


def appendix(kernel: cl.Kernel) -> str:
    """Return the text to append. `kernel` has to know its parameters."""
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
    return _KERNEL.format(
        name=NAME,
        kernel=kernel.function_name,
        parameters=", ".join(parameters),
        arguments=", ".join(arguments),
        fills=" ".join(f"membrane_fill({row});" for row in rows),
        reads=" ".join(f"membrane_read({row});" for row in rows),
    )
