"""How one object names another: a parent reference keeps it valid, and a binding does not."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from ...registry import background, lifecycle
from ...registry.journal import Table
from ...registry.records import Record
from .. import errors
from ..wrapper import Wrapper, native_of


class ParentReference:
    """Keeps an object valid, and its bytes counted, for those that depend on it.

    Sub-buffers, maps and NumPy views hold one, so that their parent can be released.
    """

    __slots__ = ("__weakref__", "keep_alive", "native", "record")

    def __init__(self, record: Record, native: object, keep_alive: object) -> None:
        self.record, self.native, self.keep_alive = record, native, keep_alive
        lifecycle.add_view(self, record.allocation)


# By address, which a parent reference keeps from being reused.
parent_refs: Table[ParentReference] = Table()


class Binding:
    """An argument of a kernel, or the buffer of an image descriptor."""

    __slots__ = ("__weakref__", "parent_ref", "record")

    def __init__(self, record: Record) -> None:
        self.record = record
        self.parent_ref: ParentReference | None = None  # only if C code may own the object

    def survivor(self, operation: str, role: str) -> tuple[object, object]:
        """Return what keeps it valid now that its wrapper is gone, and its keep-alive. Or raise."""
        record = self.record
        if record.owners:
            parent_ref = self.parent_ref or parent_refs.find(record.address)
            if parent_ref is not None and parent_ref.record.allocation is record.allocation:
                return parent_ref, parent_ref.keep_alive
            holder = record.survivor and record.survivor()
            if holder is not None:
                return holder, holder
        raise errors.use_after_release(record, operation, role)


class Bindable(Wrapper):
    """A wrapper that can be a kernel's argument. All its kernels share one binding."""

    __slots__ = ("_mb_binding",)
    _mb_binding: Binding | None
    _mb_is_retainable: ClassVar[bool] = False  # C code can add a reference to it

    @staticmethod
    def _mb_count(native: Any, /) -> int:
        """Read the driver's reference count, of an object that C code can retain."""
        raise NotImplementedError

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_binding = None
        super()._mb_attach(native, created)

    def _mb_parent_ref(self, operation: str) -> ParentReference:
        """Return the parent reference for an object that is about to depend on this one."""
        if self._mb_keep_alive is not None:
            self._mb_prepare(None)
        keep_alive, record = self._mb_keep_alive, self._mb_record
        native = native_of(self, operation)
        found = parent_refs.find(record.address)
        if found is not None and found.native is native:
            return found
        parent_ref = ParentReference(record, native, keep_alive)
        if record.address:
            parent_refs.claim(record.address, parent_ref)
        return parent_ref

    def _mb_bind(self) -> Binding:
        binding = self._mb_binding
        if binding is None:
            record = self._mb_record
            binding = self._mb_binding = Binding(record)
            if record.exposed:
                self._mb_expose()
            elif record() is None:  # in a finalizer: the collector has cleared weak references
                binding.parent_ref = self._mb_parent_ref("Kernel.set_arg")
        return binding

    def _mb_expose(self) -> None:
        record, binding = self._mb_record, self._mb_binding
        record.exposed = True
        if binding is not None and binding.parent_ref is None and self._mb_is_retainable:
            binding.parent_ref = self._mb_parent_ref(f"{record.title}.int_ptr")
            on_end = partial(_let_go_unless_shared, weakref.ref(binding), self._mb_count)
            record.on_end = background.both(record.on_end, on_end)


def binding_of(wrapper: Wrapper) -> Binding:
    return wrapper._mb_bind() if isinstance(wrapper, Bindable) else Binding(wrapper._mb_record)


def _let_go_unless_shared(ref: weakref.ref[Binding], count: Callable[[object], int]) -> bool:
    """Let a dropped argument go if the driver's count is 1, which proves that C owns nothing."""
    binding = ref()
    parent_ref = None if binding is None else binding.parent_ref
    if binding is None or parent_ref is None:
        return True
    allocation = parent_ref.record.allocation
    is_idle = allocation is None or not allocation.unfinished()
    if count(parent_ref.native) == 1:
        binding.parent_ref = None
        return True
    return is_idle  # some drivers count queued work, so ask again after it
