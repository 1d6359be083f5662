"""Which commands come before which, going only by what the program has asked for.

Steps are laid in lanes, and those of a lane run one after another. A step's clock says how far each
lane has got when the step starts. A lane also knows how far the host has passed it, which holds for
every later step. There is one host: threads may tell each other what they have waited for, unseen.

A step behind a gate gets its place only when the gate opens, since it comes after whatever the host
has passed by then. Nothing here knows a device, or what has really finished.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

# In one clock, and of one queue. Past that the oldest count as passed, which loses findings only.
MOST_LANES = 256


class Lane:
    __slots__ = ("last", "passed", "tip")

    def __init__(self) -> None:
        self.last = self.passed = 0
        self.tip = 0  # the id of its last step


class Step:
    """A command or a gate. Until it has its place, `lane` is None."""

    __slots__ = ("after", "blockers", "clock", "followers", "lane", "number", "on_placed", "queue")

    def __init__(self, queue: Queue | None, after: list[Step]) -> None:
        self.queue, self.after = queue, after
        self.lane: Lane | None = None
        self.number = self.blockers = 0
        self.clock: dict[Lane, int] = {}  # only what the host had not passed; with its own lane
        self.followers: list[Step] = []
        self.on_placed: Callable[[], None] | None = None

    @property
    def is_passed(self) -> bool:
        return self.lane is not None and self.number <= self.lane.passed

    def is_before(self, other: Step) -> bool:
        """Ask this before the host passes anything more, once `other` has its place."""
        lane = self.lane
        return lane is not None and self.number <= max(lane.passed, other.clock.get(lane, 0))


class Queue:
    """On an in-order queue every command is a barrier."""

    def __init__(self, in_order: bool) -> None:
        self.in_order = in_order
        self.barrier: Step | None = None
        self.tips: dict[int, Step] = {}  # by id; each of its commands is one, or comes before one
        self.lanes: deque[Lane] = deque()  # the one that was used last comes last

    def lane_for(self, clock: dict[Lane, int]) -> Lane:
        """Return a lane whose steps all come before a step with this clock."""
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
    lane.passed = lane.last
    forgotten[0] += 1
    return lane


def submit(queue: Queue, waits: Iterable[Step], joins: bool = False, bars: bool = False) -> Step:
    """Add a command. If it `joins` it follows all of its queue's. If it `bars`, they follow it."""
    after = list(waits)
    if joins or queue.in_order:
        after += queue.tips.values()
        queue.tips.clear()
    elif queue.barrier is not None:
        after.append(queue.barrier)
    step = Step(queue, after)
    queue.tips[id(step)] = step
    if bars:
        queue.barrier = step
    for earlier in after:
        if earlier.lane is None:
            earlier.followers.append(step)
            step.blockers += 1
    if not step.blockers:
        _place(step)
    return step


def gate() -> Step:
    return Step(None, [])


def open_gate(step: Step) -> None:
    ready = deque([step])
    while ready:
        step = ready.popleft()
        _place(step)
        followers, step.followers = step.followers, []
        for follower in followers:
            follower.blockers -= 1
            if not follower.blockers:
                ready.append(follower)


def _place(step: Step) -> None:
    clock, queue = step.clock, step.queue
    for earlier in step.after:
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
    step.number = clock[lane] = lane.last = lane.last + 1
    lane.tip = id(step)
    on_placed = step.on_placed
    step.lane, step.after, step.queue, step.on_placed = lane, [], None, None
    if on_placed is not None:
        on_placed()


def wait(step: Step) -> None:
    """Note that the host has passed a step, and so all that comes before it."""
    for lane, number in step.clock.items():
        if number > lane.passed:
            lane.passed = number


def finish(queue: Queue) -> None:
    """The same for a whole queue. A step that is still behind a gate came after the call."""
    for lane in queue.lanes:
        lane.passed = lane.last
    for step in queue.tips.values():
        wait(step)
