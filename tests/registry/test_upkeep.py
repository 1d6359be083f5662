"""The registry's own machinery, on its rare paths."""

import signal
import threading

import numpy as np
import pyopencl as cl
import pytest
from injection import collecting
from support import MIB, RW, C, eventually, script

import membrane
from membrane.registry import (
    accounting,
    allocations,
    background,
    listeners,
    locks,
    upkeep,
)


@pytest.fixture
def listen():
    added = []

    def listen(**methods):
        added.append(listeners.Listener())
        vars(added[-1]).update(methods)
        added[-1].subscribe()

    yield listen
    for listener in added:
        listener.unsubscribe()


def once(action):
    left = [action]
    return lambda *args: left and left.pop()()


def time_out():
    raise TimeoutError


def test_the_background_loop_runs_until_its_jobs_have_been_idle_for_a_while():
    output = script("""
        import membrane.registry.upkeep
        from membrane.registry import background
        background._PAUSE, background._IDLE_ROUNDS, background._forbidden = 0, 2, False
        background.wake = lambda: print("woken")
        for answers in ([1, 0, 1, 0, 0, 0], [0, 0, 1]):
            background.jobs[1:] = [lambda: answers.pop(0)]
            background._run()
            print(answers)
        background.forbid()
        background._run()
    """)
    assert output == "[]\nwoken\n[]\n"


def test_an_exception_while_the_thread_is_started_arrives(monkeypatch):
    monkeypatch.setattr(background, "_awake", False)
    monkeypatch.setattr(background, "_forbidden", False)
    monkeypatch.setattr(background._thread, "start_new_thread", lambda *args: time_out())
    with pytest.raises(TimeoutError):
        background.wake()
    assert not background._awake


def test_a_step_that_must_end_is_run_again():
    steps = [lambda: None, time_out]
    with pytest.raises(TimeoutError):
        locks.completely(lambda: steps.pop()())
    assert not steps


def test_a_listener_that_raises_leaves_a_whole_release(rig, listen, growth):
    buffer = rig.buffer()
    handle = C(buffer).retain()
    listen(released=once(time_out))
    with pytest.raises(TimeoutError) as caught:
        buffer.release()
    caught.value.__traceback__ = None
    del caught
    assert membrane.is_released(buffer) and handle.count() == 1 and growth() == (0, 0, 0, 0)
    handle.release()


@pytest.mark.parametrize("kind", ["buffer", "sampler"])
def test_a_listener_that_raises_leaves_no_twin(make, listen):
    obj = make()
    cls, handle = type(obj), C(obj).retain()
    del obj
    kept = []
    listen(born=lambda wrapper, *rest: kept.append(wrapper) or time_out())
    with pytest.raises(TimeoutError):
        cls.from_int_ptr(handle.address)
    assert [cls.from_int_ptr(handle.address, retain=False)] == kept


def test_an_interrupted_recount_is_made_again(rig, listen, growth, monkeypatch):
    kept, real = rig.buffer(), allocations.Allocation.update_gauges
    listen(
        died=once(
            lambda: (
                monkeypatch.setattr(allocations.Allocation, "update_gauges", broken),
                time_out(),
            )
        )
    )

    def broken(self):
        monkeypatch.setattr(allocations.Allocation, "update_gauges", real)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        rig.buffer().release()
    assert growth() == (kept.size, 0, 0, 0) and not accounting._is_stale


def test_a_finalizer_inside_the_bookkeeping_neither_waits_nor_is_refused(rig, listen):
    context, made = cl.Context(rig.ctx.devices), []

    def allocate():
        assert accounting.is_catching_up()
        upkeep.drain(lambda: False, 1000)
        made.append(cl.Buffer(context, RW, MIB))

    with membrane.budget(hard=MIB, context=context), rig.gate() as gate:
        rig.stamp(rig.queue, (1,), None, rig.pool()(64), wait_for=[gate])
        buffer = cl.Buffer(context, RW, MIB)
        listen(died=once(collecting(allocate)))
        buffer.release()
    rig.queue.finish()
    assert len(made) == 1


def test_a_thread_does_not_wait_long_for_one_that_is_stuck_in_the_bookkeeping(rig, listen, growth):
    made, buffer = [], rig.buffer()
    thread = threading.Thread(target=lambda: made.append(rig.buffer()))
    listen(died=once(lambda: (thread.start(), thread.join(30))))
    buffer.release()
    assert len(made) == 1 and growth() == (4096, 0, 0, 0)


def test_a_wait_frees_its_own_queues_memory_however_many_others_are_busy(rig, growth):
    queues = [cl.CommandQueue(rig.ctx) for _ in range(20)]
    pools = [rig.pool() for _ in queues]
    with rig.gate() as gate:
        for queue, pool in zip(queues, pools, strict=True):
            rig.stamp(queue, (1,), None, pool(64), wait_for=[gate])
        host = bytearray(64)
        buffer = cl.Buffer(rig.ctx, RW | cl.mem_flags.USE_HOST_PTR, hostbuf=host)
        event = rig.stamp(rig.queue, (1,), None, buffer)
        del buffer
        event.wait()
        host.clear()  # raises while anything has it exported
    cl.wait_for_events([gate])
    for queue in queues:
        queue.finish()
    del pools, pool
    assert growth() == (0, 0, 0, 0)


def test_a_pool_that_has_stopped_holding_frees_each_block_after_its_work(rig, growth):
    pool = rig.pool()
    early = pool(4096)
    pool.stop_holding()
    with rig.gate() as gate:
        for block in (early, pool(4096)):
            rig.stamp(rig.queue, (1,), None, block, wait_for=[gate])
        del early, block
        assert pool.active_blocks == 2
    rig.queue.finish()
    assert pool.managed_bytes == 0 and growth() == (0, 0, 0, 0)


def test_a_sub_buffer_that_only_c_kept_comes_back_as_a_part_of_its_parent(rig, growth):
    parent = rig.buffer(7)
    part = parent[128:256]
    handle = C(part).retain()
    del part
    part = cl.Buffer.from_int_ptr(handle.address, retain=False)
    del parent
    assert rig.first(part) == 7 and growth() == (4096, 0, 0, 0)


def test_a_buffer_on_a_host_array_that_only_c_kept_counts_as_host_memory(rig, growth):
    host = np.zeros(1024, np.int32)
    buffer = cl.Buffer(rig.ctx, RW | cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    handle = C(buffer).retain()
    del buffer
    buffer = cl.Buffer.from_int_ptr(handle.address, retain=False)
    assert buffer.hostbuf is None and growth() == (0, 0, 0, 4096)


def test_a_part_of_an_alias_keeps_its_block_out_of_the_pool(rig):
    pool = rig.pool()
    block = pool(4096)
    part = cl.Buffer.from_int_ptr(block.int_ptr)[:128]
    del block
    membrane.stats()
    assert (pool.active_blocks, pool.held_blocks) == (1, 0)
    del part
    assert membrane.stats() and pool.active_blocks == 0


def test_a_released_sampler_is_not_kept_for_c(rig):
    kernel, sampler = cl.Kernel(rig.program, "sample"), rig.sampler()
    handle = C(sampler).retain()
    kernel.set_arg(2, sampler)
    sampler.release()
    assert handle.count() == 1
    handle.release()


def test_an_images_descriptor_names_its_buffer_without_keeping_it(rig):
    descriptor, buffer = cl.ImageDescriptor(), rig.buffer()
    descriptor.image_type, descriptor.shape = cl.mem_object_type.IMAGE1D_BUFFER, (16,)
    descriptor.buffer = buffer
    layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    part = buffer[:128]
    del buffer
    assert cl.Image(rig.ctx, RW, layout, desc=descriptor).width == 16
    del part
    with pytest.raises(membrane.UseAfterReleaseError, match="was dropped"):
        cl.Image(rig.ctx, RW, layout, desc=descriptor)


def test_a_failed_unmap_leaves_the_map_as_it_was(rig):
    array, _ = cl.enqueue_map_buffer(rig.queue, rig.buffer(), cl.map_flags.READ, 0, 4, np.int32)
    with pytest.raises(RuntimeError):
        array.base.release(wait_for=["no event"])
    assert not membrane.is_released(array.base)

    class Racing(listeners.Listener):
        def submit(self, command, proceed):
            with pytest.raises(membrane.DoubleReleaseError):
                array.base.release()
            proceed()
            raise TimeoutError

    with listeners.subscribed(Racing()), pytest.raises(TimeoutError):
        array.base.release()
    assert membrane.is_released(array.base)


def test_a_launch_from_a_listener_leaves_the_outer_launchs_arguments(rig):
    kernel, mine, theirs = cl.Kernel(rig.program, "put"), rig.buffer(), rig.buffer()
    listener = listeners.Listener()
    interrupt = once(lambda: kernel(rig.queue, (1,), None, theirs, np.int32(6)))
    listener.submit = lambda command, proceed: (interrupt(), proceed())[1]
    with listeners.subscribed(listener):
        kernel(rig.queue, (1,), None, mine, np.int32(5))
    assert (rig.first(mine), rig.first(theirs)) == (5, 6)


def test_an_svm_tag_leads_to_its_allocation(svm_rig):
    array = cl.csvm_empty(svm_rig.ctx, 64, np.int32)
    tag = cl.SVM(array[8:])
    inner = cl.SVM(tag.buf[4:])
    assert inner.svm_ptr == array.ctypes.data + 36 and "SVM" in repr(inner)
    assert membrane.unwrap(inner).size == 220
    array.base.release()
    assert membrane.is_released(inner)


def test_a_native_kernel_is_set_up_through_its_wrapper(rig):
    kernel, buffer = cl.Kernel(rig.program, "put"), rig.buffer()
    native = membrane.unwrap(kernel)
    kernel._set_arg_multi((0, buffer))
    kernel._set_arg_buf_multi((1, np.int32(3)))
    del kernel
    native._set_arg_buf(1, np.int32(4))
    cl.enqueue_nd_range_kernel(rig.queue, native, (1,), None)
    assert rig.first(buffer) == 4
    membrane.release(native)
    with pytest.raises(membrane.UseAfterReleaseError):
        native.set_args(buffer, np.int32(5))


@pytest.mark.skipif(not hasattr(signal, "pthread_sigmask"), reason="there are no masks")
def test_membranes_threads_take_no_signal():
    masks, before = [], signal.pthread_sigmask(signal.SIG_BLOCK, ())
    background.start_thread(lambda: masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, ())))
    assert eventually(lambda: masks) and {signal.SIGTERM, signal.SIGINT} <= masks[0]
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == before


def test_a_thread_runs_once_it_has_been_started():
    """A thread that has not run yet would cost a crash its stack."""
    output = script(
        """
        import sys, time
        from membrane.registry.background import start_thread
        sys.setswitchinterval(100)
        for _ in range(20):
            start_thread(time.sleep, 100)
        print(len(sys._current_frames()))
        """,
        prelude="",
    )
    assert output == "21\n"
