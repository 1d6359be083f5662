"""Limits on allocated bytes."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import takewhile

import pyopencl as cl

from ..boundary import errors
from ..boundary.wrapper import native_of, to_wrapper
from ..registry import allocations, lifecycle, listeners, usage
from ..registry.formatting import format_size
from ..registry.locks import holding, new_lock
from ..registry.records import Account
from .reclaim import reclaim
from .sizes import parse_size

# After reclaiming in vain, rest this many times as long: at most 1/16 of the run goes on it.
_REST = 15
_ATTEMPTS = 3
_LONGEST_QUEUEING = 10.0  # seconds behind another thread, whose finalizers may be waiting for us

# By context, with None for the whole process. The last of each list is in force.
_budgets: dict[Account | None, list[Budget]] = {}


class Budget:
    """Limits that are in force. As a context manager, it puts the earlier ones back on exit."""

    def __init__(self, soft: int | None, hard: int | None, account: Account | None) -> None:
        self._soft, self._hard, self._account = soft, hard, account
        self._reserved: dict[object, int] = {}  # allocations under way, oldest first
        self._reclaiming = new_lock()
        self._is_reclaiming = False
        self._rest_until = 0.0
        self._admitted = 0
        self._entered = False
        stack = _budgets.setdefault(account, [])
        if len(stack) > 1 and not stack[-1]._entered and not stack[-2]._entered:
            del stack[-2]  # it will never be put back
        stack.append(self)
        _update()

    @property
    def soft(self) -> int | None:
        return self._soft

    @property
    def hard(self) -> int | None:
        return self._hard

    def __repr__(self) -> str:
        return f"<Budget soft={self._soft} hard={self._hard}>"

    def __enter__(self) -> Budget:
        self._entered = True
        return self

    def __exit__(self, *exc_info: object) -> None:
        # Blocks in different tasks or threads can end in any order.
        stack = _budgets.get(self._account, [])
        if self in stack:
            later = stack[stack.index(self) + 1 :]
            for ended in (self, *takewhile(lambda each: not each._entered, later)):
                stack.remove(ended)
        _update()

    def _is_lifted(self) -> bool:
        return self._soft is None and self._hard is None

    def _used(self) -> int:
        lifecycle.catch_up(_LONGEST_QUEUEING)
        return allocations.allocated() if self._account is None else self._account.now

    def _make_room(self, size: int, limit: int, may_rest: bool) -> None:
        def fits() -> bool:
            return self._used() + size <= limit

        def is_resting() -> bool:
            return may_rest and time.monotonic() < self._rest_until

        # Queue even if it fits, or other threads would use up the room as it is being made.
        if self._reclaiming._is_owned() or ((fits() or is_resting()) and not self._is_reclaiming):
            return
        with holding(self._reclaiming, _LONGEST_QUEUEING) as has_turn:
            if not has_turn:
                return
            try:
                self._is_reclaiming = True
                start = time.monotonic()
                for _ in range(_ATTEMPTS):
                    admitted = self._admitted
                    # Asked again, so that threads which crossed together collect once.
                    if fits() or is_resting() or reclaim(fits, self._account):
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
        deadline = time.monotonic() + _LONGEST_QUEUEING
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
            lifecycle.catch_up(_LONGEST_QUEUEING)  # count it before its reservation ends
            self._admitted += 1
            self._reserved.pop(ticket, None)
        except BaseException:  # not `finally`, which a signal could cut short
            self._reserved.pop(ticket, None)
            raise

    def _exceeded(self, size: int, hard: int) -> errors.BudgetExceededError:
        whose = "the" if self._account is None else "its context's"
        text = (
            f"a request for {format_size(size)}, on top of {format_size(self._used())}, would pass "
            f"{whose} hard limit of {format_size(hard)}.{usage.summary()}"
        )
        error = errors.make(errors.BudgetExceededError, "allocation", text)
        error.requested, error.limit = size, hard
        return error


def _limit_of_process(size: int, account: Account) -> AbstractContextManager[object]:
    return _limit(size, None)


def _limit(size: int, account: Account | None) -> AbstractContextManager[object]:
    in_force = _budgets.get(account, [])[-1:]
    # A finalizer that has interrupted the bookkeeping could only be judged by stale figures.
    if not in_force or lifecycle.is_catching_up():
        return nullcontext()
    return in_force[0]._admit(size)


def _update() -> None:
    for account, stack in _budgets.copy().items():
        if not stack:
            _budgets.pop(account, None)
    is_limited = any(
        not each._is_lifted() for stack in _budgets.copy().values() for each in stack[-1:]
    )
    listeners.limits[:] = [_limit, _limit_of_process] if is_limited else []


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
    return Budget(soft_bytes, hard_bytes, wrapper._mb_account)


def budget_from_environment() -> None:
    budget(parse_size(os.environ["MEMBRANE_BUDGET"], "MEMBRANE_BUDGET"))
