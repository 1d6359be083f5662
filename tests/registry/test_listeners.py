"""Listeners subscribe, keep state of their own, and do not disturb each other."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pytest
from hazards import checking, i32
from support import RW

from membrane.registry import listeners
from membrane.registry.listeners import Listener, SiteRecorder, subscribed
from membrane.registry.state import StateKey


class Counting(Listener):
    """Counts commands on every kind of object that can carry state."""

    def __init__(self):
        self.counts, self.commands = StateKey(), []

    def submit(self, command, proceed):
        owners = [command, command.timeline, *(each._mb_record for each in command.operands)]
        owners += [access.allocation for access in command.accesses if access.allocation]
        if command.kind == "launch":
            owners.append(command.operands[0]._mb_state)
        for owner in owners:
            self.counts.set(owner, (self.counts.get(owner) or 0) + 1)
        self.commands.append(command)
        return proceed()


def test_two_at_once_beside_the_sanitizer(lab):
    first, second, queue = Counting(), Counting(), lab.other()
    kernel = cl.Kernel(lab.program, "put")
    with checking() as found, subscribed(first):
        buffer = lab.blank()
        kernel(queue, (1000,), None, buffer, i32(1))
        with subscribed(second):
            kernel(queue, (1000,), None, buffer, i32(2))
        lab.get(buffer)
    record = buffer._mb_record
    owners = record, record.allocation, queue._mb_timeline, kernel._mb_state
    assert [first.counts.get(owner) for owner in owners] == [3, 3, 2, 2]
    assert [second.counts.get(owner) for owner in owners] == [1, 1, 1, 1]
    assert found == ["race"]


def test_sites_are_recorded_while_any_listener_wants_them(rig):
    first, second = SiteRecorder(), SiteRecorder()
    with subscribed(second):
        with subscribed(first):
            first.subscribe()
        assert rig.buffer()._mb_record.site
    assert rig.buffer()._mb_record.site is None


def test_only_the_hooks_that_are_overridden_cost_anything():
    with subscribed(listener := Counting()):
        assert listener in listeners.of_commands
        assert listener not in (*listeners.of_objects, *listeners.of_limits, *listeners.tracing)


def test_a_kept_command_keeps_no_object_and_a_dead_listeners_state_goes(rig):
    survivor = cl.Buffer(rig.ctx, RW, 64)
    for _ in range(20):
        with subscribed(listener := Counting()):
            dropped = cl.Buffer(rig.ctx, RW, 64)
            gone = [
                weakref.ref(dropped),
                weakref.ref(cl.enqueue_copy(rig.queue, dropped, survivor)),
            ]
            del dropped
        assert [ref() for ref in gone] == [None, None] and listener.commands[0].kind == "copy"
        gc.collect(0)
    assert len(survivor._mb_record.states) == 1


@pytest.mark.parametrize(
    "sizes, options, expected",
    [
        (([8], None), {}, ((8,), None, None)),
        (((np.int64(8),), (2,)), {"global_offset": (4,)}, ((8,), (2,), (4,))),
        (((3, 2), (4,)), {"g_times_l": True}, ((12, 2), (4, 1), None)),
    ],
)
def test_a_launch_has_its_work_sizes(rig, sizes, options, expected):
    with subscribed(listener := Counting()):
        rig.stamp(rig.queue, *sizes, rig.buffer(), **options).wait()
    (command,) = listener.commands
    assert (command.global_size, command.local_size, command.global_offset) == expected
