"""The arguments of a kernel, which it remembers without keeping them alive."""

from __future__ import annotations

import time
import weakref
from typing import Any

import numpy as np
import pyopencl as cl

from ..registry import errors
from ..registry.records import Record
from ..registry.storage import Storage
from .buffers import Buffer
from .crossing import Call
from .native import raw
from .relations import kernel_info
from .wrapper import to_wrapper

SCALARS = frozenset({*np.sctypeDict.values(), np.ndarray, bytes}) - {np.object_}

_Kernel, _SVMPointer = raw.Kernel, raw.SVMPointer.cls
_call = _Kernel.method("__call__")
_LONGEST_TURN = 2.0  # seconds; the turn may be this thread's own, interrupted by a finalizer


def set_native(kernel: Any, index: Any, native: Any) -> None:
    """Set one argument by the native method that takes it without first trying the others."""
    if type(native) in SCALARS:
        _Kernel._set_arg_buf(kernel, index, native)
    elif isinstance(native, _SVMPointer):
        _Kernel._set_arg_svm(kernel, index, native)
    elif native is None:
        _Kernel._set_arg_null(kernel, index)
    else:
        _Kernel.set_arg(kernel, index, native)


def _record_of(wrapper: Any) -> Record:
    record: Record = wrapper._mb_record
    if record() is None:  # in a finalizer: the collector has cleared the weak references
        ref = weakref.ref(wrapper)
        record.survivors += (lambda: None if ref() is None else Storage(),)
    return record


UNKNOWN = object()


class _Forgetful(list[object]):
    def __setitem__(self, index: Any, value: Any) -> None:
        pass


class Arguments:
    """What a launch function needs of its kernel. Apart from the wrapper, to make no cycle."""

    __slots__ = ("_unknown", "bound", "busy", "current", "name", "native", "record")

    def __init__(self, native: Any, record: Record) -> None:
        self.native, self.record = native, record
        self.name: str = kernel_info(native, cl.kernel_info.FUNCTION_NAME)
        count = kernel_info(native, cl.kernel_info.NUM_ARGS)
        # On the native object, where it outlasts the passing wrappers of one that the user holds.
        self.bound: list[Record | None] = vars(native).setdefault("_mb_bound", [None] * count)
        # What the launch function last set, as records and immutable scalars.
        self._unknown = [UNKNOWN] * count
        self.current: list[object] = self._unknown.copy()
        # Threads share pyopencl's cached kernels, and a launch must not get another thread's
        # buffers. A flag and not a lock, which would add a fifth to the cost of a launch.
        self.busy = False

    def forget(self) -> None:
        self.current[:] = self._unknown

    def stop_remembering(self) -> None:
        """For a kernel whose arguments C code could set."""
        self.current = _Forgetful(self._unknown)

    def wait_for_turn(self) -> None:
        deadline = time.monotonic() + _LONGEST_TURN
        taken = True
        while taken and time.monotonic() < deadline:
            time.sleep(1e-5)
            taken = self.busy; self.busy = True

    def through_pyopencl(self, *args: Any, **kwargs: Any) -> Any:
        """Launch by pyopencl's own invoker."""
        native = self._kernel("Kernel.__call__")
        args = tuple(to_wrapper(arg, "Kernel.__call__") for arg in args)  # to last through the call
        try:
            taken = self.busy; self.busy = True
            if taken:
                self.wait_for_turn()
            return _call(native, *args, **kwargs)
        finally:
            self.forget()
            self.busy = False

    def set(self, setter: Any, index: Any, value: Any) -> None:
        """Check `value`, give it to a native `setter`, and remember it."""
        kernel = self.native or self._kernel("Kernel.set_arg")
        record = None
        self.forget()
        if type(value) in SCALARS:
            setter(kernel, index, value)
        elif type(value) is Buffer and (native := value._mb_native) is not None:
            setter(kernel, index, native)
            record = _record_of(value)
        else:
            call = Call("Kernel.set_arg")
            call.run(setter, (kernel, index, call.take(value, self.role(index))), {})
            for storage in call.storages:
                storage.fixed = True  # the driver now has this address
            record = _record_of(call.operands[0]) if call.operands else None
        self.bound[index] = record

    def role(self, index: Any) -> str:
        return f"argument {index} of kernel {self.name!r}"

    def _kernel(self, operation: str) -> Any:
        native = self.native
        if native is None:
            raise errors.use_after_release(self.record, operation)
        return native
