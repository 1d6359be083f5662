"""Kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, partial, wraps
from inspect import unwrap
from time import perf_counter_ns

import pyopencl as cl

from ...registry import lifecycle, records
from ...registry.backlog import NEW_KERNEL
from ...registry.listeners import of_commands
from ...registry.locks import holding
from .. import driver
from ..build_inputs import BuildInputs
from ..callers import filling_cache
from ..crossing import Call, wrap_callable, wrap_result
from ..driver import native, typed
from ..observing import observed
from ..refused import on_error
from ..wrapper import Wrapper, WrapperType, create, native_of, record_type, to_wrapper, wraps_native
from .arguments import SCALARS, Invoker, KernelBase, KernelState, Launch, notify_setting
from .bindings import binding_of
from .contexts import Device
from .launches import LOCK_TIMEOUT
from .programs import Program, build_inputs_of, devices_left_out_of, program_of

_INFO = cl.kernel_info
_MOST_INVOKERS = 4096
INVOKER = "invoker"  # the operation of pyopencl's generated function, which sorts the arguments

Invokers = tuple[Invoker, Invoker]  # for a launch, and for set_args

_untyped: dict[tuple[str, int], Invokers] = {}  # by the kernel's name and number of arguments


@cache
def _invoker_source() -> Callable[..., Invokers]:
    """Make pyopencl remember the invokers that it would load from disk for every new kernel.

    Not done at the import, since this module of pyopencl's opens its cache.
    """
    from pyopencl import invoker

    generate: Callable[..., Invokers] = invoker.generate_enqueue_and_set_args

    @wraps(generate)
    def remembering(
        name: str, passed: int, count: int, types: object, *args: object, **kwargs: object
    ) -> Invokers:
        found = _untyped.get((name, count)) if types is None else None
        if found is None:
            found = generate(name, passed, count, types, *args, **kwargs)
            if len(_untyped) >= _MOST_INVOKERS:  # generated names
                _untyped.clear()
            if types is None:
                _untyped[name, count] = found
        return found

    vars(invoker)["generate_enqueue_and_set_args"] = remembering
    return remembering


def spared_time(kernel: object) -> int:
    """Return the nanoseconds in which plain pyopencl loads a new kernel's invokers once more."""
    own = native_of(kernel, "Kernel")
    name, count = (driver.kernel_info(own, each) for each in (_INFO.FUNCTION_NAME, _INFO.NUM_ARGS))
    generate, start = unwrap(_invoker_source()), perf_counter_ns()
    generate(name, count, count, None, None, None, ())
    return perf_counter_ns() - start


def _get_info(kernel: native.Kernel, param: int) -> object:
    value = driver.kernel_info(kernel, param)
    return program_of(wrap_result(value)) if isinstance(value, native._Program) else value


def _invoked(
    kernel: KernelBase, values: object, keywords: object, local_size: Sequence[object] | None
) -> dict[str, object]:
    """`local_size` has that argument if it was given, and is None unless the call is a launch."""
    return {"kernel": kernel, "given": values, "keywords": keywords, "local_size": local_size}


@wraps_native(native.Kernel, info=(_get_info, _INFO), releasable=True)
class Kernel(KernelBase, metaclass=WrapperType):
    __slots__ = ()
    _mb_type = record_type("Kernel", records.KERNEL)

    get_info = wrap_callable(_get_info, "Kernel.get_info")

    def __init__(self, program: object, name: str, /) -> None:
        call, given = Call("Kernel"), program
        if isinstance(program, Program):
            source, program = vars(program).get("_source"), call.take(program._get_prg())
            if source is not None:  # the native constructor looks for it there
                vars(program)["_source"] = source
        with observed(NEW_KERNEL, str(name), subject=(self, given)):
            self._mb_attach(call.invoke(native.Kernel, (program, name), {}), True)
            built = call.natives[0]
            self._mb_note_build(build_inputs_of(built), devices_left_out_of(built))
        lifecycle.adopt(self)

    def _mb_note_build(self, inputs: BuildInputs | None, left_out: frozenset[int]) -> None:
        """Called for a new kernel, which has no arguments yet."""
        state = self._mb_state
        state.build_inputs, state.devices_left_out, state.set_singly = inputs, left_out, set()
        own = state.function_name
        if own != state.name and inputs and own.encode() in inputs.encoded():
            state.name = self._mb_record.name = own

    def _mb_attach(self, kernel: native.Kernel, created: bool) -> None:
        super()._mb_attach(kernel, created)
        name = typed(driver.kernel_info(kernel, _INFO.FUNCTION_NAME), str)
        self._mb_record.cached = filling_cache()
        state = vars(kernel).get("_mb_kernel")
        if state is None:
            state = KernelState(name)
            if driver.is_compiled(driver.call_kernel):  # or a library's own launch has to run
                count = driver.kernel_info(kernel, _INFO.NUM_ARGS)
                invokers = _invoker_source()(name, count, count, None, None, None, ())
                state.launch, state.set_args = invokers
        self._mb_state = vars(kernel).setdefault("_mb_kernel", state)
        self._mb_record.name = self._mb_state.name

    @classmethod
    def _mb_wrap(cls, kernel: native.Kernel) -> Wrapper:  # type: ignore[override]
        if "_mb_kernel" not in vars(kernel):  # it may have declared types, which only it knows
            name = typed(driver.kernel_info(kernel, _INFO.FUNCTION_NAME), str)
            vars(kernel).setdefault("_mb_kernel", KernelState(name))
        return super()._mb_wrap(kernel)

    def _mb_expose(self) -> None:
        self._mb_record.exposed = True  # C code may set its arguments

    def _mb_detach(self) -> object:
        state, bound = self._mb_state, None
        if self._mb_record.survivor is None:  # or the user has its native object
            bound, state.bound = state.bound, {}
        return super()._mb_detach(), bound

    def __call__(self, *args: object, **kwargs: object) -> object:
        state = self._mb_state
        if state.launch is not None:
            try:
                return state.launch(Launch(self), *args, **kwargs)
            except Exception as error:
                on_error(error, INVOKER, partial(_invoked, self, args[3:], kwargs, args[2:3]))
                raise
        # The native object runs its invoker, which comes back through the patched methods.
        kernel = native_of(self, "Kernel.__call__")
        args = tuple(to_wrapper(arg, "Kernel.__call__") for arg in args)  # to last through the call
        with holding(state.lock, LOCK_TIMEOUT):
            return driver.call_kernel(kernel, *args, **kwargs)

    def set_args(self, *args: object, **kwargs: object) -> None:
        collect = self._mb_state.set_args
        if collect is None:
            Call("Kernel.set_args").run(
                driver.set_args, (native_of(self, "Kernel.set_args"), *args), kwargs
            )
        else:
            launch = Launch(self)
            try:
                collect(launch, *args, **kwargs)
            except Exception as error:
                on_error(error, INVOKER, partial(_invoked, self, args, kwargs, None))
                raise
            launch.bind("Kernel.set_args")

    def _mb_set(self, setter: Callable[..., None], index: int, value: object) -> None:
        try:
            if of_commands:
                notify_setting(
                    self, {index: value}, partial(self._mb_set_now, setter, index, value)
                )
            else:
                self._mb_set_now(setter, index, value)
        except Exception as error:
            on_error(error, "Kernel.set_arg", partial(dict, kernel=self, values={index: value}))
            raise

    def _mb_set_now(self, setter: Callable[..., None], index: int, value: object) -> None:
        call, state = Call("Kernel.set_arg"), self._mb_state
        kernel = call.take(self)
        if type(value) not in SCALARS:
            value = to_wrapper(value, call.operation)
        if isinstance(value, Wrapper):
            setter(kernel, index, call.take(value, state.role(index)))
            state.bound = state.bound | {index: binding_of(value)}
        else:
            setter(kernel, index, value)
            if index in state.bound:
                state.bound = {at: each for at, each in state.bound.items() if at != index}
        if state.set_singly is not None:
            state.set_singly.add(index)

    def set_arg(self, arg_index: int, arg: object) -> None:
        if arg is None:  # pyopencl 2025.1 has only the private method for this
            Kernel._set_arg_null(self, arg_index)
        else:
            setter = driver.set_bytes if type(arg) in SCALARS else driver.set_any
            self._mb_set(setter, arg_index, arg)

    def _set_arg_null(self, index: int, /) -> None:
        self._mb_set(lambda kernel, index, _: driver.set_null(kernel, index), index, None)

    def _set_arg_buf(self, index: int, value: object, /) -> None:
        self._mb_set(driver.set_bytes, index, value)

    def _set_arg_svm(self, index: int, value: object, /) -> None:
        self._mb_set(driver.set_svm, index, value)

    def _mb_set_many(self, collect: Callable[..., None], flat: Sequence[object]) -> None:
        launch = Launch(self)
        collect(launch, flat)
        launch.bind("Kernel.set_args")

    def _set_arg_multi(self, flat: Sequence[object], /) -> None:
        self._mb_set_many(Launch._set_arg_multi, flat)

    def _set_arg_buf_multi(self, flat: Sequence[object], /) -> None:
        self._mb_set_many(Launch._set_arg_buf_multi, flat)

    def _set_arg_buf_pack_multi(self, flat: Sequence[object], /) -> None:
        self._mb_set_many(Launch._set_arg_buf_pack_multi, flat)

    def _set_enqueue_and_set_args(self, launch: Invoker, set_args: Invoker, /) -> None:
        driver.set_invokers(native_of(self, "Kernel.set_arg_types"), launch, set_args)
        if driver.is_compiled(driver.call_kernel):
            self._mb_state.launch, self._mb_state.set_args = launch, set_args

    def get_work_group_info(self, param: int, device: object) -> object:
        # Arrays ask for this in every operation.
        known = self._mb_state.work_group_info
        if type(device) is Device and self._mb_native and device._mb_native:
            if value := known.get((param, device._mb_record.key)):
                return value
        call = Call("Kernel.get_work_group_info")
        value = call.invoke(driver.work_group_info, (self, param, device), {})
        known[param, call.operands[-1]._mb_record.key] = value
        return value

    if hasattr(native.Kernel, "clone"):  # not in a build for OpenCL 1.2

        def clone(self) -> Kernel:
            clone = create(Kernel, driver.clone_kernel(native_of(self, "Kernel.clone")))
            clone._mb_state.bound = self._mb_state.bound
            clone._mb_note_build(self._mb_state.build_inputs, self._mb_state.devices_left_out)
            clone._mb_state.set_singly = copy(self._mb_state.set_singly)
            return clone
