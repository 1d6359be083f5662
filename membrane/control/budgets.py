"""Limits on allocated bytes, and getting back the memory that the program no longer uses."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import takewhile

import pyopencl as cl

from ..boundary import errors
from ..boundary.objects.events import never_waiting
from ..boundary.reachable import heap_walk
from ..boundary.wrapper import native_of, to_wrapper
from ..refusals.memory_use import memory_summary
from ..registry import accounting, allocations, gates, upkeep
from ..registry.formatting import format_size, parse_size
from ..registry.listeners import Listener
from ..registry.locks import holding, new_lock
from ..registry.pools import all_pools
from ..registry.records import ContextTotal

# After reclaiming in vain, rest this many times as long: at most 1/16 of the run goes on it.
_REST = 15
_ATTEMPTS = 3
_LOCK_TIMEOUT = 10.0  # seconds behind another thread, whose finalizers may be waiting for us

# By context, with None for the whole process. The last of each list is in force.
_budgets: dict[ContextTotal | None, list[Budget]] = {}
_lock = new_lock()  # for changing them
# Budgets in a row that have not been entered. Each may be about to be, by a thread of its own.
_MOST_NOT_ENTERED = 256


class BudgetExceededError(errors.ExplainedError, cl.MemoryError):
    """An allocation would pass the hard limit of a budget."""

    __module__ = "membrane"
    _default_code = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE

    requested: int
    limit: int


class Budget:
    """Limits that are in force. As a context manager, it puts the earlier ones back on exit."""

    def __init__(
        self, soft: int | None, hard: int | None, context_total: ContextTotal | None
    ) -> None:
        self._soft, self._hard, self._context_total = soft, hard, context_total
        self._reserved: dict[object, int] = {}  # allocations under way, oldest first
        self._reclaiming = new_lock()
        self._is_reclaiming = False
        self._rest_until = 0.0
        self._admitted = 0
        self._entered = False
        if context_total is not None:
            accounting.enable_total(context_total)
        with _changing(context_total) as stack:
            latest = stack[-_MOST_NOT_ENTERED:]
            if len(latest) == _MOST_NOT_ENTERED and not any(each._entered for each in latest):
                stack.remove(latest[0])  # it will never be put back
            stack.append(self)

    @property
    def soft(self) -> int | None:
        return self._soft

    @property
    def hard(self) -> int | None:
        return self._hard

    def __repr__(self) -> str:
        return f"<Budget soft={self._soft} hard={self._hard}>"

    def __enter__(self) -> Budget:
        with _changing(self._context_total) as stack:
            self._entered = True
            if self not in stack:  # another thread's block has ended, and taken it for a plain call
                stack.append(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        # Blocks in different tasks or threads can end in any order.
        with _changing(self._context_total) as stack:
            if self in stack:
                later = stack[stack.index(self) + 1 :]
                for ended in (self, *takewhile(lambda each: not each._entered, later)):
                    stack.remove(ended)

    def _is_lifted(self) -> bool:
        return self._soft is None and self._hard is None

    def _used(self) -> int:
        accounting.catch_up(_LOCK_TIMEOUT)
        return allocations.allocated() if self._context_total is None else self._context_total.now

    def _make_room(self, size: int, limit: int, may_rest: bool) -> None:
        def fits() -> bool:
            return self._used() + size <= limit

        def is_resting() -> bool:
            return may_rest and time.monotonic() < self._rest_until

        # Wait even if it fits, or other threads would use up the room as it is being made.
        if self._reclaiming._is_owned() or ((fits() or is_resting()) and not self._is_reclaiming):
            return
        with holding(self._reclaiming, _LOCK_TIMEOUT) as has_lock:
            if not has_lock:
                return
            try:
                self._is_reclaiming = True
                start = time.monotonic()
                for _ in range(_ATTEMPTS):
                    admitted = self._admitted
                    # Asked again, so that threads which crossed together collect once.
                    if fits() or is_resting() or reclaim(fits, self._context_total):
                        return
                    if admitted == self._admitted:
                        break  # nothing came in meanwhile, so the live set really is too large
                now = time.monotonic()
                self._rest_until = now + _REST * (now - start)
            finally:
                self._is_reclaiming = False

    def _reserve(self, ticket: object, size: int, limit: int) -> bool:
        """Take a place behind the allocations under way, and tell whether there is room."""
        self._reserved[ticket] = size
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while True:
            ahead = 0
            for other, reserved in self._reserved.copy().items():
                if other is ticket:
                    break
                ahead += reserved
            # Read second: an allocation that ends in between counts twice, and never not at all.
            used = self._used()
            if used + ahead + size <= limit:
                return True
            if used + size > limit or time.monotonic() > deadline:
                del self._reserved[ticket]
                return False
            time.sleep(1e-4)

    @contextmanager
    def _admit(self, size: int) -> Iterator[None]:
        ticket, hard = object(), self._hard
        try:
            if self._soft is not None:
                self._make_room(size, self._soft, may_rest=True)
            if hard is not None and not self._reserve(ticket, size, hard):
                self._make_room(size, hard, may_rest=False)
                if not self._reserve(ticket, size, hard):
                    raise self._exceeded(size, hard)
            yield
            accounting.catch_up(_LOCK_TIMEOUT)  # count it before its reservation ends
            self._admitted += 1
            self._reserved.pop(ticket, None)
        except BaseException:  # not `finally`, which a signal could cut short
            self._reserved.pop(ticket, None)
            raise

    def _exceeded(self, size: int, hard: int) -> BudgetExceededError:
        whose = "the" if self._context_total is None else "its context's"
        text = (
            f"a request for {format_size(size)}, on top of {format_size(self._used())}, would pass "
            f"{whose} hard limit of {format_size(hard)}.{memory_summary()}"
        )
        error = errors.make(BudgetExceededError, "allocation", text)
        error.requested, error.limit = size, hard
        return error


class _Enforcer(Listener):
    wants_current_counts = True

    @contextmanager
    def allocating(self, size: int, context_total: ContextTotal) -> Iterator[None]:
        with _admission(size, context_total), _admission(size, None):
            yield


_enforcer = _Enforcer()


def _admission(size: int, context_total: ContextTotal | None) -> AbstractContextManager[object]:
    in_force = _budgets.get(context_total, [])[-1:]
    # A finalizer that has interrupted the bookkeeping could only be judged by stale figures.
    if not in_force or accounting.is_catching_up():
        return nullcontext()
    return in_force[0]._admit(size)


@contextmanager
def _changing(context_total: ContextTotal | None) -> Iterator[list[Budget]]:
    """Yield the budgets of a context or of the process, and then enforce those that are left."""
    with holding(_lock, _LOCK_TIMEOUT):
        yield (stack := _budgets.setdefault(context_total, []))
        if not stack:
            _budgets.pop(context_total, None)
        in_force = (each for others in _budgets.copy().values() for each in others[-1:])
        is_lifted = all(each._is_lifted() for each in in_force)
        (_enforcer.unsubscribe if is_lifted else _enforcer.subscribe)()


def budget(
    soft: float | str | None = None,
    hard: float | str | None = None,
    *,
    context: cl.Context | None = None,
) -> Budget:
    """Limit the device memory of the process, or of one context, in place of any earlier limits.

    Before an allocation passes `soft`, unused memory is reclaimed. One that would still pass
    `hard` raises BudgetExceededError. With neither, the limits are lifted.
    """
    soft_bytes = None if soft is None else parse_size(soft, "the soft limit")
    hard_bytes = None if hard is None else parse_size(hard, "the hard limit")
    if soft_bytes is not None and hard_bytes is not None and soft_bytes > hard_bytes:
        raise ValueError(f"the soft limit ({soft!r}) is above the hard limit ({hard!r})")
    if context is None:
        return Budget(soft_bytes, hard_bytes, None)
    if not isinstance(context, cl.Context):
        raise TypeError(f"context must be a pyopencl Context, not {type(context).__name__}")
    wrapper = to_wrapper(context, "membrane.budget")
    native_of(wrapper, "membrane.budget")
    return Budget(soft_bytes, hard_bytes, wrapper._mb_context_total)


def budget_from_environment() -> None:
    budget(parse_size(os.environ["MEMBRANE_BUDGET"], "MEMBRANE_BUDGET"))


_LONGEST_WAIT = 5.0  # seconds
_SHORT_WAIT = 0.2  # for what may be waiting for this thread, as on a user event


def reclaim(is_enough: Callable[[], bool], context_total: ContextTotal | None) -> bool:
    """Free memory of one context or of all, cheapest first. Return whether it `is_enough`."""

    def empty_pools() -> None:
        for pool in all_pools():
            if pool.unused and context_total in (None, pool.context_total) and not is_enough():
                pool.free_held()
                upkeep.settle()

    def wait() -> None:
        upkeep.drain(
            lambda: is_enough() or not allocations.pending.now, deadline - time.monotonic()
        )
        if allocations.unused():  # blocks that were waiting have gone back to their pools
            empty_pools()

    # What the full collection frees may in turn sit in a pool, or wait for queued work.
    young, full = partial(_collect, 1), partial(_collect, 2)
    with holding(heap_walk, _LONGEST_WAIT), never_waiting():
        deadline = time.monotonic() + (_SHORT_WAIT if gates.closed else _LONGEST_WAIT)
        for step in (upkeep.settle, young, empty_pools, wait, full, empty_pools, wait):
            step()
            upkeep.settle()
            if is_enough():
                return True
    return False


def _collect(generation: int) -> None:
    def collections() -> int:
        return sum(counts["collections"] for counts in gc.get_stats())

    # While a collection runs, in another thread or in this one, gc.collect does nothing.
    deadline = time.monotonic() + _SHORT_WAIT
    while time.monotonic() < deadline:
        before = collections()
        if gc.collect(generation) or collections() > before:
            return
        time.sleep(0.001)
