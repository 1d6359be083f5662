"""Why an object does not exist, or does not go with the others of a call."""

from __future__ import annotations

import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import RENAMED
from ..boundary.objects.images import Image
from ..boundary.parents import parents
from ..registry import records
from .refusal import Explanation, Refusal, native_behind

_MOST_NAMES = 12


def no_driver(refusal: Refusal) -> Explanation:
    return Explanation(
        "no OpenCL driver was found", "Run `membrane doctor` to see what to install."
    )


def no_such_kernel(refusal: Refusal) -> Explanation | None:
    name = refusal["name"]
    if refusal.code == cl.status_code.INVALID_PROGRAM_EXECUTABLE:
        return Explanation("the program has not been built", "Call its build() first.")
    listed = driver.program_info(native_behind(refusal["program"]), cl.program_info.KERNEL_NAMES)
    names = [*filter(None, str(listed).split(";"))]
    if RENAMED + name in names:
        fact = f"the driver calls this kernel {RENAMED + name!r}, since {name} is built in"
        return Explanation(fact, "Give the kernel another name.")
    if name in names:
        return None
    shown = ", ".join(names[:_MOST_NAMES]) + " and more" * (len(names) > _MOST_NAMES)
    remedy = f"Use one that it has: {shown}." if names else "Check that its source defines one."
    return Explanation(f"the program has no kernel {name!r}", remedy)


def not_built_for_queue(refusal: Refusal) -> Explanation | None:
    program = driver.kernel_info(native_behind(refusal["kernel"]), cl.kernel_info.PROGRAM)
    device, info = refusal.device, cl.program_build_info.STATUS
    if driver.build_info(program, device, info) == 0:
        return None
    fact = f"the kernel's program was not built for this queue's device, {device.name.strip()!r}"
    return Explanation(fact, "Add that to the devices of build().")


def wrong_kind(refusal: Refusal) -> Explanation | None:
    memory, wants_image = refusal.get("mem") or refusal["buf"], "Image" in refusal.routine
    if isinstance(memory, Image) == wants_image:
        return None
    wanted, other = ("an image", "buffers") if wants_image else ("a buffer", "images")
    return Explanation(
        f"this call takes {wanted}, and was given {memory!r}", f"Use that for {other}."
    )


def _by_address_of_context(refusal: Refusal) -> dict[int, dict[str, None]]:
    groups: dict[int, dict[str, None]] = {}
    for wrapper in refusal.objects():
        if wrapper._mb_record.kind is records.CONTEXT:
            groups.setdefault(wrapper._mb_record.address, {})
        for _, address in parents(wrapper, ("context",)):
            groups.setdefault(address, {})[repr(wrapper)] = None
    return groups


def in_several_contexts(refusal: Refusal) -> str | None:
    return by_context(refusal) if len(_by_address_of_context(refusal)) > 1 else None


def by_context(refusal: Refusal) -> str:
    """Say which objects of the call belong to which context, in indented lines."""
    lines = ["these objects belong to these contexts:"]
    for address, members in _by_address_of_context(refusal).items():
        context = records.CONTEXT.table.find(address)
        name = f"the context at {address:#x}" if context is None else repr(context)
        lines.append(f"{name}: {', '.join(members) or 'passed to this call'}")
    return "\n  ".join(lines)
