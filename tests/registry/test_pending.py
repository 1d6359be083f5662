"""Memory that queued work still uses stays until the work ends, and no longer."""

import threading
import weakref

import numpy as np
import pyopencl as cl
import pytest
from support import COMPLETE, MIB, OUT_OF_ORDER, RW, USE_HOST, C, eventually, script

import membrane
from membrane.registry import background, journal, timelines


def bound_launch(rig, queue, memory, gate):
    kernel = cl.Kernel(rig.program, "stamp")
    kernel.set_arg(0, memory)
    cl.enqueue_nd_range_kernel(queue, kernel, (8,), None, wait_for=[gate])


def fill(rig, queue, memory, gate):
    cl.enqueue_fill(queue, memory, np.int32(99), 4096, wait_for=[gate])


WORK = {
    "launch": lambda rig, queue, memory, gate: rig.stamp(
        queue, (8,), None, memory, wait_for=[gate]
    ),
    "bound launch": bound_launch,
    "fill": fill,
}


def host_buffer(rig):
    host = np.zeros(2048, np.int32)
    start = -host.ctypes.data % 4096 // 4  # Intel cuts sub-buffers only from aligned memory
    return cl.Buffer(rig.ctx, USE_HOST, hostbuf=host[start : start + 1024]), weakref.ref(host)


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("how", ["release", "drop", "through a sub-buffer"])
def test_a_host_array_outlasts_its_queued_work(rig, growth, work, how):
    buffer, host = host_buffer(rig)
    if how == "through a sub-buffer":
        buffer = buffer.get_sub_region(0, 4096)
    with rig.gate() as gate:
        WORK[work](rig, rig.queue, buffer, gate)
        if how == "release":
            buffer.release()
        del buffer
        assert host() is not None and growth() == (0, 0, 8192, 0)
    rig.queue.finish()
    assert host() is None and growth() == (0, 0, 0, 0)


def test_an_images_host_array_outlasts_its_queued_work(rig):
    array = np.zeros((4, 4, 4), np.float32)
    image, host = rig.image(cl.mem_flags.USE_HOST_PTR, array), weakref.ref(array)
    with rig.gate() as gate:
        cl.enqueue_fill_image(rig.queue, image, np.ones(4, "f"), (0, 0), (4, 4), wait_for=[gate])
        del image, array
        assert host() is not None
    rig.queue.finish()
    assert host() is None


def test_a_map_holds_the_host_array_until_its_unmap_is_over(rig):
    buffer, host = host_buffer(rig)
    array, _ = cl.enqueue_map_buffer(rig.queue, buffer, cl.map_flags.WRITE, 0, (4,), np.int32)
    buffer.release()
    array[:] = 5
    with rig.gate() as gate:
        cl.enqueue_barrier(rig.queue, [gate])
        del array
        assert host() is not None
    rig.queue.finish()
    assert host() is None


def test_a_mapped_image_has_a_checked_base(rig):
    array, _, row, _ = cl.enqueue_map_image(
        rig.queue, rig.image(), cl.map_flags.READ, (0, 0), (4, 4), (4, 4, 4), np.float32
    )
    with array.base:
        assert array[0, 0, 0] == 0.5 and row == 64
    assert membrane.is_released(array.base)


@pytest.mark.parametrize("wait", ["event", "events", "copy", "status"])
def test_any_wait_of_the_programs_own_frees_at_once(rig, wait, no_gc):
    buffer, host = host_buffer(rig)
    event = rig.stamp(rig.queue, (8,), None, buffer)
    if wait == "event":
        event.wait()
    elif wait == "events":
        cl.wait_for_events([event])
    elif wait == "copy":
        rig.first(rig.buffer())
    else:
        rig.queue.flush()
        assert eventually(lambda: event.command_execution_status == COMPLETE)
    with rig.gate() as gate:
        cl.enqueue_barrier(rig.queue, [gate])  # a marker could not finish now
        del buffer
        assert host() is None
    rig.queue.finish()


def test_waiting_on_an_out_of_order_queue_proves_nothing_of_other_commands(need):
    rig = need("out-of-order queues")
    queue = cl.CommandQueue(rig.ctx, properties=OUT_OF_ORDER)
    buffer, host = host_buffer(rig)
    with rig.gate() as gate:
        rig.stamp(queue, (8,), None, buffer, wait_for=[gate])
        rig.stamp(queue, (8,), None, rig.buffer()).wait()
        del buffer
        assert host() is not None
    queue.finish()
    assert host() is None


def test_memory_waits_for_every_queue_that_uses_it(rig):
    other, (buffer, host) = cl.CommandQueue(rig.ctx), host_buffer(rig)
    rig.stamp(rig.queue, (8,), None, buffer)
    with rig.gate() as gate:
        rig.stamp(other, (8,), None, buffer, wait_for=[gate])
        del buffer
        rig.queue.finish()
        assert host() is not None
    other.finish()
    assert host() is None


def test_many_short_lived_queues_do_not_pile_up(rig):
    buffer, _ = host_buffer(rig)
    queues = [cl.CommandQueue(rig.ctx) for _ in range(40)]
    for queue in queues:
        rig.stamp(queue, (8,), None, buffer).wait()
    assert len(buffer._mb_record.allocation.others or ()) <= 10


@pytest.mark.parametrize("queue_fate", ["kept", "released", "exited"])
def test_it_is_freed_without_any_further_call(threads_rig, queue_fate):
    rig, queue = threads_rig, cl.CommandQueue(threads_rig.ctx)
    buffer, host = host_buffer(rig)
    with rig.gate() as gate:
        rig.stamp(queue, (8,), None, buffer, wait_for=[gate])
        if queue_fate == "released":
            queue.release()
        elif queue_fate == "exited":
            queue._finalize()
            queue.finish()  # returns at once now, and so proves nothing
        del buffer
        assert host() is not None
    assert eventually(lambda: host() is None)


def test_failed_work_counts_as_finished(threads_rig):
    script("""
        import weakref
        host, gate = np.zeros(1024, np.int32), cl.UserEvent(ctx)
        buffer, gone = cl.Buffer(ctx, USE_HOST, hostbuf=host), weakref.ref(host)
        event = rig.stamp(queue, (8,), None, buffer, wait_for=[gate])
        del buffer, host
        gate.set_status(-5)
        assert eventually(lambda: gone() is None)
    """)


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("how", ["release", "enqueue_release", "drop", "tag"])
def test_svm_outlasts_its_queued_work(svm_rig, growth, work, how):
    rig, other = svm_rig, cl.CommandQueue(svm_rig.ctx)
    svm = cl.SVM(cl.csvm_empty(rig.ctx, 1024, np.int32)) if how == "tag" else rig.svm()
    with rig.gate() as gate:
        WORK[work](rig, rig.queue, svm, gate)
        if how == "release":
            svm.release()
        elif how == "enqueue_release":
            svm.enqueue_release(other).wait()
        del svm
        assert growth() == (0, 0, 4096, 0)
    rig.queue.finish()
    assert growth() == (0, 0, 0, 0)


def test_enqueue_release_is_a_release(svm_rig):
    svm = cl.tools.SVMAllocator(svm_rig.ctx)(4096)
    with pytest.raises(cl.LogicError, match="no implicit queue"):
        svm.enqueue_release()
    for memory, args in ((svm, [svm_rig.queue]), (svm_rig.svm_pool()(64), [])):
        memory.enqueue_release(*args)
        with pytest.raises(membrane.DoubleReleaseError):
            memory.enqueue_release(*args)


def test_the_host_side_of_an_svm_copy_outlasts_it(svm_rig):
    svm, host = svm_rig.svm(), np.full(1024, 7, np.int32)
    gone = weakref.ref(host)
    with svm_rig.gate() as gate:
        cl.enqueue_copy(svm_rig.queue, svm, host, is_blocking=False, wait_for=[gate])
        del host
        assert gone() is not None
    assert svm_rig.first(svm) == 7 and gone() is None


def test_a_dropped_plain_buffer_is_counted_until_its_work_ends(rig, growth):
    with rig.gate() as gate:
        for size in (4096, 2 * MIB):
            rig.stamp(rig.queue, (8,), None, cl.Buffer(rig.ctx, RW, size), wait_for=[gate])
        assert growth() == (0, 0, 4096 + 2 * MIB, 0)
    rig.queue.finish()
    assert growth() == (0, 0, 0, 0)


def test_a_buffer_dropped_after_its_queue_is_not_counted_for_ever(rig, growth):
    queue, buffer = cl.CommandQueue(rig.ctx), rig.buffer()
    rig.stamp(queue, (8,), None, buffer)
    del queue, buffer
    assert eventually(lambda: growth() == (0, 0, 0, 0))


@pytest.mark.parametrize("how", ["drop", "release"])
def test_the_end_of_a_copys_event_waits_and_lets_other_threads_run(threads_rig, how):
    rig, gate, host = threads_rig, cl.UserEvent(threads_rig.ctx), np.zeros(4, np.int32)
    event = cl.enqueue_copy(rig.queue, host, rig.buffer(7), is_blocking=False, wait_for=[gate])
    threading.Timer(0.1, gate.set_status, [COMPLETE]).start()
    if how == "release":
        event.release()
    del event
    assert host[0] == 7


@pytest.mark.parametrize("end", ["del event", "event.release()"])
def test_ctrl_c_during_that_wait_is_not_swallowed(threads_rig, end):
    assert "interrupted" in script(f"""
        import _thread, threading
        gate = cl.UserEvent(ctx)
        event = cl.enqueue_copy(queue, np.zeros(4), rig.buffer(), is_blocking=False,
                                wait_for=[gate])
        threading.Timer(0.5, lambda: (_thread.interrupt_main(), gate.set_status(0))).start()
        try:
            {end}
            time.sleep(0.1)
        except KeyboardInterrupt:
            print("interrupted")
    """)


def test_the_background_thread_ends_when_nothing_is_left_to_watch(threads_rig):
    script("""
        import weakref
        from membrane.registry import background
        host = np.zeros(1024, np.int32)
        buffer, gone = cl.Buffer(ctx, USE_HOST, hostbuf=host), weakref.ref(host)
        with rig.gate() as gate:
            rig.stamp(queue, (8,), None, buffer, wait_for=[gate])
            del buffer, host
            assert eventually(background._running.locked)
        assert eventually(lambda: gone() is None and not background._running.locked())
    """)


def test_without_a_background_thread_the_programs_next_wait_frees(rig, monkeypatch):
    def refuse(*args):
        raise RuntimeError("can't start new thread")

    rig.queue.finish()
    assert eventually(lambda: not background._awake)
    monkeypatch.setattr(background._thread, "start_new_thread", refuse)
    buffer, host = host_buffer(rig)
    with rig.gate() as gate:
        rig.stamp(rig.queue, (8,), None, buffer, wait_for=[gate])
        del buffer
        assert host() is not None
    rig.queue.finish()
    assert host() is None


SPY = """
import pyopencl.array as cla
from membrane.boundary.objects.queues import WeakQueue
from membrane.registry import background
seen = set()
def spy(owner, name):
    plain = getattr(owner, name)
    setattr(owner, name, lambda *args: (seen.add(name), plain(*args))[1])
spy(WeakQueue, "marker"), spy(background, "start_thread")
def work(queue):
    a = cla.to_device(queue, np.ones(1024, np.float32))
    with rig.gate() as gate:
        rig.stamp(queue, (1,), None, rig.buffer(), wait_for=[gate])
    for _ in range(600):
        a + a
    time.sleep(0.1)
    queue.finish()
"""


@pytest.mark.parametrize("properties", [0, OUT_OF_ORDER])
@pytest.mark.exhaustive
def test_ordinary_buffers_get_no_thread_and_no_marker(need, properties):
    need(*["out-of-order queues"] * bool(properties))
    then = f"work(cl.CommandQueue(ctx, properties={int(properties)}))\nprint(seen)"
    assert script(SPY + then) == "set()\n"


@pytest.mark.parametrize("start", ["membrane.debug()", "membrane.budget('1 GiB')"])
@pytest.mark.exhaustive
def test_debug_mode_and_budgets_get_both(threads_rig, start):
    assert script(f"{SPY}{start}\nwork(queue)\nprint(*sorted(seen))") == "marker start_thread\n"


def test_work_that_ended_unseen_is_not_pending_when_that_is_asked(threads_rig):
    script("""
        from membrane.boundary import driver
        from membrane.registry import background, upkeep
        upkeep._MARKER_TIME = 10
        event = rig.stamp(queue, (1,), None, rig.buffer())
        driver.wait(membrane.unwrap(event))
        stats = membrane.stats()
        assert (stats.pending_bytes, stats.peak_pending_bytes) == (0, 4096), stats
        assert not background._awake
    """)


def test_a_wait_ends_the_pending_bytes_of_earlier_commands_only(rig, growth):
    early, late = cl.Buffer(rig.ctx, RW, 4096), cl.Buffer(rig.ctx, RW, 8192)
    event = rig.stamp(rig.queue, (1,), None, early)
    del early
    event.wait()
    with rig.gate() as gate:
        rig.stamp(rig.queue, (1,), None, late, wait_for=[gate])
        del late
        assert growth() == (0, 0, 8192, 0)
    rig.queue.finish()


@pytest.mark.parametrize("size, steps", [(64, 3000), (8 * MIB, 50)])
@pytest.mark.exhaustive
def test_a_queue_that_is_never_waited_for_has_a_true_peak(threads_rig, size, steps):
    script(f"""
        other = cl.CommandQueue(ctx)
        for _ in range({steps}):
            event = rig.stamp(queue, (1,), None, cl.Buffer(ctx, RW, {size}))
            cl.enqueue_marker(other, [event]).wait()
        assert len(queue._mb_timeline.dropped) < 600
        assert 0 < membrane.stats().peak_pending_bytes <= max(3 * {size}, 600 * 64)
    """)


def test_a_checkpoint_keeps_no_queue_alive(threads_rig):
    queue = cl.CommandQueue(threads_rig.ctx)
    handle, timeline = C(queue).retain(), queue._mb_timeline
    with threads_rig.gate() as gate:
        for _ in range(3):
            memory = cl.Buffer(threads_rig.ctx, RW, 8 * MIB)
            threads_rig.stamp(queue, (1,), None, memory, wait_for=[gate])
        assert queue._mb_checkpoint is not None
    del queue, memory
    handle.call("clFinish")
    membrane.stats()
    assert eventually(lambda: handle.count() == 1) and timeline not in timelines.busy
    handle.release()


def test_the_background_thread_asks_for_no_status_with_the_gil_held(threads_rig):
    script("""
        import weakref
        from membrane.boundary import driver
        from membrane.registry import background
        askers, plain = set(), driver.event_info
        driver.event_info = lambda *args: (askers.add(threading.get_ident()), plain(*args))[1]
        membrane.debug()
        host = np.zeros(1024, np.int32)
        buffer, gone = cl.Buffer(ctx, USE_HOST, hostbuf=host), weakref.ref(host)
        with rig.gate() as gate:
            for memory in (buffer, rig.buffer()):
                rig.stamp(queue, (8,), None, memory, wait_for=[gate])
            del buffer, host, memory
            rig.buffer()
            time.sleep(0.1)
        assert eventually(lambda: gone() is None and not background._running.locked())
        assert askers <= {threading.get_ident()}
    """)


def test_polling_takes_no_ticks_which_the_leak_check_would_take_for_work(rig):
    with rig.gate() as gate:
        rig.stamp(rig.queue, (1,), None, rig.buffer(), wait_for=[gate])
        membrane.stats()
        before = next(journal.clock)
        for _ in range(50):
            membrane.stats()
        assert next(journal.clock) - before < 10
    rig.queue.finish()
