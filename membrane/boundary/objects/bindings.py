"""How one object names another: an anchor keeps it valid, and a binding does not."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from ...registry import chores, lifecycle
from ...registry.journal import Table
from ...registry.records import Record
from .. import errors
from ..wrapper import Wrapper, native_of


class Anchor:
    """Keeps an object valid, and its bytes counted, for those that depend on it.

    Sub-buffers, maps and NumPy views hold one, so that their parent can be released.
    """

    __slots__ = ("__weakref__", "keep", "native", "record")

    def __init__(self, record: Record, native: object, keep: object) -> None:
        self.record, self.native, self.keep = record, native, keep
        lifecycle.watch(self, record.allocation)


anchors: Table[Anchor] = Table()  # by address, which an anchor keeps from being reused


class Binding:
    """An argument of a kernel, or the buffer of an image descriptor."""

    __slots__ = ("__weakref__", "anchor", "record")

    def __init__(self, record: Record) -> None:
        self.record = record
        self.anchor: Anchor | None = None  # only if C code may own the object

    def survivor(self, operation: str, role: str) -> tuple[object, object]:
        """Return what keeps it valid now that its wrapper is gone, and its keep. Or raise."""
        record = self.record
        if record.owners:
            anchor = self.anchor or anchors.find(record.address)
            if anchor is not None and anchor.record.allocation is record.allocation:
                return anchor, anchor.keep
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
        """Read the driver's count of a retainable object."""
        raise NotImplementedError

    def _mb_attach(self, native: Any, created: bool) -> None:
        self._mb_binding = None
        super()._mb_attach(native, created)

    def _mb_anchor(self, operation: str) -> Anchor:
        """Return the anchor for an object that is about to depend on this one."""
        if self._mb_keep is not None:
            self._mb_prepare(None)
        keep, record = self._mb_keep, self._mb_record
        native = native_of(self, operation)
        found = anchors.find(record.address)
        if found is not None and found.native is native:
            return found
        anchor = Anchor(record, native, keep)
        if record.address:
            anchors.claim(record.address, anchor)
        return anchor

    def _mb_bind(self) -> Binding:
        binding = self._mb_binding
        if binding is None:
            record = self._mb_record
            binding = self._mb_binding = Binding(record)
            if record.exposed:
                self._mb_expose()
            elif record() is None:  # in a finalizer: the collector has cleared weak references
                binding.anchor = self._mb_anchor("Kernel.set_arg")
        return binding

    def _mb_expose(self) -> None:
        record, binding = self._mb_record, self._mb_binding
        record.exposed = True
        if binding is not None and binding.anchor is None and self._mb_is_retainable:
            binding.anchor = self._mb_anchor(f"{record.title}.int_ptr")
            sequel = partial(_let_go_unless_shared, weakref.ref(binding), self._mb_count)
            record.sequel = chores.both(record.sequel, sequel)


def binding_of(wrapper: Wrapper) -> Binding:
    return wrapper._mb_bind() if isinstance(wrapper, Bindable) else Binding(wrapper._mb_record)


def _let_go_unless_shared(ref: weakref.ref[Binding], count: Callable[[object], int]) -> bool:
    """After a drop: a count of one proves that C code owns nothing. More proves nothing."""
    binding = ref()
    anchor = None if binding is None else binding.anchor
    if binding is None or anchor is None:
        return True
    allocation = anchor.record.allocation
    is_idle = allocation is None or not allocation.unfinished()
    if count(anchor.native) == 1:
        binding.anchor = None
        return True
    return is_idle  # some drivers count queued work
