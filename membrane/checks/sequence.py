"""Tell the order what the program does, in terms of its queues, events and gates."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..registry import gates
from ..registry.records import Record
from ..registry.timelines import Timeline
from . import order
from .operations import Deed


class Sequencer:
    def __init__(self, epoch: object) -> None:
        self._epoch = epoch
        # By address. The function that reads the status keeps the address from being reused.
        self._gates: dict[int, tuple[order.Step, Callable[[], int]]] = {}
        self.failures = 0  # of gates. What was behind one has never run

    def _queue(self, timeline: Timeline) -> order.Queue:
        known = timeline.shadow
        if not isinstance(known, tuple) or known[0] is not self._epoch:
            known = timeline.shadow = self._epoch, order.Queue(timeline.in_order)
        queue: order.Queue = known[1]
        return queue

    def place(self, deed: Deed, waits: Sequence[Record]) -> None:
        steps = []
        for event in waits:
            if isinstance(earlier := event.shadow, Deed) and earlier.epoch is self._epoch:
                steps.append(earlier.step)
            elif (status := gates.closed.get(event.address)) is not None:
                steps.append(self._gates.setdefault(event.address, (order.gate(), status))[0])
        joins = deed.kind in ("marker", "barrier") and not waits
        deed.step = order.submit(self._queue(deed.timeline), steps, joins, deed.kind == "barrier")
        deed.epoch = self._epoch

    def notice_gates(self) -> None:
        """Open those that are known to be open at a glance. A wait looks at them all."""
        if len(self._gates) > len(gates.closed):
            self._open_gates()

    def _open_gates(self, asks: bool = False) -> None:
        """This must come before the host passes anything more. C code may have opened a gate."""
        if asks:
            gates.check_all()
        for address in self._gates.keys() - gates.closed.keys() if self._gates else ():
            step, status = self._gates.pop(address)
            self.failures += status() < 0
            order.open_gate(step)

    def wait(self, deed: Deed) -> None:
        self._open_gates(asks=deed.step.lane is None)
        order.wait(deed.step)

    def finish(self, timeline: Timeline) -> None:
        queue = self._queue(timeline)
        self._open_gates(asks=any(step.lane is None for step in queue.tips.values()))
        order.finish(queue)
