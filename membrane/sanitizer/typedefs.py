"""Ask the compiler which number type a typedef stands for, without running anything.

A driver gives only the typedef's name. So for each name an empty kernel is appended to the source,
with the answer as its required work-group size.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import native, typed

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


def may_be_number(name: str) -> bool:
    return name.isidentifier() and not _OTHERS.fullmatch(name)


def questions(names: Sequence[str]) -> str:
    """Return the text to append."""
    return _START + "".join(
        f"kernel __attribute__((reqd_work_group_size({_position_of(name)}, 1, 1)))\n"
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


def answers(names: Sequence[str], kernels: Mapping[str, native.Kernel]) -> dict[str, str]:
    """Return the type behind each name that has one, given the kernels of that build by name."""
    found = {}
    for at, name in enumerate(names):
        if (kernel := kernels.get(f"membrane_typedef_{at}")) is not None:
            context = typed(driver.kernel_info(kernel, cl.kernel_info.CONTEXT), native.Context)
            device = typed(driver.context_info(context, cl.context_info.DEVICES), list)[0]
            size = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
            position = typed(driver.work_group_info(kernel, size, device), list)[0]
            found[name] = _TYPES[position - 2] if position > 1 else ""
    return found
