"""The arguments of a kernel, and its launch.

pyopencl generates an invoker for each signature, which sorts the arguments into three flat tuples,
hands them to its kernel, and then calls ``enqueue_nd_range_kernel``. membrane runs that invoker
with `Arguments` in the kernel's place, so nothing is set until the launch has the kernel's lock.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from ...registry.listeners import Access
from .. import driver
from ..commands import ROWS, Row, access
from ..crossing import Call
from ..driver import native, typed
from ..submit import Submission, submit
from ..wrapper import Wrapper, to_wrapper
from .bindings import Binding, binding_of

# pyopencl's own set_arg reaches these last, after throwing a C++ exception for each other type.
SCALARS = frozenset({*np.sctypeDict.values(), np.ndarray, bytes}) - {np.object_}

_LAUNCH = ROWS["enqueue_nd_range_kernel"]
_LONGEST_TURN = 1.0  # seconds; the thread whose turn it is may be waiting for us, in a finalizer

Invoker = Callable[..., object]


class KernelState:
    """What a kernel remembers. It sits on the native object, to outlast passing wrappers."""

    __slots__ = ("bound", "launch", "lock", "name", "running", "set_args", "sizes")

    def __init__(self, name: str) -> None:
        self.name = name
        self.bound: dict[int, Binding] = {}  # its objects; replaced, and never changed in place
        self.launch: Invoker | None = None  # pyopencl's invokers, if they are known
        self.set_args: Invoker | None = None
        # Threads share pyopencl's cached kernels, and a launch must not get another's buffers.
        self.lock: Any = threading.RLock()
        self.running: Arguments | None = None
        self.sizes: dict[tuple[object, int | None], object] = {}

    def role(self, index: object) -> str:
        return f"argument {index} of kernel {self.name!r}"


class KernelBase(Wrapper):
    __slots__ = ("_mb_state",)
    _mb_native: native.Kernel | None
    _mb_state: KernelState


class Arguments:
    """Stands in for a kernel in pyopencl's invoker, and collects what that would set."""

    __slots__ = ("bound", "handles", "kernel", "mixed", "packed", "scalars")

    def __init__(self, kernel: KernelBase) -> None:
        self.kernel = kernel
        self.mixed: Sequence[Any] = ()
        self.scalars: tuple[object, ...] = ()
        self.packed: Sequence[object] = ()

    def __getattr__(self, name: str) -> object:  # for a profiler that patches the enqueue
        return getattr(self.kernel, name)

    def _set_arg_multi(self, flat: Sequence[object]) -> None:
        self.mixed = flat

    def _set_arg_buf_multi(self, flat: tuple[object, ...]) -> None:
        self.scalars = flat

    def _set_arg_buf_pack_multi(self, flat: Sequence[object]) -> None:
        self.packed = flat

    def check(self, call: Call) -> None:
        """Check and unwrap the objects, and tell the scalars from them."""
        mixed, bound = self.mixed, {}
        handles: list[object] = []
        for at in range(0, len(mixed), 2):
            index, value = mixed[at], mixed[at + 1]
            if type(value) in SCALARS:
                self.scalars += (index, value)
                continue
            if not isinstance(value, Wrapper):
                value = to_wrapper(value, call.operation)
                if not isinstance(value, Wrapper):
                    handles += (index, value)
                    continue
            handles += (index, call.take(value, self.kernel._mb_state.role, index))
            bound[index] = binding_of(value)
        self.handles, self.bound = tuple(handles), bound

    def set_on(self, kernel: native.Kernel) -> None:
        if self.handles:
            driver.set_many(kernel, self.handles)
        if self.scalars:
            driver.set_many_bytes(kernel, self.scalars)
        if self.packed:
            driver.set_many_packed(kernel, self.packed)

    def bind(self, operation: str) -> None:
        """Set some arguments for a later launch."""
        call, state = Call(operation), self.kernel._mb_state
        kernel = call.take(self.kernel)
        self.check(call)
        # Remembered first: if the driver then refuses one, a check too many does no harm.
        bound = state.bound = state.bound | self.bound
        self.set_on(kernel)
        if len(bound) > len(self.bound):
            others = (*self.handles[::2], *self.scalars[::2], *self.packed[::3])
            state.bound = {i: b for i, b in bound.items() if i in self.bound or i not in others}


class Launch(Submission):
    __slots__ = ("holders", "state")
    state: KernelState

    def name(self) -> str:
        return self.state.name

    def accesses(self, row: Row, args: Sequence[object], kwargs: object) -> Iterator[Access]:
        for operand in self.operands:
            if operand._mb_record.kind.is_memory or operand._mb_keep is not None:
                yield access(operand, None, reads=True, writes=True)
        for record in self.orphans:
            if record.allocation is not None:
                start = getattr(record, "offset", 0)
                yield Access(
                    record.allocation, [range(start, start + record.size)], True, True, False
                )

    def take_bound(self) -> None:
        """Check and hold the arguments that were set earlier."""
        self.holders: tuple[object, ...] = ()
        for index, binding in self.state.bound.items():
            wrapper = binding.record()
            if wrapper is not None:
                self.take(wrapper, self.state.role, index)
            else:
                holder, keep = binding.survivor(self.operation, self.state.role(index))
                self.orphans += (binding.record,)
                self.holders += (holder,)
                if keep is not None:
                    self.keeps.append(keep)


def enqueue_nd_range_kernel(
    queue: object,
    kernel: object,
    global_work_size: object,
    local_work_size: object,
    global_work_offset: object = None,
    wait_for: object = None,
    g_times_l: object = False,
    allow_empty_ndrange: object = False,
) -> object:
    arguments = None
    if type(kernel) is Arguments:
        arguments, kernel = kernel, kernel.kernel
    elif not isinstance(kernel, KernelBase):
        kernel = to_wrapper(kernel, "enqueue_nd_range_kernel")
    call = Launch("enqueue_nd_range_kernel" if arguments is None else "Kernel.__call__", queue)
    args: list[Any] = [
        call.take(queue),
        call.take(kernel),
        global_work_size,
        local_work_size,
        global_work_offset,
        None if wait_for is None else call.take_each(wait_for),
        g_times_l,
        allow_empty_ndrange,
    ]
    if not isinstance(kernel, KernelBase):  # pyopencl has its own complaint
        return call.run(native.enqueue_nd_range_kernel, args, {})
    state = call.state = kernel._mb_state
    if arguments is not None:
        arguments.check(call)
    is_nested, outer, earlier = state.lock._is_owned(), None, state.bound
    try:
        if not is_nested:
            state.lock.acquire(True, _LONGEST_TURN)
        outer = state.running
        if arguments is None:
            call.take_bound()
        else:
            state.running = arguments
            state.bound = arguments.bound
            arguments.set_on(args[1])
        event = submit(_LAUNCH, call, native.enqueue_nd_range_kernel, args, {})
        _leave(state, args[1], arguments, outer, is_nested)
    except BaseException:
        _leave(state, args[1], arguments, outer, is_nested)
        if arguments is not None and not call.results:  # the driver may have only some of them
            state.bound = earlier | arguments.bound
        raise
    return event


def _leave(
    state: KernelState,
    kernel: object,
    mine: Arguments | None,
    outer: Arguments | None,
    is_nested: bool,
) -> None:
    """End a launch's turn, and give a launch that it interrupted its arguments back."""
    if state.running is mine:
        state.running = outer
    if outer is not None:
        state.bound = outer.bound
        with suppress(cl.Error):  # that launch's own to raise
            outer.set_on(typed(kernel, native.Kernel))
    if not is_nested and state.lock._is_owned():
        state.lock.release()
