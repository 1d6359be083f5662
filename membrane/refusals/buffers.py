"""Why a buffer, a sub-buffer or SVM could not be made."""

from __future__ import annotations

import numpy as np
import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import native, typed
from ..boundary.objects.svm import ATOMICS, FINE_GRAINED
from ..registry.formatting import format_size
from ..registry.records import BUFFER
from .memory_use import memory_summary
from .refusal import (
    Explanation,
    Refusal,
    devices_of,
    flag_names,
    flags_of,
    in_bytes,
    native_behind,
    rounded_up,
)

_OF_KERNELS = "READ_WRITE WRITE_ONLY READ_ONLY"
_OF_HOST = "HOST_WRITE_ONLY HOST_READ_ONLY HOST_NO_ACCESS"
_NEED_ARRAY = "USE_HOST_PTR COPY_HOST_PTR"
_EXCLUSIVE = _OF_KERNELS, _OF_HOST, _NEED_ARRAY, "USE_HOST_PTR ALLOC_HOST_PTR"
_LARGEST_TYPE = 128  # bytes, the size of a long16


def array_for_size(refusal: Refusal) -> Explanation | None:
    if not isinstance(refusal["size"], np.ndarray):
        return None
    return Explanation("the size is an array", "Pass it as hostbuf=, with COPY_HOST_PTR.")


def bad_flags(refusal: Refusal) -> Explanation | None:
    flags = int(refusal["flags"])
    known = 0
    for name in filter(str.isupper, dir(cl.mem_flags)):
        known |= getattr(cl.mem_flags, name)
    if flags & ~known:
        fact = f"the flags are {flags:,}, which is no combination of cl.mem_flags"
        return Explanation(fact, "Check the order of the arguments.")
    for group in _EXCLUSIVE:
        if len(names := flag_names(flags, group)) > 1:
            fact = f"the flags {' and '.join(names)} exclude each other"
            return Explanation(fact, "Keep one of them.")
    return None


def host_array(refusal: Refusal) -> Explanation | None:
    needing, host = flag_names(refusal["flags"], _NEED_ARRAY), refusal.get("hostbuf")
    if needing and host is None:
        fact = f"the flag {needing[0]} needs a host array, and there is none"
        return Explanation(fact, "Pass hostbuf=, or leave that flag out.")
    if host is not None and not needing:
        fact = "there is a hostbuf, and no flag says what to do with it"
        return Explanation(fact, "Add the flag COPY_HOST_PTR or USE_HOST_PTR.")
    return None


def larger_than_host_array(refusal: Refusal) -> Explanation | None:
    size, available = refusal["size"], memoryview(refusal["hostbuf"]).nbytes
    if size <= available:
        return None
    fact = f"the size is {in_bytes(size)}, and the host array has {available:,}"
    return Explanation(fact, "Leave the size out to take the whole array.")


def _devices(refusal: Refusal) -> list[cl.Device]:
    if (allocator := refusal.get("allocator")) is not None:
        return devices_of(native_behind(allocator._mb_context_total.origin()))
    return refusal.devices


def bad_size(refusal: Refusal) -> Explanation | None:
    size = refusal.get("size") or memoryview(refusal.get("hostbuf", b"")).nbytes
    if size == 0:
        return Explanation(
            "the size is 0", "Make it at least 1 byte, or give a kernel None for it."
        )
    if size <= (limit := max(device.max_mem_alloc_size for device in _devices(refusal))):
        return None
    return Explanation(
        f"{refusal.get('noun', 'the size')} is {in_bytes(size)} ({format_size(size)}), and the "
        f"device's max_mem_alloc_size is {limit:,} ({format_size(limit)})",
        "Split the data over several allocations.",
    )


def no_room(refusal: Refusal) -> str | None:
    found = bad_size(refusal)
    return None if found is None else f"{found}.{memory_summary()}"


def _svm_capabilities(device: cl.Device) -> int:
    try:
        return int(device.svm_capabilities)
    except cl.LogicError:  # it is older than OpenCL 2.0
        return 0


def unsupported_svm(refusal: Refusal) -> Explanation | None:
    flags, alignment = refusal.get("flags", 0), refusal.get("alignment", 0)
    if alignment & (alignment - 1):
        fact = f"the alignment is {alignment:,}, which is no power of two"
        return Explanation(fact, "Pass 0 for the default.")
    if flags & ATOMICS and not flags & FINE_GRAINED:
        return Explanation("SVM_ATOMICS needs SVM_FINE_GRAIN_BUFFER", "Pass both flags.")
    has = cl.device_svm_capabilities
    needs = {
        "shared virtual memory": (True, has.COARSE_GRAIN_BUFFER),
        "fine-grained SVM": (flags & FINE_GRAINED, has.FINE_GRAIN_BUFFER),
        "SVM with atomics": (flags & ATOMICS, has.ATOMICS),
    }
    for device in _devices(refusal):
        for name, (is_needed, capability) in needs.items():
            if is_needed and not _svm_capabilities(device) & capability:
                return Explanation(f"{device.name.strip()!r} has no {name}", "Use a cl.Buffer.")
    if alignment > _LARGEST_TYPE:
        fact = f"the alignment is {alignment:,}, and a driver has to offer only {_LARGEST_TYPE}"
        return Explanation(fact, "Pass 0 for the default.")
    return None


def _part(refusal: Refusal) -> tuple[int, int]:
    """Return the origin and the size of the sub-buffer."""
    if (given := refusal.get("slice")) is not None:
        start, stop, _ = given.indices(refusal["parent"]._mb_size())
        return start, stop - start
    return int(refusal["origin"]), int(refusal["size"])


def nested(refusal: Refusal) -> Explanation | None:
    parent = native_behind(refusal["parent"])
    if not hasattr(parent, "_mb_parent"):
        return None
    origin = typed(driver.memory_info(parent, cl.mem_info.OFFSET), int) + _part(refusal)[0]
    remedy = f"Take it from the whole buffer, at the origin {origin:,}."
    return Explanation("a sub-buffer cannot be taken from another sub-buffer", remedy)


def outside_parent(refusal: Refusal) -> Explanation | None:
    (origin, size), whole = _part(refusal), refusal["parent"]._mb_size()
    if size == 0:
        return Explanation("the size of the sub-buffer is 0", "Make it at least 1 byte.")
    if origin + size <= whole:
        return None
    fact = f"{in_bytes(size)} from the origin {origin:,} do not fit a buffer of {in_bytes(whole)}"
    return Explanation(fact, "Give the origin and the size in bytes, and not the end.")


def misaligned(refusal: Refusal) -> Explanation | None:
    context = driver.memory_info(native_behind(refusal["parent"]), cl.mem_info.CONTEXT)
    devices, origin = devices_of(typed(context, native.Context)), _part(refusal)[0]
    steps = sorted(device.mem_base_addr_align // 8 for device in devices)  # it is given in bits
    if (step := next((each for each in steps if origin % each), None)) is None:
        return None
    return Explanation(
        f"the origin {origin:,} is not a multiple of the device's alignment of {in_bytes(step)}",
        f"Start at {origin // step * step:,} or {rounded_up(origin, step):,}, or pass the whole "
        "buffer and an offset to the kernel.",
    )


def misaligned_for_queue(refusal: Refusal) -> Explanation | None:
    """A sub-buffer can be made if its origin suits any one device of its context."""
    step = refusal.device.mem_base_addr_align // 8
    for each in refusal.objects():
        if (origin := each._mb_offset()) % step and each._mb_record.kind is BUFFER:
            fact = (
                f"{each!r} starts at {origin:,}, and this queue's device needs a multiple of {step}"
            )
            return Explanation(fact, "Move its origin.")
    return None


def flags_against_parent(refusal: Refusal) -> Explanation | None:
    inherited, is_slice = flags_of(refusal["parent"]), refusal.get("slice") is not None
    flags = inherited & ~cl.mem_flags.COPY_HOST_PTR if is_slice else refusal.get("flags", 0)
    for name in flag_names(flags, f"{_NEED_ARRAY} ALLOC_HOST_PTR"):
        fact = f"a sub-buffer cannot be given the flag {name}"
        if is_slice:
            return Explanation(
                f"{fact}, which a slice takes from its buffer", "Use get_sub_region."
            )
        return Explanation(fact, "Leave it out, since it is inherited.")
    for group, exempt in (_OF_KERNELS, "READ_WRITE"), (_OF_HOST, "HOST_NO_ACCESS"):
        own, parents = flag_names(flags, group), flag_names(inherited, group)
        is_narrower = parents == [exempt] if group is _OF_KERNELS else own == [exempt]
        if own and parents and own != parents and not is_narrower:
            fact = f"a sub-buffer of a {parents[0]} buffer cannot be {own[0]}"
            return Explanation(fact, "Leave the flags out, and it inherits them.")
    return None
