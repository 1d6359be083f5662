"""Ask the compiler for the size of a type, and the number type behind it, without running anything.

A driver gives only the typedef's name. So for each name an empty kernel is appended to the source,
with the answers as its required work-group size.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import pyopencl as cl

from . import driver
from .driver import native, typed

_SCALARS = "char uchar short ushort int uint long ulong float double".split()
_TYPES = [scalar + width for scalar in _SCALARS for width in ("", "2", "3", "4", "8", "16")]
_OTHERS = re.compile(r"image\w+_t|(sampler|queue|cfloat|cdouble)_t|atomic_\w+|void")
# A device without doubles does not know their types.
_START = """
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define MEMBRANE_IS_DOUBLE(a, b) __builtin_types_compatible_p(a, b)
#else
#define MEMBRANE_IS_DOUBLE(a, b) 0
#endif
"""


def can_be_asked(name: str) -> bool:
    is_named = re.fullmatch(r"((struct|union) )?\w+", name) is not None
    return is_named and not _OTHERS.fullmatch(name)


def questions(names: Sequence[str]) -> str:
    """Return the text to append."""
    return _START + "".join(
        f"kernel __attribute__((reqd_work_group_size({_position_of(name)}, sizeof({name}), 1)))\n"
        f"void membrane_typedef_{at}(global int *p) {{}}\n"
        for at, name in enumerate(names)
    )


def _position_of(name: str) -> str:
    """Return an expression that is 1 for no number type, and else 2 more than its index."""
    tests = (
        "MEMBRANE_IS_DOUBLE" if "double" in each else "__builtin_types_compatible_p"
        for each in _TYPES
    )
    pairs = enumerate(zip(tests, _TYPES, strict=True), 2)
    return "".join(f"{test}({name}, {each}) ? {at} : " for at, (test, each) in pairs) + "1"


def answers(
    names: Sequence[str], kernels: Mapping[str, native.Kernel]
) -> dict[str, tuple[str, int]]:
    """Return each one's number type, if any, and its size, given that build's kernels by name."""
    found = {}
    for at, name in enumerate(names):
        if (kernel := kernels.get(f"membrane_typedef_{at}")) is not None:
            context = typed(driver.kernel_info(kernel, cl.kernel_info.CONTEXT), native.Context)
            device = typed(driver.context_info(context, cl.context_info.DEVICES), list)[0]
            info = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
            position, size, _ = typed(driver.work_group_info(kernel, info, device), list)
            found[name] = _TYPES[position - 2] if position > 1 else "", size
    return found
