"""The names and types of a kernel's parameters.

Most drivers give them only for a program that was built with ``-cl-kernel-arg-info``, and not from
a cached binary. So a second copy of the program is built for the purpose. That leaves the
program's own build as it was, and also serves one that was built before the checks began.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import native, typed
from ..boundary.objects.arguments import KernelBase
from ..boundary.objects.programs import BuildInputs
from ..registry.frames import ignoring
from ..registry.listeners import building

_MOST_PROGRAMS = 4096
_INFO = cl.kernel_arg_info
_SPACE = cl.kernel_arg_address_qualifier
_ACCESS = cl.kernel_arg_access_qualifier
_TYPE = re.compile(r"(u?)(char|short|int|long|half|float|double)(2|3|4|8|16)?\*?")
_CODES = {
    "char": "i1",
    "short": "i2",
    "int": "i4",
    "long": "i8",
    "half": "f2",
    "float": "f4",
    "double": "f8",
}


class Parameter(NamedTuple):
    name: str
    type: str
    number: np.dtype[Any] | None  # of one component; None for a typedef, a struct or an object
    width: int  # the components that it has room for
    is_pointer: bool
    is_local: bool
    is_const: bool
    is_in_constant_memory: bool

    def __str__(self) -> str:
        return f"{self.name!r} ({self.type})"


Parameters = tuple[Parameter, ...]  # empty if they are unknown

_known: dict[int, dict[str, Parameters]] = {}  # by a hash of inputs and devices, then by kernel


def parameters_of(kernel: KernelBase) -> Parameters:
    state, handle = kernel._mb_state, kernel._mb_native
    if handle is not None:
        with ignoring(cl.Error):
            if state.build_inputs is None:
                return _ask(handle)
            context = typed(driver.kernel_info(handle, cl.kernel_info.CONTEXT), native.Context)
            devices = typed(driver.context_info(context, cl.context_info.DEVICES), list)
            key = hash((state.build_inputs, *map(driver.device_address, devices)))
            if key not in _known and len(_known) >= _MOST_PROGRAMS:
                _known.clear()
            known = _known.setdefault(key, {})
            if state.name not in known:
                with building(kernel._mb_record, key):  # the compiler's memory is no leak
                    known |= _find(state.name, handle, context, state.build_inputs)
            return known.setdefault(state.name, ())
    return ()


def _find(
    name: str, kernel: native.Kernel, context: native.Context, build_inputs: BuildInputs
) -> dict[str, Parameters]:
    with ignoring(cl.Error):
        return {name: _ask(kernel)}
    with ignoring(cl.Error):
        options = build_inputs.options + b" -cl-kernel-arg-info -w"
        kernels = driver.build_kernels(context, build_inputs.source, options)
        names = cl.kernel_info.FUNCTION_NAME
        return {str(driver.kernel_info(each, names)): _ask(each) for each in kernels}
    return {}


def _ask(kernel: native.Kernel) -> Parameters:
    count = typed(driver.kernel_info(kernel, cl.kernel_info.NUM_ARGS), int)
    return tuple(
        _parameter(partial(driver.parameter_info, kernel, index)) for index in range(count)
    )


def _parameter(info: partial[Any]) -> Parameter:
    kind, space = info(_INFO.TYPE_NAME), info(_INFO.ADDRESS_QUALIFIER)
    number, width = None, 1
    if match := _TYPE.fullmatch(kind):
        code = _CODES[match[2]]
        number, width = np.dtype("u" + code[1] if match[1] else code), int(match[3] or 1)
    is_const = (
        space == _SPACE.CONSTANT
        or info(_INFO.ACCESS_QUALIFIER) == _ACCESS.READ_ONLY
        or bool(info(_INFO.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST)
    )
    width += width == 3
    name = info(_INFO.NAME).removesuffix(driver.ARRAY_SUFFIX)
    is_pointer, is_local = kind.endswith("*"), space == _SPACE.LOCAL
    return Parameter(
        name, kind, number, width, is_pointer, is_local, is_const, space == _SPACE.CONSTANT
    )
