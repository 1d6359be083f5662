"""Memory that the driver does not protect is freed under a command that nobody has waited for.

The core keeps such memory alive until the command is over. Plain pyopencl does not.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...boundary.objects import hosts
from ...boundary.objects.events import NannyEvent
from ...boundary.objects.memory import Memory
from ...boundary.objects.svm import SVM, OwnedSVM, SVMAllocation
from ...boundary.wrapper import Wrapper
from ...registry import upkeep
from ...registry.listeners import Access, Command
from ...registry.pools import Lease, Pool
from ...registry.records import Record
from ...registry.timelines import Timeline
from .. import reporting
from ..command_order import CommandOrder
from ..reporting import Gap
from ..rule import Findings, Rule, at, is_hidden_from_c, made
from ..shadow import Accesses

_MOST = 256  # uses that the program has not waited for
_KINDS = "launch", "upload", "download", "copy", "fill"
_KEEP = "Keep a reference to it until you have waited for that command"


class _Use(NamedTuple):
    command: Command
    text: str  # what was freed
    remedy: str
    record: Record | None
    is_freed: Callable[[], bool]
    is_held_back: bool  # the core keeps it alive, so `is_freed` is current only after a poll
    freed_on: Timeline | None  # the queue that SVM is bound to, which frees it in order
    may_signal: bool  # a kernel can tell the host through this memory that it is done
    failures: int  # the number of user events that had failed when it was enqueued


class UseAfterFree(Rule):
    name = "use-after-free"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._uses: dict[tuple[int, Timeline], _Use] = {}  # the latest of each owner on each queue

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        if command.kind == "marker":  # enqueue_release and bind_to_queue enqueue one for their SVM
            records = [each._mb_record for each in command.operands if isinstance(each, OwnedSVM)]
            for key, use in self._uses.copy().items():
                if use.record in records:
                    self._uses[key] = use._replace(freed_on=command.timeline)
        elif command.kind in _KINDS and not command.blocks:
            may_signal = any(access.may_be_polled for access in accesses)
            for access in command.accesses:
                if any(access.spans) and (owner := _owner_of(command, access)) is not None:
                    self._add(command, access, owner, may_signal)
        return ()

    def _add(self, command: Command, access: Access, owner: object, may_signal: bool) -> None:
        record = None if access.operand is None else access.operand._mb_record
        freed_on, is_held_back, is_freed = None, True, None
        if isinstance(owner, OwnedSVM):
            record, freed_on = owner._mb_record, owner._mb_bound_timeline()
            lease, pool = record.allocation, owner._mb_keep_alive
            text, remedy = f"SVM of {record.size:,} bytes", f"{_KEEP}, or bind it to that queue."
            if isinstance(lease, Lease) and isinstance(pool, Pool):
                text = f"a pooled block of {text}"
                remedy = "Wait for that command before you drop the pool, or call its free_held()."
                is_freed = partial(_is_block_freed, lease, weakref.ref(pool))
            elif isinstance(owner, SVMAllocation) and record.survivor is None:
                is_freed, is_held_back = partial(_has_ended, record), False
        else:
            text, remedy = "a host array", f"{_KEEP}."
            if type(owner).__weakrefoffset__:
                is_freed = partial(_is_dead, weakref.ref(owner))
        if is_freed is None or freed_on is command.timeline:
            return
        facts = record, is_freed, is_held_back, freed_on, may_signal, self.order.failures
        self._uses[id(owner), command.timeline] = _Use(command, text, remedy, *facts)
        if len(self._uses) > _MOST:
            self._uses.pop(next(iter(self._uses.copy())), None)
            reporting.count(0, Gap.BOUND)

    def waited(self, is_late: bool) -> Findings:
        if not self._uses:
            return
        if is_late and any(use.is_held_back for use in self._uses.copy().values()):
            upkeep.poll()  # so that what the program has let go of is gone
        for key, use in self._uses.copy().items():
            if self.order.is_waited_for(use.command) or use.failures != self.order.failures:
                self._uses.pop(key, None)
            elif use.is_freed():
                self._uses.pop(key, None)
                if not self._is_safe(use):
                    yield self.finding(
                        is_hidden_from_c(use.command) and not use.may_signal,
                        f"{use.text} was freed before {use.command}, which uses it, was waited for",
                        at(use.command),
                        [made(use.record)],
                        f"{use.remedy} Without membrane, this can crash.",
                    )

    def _is_safe(self, use: _Use) -> bool:
        if (use.record is not None and use.record.is_protected) or self.order.has_unheard_waits():
            return True
        return use.freed_on is not None and self.order.may_precede_next(use.command, use.freed_on)


def _owner_of(command: Command, access: Access) -> object:
    """Return the SVM wrapper or the host array whose end would free the memory of an access."""
    memory: object = access.operand
    if memory is None:  # the event of a copy holds its host array, unless the copy is one of SVM
        memory = None if isinstance(command.event, NannyEvent) else access.host
    elif isinstance(memory, SVM):
        memory = memory._mb_host() if memory._mb_host() is not None else memory._mb_owner
    elif isinstance(memory, Memory) and not isinstance(memory, OwnedSVM):
        memory = memory._mb_keep_alive if type(memory._mb_keep_alive) is memoryview else None
    root = hosts.root_of(memory)
    root = root._mb_owner if isinstance(root, SVM) else root
    return None if isinstance(root, Wrapper) and not isinstance(root, OwnedSVM) else root


def _has_ended(record: Record) -> bool:
    return not record.owners or record() is None


def _is_dead(ref: weakref.ref[object]) -> bool:
    return ref() is None


def _is_block_freed(lease: Lease, pool: weakref.ref[Pool]) -> bool:
    return lease.is_freed or pool() is None
