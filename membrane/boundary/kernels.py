"""Kernels, and the arguments that they remember without keeping them alive."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from operator import attrgetter
from types import MethodType, SimpleNamespace
from typing import Any

import pyopencl as cl

from ..registry import errors, lifecycle, records, sites
from ..registry.pools import Lease
from ..registry.records import Record
from . import launch
from .crossing import Call, argument, guard, wrap_result
from .mirror import mirror
from .native import is_compiled, raw
from .programs import Program, program_of
from .relations import kernel_info
from .wrapper import Wrapper, create, native_of, record_type

_Kernel = raw.Kernel
_INFO = cl.kernel_info
_call = _Kernel.method("__call__")


class _State:
    """What a launch function needs of its kernel. Apart from the wrapper, to make no cycle."""

    __slots__ = ("bound", "lock", "name", "native", "record", "sizes")

    def __init__(self, native: Any, record: Record) -> None:
        self.native, self.record = native, record
        self.name: str = kernel_info(native, _INFO.FUNCTION_NAME)
        # On the native object, where it outlasts the passing wrappers of one that the user holds.
        empty = [None] * kernel_info(native, _INFO.NUM_ARGS)
        self.bound: list[Record | None] = vars(native).setdefault("_mb_bound", empty)
        # Threads share pyopencl's cached kernels. A launch must not get another thread's buffers.
        self.lock = vars(native).setdefault("_mb_lock", threading.RLock())
        self.sizes: dict[tuple[int, int], Any] = {}

    def through_pyopencl(self, *args: Any, **kwargs: Any) -> Any:
        native = self.native
        if native is None:
            raise errors.use_after_release(self.record, "Kernel.__call__")
        with self.lock:
            return _call(native, *args, **kwargs)

    def role(self, index: Any) -> str:
        return f"argument {index} of kernel {self.name!r}"


class _CallSlot(property):
    """Lets ``kernel(...)`` reach the kernel's own launch function with no frame in between."""

    def __call__(self, kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
        return kernel._mb_launch(*args, **kwargs)


def _get_info(native: Any, param: int) -> Any:
    value = kernel_info(native, param)
    return program_of(wrap_result(value)) if isinstance(value, raw._Program.cls) else value


def _setter(name: str) -> Any:
    """Return a checked form of a native method that sets one argument."""
    function = launch.set_native if name == "set_arg" else _Kernel.method(name)

    def method(self: Kernel, arg_index: Any, *arg: Any, **kwargs: Any) -> None:
        call, state = Call(f"Kernel.{name}"), self._mb_state
        kernel = call.take(self)
        values = [self._mb_take(call, arg_index, value) for value in (*arg, *kwargs.values())]
        call.run(function, [kernel, arg_index, *(native for native, _ in values)], {})
        state.bound[arg_index] = values[0][1] if values else None

    return method


def _multi_setter(name: str, step: int) -> Any:
    """The same for a method that takes a flat tuple, with `step` items for each argument."""
    function = _Kernel.method(name)

    def method(self: Kernel, flat: tuple[Any, ...]) -> None:
        call, bound = Call(f"Kernel.{name}"), self._mb_state.bound
        kernel = call.take(self)
        for start in range(0, len(flat), step):
            index, *described, value = flat[start : start + step]
            native, record = self._mb_take(call, index, value)
            is_scalar = step == 2 and type(native) in launch.SCALARS
            setter = _Kernel._set_arg_buf_multi if is_scalar else function
            call.run(setter, (kernel, (index, *described, native)), {})
            bound[index] = record

    return method


@mirror(_Kernel, info=(_get_info, _INFO), releasable=True)
class Kernel(Wrapper):
    __slots__ = ("_mb_launch", "_mb_state")
    _mb_type = record_type("Kernel", records.KERNEL)
    _mb_state: _State
    _mb_launch: Any

    __call__ = _CallSlot(attrgetter("_mb_launch"))

    get_info = guard(_get_info, "Kernel.get_info")
    set_arg = _setter("set_arg")
    _set_arg_null = _setter("_set_arg_null")
    _set_arg_buf = _setter("_set_arg_buf")
    _set_arg_svm = _setter("_set_arg_svm")
    _set_arg_multi = _multi_setter("_set_arg_multi", 2)
    _set_arg_buf_multi = _multi_setter("_set_arg_buf_multi", 2)
    _set_arg_buf_pack_multi = _multi_setter("_set_arg_buf_pack_multi", 3)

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
        state = self._mb_state = _State(native, self._mb_record)
        self._mb_record.name = state.name
        self._mb_record.cached = sites.filling_cache()
        self._mb_declare((launch.ANY,) * len(state.bound))

    def _mb_borrow(self, native: Any) -> None:
        super()._mb_borrow(native)
        self._mb_declare(None)  # it may have declared types, which only its invoker knows

    def _mb_declare(self, signature: launch.Signature | None) -> None:
        state = self._mb_state
        if signature is None or not is_compiled(_call):  # a library has its own __call__
            self._mb_launch = state.through_pyopencl
        else:
            self._mb_launch = MethodType(launch.function_for(signature, state.name), state)

    def _mb_detach(self) -> object:
        self._mb_state.native = None
        return super()._mb_detach()

    def _mb_take(self, call: Call, index: Any, value: Any) -> tuple[Any, Record | None]:
        """Return the native form of an argument, and the record to remember it by."""
        known = len(call.operands)
        native = call.take(value, self._mb_state.role(index))
        if len(call.operands) == known:
            return native, None
        wrapper = call.operands[-1]
        if isinstance(wrapper._mb_storage, Lease):
            wrapper._mb_storage.fixed = True  # the driver now has this block's address
        return native, wrapper._mb_record

    def set_args(self, *args: Any, **kwargs: Any) -> None:
        # pyopencl's invoker calls the setters above.
        _Kernel.set_args(native_of(self, "Kernel.set_args"), *args, **kwargs)

    def set_arg_types(self, arg_types: Any) -> None:
        arg_types = tuple(arg_types)
        _Kernel.set_arg_types(self, arg_types)
        self._mb_declare(launch.signature_of(arg_types, len(self._mb_state.bound)))

    def set_scalar_arg_dtypes(self, arg_types: Any) -> None:
        Kernel.set_arg_types(self, arg_types)

    def _set_enqueue_and_set_args(self, enqueue: Any, set_args: Any) -> None:
        native = native_of(self, "Kernel.set_arg_types")
        _Kernel._set_enqueue_and_set_args(native, enqueue, set_args)
        self._mb_declare(None)

    def get_work_group_info(self, param: Any, device: Any) -> Any:
        try:
            if self._mb_native is not None and device._mb_native is not None:
                return self._mb_state.sizes[param, device._mb_record.key]
        except (KeyError, AttributeError, TypeError):
            pass
        call = Call("Kernel.get_work_group_info")
        value = call.invoke(_Kernel.get_work_group_info, (self, param, device), {})
        self._mb_state.sizes[param, call.operands[-1]._mb_record.key] = value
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
