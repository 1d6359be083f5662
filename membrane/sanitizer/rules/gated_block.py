"""A pooled block is used again while its last owner's work on it waits for a user event.

That work has no place in the order yet, so the rule for races cannot see it. And the core moves the
new owner to another block, which pyopencl would not do.
"""

from __future__ import annotations

from ...registry.listeners import Command
from ...registry.pools import Lease
from ...registry.state import StateKey
from .. import reporting
from ..command_order import CommandOrder
from ..reporting import Gap
from ..rule import Findings, Rule, is_hidden_from_c, made, on_queue
from ..shadow import Accesses

OWN_POOL = "Wait for that work before you let go of its memory, or give each queue its own pool."
_MOST = 16  # commands on one block


class GatedBlock(Rule):
    name = "race"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._gated = StateKey[list[tuple[Command, int]]]()  # on a block, each with its owner

    def _is_gated(self, command: Command) -> bool:
        node = self.order.nodes.get(command)
        return node is not None and node.lane is None

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if not isinstance(access.allocation, Lease):
                continue
            block, owner = access.shadow.block, access.shadow.owner
            if self._is_gated(command):
                earlier = [each for each in self._gated.get(block) or () if self._is_gated(each[0])]
                self._gated.set(block, [*earlier, (command, owner)][-_MOST:])
                if len(earlier) >= _MOST:
                    reporting.count(0, Gap.BOUND)
                continue
            is_moved = access.first_block is not None
            for other, its_owner in self._gated.get(access.first_block or block) or ():
                if self._is_gated(other) and (is_moved or its_owner != owner):
                    is_written = access.written is not None
                    yield self.finding(
                        is_written and is_hidden_from_c(other),
                        f"{command} {'writes' if is_written else 'is given'} {access}, whose block "
                        f"{other} has yet to use: its pool has handed the block out again",
                        on_queue(command),
                        [on_queue(other), made(access.record)],
                        OWN_POOL,
                        *access.subject,
                    )
                    break
