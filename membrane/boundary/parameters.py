"""The names and types of a kernel's parameters.

Most drivers give them only for a program that was built with ``-cl-kernel-arg-info``, and not from
a cached binary. So a second copy of the program is built for the purpose. That leaves the
program's own build as it was, and also serves one that was built long before anyone asks.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ..registry.frames import ignoring
from ..registry.listeners import building
from ..registry.records import Record
from . import driver, typedefs
from .build_inputs import BuildInputs, as_written, text_of
from .driver import native, typed
from .objects.arguments import KernelBase

_MOST_PROGRAMS = 4096
_INFO = cl.kernel_arg_info
_SPACE = cl.kernel_arg_address_qualifier
_ACCESS = {
    cl.kernel_arg_access_qualifier.READ_ONLY: "read_only",
    cl.kernel_arg_access_qualifier.WRITE_ONLY: "write_only",
}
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
    number: np.dtype[Any] | None  # of one component; None for a struct or an object
    width: int  # the components that it has room for
    is_pointer: bool
    is_local: bool
    is_const: bool
    is_in_constant_memory: bool
    is_volatile: bool
    access: str = ""  # of an image: read_only or write_only, or nothing if it is both
    size: int = 0  # of its type, or of the one that it points to; 0 if that is unknown
    has_three: bool = False  # it is a vector of three components, with room for four

    @property
    def is_atomic(self) -> bool:
        return self.type.lower().startswith(("atomic_", "_atomic"))

    @property
    def is_image(self) -> bool:
        return self.type.startswith("image") and self.type.endswith("_t")

    @property
    def is_sampler(self) -> bool:
        return self.type == "sampler_t"

    @property
    def is_typedef(self) -> bool:
        return self.number is not None and not _TYPE.fullmatch(self.type)

    def __str__(self) -> str:
        return f"{self.name!r} ({self.type})"


Parameters = tuple[Parameter, ...]  # empty if they are unknown


class _FurtherBuilds:
    """What further builds have shown of one source, with its options and devices.

    Nothing is stored before its build has ended. A thread that comes meanwhile makes its own.
    """

    def __init__(self, inputs: BuildInputs) -> None:
        self._kernels: dict[str, Parameters] | None = None
        self._typedefs: dict[str, tuple[str, int]] = {}  # the type behind each, and its size
        self._is_outdated = inputs.may_have_headers and inputs.has_newer_header()

    def _built(self, build: Build, appended: str) -> dict[str, native.Kernel]:
        """Return the kernels of a further build by name, or none if a header has changed."""
        return {} if self._is_outdated else {_name_of(each): each for each in build(appended)}

    def parameters(self, build: Build) -> dict[str, Parameters]:
        if self._kernels is None:
            found = {}
            with ignoring(cl.Error):
                found = {name: _ask(each) for name, each in self._built(build, "").items()}
            self._kernels = found
        return self._kernels

    def resolved(self, parameters: Parameters, build: Build) -> Parameters:
        """Add the size of each typedef and struct, and the number type that one stands for."""
        names = {each.type.removesuffix("*") for each in parameters if each.number is None}
        if new := sorted(filter(typedefs.can_be_asked, names - self._typedefs.keys())):
            answers = dict.fromkeys(new, ("", 0))
            with ignoring(cl.Error):
                answers |= typedefs.answers(new, self._built(build, typedefs.questions(new)))
            self._typedefs |= answers
        found = (self._typedefs.get(each.type.removesuffix("*")) for each in parameters)
        return tuple(
            each._replace(**_number_fields(known[0]))._replace(size=known[1]) if known else each
            for each, known in zip(parameters, found, strict=True)
        )


Build = Callable[[str], list[native.Kernel]]  # builds a source again, with some text appended

_sources: dict[int, _FurtherBuilds] = {}


def _source(
    record: Record, context: native.Context, inputs: BuildInputs
) -> tuple[_FurtherBuilds, Build]:
    devices = typed(driver.context_info(context, cl.context_info.DEVICES), list)
    # Headers may change, so what is known of a source that has some holds for one build alone.
    identity = inputs if inputs.may_have_headers else (inputs.source, inputs.options)
    key = hash((identity, *map(driver.device_address, devices)))
    if key not in _sources and len(_sources) >= _MOST_PROGRAMS:
        _sources.clear()

    def build(appended: str) -> list[native.Kernel]:
        with building(record, None):  # so that the compiler's memory is accounted for
            options = inputs.options + b" -cl-kernel-arg-info -w"
            return driver.build_kernels(context, inputs.with_appended(appended), options)

    return _sources.get(key) or _sources.setdefault(key, _FurtherBuilds(inputs)), build


def _of_kernels(
    record: Record, kernels: list[native.Kernel], inputs: BuildInputs | None
) -> Parameters:
    """Return the parameters of some kernels of one program, one after another."""
    found = None
    with ignoring(cl.Error):
        found = sum(map(_ask, kernels), ())
    with ignoring(cl.Error):
        if inputs is not None and kernels:
            context = typed(driver.kernel_info(kernels[0], cl.kernel_info.CONTEXT), native.Context)
            source, build = _source(record, context, inputs)
            if found is None:
                found = sum((source.parameters(build).get(_name_of(k), ()) for k in kernels), ())
            return source.resolved(found, build)
    return found or ()


def parameters_of(kernel: KernelBase) -> Parameters:
    kernels = [] if kernel._mb_native is None else [kernel._mb_native]
    inputs = kernel._mb_state.build_inputs
    found, source = _of_kernels(kernel._mb_record, kernels, inputs), inputs.source if inputs else ""
    return tuple(each._replace(name=as_written(each.name, text_of(source))) for each in found)


def ask_early(record: Record, program: Any, inputs: BuildInputs) -> None:
    """Ask at once about a program with headers: by its first launch they may be changed or gone."""
    if inputs.may_have_headers:
        with ignoring(cl.Error):
            _of_kernels(record, list(driver.all_kernels(program)), inputs)


def _name_of(kernel: native.Kernel) -> str:
    return str(driver.kernel_info(kernel, cl.kernel_info.FUNCTION_NAME))


def _number_fields(kind: str) -> dict[str, Any]:
    """Return what the name of a type says, if it is built in."""
    if (match := _TYPE.fullmatch(kind)) is None:
        return {"number": None, "width": 1}
    code, width = _CODES[match[2]], int(match[3] or 1)
    number, room = np.dtype("u" + code[1] if match[1] else code), width + (width == 3)
    return {
        "number": number,
        "width": room,
        "size": number.itemsize * room,
        "has_three": width == 3,
    }


def _ask(kernel: native.Kernel) -> Parameters:
    count = typed(driver.kernel_info(kernel, cl.kernel_info.NUM_ARGS), int)
    return tuple(
        _parameter(partial(driver.parameter_info, kernel, index)) for index in range(count)
    )


def _parameter(info: partial[Any]) -> Parameter:
    kind, space = info(_INFO.TYPE_NAME), info(_INFO.ADDRESS_QUALIFIER)
    qualifiers, is_constant = info(_INFO.TYPE_QUALIFIER), space == _SPACE.CONSTANT
    access = _ACCESS.get(info(_INFO.ACCESS_QUALIFIER), "")
    return Parameter(
        name=info(_INFO.NAME).removesuffix(driver.ARRAY_SUFFIX),
        type=kind,
        **_number_fields(kind),
        is_pointer=kind.endswith("*"),
        is_local=space == _SPACE.LOCAL,
        is_const=is_constant or access == "read_only" or bool(qualifiers & _QUALIFIER.CONST),
        is_in_constant_memory=is_constant,
        is_volatile=bool(qualifiers & _QUALIFIER.VOLATILE),
        access=access,
    )
