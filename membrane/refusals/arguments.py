"""Why the arguments of a kernel were refused."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import typed
from ..boundary.objects.arguments import KernelBase, Packed
from ..boundary.parameters import Parameters, parameters_of
from ..boundary.wrapper import Wrapper
from ..registry.formatting import counted
from .refusal import Explanation, Refusal, a_type, native_behind
from .values import Misfit, misfit, spelt, unpacked

SETTERS = "clSetKernelArg.*|Kernel.set_arg"  # the routines that refuse an argument


def _index_refused(message: str, values: Mapping[int, object]) -> int:
    """pyopencl names the argument only where it sets several at once."""
    named = re.search(r"arg#(\d+)", message)
    return int(named[1]) - 1 if named else next(iter(values), 0)


def _count(kernel: KernelBase) -> int:
    return typed(driver.kernel_info(native_behind(kernel), cl.kernel_info.NUM_ARGS), int)


def _subject(kernel: KernelBase) -> str:
    return f"kernel {kernel._mb_state.name!r}"


def _name(parameters: Parameters, index: int) -> str:
    return f"argument {index}" + (f", {parameters[index]}" if parameters else "")


def _listed(parameters: Parameters) -> str:
    return f" ({', '.join(each.name for each in parameters)})" if parameters else ""


def wrong_count(refusal: Refusal) -> Explanation | None:
    kernel, given, local_size = refusal["kernel"], refusal["given"], refusal["local_size"]
    taken = kernel._mb_state.argument_count()
    count = len(given) + sum(name.startswith("arg") for name in refusal["keywords"])
    is_launch, surplus = local_size is not None, given[taken:]
    if count == taken or (is_launch and surplus and isinstance(surplus[0], tuple | list | None)):
        return None  # a global offset may follow the arguments
    names = _listed(parameters_of(kernel)) if taken == _count(kernel) else ""
    fact = f"{_subject(kernel)} takes {counted(taken, 'argument')}{names}, and was given {count}"
    if is_launch and count < taken and isinstance((*local_size, None)[0], Wrapper | np.generic):
        return Explanation(fact, "Pass a local size, or None, after the global size.")
    return Explanation(fact, "Pass one for each parameter, in their order.")


def unset(refusal: Refusal) -> Explanation:
    kernel = refusal["kernel"]
    known, parameters, count = kernel._mb_state.set_singly, parameters_of(kernel), _count(kernel)
    missing = [] if known is None or kernel._mb_record.exposed else sorted({*range(count)} - known)
    if missing:
        fact = f"has no value for {' nor for '.join(_name(parameters, at) for at in missing)}"
    else:
        fact = f"lacks a value for one of its {counted(count, 'parameter')}{_listed(parameters)}"
    return Explanation(f"{_subject(kernel)} {fact}", "Call set_arg or set_args before the launch.")


def wrong_value(refusal: Refusal) -> Explanation:
    kernel = refusal["kernel"]
    found = why_refused(
        kernel, parameters_of(kernel), refusal["values"], refusal.code, refusal.message
    )
    return Explanation(f"{_subject(kernel)} was given {found.text}", found.remedy)


def why_refused(
    kernel: KernelBase,
    parameters: Parameters,
    values: Mapping[int, object],
    code: int | None,
    message: str,
) -> Misfit:
    """If the parameter's type does not explain it, say only what the refusal itself proves."""
    index, count = _index_refused(message, values), _count(kernel)
    value = unpacked(values[index])
    if index >= count:
        has = counted(count, "parameter") + _listed(parameters)
        remedy = "Count from 0, and check which parameters the macros of this build leave in."
        return Misfit(f"{spelt(value)} for argument {index}, but has only {has}", remedy)
    misfits = {at: misfit(each, values[at]) for at, each in enumerate(parameters) if at in values}
    if found := misfits.pop(index, None):
        for other in (parameters[at] for at, each in misfits.items() if each):
            return found._replace(remedy=f"Check the order, since {other} has a wrong one too.")
        return found
    text = f"{spelt(value)} for {parameters[index] if parameters else f'argument {index}'}"
    if isinstance(value, np.ndarray) and not value.flags.forc:
        return Misfit(f"{text}, and it is not contiguous", "Copy it first.")
    if type(value) in (int, float, complex, bool):
        remedy = "Pass a NumPy scalar, or declare the types with set_scalar_arg_dtypes."
        return Misfit(f"{text}, and that has no fixed size", remedy)
    is_size = code == cl.status_code.INVALID_ARG_SIZE
    text += ", which has another size" if is_size else ", and cannot take that"
    return Misfit(text, "Pass a value of the parameter's own type.")


def not_as_declared(refusal: Refusal) -> Explanation | None:
    """Explain pyopencl's ``std::bad_cast``, whose words depend on the C++ library."""
    kernel, values = refusal["kernel"], refusal["values"]
    if "arg#" not in refusal.message:
        return None
    index = _index_refused(refusal.message, values)
    if type(packed := values[index]) is not Packed:
        return None
    declared, value = np.dtype(packed.code.decode()), packed.value
    is_number = isinstance(value, int | float | np.number)
    given = f"the {type(value).__name__} {value}" if is_number else a_type(value)
    name = _name(parameters_of(kernel), index)
    fact = f"{_subject(kernel)} was given {given} for {name}, which is declared as {declared}"
    if isinstance(value, int | np.integer) and declared.kind in "iu":
        limits = np.iinfo(declared)
        return Explanation(fact, f"Pass a number from {limits.min:,} to {limits.max:,}.")
    wanted = "an integer" if declared.kind in "iu" else "a real number"
    return Explanation(
        fact, f"Pass {wanted}, or check the order of the arguments against set_scalar_arg_dtypes."
    )
