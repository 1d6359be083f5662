"""``with`` blocks that nest, and that belong to one thread or asyncio task."""

from __future__ import annotations

import inspect
import sys
import threading
from contextvars import ContextVar
from types import FrameType
from typing import Generic, TypeVar

from ..registry.listeners import Listener
from ..registry.locks import holding, new_lock

_LOCK_TIMEOUT = 10.0  # seconds behind another thread, whose finalizers may be waiting for us
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# Functions that enter a block, or start a generator that does, on behalf of their caller.
_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}
_ENTERING |= {"call_fixture_func", "_multicall"}  # pytest's, for fixtures and hook wrappers


def _current_owner() -> tuple[int, object]:
    asyncio = sys.modules.get("asyncio")
    is_in_loop = asyncio is not None and asyncio._get_running_loop() is not None
    return threading.get_ident(), asyncio.current_task() if asyncio and is_in_loop else None


def _opening_generator() -> FrameType | None:
    """Return the frame of the generator that is opening a block for itself, if one is."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        is_generator, caller = frame.f_code.co_flags & _GENERATOR, frame.f_back
        if is_generator and (caller is None or caller.f_code.co_name not in _ENTERING):
            return frame
        if not is_generator and frame.f_code.co_name not in _ENTERING:
            break
        frame = caller
    return None


def _is_running(wanted: FrameType) -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not wanted:
        frame = frame.f_back
    return frame is not None


class Block:
    _owner: tuple[int, object] | None = None  # thread and task, while it is open
    _generator: FrameType | None = None  # it applies only while this runs
    _outer: tuple[Block, ...] = ()  # those that applied when it was opened

    def _applies(self, owner: tuple[int, object]) -> bool:
        generator = self._generator
        # A new task inherits its creator's context, but may well outlive the creator's block.
        return self._owner == owner if generator is None else _is_running(generator)


B = TypeVar("B", bound=Block)


class BlockStack(Generic[B]):
    """The open blocks of one sort. `listener` is subscribed while any is open."""

    def __init__(self, name: str, listener: Listener) -> None:
        self._name, self._listener = name, listener
        self._blocks: ContextVar[tuple[B, ...]] = ContextVar(name, default=())
        self._open: set[B] = set()
        self._lock = new_lock()

    def open(self, block: B) -> None:
        if block._owner is not None:
            raise RuntimeError(f"this {self._name} is already open: make a new one to nest")
        block._outer, block._generator = tuple(self.mine()), _opening_generator()
        block._owner = _current_owner()
        self._blocks.set((block, *self._others(block)))
        self._open.add(block)
        self._update()

    def close(self, block: B) -> None:
        block._owner, block._generator, block._outer = None, None, ()
        self._blocks.set(self._others(block))  # generators can close blocks out of order
        self._open.discard(block)
        self._update()

    def _update(self) -> None:
        with holding(self._lock, _LOCK_TIMEOUT):  # another thread may be opening a block
            (self._listener.subscribe if self._open else self._listener.unsubscribe)()

    def _others(self, block: B) -> tuple[B, ...]:
        return tuple(each for each in self._blocks.get() if each._owner and each is not block)

    def mine(self) -> list[B]:
        """Return the open blocks of this thread or task, innermost first."""
        owner = _current_owner()
        found = [block for block in self._blocks.get() if block._applies(owner)]
        # A generator runs inside the blocks that its consumer has opened since it last yielded.
        for block in [each for each in found if each._generator is not None]:
            at = found.index(block)
            inner = [each for each in found[:at] if block in each._outer]
            found[: at + 1] = [*inner, block, *(each for each in found[:at] if each not in inner)]
        return found
