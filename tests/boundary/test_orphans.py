"""In debug mode, memory that compiled code still owns goes on being counted."""

import pytest
from injection import sweep
from support import MAKERS, MIB, RW, C, cl, eventually

import membrane
from membrane.boundary.objects import orphans
from membrane.registry import allocations


@pytest.mark.parametrize("end", [cl.Buffer.release, lambda buffer: None])
def test_bytes_count_until_the_last_owner_lets_go(rig, debug, growth, end):
    buffer = cl.Buffer(rig.ctx, RW, MIB)
    handle = C(buffer).retain()
    end(buffer)
    del buffer
    assert growth()[0] == MIB
    handle.release()
    assert growth() == (0, 0, 0, 0)


def test_not_outside_debug_mode(rig, growth):
    buffer = cl.Buffer(rig.ctx, RW, MIB)
    handle = C(buffer).retain()
    del buffer
    assert growth()[0] == 0 and handle.count() == 1
    handle.release()


def test_an_address_that_comes_back_is_counted_once(rig, debug, growth):
    buffer = cl.Buffer(rig.ctx, RW, MIB)
    handle = C(buffer).retain()
    del buffer
    for _ in range(3):
        again = cl.Buffer.from_int_ptr(handle.address)
        assert growth()[0] == MIB
        del again
    last = cl.Buffer.from_int_ptr(handle.address, retain=False)
    assert growth()[0] == MIB
    last.release()
    assert growth() == (0, 0, 0, 0)


@pytest.mark.parametrize("name", ["buffer", "image", "sub-buffer", "host buffer", "pooled buffer"])
def test_reading_an_address_keeps_nothing(rig, debug, growth, name):
    memory = MAKERS[name](rig)
    assert memory.int_ptr
    if name != "image":
        rig.stamp(rig.queue, (1,), None, memory)
    del memory
    rig.queue.finish()
    assert eventually(lambda: growth() == (0, 0, 0, 0)), growth()


def test_many_are_all_let_go_of(rig, debug, growth):
    buffers = [cl.Buffer(rig.ctx, RW, 64) for _ in range(300)]
    handles = [C(buffer).retain() for buffer in buffers]
    del buffers
    assert growth()[0] == 300 * 64
    for handle in handles:
        handle.release()
    assert growth()[0] == 0


def test_another_comes_while_they_are_asked_about(rig, debug, growth):
    def orphan():
        handles.append(C(buffer := cl.Buffer(rig.ctx, RW, 64)).retain())
        buffer.release()
        membrane.stats()

    def scenario(run):
        orphan()
        run(orphan, orphans.owned_elsewhere)
        while handles:
            handles.pop().release()
        assert eventually(lambda: growth()[0] == 0)

    handles = []
    sweep(scenario)


def test_a_fast_loop_does_not_pile_up_what_was_given_back(rig, debug, no_gc):
    rig.queue.finish()
    before, most = allocations.device.now, 0
    for _ in range(100):
        buffer = cl.Buffer(rig.ctx, RW, MIB)
        handle = C(buffer).retain()
        buffer.release()
        handle.release()
        most = max(most, allocations.device.now - before)  # stats() would ask the driver
    assert most <= 3 * MIB


def test_a_budget_does_not_refuse_for_the_sake_of_memory_that_was_given_back(rig, debug):
    context = cl.Context(rig.ctx.devices)
    with membrane.budget(hard=MIB, context=context):
        for _ in range(5):
            buffer = cl.Buffer(context, RW, MIB)
            handle = C(buffer).retain()
            buffer.release()
            handle.release()
        assert cl.Buffer(context, RW, MIB).size == MIB
