"""Shared virtual memory: allocations, and the tags that name a part of one."""

from __future__ import annotations

import weakref
from types import CellType, FunctionType
from typing import Any

from ..registry import errors, ledger, lifecycle, records
from ..registry.hooks import admission
from ..registry.ledger import Gauge
from ..registry.records import Record
from ..registry.storage import MemoryRecord, Storage
from . import events
from .commands import enqueue
from .contexts import account_of
from .crossing import Call, argument, wrap_result
from .memory import Stored, as_size
from .mirror import mirror
from .native import raw
from .views import rebased
from .wrapper import Wrapper, create, native_of, new, record_type, to_wrapper

_Pointer = raw.SVMPointer


class _View:
    """The base of the array that ``svm.buf`` returns."""

    _mb_device_memory = True

    def __init__(self, pointer: SVMPointer) -> None:
        self.pointer, self.storage = pointer, pointer._mb_storage


@mirror(_Pointer)
class SVMPointer(Stored):
    __slots__ = ()
    _mb_device_memory = True

    @classmethod
    def _mb_address(cls, native: Any) -> int:
        # pyopencl leaves the pointer of an empty allocation uninitialized.
        return int(_Pointer.svm_ptr(native)) if _Pointer.size(native) else 0

    @property
    def svm_ptr(self) -> Any:
        self._mb_expose()
        return _Pointer.svm_ptr(native_of(self, "SVMPointer.svm_ptr"))

    @property
    def buf(self) -> Any:
        self._mb_expose()
        view = _View(self)
        return rebased(_Pointer.buf(native_of(self, "SVMPointer.buf")), view)


@mirror(raw.SVMAllocation, releasable=True)
class SVMAllocation(SVMPointer):
    __slots__ = ("_mb_viewed",)
    _mb_type = record_type("SVMAllocation", records.SVM, MemoryRecord)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        call = Call("SVMAllocation")
        crossed = call.cross(args, kwargs, {})
        account = account_of(argument(crossed, kwargs, 0, "context"))
        with admission(as_size(argument(crossed, kwargs, 1, "size")), account):
            self._mb_attach(call.run(raw.SVMAllocation.cls, crossed, kwargs), True, account)
        lifecycle.adopt(self)

    def _mb_attach(self, native: Any, created: bool, account: Gauge = ledger.nowhere) -> None:
        super()._mb_attach(native, created)
        size = self._mb_record.size = _Pointer.size(native)
        owned = Storage(keep=native)
        owned.charge(size, account, records.SVM.bytes)
        self._mb_own(owned)

    def _mb_detach(self) -> object:
        remains = super()._mb_detach()
        if "__array_interface__" in vars(self) and not hasattr(self, "_mb_viewed"):
            self._mb_viewed = remains  # arrays from svm_empty hold the wrapper, and nothing else
        return remains

    def enqueue_release(self, queue: Any = None, wait_for: Any = None) -> Any:
        # A marker stands in for clEnqueueSVMFree, which knows nothing of other queues or of views.
        if self._mb_native is None:
            raise errors.double_release(self._mb_record)
        operation = "SVMAllocation.enqueue_release"
        native = native_of(self, operation)
        call = Call(operation, queue or wrap_result(raw.SVMAllocation._queue(native)))
        if call.queue is None:  # pyopencl has its own complaint
            return call.invoke(raw.SVMAllocation.enqueue_release, (self, queue, wait_for), {})
        call.take(self)
        args, lists = (call.queue[0], wait_for), {"wait_for": 1}
        event = events.of_command(*enqueue(call, call.queue[0]._mb_marker, args, {}, lists))
        lifecycle.release(self)
        return event


class _HostMemory(Stored):
    """Stands in as the owner of a tagged array that is no part of a known allocation."""

    __slots__ = ()
    _mb_type = record_type("SVM", records.HELPER)
    _mb_address = staticmethod(id)  # type: ignore[assignment]

    def _mb_attach(self, native: Any, created: bool) -> None:
        super()._mb_attach(native, created)
        root = ledger.root_of(raw.SVM.mem(native))
        self._mb_storage = Storage(keep=native)
        try:
            ref = weakref.ref(root)
        except TypeError:  # it cannot be watched, so it is trusted
            self._mb_record.survivors += (Storage,)
        else:
            self._mb_record.survivors += (lambda: None if ref() is None else Storage(ref()),)


def owner_of(array: Any) -> Any:
    """Return the SVM allocation that an array is a view of, or None."""
    root = ledger.root_of(array)
    if isinstance(root, _View):
        root = root.pointer
    root = to_wrapper(root, "SVM")
    if isinstance(root, SVM):
        return root._mb_owner
    return root if isinstance(root, SVMPointer) else None


@mirror(raw.SVM)
class SVM(SVMPointer):
    # A tag has no life of its own. It takes its record and Storage from the memory's owner, so
    # that a kernel which names it depends on the owner, and not on the tag.
    __slots__ = ("_mb_owner", "_mb_tag")
    _mb_type = _HostMemory._mb_type
    _mb_owner: Any
    _mb_tag: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._mb_attach(Call("SVM").run(raw.SVM.cls, args, kwargs), True)

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_tag = native
        self._mb_owner = owner_of(raw.SVM.mem(native)) or create(_HostMemory, native)

    @classmethod
    def _mb_wrap(cls, native: Any) -> Wrapper:
        tag = new(cls)
        tag._mb_attach(native, False)
        return tag

    @property
    def _mb_native(self) -> Any:
        return None if self._mb_owner._mb_native is None else self._mb_tag

    @property
    def _mb_record(self) -> Record:  # type: ignore[override]
        return self._mb_owner._mb_record  # type: ignore[no-any-return]

    @property
    def _mb_storage(self) -> Storage | None:  # type: ignore[override]
        return self._mb_owner._mb_storage  # type: ignore[no-any-return]

    def _mb_described(self) -> None:
        return None

    def _mb_lend(self, native: Any) -> None:
        pass

    def _mb_check_releasable(self, operation: str) -> None:
        raise TypeError(f"{operation}: an SVM tag owns nothing; release the allocation behind it")


def rebuilt_subclass(old: Any) -> type:
    """Return pyopencl's own subclass of SVMAllocation, derived from the wrapper class instead."""
    cell, init = CellType(), old.__init__
    rebuilt = FunctionType(init.__code__, init.__globals__, None, init.__defaults__, (cell,))
    rebuilt.__kwdefaults__ = init.__kwdefaults__
    members = {"__init__": rebuilt, "__module__": old.__module__, "__doc__": old.__doc__}
    cell.cell_contents = cls = type(SVMAllocation)(old.__name__, (SVMAllocation,), members)  # type: ignore[misc]
    return cls  # type: ignore[no-any-return]
