"""The arguments of a kernel, and its launch.

pyopencl generates an invoker for each signature, which sorts the arguments into three flat tuples,
hands them to its kernel, and then calls ``enqueue_nd_range_kernel``. membrane runs that invoker
with a `Launch` in the kernel's place, so nothing is set until the launch has the kernel's lock.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ...registry import lifecycle
from ...registry.allocations import Allocation
from ...registry.frames import ignoring
from ...registry.journal import journal
from ...registry.listeners import Access, Command, of_commands
from ...registry.locks import new_lock
from ...registry.records import View
from ...registry.state import Stateful
from ...registry.timelines import Timeline
from .. import redzones
from ..commands import access
from ..crossing import Call
from ..driver import native, set_many, set_many_bytes, set_many_packed, typed
from ..submit import notify, submit
from ..wrapper import Wrapper, refuse, to_wrapper
from .bindings import Binding, binding_of
from .buffers import Buffer
from .events import unwrap_waits
from .memory import Memory
from .programs import BuildInputs
from .queues import CommandQueue

# pyopencl's own set_arg reaches these last, after throwing a C++ exception for each other type.
SCALARS = frozenset({*np.sctypeDict.values(), np.ndarray, bytes}) - {np.object_}

LOCK_TIMEOUT = 1.0  # seconds; the thread that has the lock may be waiting for us, in a finalizer
_CALL, _ENQUEUE = "Kernel.__call__", "enqueue_nd_range_kernel"
_record_of = attrgetter("_mb_record")
_enqueue = native.enqueue_nd_range_kernel

Invoker = Callable[..., object]


class KernelState(Stateful):
    """What a kernel remembers. It sits on the native object, to outlast passing wrappers."""

    def __init__(self, name: str) -> None:
        self.name = name
        # Those of its program, which a driver may not give back.
        self.build_inputs: BuildInputs | None = None
        self.bound: dict[int, Binding] = {}  # its objects; replaced, and never changed in place
        self.constant_parameters: Collection[int] = ()  # their indices, as far as they are known
        self.launch: Invoker | None = None  # pyopencl's invokers, if they are known
        self.set_args: Invoker | None = None
        # Threads share pyopencl's cached kernels, and a launch must not get another's buffers.
        self.lock = new_lock()
        self.running: Launch | None = None
        self.work_group_info: dict[tuple[object, int | None], object] = {}

    def role(self, index: object) -> str:
        return f"argument {index} of kernel {self.name!r}"


class KernelBase(Wrapper):
    __slots__ = ("_mb_state",)
    _mb_native: native.Kernel | None
    _mb_state: KernelState


class Launch:
    """Stands in for a kernel in pyopencl's invoker, and collects what that would set."""

    # Defaults, so that a launch stores only what it has. The first four are flat lists:
    mixed: Sequence[Any] = ()  # index and value, of any type
    scalars: tuple[object, ...] = ()  # index and bytes
    packed: Sequence[object] = ()  # index, struct code and value
    handles: tuple[object, ...] = ()  # index and native object, for the objects among `mixed`
    keep_alives: tuple[object, ...] = ()
    events: Sequence[Wrapper] = ()  # those that it waits for
    results: Sequence[Any] = ()
    outer: Launch | None = None  # the launch of the same kernel that it has interrupted
    operation = _CALL  # or _ENQUEUE, which launches with the arguments that were set earlier
    may_warn = False

    timeline: Timeline
    bound: dict[int, Binding]
    allocations: list[Allocation]

    def __init__(self, kernel: KernelBase) -> None:
        self.kernel = kernel

    def _set_arg_multi(self, flat: Sequence[object]) -> None:
        self.mixed = flat

    def _set_arg_buf_multi(self, flat: tuple[object, ...]) -> None:
        self.scalars = flat

    def _set_arg_buf_pack_multi(self, flat: Sequence[object]) -> None:
        self.packed = flat

    def take_arguments(self, operation: str, timeline: Timeline | None) -> None:
        """Check, unwrap and hold the objects among the arguments, and set the scalars apart."""
        self.bound, self.allocations = {}, []
        flat = iter(self.mixed)
        for index, value in zip(flat, flat):  # noqa: B905 (a keyword would slow every launch)
            # The keep-alive is read before the native object, as in `Call.take`.
            if type(value) is Buffer and value._mb_keep_alive is None and (own := value._mb_native):
                self.handles += (index, own)
                self.bound[index] = value._mb_binding or value._mb_bind()
                self.allocations.append(value._mb_record.allocation)  # type: ignore[arg-type]
            elif type(value) in SCALARS:
                self.scalars += (index, value)
            else:
                self._take_other(index, value, operation, timeline)

    def _take_other(
        self, index: int, value: Any, operation: str, timeline: Timeline | None
    ) -> None:
        if not isinstance(value, Wrapper):
            value = to_wrapper(value, operation)
            if not isinstance(value, Wrapper):
                self.handles += (index, value)
                return
        if (keep_alive := getattr(value, "_mb_keep_alive", None)) is not None:
            value._mb_prepare(timeline)
            self.keep_alives += (keep_alive,)
        if (own := getattr(value, "_mb_native", None)) is None:
            refuse(value, operation, self.kernel._mb_state.role(index))
        self.handles += (index, own)
        self.bound[index] = binding = value._mb_binding or binding_of(value)
        if allocation := binding.record.allocation:
            self.allocations.append(allocation)

    def take_bound_arguments(self, operation: str, timeline: Timeline | None) -> None:
        """Check and hold the arguments that were set earlier. Safe to repeat."""
        state = self.kernel._mb_state
        bound, self.bound, self.allocations = state.bound, {}, []
        for index, binding in bound.items():
            if (wrapper := binding.record()) is not None:
                self._take_other(index, wrapper, operation, timeline)
                continue
            survivor, keep_alive = binding.survivor(operation, state.role(index))
            self.handles += (index, survivor)  # only to be held: this launch sets nothing
            if keep_alive is not None:
                self.keep_alives += (keep_alive,)
            if binding.record.allocation is not None:
                self.allocations.append(binding.record.allocation)
        self.bound = bound

    def set_on(self, kernel: native.Kernel) -> None:
        if self.handles:
            set_many(kernel, self.handles)
        if self.scalars:
            set_many_bytes(kernel, self.scalars)
        if self.packed:
            set_many_packed(kernel, self.packed)

    def bind(self, operation: str) -> None:
        """Set some arguments for a later launch."""
        kernel, state = self.kernel._mb_native, self.kernel._mb_state
        if kernel is None:
            refuse(self.kernel, operation)
        self.take_arguments(operation, None)
        if of_commands:
            notify_setting(self.kernel, self.arguments(), partial(self._bind, kernel, state))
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

    def describe(self) -> Command:
        """What a kernel does with its arguments is unknown, so each may be read and written."""
        given, accesses = self.arguments(), []
        operands: list[Wrapper] = [self.kernel, *self.events]
        for index, binding in sorted(self.bound.items()):
            record, value = binding.record, given.get(index)
            if (wrapper := record()) is not None:
                operands.append(wrapper)
            # An SVM tag may name just a part.
            if isinstance(memory := value if isinstance(value, Wrapper) else wrapper, Memory):
                accesses.append(access(memory, None, True, True))
            elif isinstance(record, View):
                span = range(record.offset, record.offset + record.size)
                accesses.append(Access([span], True, True, is_exact=False))
                accesses[-1].allocation = record.allocation
            else:
                continue
            accesses[-1].index = index
        if (queue := self.timeline.handle.record()) is not None:
            operands.insert(1, typed(queue, Wrapper))
        name = self.kernel._mb_state.name
        command = Command(
            "launch", name, operands, accesses, given if self.operation is _CALL else {}
        )
        command.timeline, command.waits = self.timeline, [*map(_record_of, self.events)]
        return command


class Packed(NamedTuple):
    code: Any  # as in the struct module, in bytes
    value: Any


def notify_setting(
    kernel: KernelBase, arguments: Mapping[int, object], proceed: Callable[[], None]
) -> None:
    notify(Command("setting", kernel._mb_state.name, [kernel], (), arguments), proceed, "setting")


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
    if type(kernel) is Launch:
        launch = kernel
    else:
        launch = Launch(kernel if isinstance(kernel, KernelBase) else to_wrapper(kernel, _ENQUEUE))
        launch.operation = _ENQUEUE
    kernel, operation = launch.kernel, launch.operation
    if type(queue) is not CommandQueue or not isinstance(kernel, KernelBase):
        queue = to_wrapper(queue, operation)
        if not (isinstance(queue, CommandQueue) and isinstance(kernel, KernelBase)):
            sizes = global_work_size, local_work_size  # pyopencl raises its own error
            return Call(operation).invoke(_enqueue, (queue, kernel, *sizes), {})
    launch.timeline = timeline = queue._mb_timeline
    if queue._mb_has_ended:
        launch.may_warn = True
    args = [
        queue._mb_native or refuse(queue, operation),
        kernel._mb_native or refuse(kernel, operation),
        global_work_size,
        local_work_size,
        global_work_offset,
        wait_for,
        g_times_l,
        allow_empty_ndrange,
    ]
    if wait_for is not None:
        args[5], launch.events = unwrap_waits(wait_for, timeline, operation)
    if journal:
        lifecycle.catch_up()
    if operation is _CALL:
        launch.take_arguments(operation, timeline)
    if not of_commands:
        return _submit_locked(launch, kernel._mb_state, args)
    if operation is _ENQUEUE:
        launch.take_bound_arguments(operation, timeline)
    command = launch.describe()
    _add_work_sizes(command, global_work_size, local_work_size, global_work_offset, g_times_l)
    return notify(command, partial(_submit_locked, launch, kernel._mb_state, args))


def _add_work_sizes(
    command: Command, size: Any, local: Any, offset: Any, g_times_l: object
) -> None:
    """Sizes that are not valid are left as None, for pyopencl to refuse."""
    with ignoring(TypeError):
        command.global_size, command.local_size, command.global_offset = (
            None if each is None else tuple(map(operator.index, each))
            for each in (size, local, offset)
        )
    if g_times_l and command.global_size and command.local_size:
        pairs = list(zip_longest(command.global_size, command.local_size, fillvalue=1))
        command.global_size = tuple(groups * items for groups, items in pairs)
        command.local_size = tuple(items for _, items in pairs)


def _submit_locked(launch: Launch, state: KernelState, args: list[Any]) -> Wrapper | None:
    """Set the arguments and enqueue, under the kernel's lock."""
    lock = state.lock
    is_nested = lock._is_owned()
    earlier = state.bound
    try:
        has_lock = not is_nested and (lock.acquire(False) or lock.acquire(True, LOCK_TIMEOUT))
        launch.outer = outer = state.running
        if launch.operation is _CALL:
            state.running = launch
            state.bound = launch.bound
            launch.set_on(args[1])
        else:
            launch.take_bound_arguments(_ENQUEUE, launch.timeline)
        if state.constant_parameters:
            tables = {
                i: b.record for i, b in launch.bound.items() if i in state.constant_parameters
            }
            redzones.trim_to_fit(args[0], args[1], tables)
        event = submit(launch, _enqueue, args)
        if has_lock and outer is None:
            state.running = None
            lock.release()
        else:
            _unlock(launch, state, args[1], is_nested)
        return event
    except BaseException as error:
        if state.running is launch and not launch.results:  # the driver may have only some
            state.bound = earlier | launch.bound
        _unlock(launch, state, args[1], is_nested)
        if launch.results or not _may_have_constant_redzones(launch, state, error):
            raise
    state.constant_parameters = {*state.constant_parameters, *launch.bound}
    return _submit_locked(launch, state, args)


def _may_have_constant_redzones(launch: Launch, state: KernelState, error: BaseException) -> bool:
    """Tell whether the driver's refusal may be due to redzones that have not been trimmed.

    A kernel from a binary does not say which of its parameters are in constant memory.
    """
    if not redzones.is_lack_of_resources(error):
        return False
    is_untried = not launch.bound.keys() <= set(state.constant_parameters)
    return is_untried and any(allocation.redzone for allocation in launch.allocations)


def _unlock(launch: Launch, state: KernelState, kernel: native.Kernel, is_nested: bool) -> None:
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
