"""``with`` blocks that nest, and that belong to one thread or asyncio task."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Generic, TypeVar

from ..registry.hooks import Observer, Watch


def _current_task() -> int | None:
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or asyncio._get_running_loop() is None:
        return None
    task = asyncio.current_task()
    return None if task is None else id(task)


class Block:
    _outer: Block | None = None
    _owner: tuple[int, int | None] | None = None  # thread and task, while it is open

    def _is_mine(self) -> bool:
        # A new task inherits its creator's context, but may well outlive the creator's block.
        owner = self._owner
        if owner is None or owner[0] != threading.get_ident():
            return False
        return owner[1] is None or owner[1] == _current_task()


B = TypeVar("B", bound=Block)


class Nest(Generic[B]):
    """The open blocks of one sort. `observer` is told of objects while any is open."""

    def __init__(self, name: str, observer: Observer) -> None:
        self._name = name
        self._innermost: ContextVar[Block | None] = ContextVar(name, default=None)
        self._watch = Watch(observer)

    def open(self, block: B) -> None:
        if block._owner is not None:
            raise RuntimeError(f"this {self._name} is already open: make a new one to nest")
        outer = self._innermost.get()
        while outer is not None and (outer._owner is None or outer is block):
            outer = outer._outer
        block._outer, block._owner = outer, (threading.get_ident(), _current_task())
        self._innermost.set(block)
        self._watch.start()

    def close(self, block: B) -> None:
        block._owner = None
        if self._innermost.get() is block:  # generators can close blocks out of order
            self._innermost.set(block._outer)
        self._watch.stop()

    def mine(self) -> Iterator[B]:
        """Yield the open blocks of this thread or task, innermost first."""
        block = self._innermost.get()
        while block is not None:
            if block._is_mine():
                yield block  # type: ignore[misc]
            block = block._outer
