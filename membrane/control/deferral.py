"""Put off the driver's side of a release."""

from __future__ import annotations

from collections import deque

from ..boundary import errors
from ..boundary.objects.bindings import ParentReference
from ..boundary.patching.process import keep_forever
from ..registry.listeners import Listener
from ..registry.records import Record
from .blocks import Block, BlockStack


class DeferredRelease(Block):
    """A block in which released objects keep their references in the driver."""

    def __init__(self) -> None:
        self._held: deque[object] = deque()

    def __enter__(self) -> DeferredRelease:
        _blocks.open(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        _blocks.close(self)
        self.flush()

    def __len__(self) -> int:
        return len(self._held)

    def flush(self) -> None:
        """Give up the driver's references to all that was released so far, oldest first."""
        if errors.in_forked_child:  # they are the parent's
            keep_forever(self._held.copy())
        while self._held:
            self._held.popleft()


class _Deferrer(Listener):
    def released(self, record: Record, remains: object) -> None:
        for block in _blocks.mine()[:1]:
            record.is_protected = True
            block._held.append(ParentReference(record, remains, None))


_blocks: BlockStack[DeferredRelease] = BlockStack("deferred_release", _Deferrer())


def deferred_release() -> DeferredRelease:
    """Inside the block a release revokes at once, but frees only at ``flush()`` or on exit."""
    return DeferredRelease()
