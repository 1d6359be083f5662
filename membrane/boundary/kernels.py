"""Kernels."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from types import MethodType, SimpleNamespace
from typing import Any

import pyopencl as cl

from ..registry import lifecycle, records, sites
from . import launch
from .arguments import SCALARS, Arguments, set_native
from .crossing import Call, argument, guard, wrap_result
from .mirror import mirror
from .native import is_compiled, raw
from .programs import Program, program_of
from .relations import kernel_info
from .wrapper import Wrapper, create, native_of, record_type

_Kernel = raw.Kernel
_INFO = cl.kernel_info


class _CallSlot(property):
    """Lets ``kernel(...)`` reach the kernel's own launch function with no frame in between."""

    def __call__(self, kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
        return kernel._mb_launch(*args, **kwargs)


def _get_info(native: Any, param: int) -> Any:
    value = kernel_info(native, param)
    return program_of(wrap_result(value)) if isinstance(value, raw._Program.cls) else value


def _setter(name: str) -> Any:
    """Return a checked form of one of the private native methods that set one argument."""
    function = _Kernel.method(name)

    def method(self: Kernel, index: Any, *value: Any) -> None:
        setter = function if value else lambda kernel, index, _: function(kernel, index)
        self._mb_state.set(setter, index, *value or (None,))

    return method


def _set_one_of_many(kernel: Any, index: Any, native: Any) -> None:
    # Through the methods for many, since their errors say which argument was wrong.
    is_scalar = type(native) in SCALARS
    (_Kernel._set_arg_buf_multi if is_scalar else _Kernel._set_arg_multi)(kernel, (index, native))


def _scalars_setter(name: str, step: int) -> Any:
    """The same for a method that takes scalars in a flat tuple, with `step` items for each."""
    function, operation = _Kernel.method(name), f"Kernel.{name}"

    def method(self: Kernel, flat: tuple[Any, ...]) -> None:
        state = self._mb_state
        state.forget()
        function(self._mb_native or native_of(self, operation), flat)
        for index in flat[::step]:
            state.bound[index] = None

    return method


@mirror(_Kernel, info=(_get_info, _INFO), releasable=True)
class Kernel(Wrapper):
    __slots__ = ("_mb_launch", "_mb_set_args", "_mb_sizes", "_mb_state")
    _mb_type = record_type("Kernel", records.KERNEL)
    _mb_state: Arguments
    _mb_sizes: dict[tuple[int, int], Any]
    _mb_launch: Any
    _mb_set_args: Any  # pyopencl's generated function for the declared types, if it is known

    __call__ = _CallSlot(attrgetter("_mb_launch"))

    get_info = guard(_get_info, "Kernel.get_info")
    _set_arg_null = _setter("_set_arg_null")
    _set_arg_buf = _setter("_set_arg_buf")
    _set_arg_svm = _setter("_set_arg_svm")
    _set_arg_buf_multi = _scalars_setter("_set_arg_buf_multi", 2)
    _set_arg_buf_pack_multi = _scalars_setter("_set_arg_buf_pack_multi", 3)

    def __init__(self, program: Any, name: Any, /) -> None:
        call = Call("Kernel")
        if isinstance(program, Program):
            # The native constructor asks its argument for these two.
            handle = call.take(program._get_prg())
            source = {key: value for key, value in vars(program).items() if key == "_source"}
            program = SimpleNamespace(_get_prg=lambda: handle, **source)
        self._mb_attach(call.invoke(_Kernel.cls, (program, name), {}), True)
        lifecycle.adopt(self)

    def _mb_attach(self, native: Any, created: bool) -> None:
        super()._mb_attach(native, created)
        state = self._mb_state = Arguments(native, self._mb_record)
        self._mb_sizes, self._mb_set_args = {}, None
        self._mb_record.name = state.name
        self._mb_record.cached = sites.filling_cache()
        self._mb_declare((launch.ANY,) * len(state.bound))

    def _mb_borrow(self, native: Any) -> None:
        super()._mb_borrow(native)
        self._mb_declare(None)  # it may have declared types, which only its invoker knows

    def _mb_declare(self, signature: launch.Signature | None) -> None:
        state = self._mb_state
        state.forget()
        if signature is None or not is_compiled(_Kernel.method("__call__")):  # a library's own
            self._mb_launch = state.through_pyopencl
        else:
            self._mb_launch = MethodType(launch.function_for(signature, state.name), state)

    def _mb_detach(self) -> object:
        self._mb_state.native = None
        return super()._mb_detach()

    def _mb_expose(self) -> None:
        self._mb_state.stop_remembering()

    def set_arg(self, arg_index: Any, arg: Any) -> None:
        self._mb_state.set(set_native, arg_index, arg)

    def _set_arg_multi(self, flat: tuple[Any, ...]) -> None:
        for start in range(0, len(flat), 2):
            self._mb_state.set(_set_one_of_many, flat[start], flat[start + 1])

    def set_args(self, *args: Any, **kwargs: Any) -> None:
        native = self._mb_native or native_of(self, "Kernel.set_args")
        if self._mb_set_args is None:  # the invoker comes back through the patched native methods
            _Kernel.set_args(native, *args, **kwargs)
        else:
            self._mb_set_args(self, *args, **kwargs)

    def set_arg_types(self, arg_types: Any) -> None:
        arg_types = tuple(arg_types)
        _Kernel.set_arg_types(self, arg_types)
        self._mb_declare(launch.signature_of(arg_types, len(self._mb_state.bound)))

    def set_scalar_arg_dtypes(self, arg_types: Any) -> None:
        Kernel.set_arg_types(self, arg_types)

    def _set_enqueue_and_set_args(self, enqueue: Any, set_args: Any) -> None:
        native = native_of(self, "Kernel.set_arg_types")
        _Kernel._set_enqueue_and_set_args(native, enqueue, set_args)
        self._mb_set_args = set_args
        self._mb_declare(None)

    def get_work_group_info(self, param: Any, device: Any) -> Any:
        try:
            if self._mb_native is not None and device._mb_native is not None:
                return self._mb_sizes[param, device._mb_record.key]
        except (KeyError, AttributeError, TypeError):
            pass
        call = Call("Kernel.get_work_group_info")
        value = call.invoke(_Kernel.get_work_group_info, (self, param, device), {})
        self._mb_sizes[param, call.operands[-1]._mb_record.key] = value
        return value

    def clone(self) -> Kernel:
        twin = create(Kernel, _Kernel.clone(native_of(self, "Kernel.clone")))
        twin._mb_state.bound[:] = self._mb_state.bound
        return twin


def check_bound(call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Check and hold the arguments of the kernel that enqueue_nd_range_kernel is to launch."""
    kernel = argument(args, kwargs, 1, "kernel")
    if isinstance(kernel, Kernel):
        call.take(kernel)
        state = call.operands[-1]._mb_state
        for index, record in enumerate(state.bound):
            if record is not None:
                call.take_bound(record, state.role(index))
