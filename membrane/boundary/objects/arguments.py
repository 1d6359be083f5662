"""The arguments of a kernel: those that it remembers, and those of one call.

pyopencl generates an invoker for each signature, which sorts the arguments into three flat tuples,
hands them to its kernel, and then calls ``enqueue_nd_range_kernel``. membrane runs that invoker
with a `Launch` in the kernel's place, so nothing is set until the launch has the kernel's lock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ...registry.allocations import Allocation
from ...registry.listeners import Access, Command, of_commands
from ...registry.locks import new_lock
from ...registry.records import View
from ...registry.state import Stateful
from ...registry.timelines import Timeline
from ..build_inputs import BuildInputs
from ..commands import access
from ..driver import RENAMED, native, set_many, set_many_bytes, set_many_packed, typed
from ..refused import on_error
from ..submit import notify
from ..wrapper import Wrapper, refuse, to_wrapper
from .bindings import Binding, binding_of
from .buffers import Buffer
from .memory import Memory

# pyopencl's own set_arg reaches these last, after throwing a C++ exception for each other type.
SCALARS = frozenset({*np.sctypeDict.values(), np.ndarray, bytes}) - {np.object_}

CALL, ENQUEUE = "Kernel.__call__", "enqueue_nd_range_kernel"
_record_of = attrgetter("_mb_record")

Invoker = Callable[..., object]


class KernelState(Stateful):
    """What a kernel remembers. It sits on the native object, to outlast passing wrappers."""

    def __init__(self, function_name: str) -> None:
        self.function_name = function_name  # the driver's
        self.name = function_name.removeprefix(RENAMED)  # the source's, as messages give it
        # Those of its program, which a driver may not give back.
        self.build_inputs: BuildInputs | None = None
        self.devices_left_out = frozenset[int]()  # as from `programs.devices_left_out_of`
        self.bound: dict[int, Binding] = {}  # its objects; replaced, and never changed in place
        # The indices that set_arg has set, or None if others may have been set unseen.
        self.set_singly: set[int] | None = None
        self.constant_parameters: Collection[int] = ()  # their indices, as far as they are known
        self.launch: Invoker | None = None  # pyopencl's invokers, if they are known
        self.set_args: Invoker | None = None
        # Threads share pyopencl's cached kernels, and a launch must not get another's buffers.
        self.lock = new_lock()
        self.running: Launch | None = None
        self.work_group_info: dict[tuple[object, int | None], object] = {}

    def argument_count(self) -> int | None:
        """Return how many arguments a call takes. For an Array, one stands for two parameters."""
        return None if self.set_args is None else self.set_args.__code__.co_argcount - 1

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
    operation = CALL  # or ENQUEUE, which launches with the arguments that were set earlier
    may_warn = holds_gil = False
    began = 0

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
        try:
            if of_commands:
                notify_setting(self.kernel, self.arguments(), partial(self._bind, kernel, state))
            else:
                self._bind(kernel, state)
        except Exception as error:
            state.set_singly = None
            on_error(error, operation, partial(dict, kernel=self.kernel, values=self.arguments()))
            raise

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

    def outline(self) -> tuple[str, str, Sequence[Wrapper]]:
        return "launch", self.kernel._mb_state.name, self.events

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
            "launch", name, operands, accesses, given if self.operation is CALL else {}
        )
        command.timeline, command.waits = self.timeline, [*map(_record_of, self.events)]
        return command


class Packed(NamedTuple):
    code: Any  # as in the struct module, in bytes
    value: Any


def notify_setting(
    kernel: KernelBase, arguments: Mapping[int, object], proceed: Callable[[], None]
) -> None:
    notify(Command("setting", kernel._mb_state.name, [kernel], (), arguments), proceed)


# A profiler that patches the enqueue is handed a Launch, and may ask it what it would ask a kernel.
for _name in dir(native.Kernel):
    if not _name.startswith("_"):
        setattr(Launch, _name, property(attrgetter(f"kernel.{_name}")))
