"""Which commands come before which, going only by what the program has asked for.

These are vector clocks. Each command is a node in a lane, whose nodes run one after another. A
node's clock says how far each lane has got when the node starts. The host passes a node by waiting
for it, and a lane knows how far it has been passed, which holds for every later node. There is one
host, since threads may tell each other what they have waited for, unseen.

A node behind a gate gets its place only when the gate opens, since it comes after whatever the host
has passed by then. Nothing here knows a device, or what has really finished.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

# The most lanes in one clock or one queue. Beyond that, the oldest count as waited for, which can
# only add order.
MOST_LANES = 256


class Lane:
    __slots__ = ("before", "last", "passed", "tip")

    def __init__(self) -> None:
        self.last = self.passed = 0
        self.tip = 0  # the id of its last node
        # The clock of its last node, without this lane. It is emptied when the host passes that.
        self.before: dict[Lane, int] = {}


class Node:
    """A command or a gate. Until it has its place, `lane` is None."""

    __slots__ = ("after", "blockers", "clock", "followers", "lane", "number", "on_placed", "queue")

    def __init__(self, queue: QueueOrder | None, after: list[Node]) -> None:
        self.queue, self.after = queue, after
        self.lane: Lane | None = None
        self.number = self.blockers = 0
        self.clock: dict[Lane, int] = {}  # its own lane, and those that the host had not passed
        self.followers: list[Node] = []
        self.on_placed: Callable[[], None] | None = None

    @property
    def is_passed(self) -> bool:
        return self.lane is not None and self.number <= self.lane.passed

    def is_before(self, other: Node) -> bool:
        """Tell whether it precedes `other`. Ask as `other` is placed, before any further wait."""
        lane = self.lane
        return lane is not None and self.number <= max(lane.passed, other.clock.get(lane, 0))


class QueueOrder:
    """The order within one queue. On an in-order queue every command is a barrier."""

    def __init__(self, in_order: bool) -> None:
        self.in_order = in_order
        self.barrier: Node | None = None
        # By id: the last nodes. Every other command of the queue comes before one of them.
        self.tips: dict[int, Node] = {}
        self.earlier_tips: dict[int, Node] = {}  # to go back to, if the latest command is refused
        self.lanes: deque[Lane] = deque()  # the one that was used last comes last

    def lane_for(self, clock: dict[Lane, int]) -> Lane:
        """Return a lane whose nodes all come before a node with this clock."""
        lanes = self.lanes
        for lane in reversed(lanes):
            if lane.last <= max(lane.passed, clock.get(lane, 0)):
                lanes.remove(lane)
                break
        else:
            lane = Lane() if len(lanes) < MOST_LANES else _give_up(lanes.popleft())
        lanes.append(lane)
        return lane


forgotten = [0]  # how often a lane was given up


def _give_up(lane: Lane) -> Lane:
    """Treat a lane as waited for, so that it can be forgotten."""
    _pass({**lane.before, lane: lane.last})
    forgotten[0] += 1
    return lane


def submit(
    queue: QueueOrder, waits: Iterable[Node], joins: bool = False, bars: bool = False
) -> Node:
    """Add a command.

    One that `joins` follows all earlier commands of its queue, as a marker does. One that `bars`
    precedes all later ones, as a barrier does.
    """
    after = list(waits)
    if joins or queue.in_order:
        after += queue.tips.values()
        queue.earlier_tips, queue.tips = queue.tips, {}
    elif queue.barrier is not None:
        after.append(queue.barrier)
    node = Node(queue, after)
    queue.tips[id(node)] = node
    if bars:
        queue.barrier = node
    for earlier in after:
        if earlier.lane is None:
            earlier.followers.append(node)
            node.blockers += 1
    if not node.blockers:
        _place(node)
    return node


def withdraw(queue: QueueOrder, node: Node) -> None:
    """Take back a command that the driver has refused, unless something follows it by now."""
    if node.followers or node is queue.barrier or id(node) not in queue.tips:
        return
    if queue.in_order:
        queue.tips = queue.earlier_tips
    elif node.lane is None and queue.tips.keys() - {id(node)}:  # or it may have joined the others
        del queue.tips[id(node)]
    else:
        return
    node.blockers += 1  # so that no gate places it


def gate() -> Node:
    return Node(None, [])


def open_gate(node: Node) -> None:
    ready = deque([node])
    while ready:
        node = ready.popleft()
        _place(node)
        followers, node.followers = node.followers, []
        for follower in followers:
            follower.blockers -= 1
            if not follower.blockers:
                ready.append(follower)


def _place(node: Node) -> None:
    clock, queue = node.clock, node.queue
    for earlier in node.after:
        if not earlier.is_passed:
            for lane, number in earlier.clock.items():
                if number > lane.passed and number > clock.get(lane, 0):
                    clock[lane] = number
    while len(clock) > MOST_LANES:
        del clock[_give_up(next(iter(clock)))]
    if queue is None:  # a gate orders nothing once it is open
        lane = Lane()
        lane.passed = 1
    else:
        lane = queue.lane_for(clock)
        if (tip := queue.tips.get(lane.tip)) is not None and tip.lane is lane:
            del queue.tips[lane.tip]
    lane.before = {each: number for each, number in clock.items() if each is not lane}
    node.number = clock[lane] = lane.last = lane.last + 1
    lane.tip = id(node)
    on_placed = node.on_placed
    node.lane, node.after, node.queue, node.on_placed = lane, [], None, None
    if on_placed is not None:
        on_placed()


def wait(node: Node) -> None:
    """Note that the host has passed a node, and so all that comes before it."""
    _pass(node.clock)


def _pass(clock: dict[Lane, int]) -> None:
    for lane, number in clock.items():
        if number > lane.passed:
            lane.passed = number
            if number == lane.last:
                lane.before = {}


def finish(queue: QueueOrder) -> None:
    """Note a ``finish()``. A node that is still behind a gate was enqueued later, and stays."""
    _pass({lane: lane.last for lane in queue.lanes})
    for node in queue.tips.values():
        wait(node)
