"""The arguments of a kernel, and its launch.

pyopencl generates an invoker for each signature, which sorts the arguments into three flat tuples,
hands them to its kernel, and then calls ``enqueue_nd_range_kernel``. membrane runs that invoker
with a `Launch` in the kernel's place, so nothing is set until the launch has the kernel's lock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ...registry import lifecycle
from ...registry.allocations import Allocation
from ...registry.journal import journal
from ...registry.listeners import Access, of_commands
from ...registry.locks import new_lock
from ...registry.records import View
from ...registry.timelines import Timeline
from .. import driver, guards
from ..commands import access
from ..crossing import Call
from ..driver import native, set_many, set_many_bytes, set_many_packed, typed
from ..submit import Description, heard, submit
from ..wrapper import Wrapper, refuse, to_wrapper
from .bindings import Binding, binding_of
from .events import unwrap_waits
from .memory import Memory
from .programs import Recipe
from .queues import CommandQueue

# pyopencl's own set_arg reaches these last, after throwing a C++ exception for each other type.
SCALARS = frozenset({*np.sctypeDict.values(), np.ndarray, bytes}) - {np.object_}

LONGEST_TURN = 1.0  # seconds; the thread whose turn it is may be waiting for us, in a finalizer
_CALL, _ENQUEUE = "Kernel.__call__", "enqueue_nd_range_kernel"
_enqueue = native.enqueue_nd_range_kernel

Invoker = Callable[..., object]


class KernelState:
    """What a kernel remembers. It sits on the native object, to outlast passing wrappers."""

    __slots__ = (
        "bound",
        "constant_parameters",
        "launch",
        "lock",
        "name",
        "recipe",
        "running",
        "set_args",
        "shadow",
        "sizes",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.recipe: Recipe | None = None  # of its program, which a driver may not give back
        self.shadow: object = None  # what a listener knows of it
        self.bound: dict[int, Binding] = {}  # its objects; replaced, and never changed in place
        self.constant_parameters: Collection[int] = ()  # their indices, as far as they are known
        self.launch: Invoker | None = None  # pyopencl's invokers, if they are known
        self.set_args: Invoker | None = None
        # Threads share pyopencl's cached kernels, and a launch must not get another's buffers.
        self.lock = new_lock()
        self.running: Launch | None = None
        self.sizes: dict[tuple[object, int | None], object] = {}

    def role(self, index: object) -> str:
        return f"argument {index} of kernel {self.name!r}"


class KernelBase(Wrapper):
    __slots__ = ("_mb_state",)
    _mb_native: native.Kernel | None
    _mb_state: KernelState


class Launch:
    """Stands in for a kernel in pyopencl's invoker, and collects what that would set."""

    __slots__ = (
        "allocations", "bound", "handles", "keeps", "kernel", "may_warn", "mixed", "others",
        "outer", "packed", "results", "scalars", "sets_arguments", "timeline",
    )  # fmt: skip

    timeline: Timeline
    results: list[Any]
    may_warn: bool
    sets_arguments: bool  # set only for listeners
    outer: Launch | None  # the launch of the same kernel that it has interrupted
    others: Sequence[object]  # its queue and the events that it waits for

    def __init__(self, kernel: KernelBase) -> None:
        self.kernel = kernel
        self.mixed: Sequence[Any] = ()
        self.scalars: tuple[object, ...] = ()
        self.packed: Sequence[object] = ()

    def _set_arg_multi(self, flat: Sequence[object]) -> None:
        self.mixed = flat

    def _set_arg_buf_multi(self, flat: tuple[object, ...]) -> None:
        self.scalars = flat

    def _set_arg_buf_pack_multi(self, flat: Sequence[object]) -> None:
        self.packed = flat

    def check(self, operation: str, timeline: Timeline | None) -> None:
        """Check, unwrap and hold the objects among the arguments, and set the scalars apart."""
        handles: tuple[object, ...] = ()
        bound: dict[int, Binding] = {}
        allocations: list[Allocation] = []
        keeps: list[object] = []
        flat = iter(self.mixed)
        for index in flat:
            value = next(flat)
            if type(value) in SCALARS:
                self.scalars += (index, value)
                continue
            # The keep is read first, as in `Call.take`.
            if not isinstance(value, Wrapper) or getattr(value, "_mb_keep", None) is not None:
                value = _prepared(value, operation, timeline, keeps)
                if not isinstance(value, Wrapper):
                    handles += (index, value)
                    continue
            handle = getattr(value, "_mb_native", None)
            if handle is None:
                refuse(value, operation, self.kernel._mb_state.role(index))
            handles += (index, handle)
            binding = bound[index] = value._mb_binding or binding_of(value)
            allocation = binding.record.allocation
            if allocation is not None:
                allocations.append(allocation)
        self.handles, self.bound = handles, bound
        self.allocations, self.keeps = allocations, keeps

    def check_bound(self, operation: str, timeline: Timeline | None) -> None:
        """The same for the arguments that were set earlier."""
        state = self.kernel._mb_state
        bound, orphans = state.bound, []
        mixed: list[object] = []
        for index, binding in bound.items():
            wrapper = binding.record()
            if wrapper is None:
                orphans.append((binding, *binding.survivor(operation, state.role(index))))
            else:
                mixed += (index, wrapper)
        self.mixed = mixed
        self.check(operation, timeline)
        self.bound, self.handles = bound, (self.handles, orphans)  # only to be held
        for binding, _, keep in orphans:
            if keep is not None:
                self.keeps.append(keep)
            if binding.record.allocation is not None:
                self.allocations.append(binding.record.allocation)

    def set_on(self, kernel: native.Kernel) -> None:
        if self.handles:
            set_many(kernel, self.handles)
        if self.scalars:
            set_many_bytes(kernel, self.scalars)
        if self.packed:
            set_many_packed(kernel, self.packed)

    def trim_to_fit(self, queue: object, kernel: native.Kernel, indices: Collection[int]) -> bool:
        """Set these arguments without their guards, if those make them overflow constant memory.

        Return whether that was so. Some drivers limit each argument, and others their sum.
        """
        records = {at: each.record for at, each in self.bound.items() if at in indices}
        guarded, total = {}, 0
        for index, record in records.items():
            memory, allocation = getattr(record(), "_mb_native", None), record.allocation
            total += record.size
            if allocation is not None and allocation.guard and guards.is_whole_buffer(memory):
                guarded[index], total = memory, total + allocation.guard
        limit = guards.constant_memory_of(typed(queue, native.CommandQueue)) if guarded else total
        fitting = [at for at in guarded if records[at].size <= limit] if total > limit else []
        for index in fitting:
            driver.set_any(kernel, index, guards.without_guard(guarded[index]))
        return bool(fitting)

    def bind(self, operation: str) -> None:
        """Set some arguments for a later launch."""
        kernel, state = self.kernel._mb_native, self.kernel._mb_state
        if kernel is None:
            refuse(self.kernel, operation)
        self.check(operation, None)
        if of_commands:
            tell_setting(self.kernel, self.arguments(), partial(self._bind, kernel, state))
        else:
            self._bind(kernel, state)

    def _bind(self, kernel: native.Kernel, state: KernelState) -> None:
        # Remembered first: if the driver then refuses one, a check too many does no harm.
        bound = state.bound = state.bound | self.bound
        self.set_on(kernel)
        if len(bound) > len(self.bound):
            others = (*self.handles[::2], *self.scalars[::2], *self.packed[::3])
            state.bound = {i: b for i, b in bound.items() if i in self.bound or i not in others}

    def also_wait_for(self, args: list[Any], events: list[object]) -> None:
        if events and isinstance(args[5], list | None):
            args[5] = [*(args[5] or ()), *events]

    def arguments(self) -> dict[int, object]:
        """Return what it sets, by index. A scalar of a declared type is given as a `Packed`."""
        found: dict[Any, object] = dict(zip(self.scalars[::2], self.scalars[1::2], strict=True))
        found.update(zip(self.mixed[::2], self.mixed[1::2], strict=True))
        packed = self.packed
        found.update(zip(packed[::3], map(Packed, packed[1::3], packed[2::3]), strict=True))
        return found

    def describe(self) -> Description:
        """What a kernel does with its arguments is unknown, so each may be read and written."""
        given = self.arguments()
        wrappers, accesses = [self.kernel, *self.others], []
        for index, binding in sorted(self.bound.items()):
            record, value = binding.record, given.get(index)
            wrappers.append(wrapper := record())
            # An SVM tag may name just a part.
            if isinstance(memory := value if isinstance(value, Wrapper) else wrapper, Memory):
                accesses.append(access(memory, None, True, True, index))
            elif isinstance(record, View):
                span = range(record.offset, record.offset + record.size)
                accesses.append(Access(record.allocation, [span], True, True, False, None, index))
        operands = [each for each in wrappers if isinstance(each, Wrapper)]
        arguments = given if getattr(self, "sets_arguments", False) else {}
        return Description(self.kernel._mb_state.name, "launch", operands, accesses, arguments)


class Packed(NamedTuple):
    code: Any  # as in the struct module, in bytes
    value: Any


def tell_setting(
    kernel: KernelBase, arguments: Mapping[int, object], proceed: Callable[[], None]
) -> None:
    for listener in of_commands[:]:
        proceed = partial(listener.setting, kernel, arguments, proceed)
    proceed()


def _prepared(
    value: object, operation: str, timeline: Timeline | None, keeps: list[object]
) -> object:
    """Return the wrapper of an argument, if it has one, and add its keep to `keeps`."""
    if not isinstance(value, Wrapper):
        value = to_wrapper(value, operation)
    if isinstance(value, Wrapper) and (keep := value._mb_keep) is not None:
        value._mb_prepare(timeline)
        keeps.append(keep)
    return value


# A profiler that patches the enqueue is handed a Launch, and may ask it what it would ask a kernel.
for _name in dir(native.Kernel):
    if not _name.startswith("_"):
        setattr(Launch, _name, property(attrgetter(f"kernel.{_name}")))


def enqueue_nd_range_kernel(
    queue: Any,
    kernel: Any,
    global_work_size: object,
    local_work_size: object,
    global_work_offset: object = None,
    wait_for: object = None,
    g_times_l: object = False,
    allow_empty_ndrange: object = False,
) -> object:
    if type(kernel) is Launch and type(queue) is CommandQueue:
        launch, kernel, operation = kernel, kernel.kernel, _CALL
    else:
        operation = _CALL if type(kernel) is Launch else _ENQUEUE
        launch = kernel if operation is _CALL else Launch(kernel)
        kernel = launch.kernel
        if type(queue) is not CommandQueue or not isinstance(kernel, KernelBase):
            queue = to_wrapper(queue, operation)
            kernel = launch.kernel = to_wrapper(kernel, operation)
            if not (isinstance(queue, CommandQueue) and isinstance(kernel, KernelBase)):
                sizes = global_work_size, local_work_size  # pyopencl has its own complaint
                return Call(operation).invoke(_enqueue, (queue, kernel, *sizes), {})
    native_queue, native_kernel = queue._mb_native, kernel._mb_native
    if native_queue is None or native_kernel is None:
        refuse(queue if native_queue is None else kernel, operation)
    timeline = launch.timeline = queue._mb_timeline
    launch.may_warn = queue._mb_has_ended
    launch.results, launch.outer = [], None
    others: list[object] = [queue]
    launch.others = others
    args = [
        native_queue,
        native_kernel,
        global_work_size,
        local_work_size,
        global_work_offset,
        None if wait_for is None else unwrap_waits(wait_for, timeline, operation, others),
        g_times_l,
        allow_empty_ndrange,
    ]
    if journal:
        lifecycle.catch_up()
    sets_arguments = operation is _CALL
    if sets_arguments:
        launch.check(operation, timeline)
    if not of_commands:
        return _take_turn(launch, kernel._mb_state, args, sets_arguments)
    if not sets_arguments:
        launch.check_bound(operation, timeline)
    launch.sets_arguments = sets_arguments
    return heard(launch, False, partial(_take_turn, launch, kernel._mb_state, args, sets_arguments))


def _take_turn(
    launch: Launch, state: KernelState, args: list[Any], sets_arguments: bool
) -> Wrapper | None:
    is_nested, earlier = state.lock._is_owned(), state.bound
    try:
        return _in_turn(launch, state, args, sets_arguments, is_nested)
    except BaseException:
        if state.running is launch and not launch.results:  # the driver may have only some
            state.bound = earlier | launch.bound
        _end_turn(launch, state, args[1], is_nested)
        raise


def _in_turn(
    launch: Launch, state: KernelState, args: list[Any], sets_arguments: bool, is_nested: bool
) -> Wrapper | None:
    lock = state.lock
    has_taken_lock = not is_nested and (lock.acquire(False) or lock.acquire(True, LONGEST_TURN))
    outer = launch.outer = state.running
    if sets_arguments:
        state.running = launch
        state.bound = launch.bound
        launch.set_on(args[1])
    else:
        launch.check_bound(_ENQUEUE, launch.timeline)
    if state.constant_parameters:
        launch.trim_to_fit(args[0], args[1], state.constant_parameters)
    try:
        event = submit(launch, _enqueue, args)
    except cl.Error as error:
        # A kernel from a binary does not say which of its parameters are constant.
        is_refused = not launch.results and guards.is_lack_of_resources(error)
        if not (is_refused and launch.trim_to_fit(args[0], args[1], launch.bound)):
            raise
        event = submit(launch, _enqueue, args)
    if has_taken_lock and outer is None:
        state.running = None
        lock.release()
    else:
        _end_turn(launch, state, args[1], is_nested)
    return event


def _end_turn(launch: Launch, state: KernelState, kernel: native.Kernel, is_nested: bool) -> None:
    """Give a launch that this one has interrupted its arguments back, and unlock. Repeatable."""
    outer = launch.outer
    if state.running is launch:
        state.running = outer
    if outer is not None:
        state.bound = outer.bound
        with suppress(cl.Error):  # that launch's own to raise
            outer.set_on(kernel)
    if not is_nested and state.lock._is_owned():
        state.lock.release()
