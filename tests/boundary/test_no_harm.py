"""Correct programs get the same results as in plain pyopencl, and about the same memory."""

import mmap

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from injection import steps_of
from support import MIB, OUT_OF_ORDER, RW, USE_HOST, C, eventually, python, script

import membrane
from membrane.registry import pools


@pytest.mark.parametrize(
    "first_seed, count, replay",
    [
        (0, 10, "none"),
        (10, 20, "none"),
        (1000, 30, "none"),
        *(pytest.param(seed, 2, "sample", marks=pytest.mark.unmeasured) for seed in (30, 1030)),
    ],
)
@pytest.mark.sampled(5)
def test_random_programs(first_seed, count, replay):
    plain, ours, checked = (
        python("-c", f"{first}\nimport random_programs", first_seed, count)
        for first in ("", "import membrane", f"import membrane; membrane.check(replay={replay!r})")
    )
    for done in plain, ours, checked:
        assert done.returncode == 0 and "HazardWarning" not in done.stderr, done.stderr
        assert done.stdout.splitlines() == plain.stdout.splitlines()
    assert len(set(plain.stdout.split())) > 10 * count


SLOW = '''
slow = cl.Program(ctx, """kernel void slow(global volatile int *p, int rounds) {
    for (int r = 0; r < rounds; r++) for (int i = 0; i < 1 << 24; i += 1024) p[i] += 1; }""")
slow, svm = slow.build().slow, rig.svm(64 * MIB)
slow(queue, (1,), None, svm, np.int32(1)).wait()
small = rig.buffer()
rig.stamp(queue, (1,), None, small).wait()
running = slow(queue, (1,), None, svm, np.int32(1 << 30))  # it outlasts the process
'''
FALSE_PROOFS = {
    # The event is kept, since dropping it waits for the write.
    "a small blocking write": "written = cl.enqueue_copy(queue, small, np.zeros(4))",
    "a cancelled command": """
gate = cl.UserEvent(ctx)
cancelled = rig.stamp(queue, (1,), None, svm, wait_for=[gate])
queue.flush()
time.sleep(0.05)
gate.set_status(-1)
time.sleep(0.02)
cancelled.command_execution_status, cl.enqueue_marker(queue).command_execution_status
""",
}


@pytest.mark.parametrize("proof", FALSE_PROOFS)
def test_what_does_not_prove_that_earlier_work_is_over(need, proof):
    need("SVM", "threads", *["writes that overtake"] * (proof == "a small blocking write"))
    then = """
svm.release()
for _ in range(10):  # the background thread has its turns too
    time.sleep(0.01)
    print(membrane.stats().pending_bytes, running.command_execution_status > 0, flush=True)
os._exit(0)
"""
    assert script(SLOW + FALSE_PROOFS[proof] + then) == f"{64 * MIB} True\n" * 10


def test_a_write_that_overtakes_leaves_an_ordinary_buffer_pending(need):
    need("SVM", "threads", "writes that overtake")
    then = """
rig.stamp(queue, (1,), None, cl.Buffer(ctx, RW, MIB))
written = cl.enqueue_copy(queue, small, np.zeros(4))
print(membrane.stats().pending_bytes, flush=True)
os._exit(0)
"""
    assert script(SLOW + then) == f"{MIB}\n"


@pytest.mark.parametrize("size", [4096, 48 * MIB])
@pytest.mark.parametrize("queues", ["two", "out of order", "two, behind a gate"])
def test_a_pool_in_a_pipeline_stays_small(need, queues, size):
    rig = need("threads", *["out-of-order queues"] * (queues == "out of order"))
    properties = OUT_OF_ORDER if queues == "out of order" else 0
    one, two = (cl.CommandQueue(rig.ctx, properties=properties) for _ in range(2))
    pool, most = rig.pool(cl.CommandQueue(rig.ctx)), 0
    with rig.gate() as gate:
        last = cl.enqueue_marker(one, [gate] if "gate" in queues else [])
        for _ in range(100):
            block = pool(size)
            for queue in (one, two):
                last = rig.stamp(queue, (256,), None, block, wait_for=[last])
            del block
            most = max(most, pool.managed_bytes)
    last.wait()
    block_size = pool.alloc_size(pool.bin_number(size))
    assert most <= (pools.MOST_SET_ASIDE + 2 * block_size if "gate" in queues else block_size)


@pytest.mark.parametrize("order", [0, OUT_OF_ORDER])
@pytest.mark.sampled(2)
def test_a_reissued_block_waits_for_its_last_owners_work(need, order):
    need("threads", *["out-of-order queues"] * bool(order))
    script(f"""
        late = cl.Program(ctx, '''kernel void late(global volatile int *p, int rounds) {{
            for (int r = 0; r < rounds; r++) p[1] += 1;
            p[0] = 99; }}''').build().late
        one, two = (cl.CommandQueue(ctx, properties={int(order)}) for _ in range(2))
        pool = rig.pool()
        for rounds in (1, 30_000_000):
            running = late(one, (1,), None, pool(64), np.int32(rounds))
            one.flush()
            mine = pool(64)
            rig.put(two, (1,), None, mine, np.int32(7)).wait()
            assert running.command_execution_status == 0 and rig.first(mine) == 7
            del mine
        assert pool.held_blocks == 1
    """)


def test_what_was_waited_for_on_an_out_of_order_queue_is_freed_beside_stuck_work(need, growth):
    rig = need("out-of-order queues", "SVM")
    queue = cl.CommandQueue(rig.ctx, properties=OUT_OF_ORDER)
    with rig.gate() as gate:
        rig.stamp(queue, (1,), None, stuck := rig.buffer(), wait_for=[gate])
        for make in (rig.svm, lambda size: cl.Buffer(rig.ctx, RW, size)):
            for _ in range(20):
                rig.stamp(queue, (1,), None, make(16 * MIB)).wait()
                assert growth() == (stuck.size, 0, 0, 0)
    queue.finish()


@pytest.mark.exhaustive
def test_dropped_memory_that_queued_work_needs_is_capped(need):
    need("SVM", "threads")
    script("""
        from membrane.registry import upkeep
        upkeep._MOST_HELD_BACK = 8 * MIB
        slow = cl.Program(ctx, '''kernel void slow(global volatile int *p) {
            for (int r = 0; r < 3000000; r++) p[0] += 1; }''').build().slow
        for _ in range(60):
            slow(queue, (1,), None, rig.svm(4 * MIB))
        queue.finish()
        assert 4 * MIB <= membrane.stats().peak_pending_bytes <= 16 * MIB
    """)


def test_a_host_array_is_let_go_the_moment_its_idle_buffer_is(rig):
    memory = mmap.mmap(-1, 4096)
    buffer = cl.Buffer(rig.ctx, USE_HOST, hostbuf=memory)
    rig.stamp(rig.queue, (1,), None, buffer).wait()
    del buffer
    memory.close()  # raises while anything has it exported
    assert memory.closed


def test_a_queue_keeps_its_context(rig):
    queue = cl.CommandQueue(cl.Context(rig.ctx.devices))
    assert cla.to_device(queue, np.arange(3)).get().sum() == 3


@pytest.mark.parametrize("address_read", ["before", "after"])
def test_an_argument_that_c_owns_may_be_dropped_under_queued_work(rig, address_read):
    kernel, buffer = cl.Kernel(rig.program, "stamp"), rig.buffer()
    handle = address_read == "before" and C(buffer).retain()
    kernel.set_arg(0, buffer)
    handle = handle or C(buffer).retain()
    with rig.gate() as gate:
        cl.enqueue_nd_range_kernel(rig.queue, kernel, (1,), None, wait_for=[gate])
        del buffer
    rig.queue.finish()
    cl.enqueue_nd_range_kernel(rig.queue, kernel, (1,), None).wait()
    del kernel
    assert eventually(lambda: handle.count() == 1)
    assert rig.first(cl.Buffer.from_int_ptr(handle.address, retain=False)) == 99


def test_a_cancelled_copys_event_is_dropped_without_an_exception(threads_rig):
    done = python(
        "-c",
        "import membrane\nfrom support import *\nrig = Rig()\ngate = cl.UserEvent(rig.ctx)\n"
        "event = cl.enqueue_copy(rig.queue, np.zeros(4), rig.buffer(), is_blocking=False, "
        "wait_for=[gate])\ngate.set_status(-1)\ndel event\nprint(membrane.stats().host_bytes)",
    )
    assert done.stdout == "0\n" and "Exception" not in done.stderr


WATCHED = """
    import gc, threading, weakref
    gc.disable()
    gc.disable = gc.enable = gc.set_threshold = gc.freeze = None  # none may be called
    put = cl.Program(ctx, '''kernel void put(global volatile int *p, int value) {{
        for (int r = 0; r < 1000000; r++) p[1] += 1;
        p[0] = value; }}''').build().put
    kept, wrong = [], []
    class Plain: pass
    def has_been_reported():
        assert len(kept) < 20_000
        return any(each.is_error for each in membrane.Snapshot.load("s.json")._summary.findings)
    def work():
        own, buffer, host = cl.CommandQueue(ctx), rig.buffer(), np.zeros(1, np.int32)
        step = 0
        while step < 200 or not has_been_reported():
            step += 1
            kept.append(rig.buffer())
            put(own, (1,), None, buffer, np.int32(step))
            event = cl.enqueue_copy(own, host, buffer, is_blocking=False)
            gone = weakref.ref(plain := Plain())
            for _ in range(20_000):
                pass
            del event, plain
            if host[0] != step or ({threads} == 1 and gone() is not None):
                wrong.append(step)
    others = [threading.Thread(target=work) for _ in range({threads} - 1)]
    for thread in others:
        thread.start()
    work()
    for thread in others:
        thread.join()
    assert not wrong and not gc.isenabled(), wrong
    saved = membrane.Snapshot.load("s.json")
    leaks = saved._summary.sections[0].leaks
    print(saved.count > 8, *{{leak.data.holders[0][:13] for leak in leaks}})
"""


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.exhaustive
def test_reports_made_meanwhile_change_nothing(threads_rig, tmp_path, threads):
    flags = "--every=0.02", "--json=s.json"
    output = script(WATCHED.format(threads=threads), run_in=tmp_path, flags=flags)
    assert output.startswith("True") and (threads > 1 or "__main__.kept" in output)


def cost_of_ten_times(work):
    return steps_of(lambda: work(2000)) / steps_of(lambda: work(200))


def test_repeated_aliases_of_a_pooled_block_cost_the_same_each(rig):
    def work(count):
        block = rig.pool()(64)
        for _ in range(count):
            cl.Buffer.from_int_ptr(block.int_ptr)
        record = block._mb_record
        assert sum(len(value) for value in vars(record).values() if type(value) is tuple) < 10

    assert cost_of_ten_times(work) < 12


@pytest.mark.parametrize("one_gate", [True, False])
@pytest.mark.exhaustive
def test_many_gated_copies_in_a_scope_cost_the_same_each(rig, one_gate):
    buffer, host = rig.buffer(), np.zeros(4)

    def work(count):
        gates = [cl.UserEvent(rig.ctx) for _ in range(1 if one_gate else count)]
        with membrane.scope(cl.Event):
            copies = [
                cl.enqueue_copy(rig.queue, host, buffer, is_blocking=False, wait_for=[gate])
                for gate in gates * (count // len(gates))
            ]
        for gate in gates:
            gate.set_status(0)
        rig.queue.finish()
        assert all(map(membrane.is_released, copies))

    assert cost_of_ten_times(work) < 12


def test_work_stays_gated_when_its_queue_is_dropped(threads_rig):
    script("""
        import threading
        gate, other = cl.UserEvent(ctx), cl.CommandQueue(ctx)
        event = rig.stamp(other, (1,), None, rig.buffer(), wait_for=[gate])
        del other
        assert membrane.stats().pending_bytes == 4096
        threading.Timer(0.1, gate.set_status, [COMPLETE]).start()
        cl.enqueue_copy(queue, np.zeros(1), rig.buffer(), is_blocking=False, wait_for=[event])
    """)


def test_an_event_answers_queries_other_than_its_status(rig):
    queue = cl.CommandQueue(rig.ctx, properties=cl.command_queue_properties.PROFILING_ENABLE)
    event = rig.stamp(queue, (1,), None, rig.buffer())
    event.wait()
    assert event.get_info(cl.event_info.COMMAND_TYPE) == cl.command_type.NDRANGE_KERNEL
    assert event.get_profiling_info(cl.profiling_info.END) == event.profile.end > 0


@pytest.mark.exhaustive
def test_the_background_thread_does_not_keep_a_gate_from_being_opened(threads_rig, tmp_path):
    """On rusticl its marker or its flush would wait for the other thread's finish."""
    source = """
        gates = [cl.UserEvent(ctx) for _ in range(10)]
        for gate in gates:
            rig.stamp(queue, (1,), None, rig.buffer(), wait_for=[gate])
        (thread := threading.Thread(target=queue.finish)).start()
        for gate in gates:
            time.sleep(0.03)
            gate.set_status(0)
        print(thread.join())
    """
    assert script(source, run_in=tmp_path) == "None\n"
