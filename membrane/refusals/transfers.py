"""Why a copy, a fill or a map was refused.

The ranges are worked out here, and not taken from a command's accesses: those list every row of a
rectangle, and a refused one may have billions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyopencl as cl

from ..boundary.commands import mapped_size, size_in_bytes
from ..boundary.wrapper import Wrapper
from .refusal import Explanation, Refusal, flag_names, flags_of, in_bytes

_PATTERN_SIZES = 1, 2, 4, 8, 16, 32, 64, 128
_MAP = cl.map_flags


def host_access(refusal: Refusal) -> Explanation | None:
    if (memory := refusal.get("buf") or refusal.get("img")) is not None:
        flags = refusal["flags"]
        reads, writes = bool(flags & _MAP.READ), bool(flags & ~_MAP.READ)
    else:
        memory, reads = refusal["mem"], "Read" in refusal.routine
        writes = not reads
    barred = "HOST_NO_ACCESS" + " HOST_WRITE_ONLY" * reads + " HOST_READ_ONLY" * writes
    for flag in flag_names(flags_of(memory), barred):
        verb = "read" if reads and flag != "HOST_READ_ONLY" else "write"
        fact = f"the memory was made with {flag}, so the host may not {verb} it"
        return Explanation(fact, "Make it without that flag, or copy by way of another buffer.")
    return None


def map_flags(refusal: Refusal) -> Explanation | None:
    flags, discards = refusal["flags"], _MAP.WRITE_INVALIDATE_REGION
    if flags & ~(_MAP.READ | _MAP.WRITE | discards):
        fact = f"the flags are {flags:,}, which is no combination of cl.map_flags"
        return Explanation(fact, "Check the order of the arguments.")
    if flags & discards and flags != discards:
        return Explanation("WRITE_INVALIDATE_REGION excludes READ and WRITE", "Pass it alone.")
    return None


def bad_pattern(refusal: Refusal) -> Explanation | None:
    pattern = size_in_bytes(refusal["pattern"])
    if pattern not in _PATTERN_SIZES:
        fact = f"the pattern has {in_bytes(pattern)}, and that has to be a power of two up to 128"
        return Explanation(fact, "Pass one element, such as np.float32(0), or use a kernel.")
    if (svm := refusal.get("dst")) is not None:
        given = {"size": refusal.get("byte_count", size_in_bytes(svm))}
    else:
        given = {name: refusal[name] for name in ("offset", "size")}
    for name, value in given.items():
        if value % pattern:
            fact = f"the {name}, {value:,}, is not a multiple of the pattern's {in_bytes(pattern)}"
            return Explanation(fact, f"Give the {name} in bytes, and not in elements.")
    return None


def _copied(refusal: Refusal) -> int:
    """Without a count, pyopencl copies as much as the smaller buffer has, whatever the offsets."""
    count = refusal.get("byte_count", -1)
    return int(count if count >= 0 else min(size_in_bytes(refusal[key]) for key in ("src", "dst")))


def _ranges(refusal: Refusal) -> Iterator[tuple[str, Wrapper, int, int, str]]:
    """Yield a noun for each buffer, the buffer, an offset, a size and a remedy."""
    if (host := refusal.get("hostbuf")) is not None:
        offset = refusal.get("src_offset", refusal.get("dst_offset", 0))
        kind = f" ({host.size:,} x {host.dtype})" if hasattr(host, "dtype") else ""
        remedy = (
            f"The whole host array{kind} is copied, so check its dtype and length, or slice it."
        )
        yield "a buffer", refusal["mem"], offset, size_in_bytes(host), remedy
    elif (memory := refusal.get("buf")) is not None:
        size = mapped_size(refusal["shape"], refusal["dtype"])
        yield "a buffer", memory, refusal["offset"], size, "Check the shape and the dtype."
    elif (memory := refusal.get("mem")) is not None:
        remedy = "Give the offset and the size in bytes, and not the end."
        yield "a buffer", memory, refusal["offset"], refusal["size"], remedy
    else:
        for key, noun in ("src", "a source"), ("dst", "a destination"):
            offset, remedy = refusal.get(f"{key}_offset", 0), "Pass a byte_count that fits."
            yield noun, refusal[key], offset, _copied(refusal), remedy


def bad_range(refusal: Refusal) -> Explanation | None:
    for noun, memory, offset, size, remedy in _ranges(refusal):
        if size == 0:
            return Explanation("the size is 0, which this driver does not take", "Skip the call.")
        if offset + size > (whole := memory._mb_size()):
            at = f" at the offset {offset:,}" * bool(offset)
            return Explanation(
                f"{in_bytes(size)}{at} do not fit {noun} of {in_bytes(whole)}", remedy
            )
    return None


def triple(values: Sequence[Any], rest: int) -> tuple[int, ...]:
    return tuple(map(int, (*values, rest, rest, rest)[:3]))


def empty_region(refusal: Refusal) -> Explanation | None:
    if 0 not in (region := triple(refusal["region"], 1)):
        return None
    return Explanation(f"the region {region} has a length of 0", "Use 1 for an unused dimension.")


def bad_rectangle(refusal: Refusal) -> Explanation | None:
    is_copy = refusal.get("src") is not None
    sides = {"src": "src", "dst": "dst"} if is_copy else {"buffer": "mem", "host": ""}
    for side, key in sides.items():
        if fact := _fault_of_side(refusal, side, refusal.get(key)):
            remedy = "Give each pitch, and the first number of an origin or a region, in bytes."
            return Explanation(fact, remedy)
    return None


def _fault_of_side(refusal: Refusal, side: str, buffer: Wrapper | None) -> str | None:
    width, height, depth = region = triple(refusal["region"], 1)
    x, y, z = triple(refusal[f"{side}_origin"], 0)
    row, plane, _ = triple(refusal.get(f"{side}_pitches", ()), 0)
    row = row or width
    plane = plane or row * height
    if row < width:
        return f"the row pitch in {side}_pitches, {row:,}, is less than the width, {width:,}"
    if plane < row * height or plane % row:
        return (
            f"the slice pitch in {side}_pitches, {plane:,}, has to be a multiple of the row pitch, "
            f"{row:,}, and at least {row * height:,}"
        )
    end = x + width + (y + height - 1) * row + (z + depth - 1) * plane
    if buffer is None or end <= buffer._mb_size():
        return None
    return (
        f"the region {region} at the {side}_origin {x, y, z}, with rows of {in_bytes(row)}, "
        f"needs {in_bytes(end)}, and the buffer has {buffer._mb_size():,}"
    )


def svm_sizes(refusal: Refusal) -> Explanation | None:
    source, target = (size_in_bytes(refusal[key]) for key in ("src", "dst"))
    count = refusal.get("byte_count")
    if (source == target) if count is None else (count <= min(source, target)):
        return None
    fact = f"the source has {in_bytes(source)} and the destination {target:,}"
    return Explanation(fact, f"Pass a byte_count of at most {min(source, target):,}.")


def overlap(refusal: Refusal) -> Explanation:
    fact = "the source and the destination overlap in one piece of memory"
    if refusal.get("region") is None:
        size = _copied(refusal)
        starts = (refusal[k]._mb_offset() + refusal.get(f"{k}_offset", 0) for k in ("src", "dst"))
        fact += ": bytes {} and {}".format(*(f"{at:,} to {at + size - 1:,}" for at in starts))
    else:
        origins = refusal["src_origin"], refusal.get("dst_origin") or refusal["dest_origin"]
        fact += ": the region {} at {} and at {}".format(*map(tuple, (refusal["region"], *origins)))
    return Explanation(fact, "Copy by way of a temporary one.")
