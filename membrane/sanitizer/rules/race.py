"""Two commands that nothing orders touch the same bytes, and one of them writes."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...findings.finding import Finding
from ...registry import records
from ...registry.listeners import Command
from ...registry.state import StateKey
from .. import reporting
from ..command_order import CommandOrder
from ..extents import Extent, overlap
from ..order import Lane, Node
from ..reporting import Gap
from ..rule import Findings, Rule, is_hidden_from_c, made, on_queue
from ..shadow import Accesses, ObservedAccess
from .gated_block import OWN_POOL

_MOST_ACCESSES = 256  # of one allocation in one lane, that the host has not passed
_MASKS = 16 << 20  # bytes of masks that are kept, or four times the largest mask


class AccessType(enum.Enum):
    WRITE = enum.auto()
    READ = enum.auto()
    LIKELY_READ = enum.auto()  # a kernel was given it, and left it unchanged
    LIKELY_WRITE = enum.auto()  # not compared, but the kernel has changed this argument before


_READS = AccessType.READ, AccessType.LIKELY_READ
_VERBS = dict.fromkeys(_READS, "reads")
_VERBS |= {AccessType.WRITE: "writes", AccessType.LIKELY_WRITE: "probably writes"}


class _Past(NamedTuple):
    """What is remembered of an access until the host has passed its command."""

    command: Command
    node: Node
    type: AccessType
    extent: Extent
    whole: range  # the span that it wrote every element of, if there is one
    owner: int  # which lease of a pooled block it was made through
    is_atomic: bool  # by its parameter's type


def _past(command: Command, node: Node, access: ObservedAccess) -> _Past | None:
    change, extent, is_whole = access.change, access.extent, False
    if change is not None:
        kind, extent = AccessType.WRITE, change.extent
        is_whole = change.is_whole and access.is_compared
    elif access.index is not None:
        may_write = access.is_usually_written and access.writes and not access.is_compared
        kind = AccessType.LIKELY_WRITE if may_write else AccessType.LIKELY_READ
    elif access.is_exact and access.writes:
        kind, is_whole = AccessType.WRITE, extent.is_solid
    elif access.is_exact and access.reads:
        kind = AccessType.READ
    else:
        return None
    whole = access.span if is_whole else range(0)
    is_atomic = access.parameter is not None and access.parameter.is_atomic
    return _Past(command, node, kind, extent, whole, access.shadow.owner, is_atomic)


History = dict[Lane, list[_Past]]  # of one block


class Race(Rule):
    name = "race"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._histories = StateKey[History]()  # on a block
        self._masked: deque[Extent] = deque()
        self._bytes = self._largest = 0

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind == "launch" and self._may_be_concurrent(command, accesses):
            for access in accesses:
                access.wants_comparison = True

    def _may_be_concurrent(self, command: Command, accesses: Accesses) -> bool:
        if not command.timeline.in_order or _has_sibling(command.timeline.handle.record()):
            return True
        # Its memory may have been used on a queue that has no wrapper now.
        node = self.order.nodes.get(command)
        for access in accesses:
            for lane in self._histories.get(access.shadow.block) or ():
                if node is None or lane is not node.lane:
                    return True
        return False

    def ordered(self, command: Command, accesses: Accesses) -> Findings:
        node, new = self.order.nodes.get(command), []
        assert node is not None and node.lane is not None
        for access in accesses:
            if past := _past(command, node, access):
                block = access.shadow.block
                history = self._histories.get(block) or self._histories.set(block, {})
                new.append((history, past))
                is_alone = history.keys() <= {node.lane}
                if not is_alone and (conflicts := list(_conflicts(history, past, access))):
                    yield self._finding(access, past, *max(conflicts, key=lambda each: each[0]))
        for history, past in new:
            is_lossless = _remember(history.setdefault(node.lane, []), past)
            if not is_lossless and self._may_be_concurrent(command, accesses):
                reporting.count(0, Gap.BOUND)
            if past.extent.mask:
                self._keep_within_bounds(past.extent)

    def _keep_within_bounds(self, extent: Extent) -> None:
        self._masked.append(extent)
        self._bytes += _cost(extent)
        self._largest = max(self._largest, len(extent.mask))
        while self._bytes > max(_MASKS, 4 * self._largest):
            oldest = self._masked.popleft()
            self._bytes -= _cost(oldest)
            oldest.blur()

    def _finding(
        self, access: ObservedAccess, past: _Past, is_proved: bool, other: _Past, met: range
    ) -> Finding:
        start = 0 if access.record is None else access.record.offset
        low, high = met.start - start, met.stop - start - 1
        if past.extent.mask or other.extent.mask:  # a number's other bytes may have stayed the same
            low, high = low & ~3, high | 3
        message = (
            f"{past.command} {_VERBS[past.type]} bytes {low:,} to {high:,} of {access}, which "
            f"{other.command} {_VERBS[other.type]}, and nothing orders the two"
        )
        earlier, later = on_queue(other.command), on_queue(past.command)
        remedy = f"Keep the event of {earlier.role}, and pass wait_for=[event] to {later.role}."
        if other.owner != past.owner:
            message += ": its pool has handed the block out again"
            remedy = OWN_POOL
        if not (is_hidden_from_c(past.command) and is_hidden_from_c(other.command)):
            remedy += " All is well if C code, which has the queue's address, orders them."
        elif past.is_atomic and other.is_atomic:
            remedy += " All is well if this device keeps the atomics of two kernels coherent."
        elif not is_proved:
            remedy += " All is well if they use different elements."
        others = earlier, made(access.record)
        return self.finding(is_proved, message, later, others, remedy, *access.subject)


def _has_sibling(queue: Any) -> bool:
    """Tell whether the context of a queue has another."""
    members = records.QUEUE.members
    if len(members) < 2 or queue is None:
        return False
    others = (record() for record in members.copy())
    context = queue._mb_context_total
    return any(each and each is not queue and each._mb_context_total is context for each in others)


def _cost(extent: Extent) -> int:
    return len(extent.mask) + 1024


def _conflicts(
    history: History, past: _Past, access: ObservedAccess
) -> Iterator[tuple[bool, _Past, range]]:
    """Yield whether a race is proved, the other access, and the bytes; the latest first."""
    for lane, earlier in list(history.items()):
        if earlier[-1].node.is_passed:
            del history[lane]
            continue
        for other in reversed(earlier):
            if other.node.is_before(past.node):
                break
            # One that went unprobed may be judged later than those that follow it.
            if (past.type in _READS and other.type in _READS) or past.node.is_before(other.node):
                continue
            are_kernels = past.command.kind == other.command.kind == "launch"
            if are_kernels and access.has_atomics and past.owner == other.owner:
                continue
            if met := overlap(past.extent, other.extent):
                is_proved = _proves(past, other) or _proves(other, past)
                is_proved &= not (past.is_atomic and other.is_atomic)
                is_seen = is_hidden_from_c(past.command) and is_hidden_from_c(other.command)
                yield is_proved and is_seen, other, met
            elif past.extent.is_rough or other.extent.is_rough:
                reporting.count(0, Gap.BOUND)


def _proves(write: _Past, other: _Past) -> bool:
    """Tell whether two overlapping accesses surely conflict.

    Which bytes of an argument a kernel reads is unknown, so the write has to cover them all.
    """
    if write.type is not AccessType.WRITE:
        return False
    return other.type in (AccessType.WRITE, AccessType.READ) or (
        write.whole.start <= other.extent.start and other.extent.stop <= write.whole.stop
    )


def _remember(earlier: list[_Past], past: _Past) -> bool:
    """Return False if an access that may still matter had to be forgotten."""
    while earlier and earlier[0].node.is_passed:
        del earlier[0]
    # An equal access among the last few can go: what conflicts with that conflicts with this one.
    if past.extent.is_solid:
        for index in reversed(range(len(earlier))[-3:]):
            old = earlier[index]
            if old.type is past.type and old.extent.spans == past.extent.spans:
                del earlier[index]
                break
    earlier.append(past)
    is_lossless = len(earlier) <= _MOST_ACCESSES
    del earlier[:-_MOST_ACCESSES]
    return is_lossless
