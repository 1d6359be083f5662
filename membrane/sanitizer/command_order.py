"""Tell the vector clocks what the program does, in terms of its queues, events and gates."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..registry import gates
from ..registry.listeners import Command
from ..registry.records import Record
from ..registry.state import StateKey
from ..registry.timelines import Timeline
from . import order


class CommandOrder:
    """The order that the program has asked for. Only the holder of the sanitizer's lock uses it."""

    def __init__(self, has_unheard_waits: Callable[[], bool]) -> None:
        # Tells whether another thread has waited for something, and the order does not know yet.
        self.has_unheard_waits = has_unheard_waits
        self.commands = StateKey[Command]()  # on the record of each command's event
        self.nodes = StateKey[order.Node]()  # on each command
        self.failures = 0  # user events that were set to an error, whose work has never run
        self.late_commands = 0  # those that had run before they were added
        self._queues = StateKey[order.QueueOrder]()  # on each timeline
        # By address. The function that reads the status keeps the address from being reused.
        self._gates: dict[int, tuple[order.Node, Callable[[], int]]] = {}

    def _queue(self, timeline: Timeline) -> order.QueueOrder:
        known = self._queues.get(timeline)
        return known or self._queues.set(timeline, order.QueueOrder(timeline.in_order))

    def add(self, command: Command, waits: Sequence[Record]) -> None:
        after = []
        implied = command.timeline if command.timeline.in_order else None
        for event in dict.fromkeys(waits):
            if earlier := self.commands.get(event):
                if earlier.timeline is not implied and (node := self.nodes.get(earlier)):
                    after.append(node)
            elif (status := gates.closed.get(event.address)) is not None:
                after.append(self._gates.setdefault(event.address, (order.gate(), status))[0])
        joins, bars = command.kind in ("marker", "barrier") and not waits, command.kind == "barrier"
        self.nodes.set(command, order.submit(self._queue(command.timeline), after, joins, bars))

    def withdraw(self, command: Command) -> None:
        if (node := self.nodes.get(command)) is not None:
            order.withdraw(self._queue(command.timeline), node)

    def may_precede_next(self, command: Command, timeline: Timeline) -> bool:
        """Tell whether a command comes before a marker that is enqueued now, or that is unknown."""
        node, tips = self.nodes.get(command), self._queue(timeline).tips.values()
        if node is None or command.timeline is timeline:
            return True
        return any(tip.lane is None or node.is_before(tip) for tip in tips)

    def is_before(self, first: Command, second: Command) -> bool:
        one, other = self.nodes.get(first), self.nodes.get(second)
        return one is not None and other is not None and one.is_before(other)

    def is_waited_for(self, command: Command) -> bool:
        node = self.nodes.get(command)
        return node is not None and node.is_passed

    def notice_gates(self) -> None:
        """Open the gates that the registry knows to be open, without asking the driver."""
        if len(self._gates) > len(gates.closed):
            self._open_gates()

    def _open_gates(self, asks: bool = False) -> None:
        """Place the commands behind user events that have been set. Do this before noting a wait.

        If it `asks`, the driver is asked too, since C code may have set one.
        """
        if asks:
            gates.check_all()
        if not self._gates:
            return
        for address in self._gates.keys() - gates.closed.keys():
            node, status = self._gates.pop(address)
            self.failures += status() < 0
            order.open_gate(node)

    def wait(self, command: Command) -> None:
        if (node := self.nodes.get(command)) is not None:
            self._open_gates(asks=node.lane is None)
            order.wait(node)

    def finish(self, timeline: Timeline) -> None:
        queue = self._queue(timeline)
        self._open_gates(asks=any(node.lane is None for node in queue.tips.values()))
        order.finish(queue)
