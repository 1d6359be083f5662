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
from ..boundary.objects.programs import BuildInputs, build_inputs_of, native_of_program
from ..registry.frames import ignoring
from ..registry.listeners import building
from ..registry.records import Record

_MOST_PROGRAMS = 4096
_INFO = cl.kernel_arg_info
_SPACE = cl.kernel_arg_address_qualifier
_ACCESS = cl.kernel_arg_access_qualifier
_QUALIFIER = cl.kernel_arg_type_qualifier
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
    is_volatile: bool

    @property
    def is_atomic(self) -> bool:
        return self.type.lower().startswith(("atomic_", "_atomic"))

    def __str__(self) -> str:
        return f"{self.name!r} ({self.type})"


Parameters = tuple[Parameter, ...]  # empty if they are unknown

_known: dict[int, dict[str, Parameters]] = {}  # by `_key`, then by kernel


def parameters_of(kernel: KernelBase) -> Parameters:
    state, handle = kernel._mb_state, kernel._mb_native
    if handle is None:
        return ()
    with ignoring(cl.Error):
        return _ask(handle)
    with ignoring(cl.Error):
        if (inputs := state.build_inputs) is not None:
            context = typed(driver.kernel_info(handle, cl.kernel_info.CONTEXT), native.Context)
            return _from_second_build(kernel._mb_record, context, inputs).get(state.name, ())
    return ()


def note_build(record: Record) -> None:
    """Build the second copy at once if it has headers: by a launch, they may be changed or gone."""
    program = native_of_program(record())
    inputs = None if program is None else build_inputs_of(program)
    if program is None or inputs is None or not inputs.may_have_headers:
        return
    with ignoring(cl.Error):
        for kernel in driver.all_kernels(program):
            _ask(kernel)
        return
    with ignoring(cl.Error):
        context = typed(driver.program_info(program, cl.program_info.CONTEXT), native.Context)
        _from_second_build(record, context, inputs)


def _key(context: native.Context, inputs: BuildInputs) -> int:
    devices = typed(driver.context_info(context, cl.context_info.DEVICES), list)
    build = inputs if inputs.may_have_headers else (inputs.source, inputs.options)
    return hash((build, *map(driver.device_address, devices)))


def _from_second_build(
    record: Record, context: native.Context, inputs: BuildInputs
) -> dict[str, Parameters]:
    key = _key(context, inputs)
    if (known := _known.get(key)) is not None:
        return known
    known = {}
    if not (inputs.may_have_headers and inputs.has_newer_header()):
        with building(record, None), ignoring(cl.Error):  # the compiler's memory is no leak
            options = inputs.options + b" -cl-kernel-arg-info -w"
            kernels = driver.build_kernels(context, inputs.source, options)
            names = cl.kernel_info.FUNCTION_NAME
            known = {str(driver.kernel_info(each, names)): _ask(each) for each in kernels}
    if len(_known) >= _MOST_PROGRAMS:
        _known.clear()
    return _known.setdefault(key, known)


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
    qualifiers, is_constant = info(_INFO.TYPE_QUALIFIER), space == _SPACE.CONSTANT
    is_read_only = info(_INFO.ACCESS_QUALIFIER) == _ACCESS.READ_ONLY
    return Parameter(
        name=info(_INFO.NAME).removesuffix(driver.ARRAY_SUFFIX),
        type=kind,
        number=number,
        width=width + (width == 3),
        is_pointer=kind.endswith("*"),
        is_local=space == _SPACE.LOCAL,
        is_const=is_constant or is_read_only or bool(qualifiers & _QUALIFIER.CONST),
        is_in_constant_memory=is_constant,
        is_volatile=bool(qualifiers & _QUALIFIER.VOLATILE),
    )
