import threading

import numpy as np
import pyopencl as cl
import pytest
from support import COMPLETE, is_svm

import membrane


@pytest.fixture(params=["buffer", "svm"])
def pool(request, rig):
    if request.param == "buffer":
        return rig.pool()
    return request.getfixturevalue("svm_rig").svm_pool()


def address(block):
    return block.svm_ptr if is_svm(block) else block.int_ptr


def test_reuse_on_one_in_order_queue_is_immediate(rig, pool):
    bystander = cl.CommandQueue(rig.ctx)
    with rig.gate() as gate:
        for value in range(20):
            rig.put(rig.queue, (8,), None, pool(4096), np.int32(value), wait_for=[gate])
        assert (pool.held_blocks, pool.active_blocks) == (1, 0)
    assert rig.first(pool(4096)) == 19
    bystander.finish()


@pytest.mark.parametrize("first_use", ["launch", "fill"])
@pytest.mark.parametrize("on_the_pools_queue", [True, False])
def test_a_block_is_not_written_while_another_queue_uses_it(
    rig, pool, first_use, on_the_pools_queue
):
    queues = rig.queue, cl.CommandQueue(rig.ctx)
    busy, other = queues if on_the_pools_queue else queues[::-1]
    with rig.gate() as gate:
        for scratch in [pool(4096), pool(4096)]:
            rig.stamp(busy, (8,), None, scratch, wait_for=[gate])
        del scratch
        mine = pool(4096)
        if first_use == "launch":
            rig.put(other, (8,), None, mine, np.int32(7)).wait()
        else:
            cl.enqueue_fill(other, mine, np.int32(7), 4096).wait()
    busy.finish()
    assert rig.first(mine, other) == 7 and membrane.wrap(membrane.unwrap(mine)) is mine
    del mine
    assert pool.active_blocks == 0


@pytest.mark.parametrize("fix", [address, hash, "bind"])
@pytest.mark.parametrize("keyword", [True, False])
def test_a_block_whose_address_is_known_waits_instead_of_moving(threads_rig, pool, fix, keyword):
    rig, other, gate = threads_rig, cl.CommandQueue(threads_rig.ctx), cl.UserEvent(threads_rig.ctx)
    rig.stamp(rig.queue, (8,), None, pool(4096), wait_for=[gate])
    mine, kernel = pool(4096), cl.Kernel(rig.program, "put")
    kernel.set_args(mine, np.int32(7)) if fix == "bind" else fix(mine)
    before = repr(mine)
    threading.Timer(0.1, gate.set_status, [COMPLETE]).start()
    if keyword and isinstance(mine, cl.MemoryObjectHolder):
        cl.enqueue_fill_buffer(other, mine, np.int32(7), 0, 4096)
    elif keyword:
        cl.enqueue_copy(other, mine, np.full(1024, 7, np.int32), is_blocking=False)
    else:
        kernel(other, (8,), None, mine, np.int32(7))
    rig.queue.finish()
    assert rig.first(mine, other) == 7 and repr(mine) == before


def test_a_block_in_use_on_two_queues_is_set_aside_while_a_gate_holds_its_work(rig, pool, growth):
    other, block = cl.CommandQueue(rig.ctx), pool(4096)
    size = pool.managed_bytes
    with rig.gate() as gate:
        for queue in (rig.queue, other):
            rig.stamp(queue, (8,), None, block, wait_for=[gate])
        block.release()
        assert pool.held_blocks == 1 and growth() == (0, size, 0, 0)
        rig.stamp(other, (8,), None, block := pool(4096))
        assert pool.held_blocks == 0 and growth() == (size, 0, size, 0)
    rig.queue.finish()
    other.finish()
    del block
    assert pool.active_blocks == 0 and growth() == (0, 2 * size, 0, 0)


@pytest.mark.parametrize("how", ["free_held", "stop_holding", "drop"])
def test_an_svm_pool_frees_no_block_under_queued_work(svm_rig, growth, how):
    rig, pool = svm_rig, svm_rig.svm_pool()
    native = membrane.unwrap(pool)
    with rig.gate() as gate:
        rig.stamp(rig.queue, (8,), None, pool(4096), wait_for=[gate])
        if how == "drop":
            del pool
        else:
            getattr(pool, how)()
        assert native.held_blocks == 1
    rig.queue.finish()
    assert native.held_blocks == (how == "drop") and growth() == (0, 0, 0, 0)


def test_stamps_of_freed_blocks_are_forgotten(rig):
    pool, kept = rig.pool(), []
    for count in range(300):
        rig.stamp(rig.queue, (1,), None, pool(64))
        pool.free_held()
        rig.queue.finish()
        kept.append(rig.buffer(count, 16))  # takes the address
    assert sum(len(each.latest) for each in pool._mb_pool._bins.values()) < 150


def test_allocators_return_wrappers_and_refuse_as_pyopencl_does(rig):
    for allocator in (cl.tools.ImmediateAllocator(rig.queue), cl.tools.DeferredAllocator(rig.ctx)):
        buffer = allocator(64)
        assert buffer.context is rig.ctx and buffer in membrane.live(cl.Buffer)
        assert allocator(0) is None
    with pytest.raises(TypeError):
        rig.pool()("many")
    with pytest.raises(cl.Error, match=r"INVALID_BUFFER_SIZE|ALLOCATION_FAILURE"):
        rig.pool().allocate(1 << 60)


def test_a_pool_keeps_its_books_without_its_first_wrapper(rig):
    pool = rig.pool()
    block, native = pool(4096), membrane.unwrap(pool)
    del pool
    block.release()
    assert membrane.wrap(native).held_blocks == 1 and native(4096).size == native.managed_bytes


def test_a_pool_refuses_a_negative_size_and_stays_usable(rig):
    pool = rig.pool()
    with pytest.raises(TypeError):
        pool.allocate(-1)
    assert pool.active_blocks == 0 and pool.allocate(64).size >= 64
