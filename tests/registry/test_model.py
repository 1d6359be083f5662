"""Random sequences of operations against a simple model, on the real driver."""

import gc
import weakref
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import USE_HOST, C, eventually

import membrane

PICK = st.integers(0, 50)
with_things = precondition(lambda self: self.things)


def refused(error, function, *args):
    with pytest.raises(error):
        function(*args)


@dataclass
class Thing:
    """What the model knows of one memory object."""

    obj: object
    value: int
    hash: int
    handle: C | None  # a reference of the test's own; a pooled block has none
    owners: int = 1


class Machine(RuleBasedStateMachine):
    rig = None

    def __init__(self):
        super().__init__()
        rig = self.rig
        self.queues, self.pool = [rig.queue, cl.CommandQueue(rig.ctx)], rig.pool()
        self.kernel = cl.Kernel(rig.program, "put")
        self.things, self.in_cycles = [], []
        self.bound = None
        self.baseline = membrane.stats()

    def pick(self, number):
        return self.things[number % len(self.things)]

    def settle(self):
        for queue in self.queues:
            queue.finish()

    @rule(sort=st.sampled_from(["plain", "host", "pooled"]), value=PICK, on=st.booleans())
    def create(self, sort, value, on):
        if sort == "pooled":
            obj = self.pool(256)
        elif sort == "host":
            obj = cl.Buffer(self.rig.ctx, USE_HOST, hostbuf=np.zeros(64, np.int32))
        else:
            obj = self.rig.buffer(0, 64)
        cl.enqueue_copy(self.queues[on], obj, np.full(64, value, np.int32))
        assert all(obj != thing.obj for thing in self.things)
        self.things.append(
            Thing(obj, value, hash(obj), None if sort == "pooled" else C(obj).retain())
        )

    @rule(on=st.booleans())
    def leave_work_on_a_pooled_block(self, on):
        self.rig.stamp(self.queues[on], (64,), None, self.pool(256))

    @with_things
    @rule(number=PICK)
    def alias(self, number):
        thing = self.pick(number)
        if thing.handle:
            assert (cl.Buffer.from_int_ptr(thing.handle.address) is thing.obj) == bool(thing.owners)

    @with_things
    @rule(number=PICK)
    def retain(self, number):
        thing = self.pick(number)
        if thing.owners:
            membrane.retain(thing.obj)
            thing.owners += 1
        else:
            refused(membrane.UseAfterReleaseError, membrane.retain, thing.obj)

    @with_things
    @rule(number=PICK)
    def release(self, number):
        thing = self.pick(number)
        if thing.owners:
            thing.obj.release()
            thing.owners -= 1
        else:
            refused(membrane.DoubleReleaseError, thing.obj.release)

    @with_things
    @rule(number=PICK, into_cycle=st.booleans())
    def drop(self, number, into_cycle):
        thing = self.things.pop(number % len(self.things))
        gone = weakref.ref(thing.obj)
        if thing.handle:
            thing.handle.release()
        if into_cycle and thing.owners:
            cycle = [thing.obj]
            cycle.append(cycle)
            self.in_cycles.append(gone)
            self.bound = None if self.bound is thing else self.bound
        was_live, thing.obj, thing.owners = thing.owners, None, 0
        assert into_cycle or not was_live or gone() is None

    @rule()
    def collect(self):
        gc.collect(0)
        assert all(gone() is None for gone in self.in_cycles)
        self.in_cycles.clear()

    @with_things
    @rule(number=PICK)
    def bind(self, number):
        thing = self.pick(number)
        if thing.owners:
            self.kernel.set_arg(0, thing.obj)
            self.bound = thing
        else:
            refused(membrane.UseAfterReleaseError, self.kernel.set_arg, 0, thing.obj)

    @precondition(lambda self: self.bound)
    @rule(value=PICK, on=st.booleans())
    def launch_as_bound(self, value, on):
        self.kernel.set_arg(1, np.int32(value))
        args = self.queues[on], self.kernel, (64,), None
        if self.bound.owners:
            cl.enqueue_nd_range_kernel(*args).wait()
            self.bound.value = value
        else:
            refused(membrane.UseAfterReleaseError, cl.enqueue_nd_range_kernel, *args)

    @with_things
    @rule(number=PICK, value=PICK, on=st.booleans())
    def launch(self, number, value, on):
        thing = self.pick(number)
        args = self.queues[on], (64,), None, thing.obj, np.int32(value)
        if thing.owners:
            self.kernel(*args).wait()
            self.bound, thing.value = thing, value
        else:
            refused(membrane.UseAfterReleaseError, self.kernel, *args)

    @rule()
    def contents_and_counts_match(self):
        self.settle()
        for thing in self.things:
            if thing.owners:
                assert self.rig.first(thing.obj) == thing.value
            if thing.handle:
                assert eventually(lambda t=thing: t.handle.count() == 1 + bool(t.owners), 5)

    @invariant()
    def the_registry_matches(self):
        live = [id(each) for each in membrane.live(cl.MemoryObjectHolder)]
        for thing in self.things:
            assert (
                live.count(id(thing.obj)) == bool(thing.owners) != membrane.is_released(thing.obj)
            )
            assert hash(thing.obj) == thing.hash
        kinds = ("buffer", "pooled_buffer")
        counted = sum(membrane.stats().kinds[k].count - self.baseline.kinds[k].count for k in kinds)
        assert counted == sum(bool(t.owners) for t in self.things) + len(self.in_cycles)

    def teardown(self):
        self.contents_and_counts_match()
        while self.things:
            self.drop(0, False)
        self.collect()
        self.pool.free_held()
        stats = membrane.stats()
        for total in ("device_bytes", "pool_bytes", "pending_bytes", "host_bytes"):
            assert getattr(stats, total) == getattr(self.baseline, total)


def test_the_model(rig, no_gc):
    Machine.rig = rig
    rig.queue.finish()
    options = settings(
        max_examples=120,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=options)
