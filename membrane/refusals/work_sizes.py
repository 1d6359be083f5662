"""Why the work sizes of a launch were refused."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import pyopencl as cl

from ..boundary import driver
from ..boundary.objects.launches import work_sizes
from .conversions import not_a_size, remedy_for
from .refusal import Explanation, Refusal, native_behind, rounded_up

_INFO = cl.kernel_work_group_info
_TITLES = {
    "global_work_size": "the global size",
    "local_work_size": "the local size",
    "global_work_offset": "the global offset",
}


def _sizes(refusal: Refusal) -> tuple[tuple[int, ...], ...]:
    """Return the three as the driver has got them, each empty if it was None."""
    given = [refusal[name] for name in _TITLES]
    if not all(isinstance(each, tuple | list | np.ndarray | None) for each in given):
        raise TypeError("an iterator has been used up")
    size, local, offset = given
    return tuple(each or () for each in work_sizes(size, local, offset, refusal["g_times_l"]))


def _of_kernel(refusal: Refusal, fact: str, remedy: str) -> Explanation:
    return Explanation(f"kernel {refusal['kernel']._mb_state.name!r}: {fact}", remedy)


def _ask(refusal: Refusal, param: int) -> Any:
    return driver.current_work_group_info(native_behind(refusal["kernel"]), param, refusal.device)


def not_integers(refusal: Refusal) -> Explanation | None:
    for name, title in _TITLES.items():
        given = refusal[name]
        if isinstance(given, int | float | np.number):
            return _of_kernel(
                refusal, f"{title} is the number {given}", f"Pass a tuple, ({given},)."
            )
        if given is None and name == "global_work_size":
            return _of_kernel(refusal, f"{title} is None", "Pass a tuple such as (1024,).")
        for at, each in enumerate(given if isinstance(given, tuple | list | np.ndarray) else ()):
            if shown := not_a_size(each):
                fact = f"{title} has {shown} in dimension {at}"
                return _of_kernel(refusal, fact, remedy_for(each))
    return None


def dimensions(refusal: Refusal) -> Explanation | None:
    size, local, offset = _sizes(refusal)
    most = refusal.device.max_work_item_dimensions
    if not 1 <= len(size) <= most:
        fact = (
            f"the global size {size} has {len(size)} dimensions, and the device takes 1 to {most}"
        )
        return _of_kernel(refusal, fact, "Merge some dimensions." if size else "Pass (1,).")
    for name, other in ("local_work_size", local), ("global_work_offset", offset):
        if refusal[name] is not None and len(other) != len(size):
            fact = f"the global size is {size} and {_TITLES[name]} is {other}"
            return _of_kernel(refusal, fact, "Give both the same length, or pass None.")
    return None


def zero(refusal: Refusal) -> Explanation | None:
    size, local, _ = _sizes(refusal)
    if 0 in local:
        fact = f"the local size {local} is 0 in dimension {local.index(0)}"
        return _of_kernel(refusal, fact, "Make it at least 1, or pass None.")
    if 0 in size and refusal.code == cl.status_code.INVALID_GLOBAL_WORK_SIZE:
        fact = f"the global size {size} is 0 in dimension {size.index(0)}"
        return _of_kernel(refusal, fact, "Skip the launch, or pass allow_empty_ndrange=True.")
    return None


def _required(refusal: Refusal) -> tuple[int, ...]:
    required = tuple(_ask(refusal, _INFO.COMPILE_WORK_GROUP_SIZE))
    return required if any(required) else ()


def not_as_required(refusal: Refusal) -> Explanation | None:
    (size, local, _), required = _sizes(refusal), _required(refusal)
    if not required or (*local, 1, 1)[:3] == required:
        return None
    count = max(len(size), *(at + 1 for at, each in enumerate(required) if each > 1), 1)
    fact = f"its reqd_work_group_size is {required}, and the local size is {local or None}"
    remedy = f"Pass the local size {required[:count]}, and a global size that it divides."
    return _of_kernel(refusal, fact, remedy)


def _too_many_items(refusal: Refusal, most: int, clause: str) -> Explanation | None:
    local = _sizes(refusal)[1]
    if (items := math.prod(local)) <= most:
        return None
    fact = f"the local size {local} makes groups of {items:,} work-items, and {clause}"
    return _of_kernel(refusal, fact, f"Keep its product to {most:,} or less, or pass None.")


def too_large_for_kernel(refusal: Refusal) -> Explanation | None:
    """NVIDIA's driver gives 256 for every kernel and runs larger groups, so this cause is last."""
    most, of_device = _ask(refusal, _INFO.WORK_GROUP_SIZE), refusal.device.max_work_group_size
    clause = f"the driver promises this kernel only {most:,} of the device's {of_device:,}"
    return _too_many_items(refusal, most, clause)


def too_large_for_device(refusal: Refusal) -> Explanation | None:
    local, device = _sizes(refusal)[1], refusal.device
    most = device.max_work_group_size
    if found := _too_many_items(refusal, most, f"the device allows {most:,}"):
        return found
    for at, (given, limit) in enumerate(zip(local, device.max_work_item_sizes, strict=False)):
        if given > limit:
            fact = (
                f"the local size {local} exceeds the device's limit of {limit:,} in dimension {at}"
            )
            return _of_kernel(refusal, fact, "Make it smaller there, or pass None.")
    return None


def _allows_unequal_groups(refusal: Refusal) -> bool:
    """OpenCL C 2.0 does, unless an option forbids it. In OpenCL 3.0 the device may lack that."""
    inputs, device = refusal["kernel"]._mb_state.build_inputs, refusal.device
    options = inputs.options if inputs else b""
    if not re.search(rb"-cl-std=CL[23]", options) or b"-cl-uniform-work-group-size" in options:
        return False
    is_version_2 = driver.version_of(device)[0] == 2
    return is_version_2 or bool(getattr(device, "non_uniform_work_group_support", False))


def not_a_divisor(refusal: Refusal) -> Explanation | None:
    size, local, _ = _sizes(refusal)
    wrong = [at for at, items in enumerate(local) if size[at] % items]
    if not wrong or _allows_unequal_groups(refusal):
        return None
    rounded = tuple(map(rounded_up, size, local))
    where = f"dimension{'s' * (len(wrong) > 1)} {' and '.join(map(str, wrong))}"
    remedy = f"Round the global size up to {rounded if wrong[1:] else rounded[wrong[0]]}"
    remedy += "" if _required(refusal) else ", or pass None"
    return _of_kernel(
        refusal,
        f"the local size {local} does not divide the global size {size} in {where}",
        f"{remedy}. If you round it up, let the extra work-items skip each access, but no barrier.",
    )


def beyond_size_t(refusal: Refusal) -> Explanation | None:
    (size, _, offset), bits = _sizes(refusal), refusal.device.address_bits
    for at, items in enumerate(size):
        if (end := items + (offset[at] if offset else 0)) >= 1 << bits:
            fact = (
                f"the ids reach {end:,} in dimension {at}, and the device's size_t has {bits} bits"
            )
            return _of_kernel(refusal, fact, "Use a smaller global size or offset.")
    return None
