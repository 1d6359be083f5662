"""Two commands that nothing orders touch the same bytes, and one of them writes."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from attrs import evolve

from ...boundary.driver import typed
from ...findings.finding import Finding, Location
from ...registry import records
from ...registry.listeners import Command
from ...registry.records import Record
from ...registry.state import StateKey
from ..command_order import CommandOrder
from ..extents import Extent, Overlap, overlap
from ..order import Lane, Node
from ..rule import Findings, Rule, at, is_hidden_from_c, made
from ..shadow import Accesses, ObservedAccess

_MOST_ACCESSES = 256  # of one allocation in one lane, that the host has not passed
_MASKS = 16 << 20  # bytes, or four times the largest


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
    whole: range = range(0)  # the span that it wrote every element of, if there is one


def _past(command: Command, node: Node, access: ObservedAccess) -> _Past | None:
    change, extent, nothing = access.change, access.extent, range(0)
    if change is not None:
        whole = access.span if change.is_whole and access.is_compared else nothing
        return _Past(command, node, AccessType.WRITE, change.extent, whole)
    if access.index is not None:
        may_write = access.is_usually_written and access.writes and not access.is_compared
        kind = AccessType.LIKELY_WRITE if may_write else AccessType.LIKELY_READ
        return _Past(command, node, kind, extent)
    if access.is_exact and access.writes:
        return _Past(
            command, node, AccessType.WRITE, extent, access.span if extent.is_solid else nothing
        )
    return (
        _Past(command, node, AccessType.READ, extent) if access.is_exact and access.reads else None
    )


History = dict[Lane, list[_Past]]  # of one allocation


class Race(Rule):
    name = "race"
    description = "Two commands that nothing orders touch the same bytes, and one writes them"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._histories = StateKey[History]()  # on a shadow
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
            for lane in self._histories.get(access.shadow) or ():
                if node is None or lane is not node.lane:
                    return True
        return False

    def ordered(self, command: Command, accesses: Accesses) -> Findings:
        node, new = self.order.nodes.get(command), []
        assert node is not None and node.lane is not None
        for access in accesses:
            if past := _past(command, node, access):
                history = self._histories.get(access.shadow) or self._histories.set(
                    access.shadow, {}
                )
                new.append((history, past))
                is_alone = len(history) == (node.lane in history)
                if not is_alone and (conflicts := list(_conflicts(history, past))):
                    yield self._finding(access, past, *max(conflicts, key=lambda each: each[0]))
        for history, past in new:
            _remember(history.setdefault(node.lane, []), past)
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
        self, access: ObservedAccess, past: _Past, is_proved: bool, other: _Past, met: Overlap
    ) -> Finding:
        start = 0 if access.record is None else access.record.offset
        low, high = met.span.start - start, met.span.stop - start - 1
        if past.extent.mask or other.extent.mask:  # a number's other bytes may have stayed the same
            low, high = low & ~3, high | 3
        message = (
            f"{past.command} {_VERBS[past.type]} bytes {low:,} to {high:,} of {access}, which "
            f"{other.command} {_VERBS[other.type]}, and nothing orders the two"
        )
        earlier, later = _on_queue(other.command), _on_queue(past.command)
        remedy = f"Keep the event of {earlier.role}, and pass wait_for=[event] to {later.role}."
        if not (is_hidden_from_c(past.command) and is_hidden_from_c(other.command)):
            remedy += " All is well if C code, which has the queue's address, orders them."
        elif not is_proved:
            remedy += " All is well if they use different elements."
        return self.finding(is_proved, message, later, [earlier, made(access.record)], remedy)


def _has_sibling(queue: Any) -> bool:
    """Tell whether the context of a queue has another."""
    members = records.QUEUE.members
    if len(members) < 2 or queue is None:
        return False
    others = (record() for record in members.copy())
    context = queue._mb_context_total
    return any(each and each is not queue and each._mb_context_total is context for each in others)


def _on_queue(command: Command) -> Location:
    timeline = command.timeline
    record = typed(timeline.handle.record, Record)
    name = f"#{record.serial}" if record.label is None else repr(record.label)
    return evolve(at(command), queue=f"{'' if timeline.in_order else 'out-of-order '}queue {name}")


def _cost(extent: Extent) -> int:
    return len(extent.mask) + 1024


def _conflicts(history: History, past: _Past) -> Iterator[tuple[bool, _Past, Overlap]]:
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
            if met := overlap(past.extent, other.extent):
                is_proved = met.is_proved and (_proves(past, other) or _proves(other, past))
                is_seen = is_hidden_from_c(past.command) and is_hidden_from_c(other.command)
                yield is_proved and is_seen, other, met


def _proves(write: _Past, other: _Past) -> bool:
    """Which bytes a kernel reads is unknown, but it reads some of those that it is given."""
    if write.type is not AccessType.WRITE:
        return False
    return other.type in (AccessType.WRITE, AccessType.READ) or (
        write.whole.start <= other.extent.start and other.extent.stop <= write.whole.stop
    )


def _remember(earlier: list[_Past], past: _Past) -> None:
    while earlier and (earlier[0].node.is_passed or len(earlier) >= _MOST_ACCESSES):
        del earlier[0]
    # Whatever would conflict with the same access from earlier conflicts with this one too.
    for index in range(len(earlier))[:-4:-1] if past.extent.is_solid else ():
        if earlier[index].type is past.type and earlier[index].extent.spans == past.extent.spans:
            del earlier[index]
            break
    earlier.append(past)
