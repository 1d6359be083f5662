"""Mistakes that membrane repairs, or that the checks hide, and that are wrong without them."""

import _thread
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from hazards import checking, i32
from support import USE_HOST, eventually

import membrane
from membrane.registry.listeners import Listener, subscribed

ONE, FREED = i32(1), ["use-after-free"]


@pytest.mark.parametrize("pool", ["pool", "svm_pool"])
@pytest.mark.parametrize("order", ["none", "one queue", "a wait", "an event"])
def test_a_pooled_block_on_a_second_queue(lab, need, pool, order):
    pool == "svm_pool" and need("SVM")
    with checking() as found:
        pool, other = getattr(lab.rig, pool)(), lab.queue if order == "one queue" else lab.other()
        event = lab.put(lab.queue, (1000,), None, pool(4000), ONE)
        order == "a wait" and event.wait()
        pool(4000)  # an owner that does nothing
        waits = [event] * (order == "an event")
        cl.enqueue_copy(other, pool(4000), np.zeros(1000, i32), wait_for=waits)
        event.wait()
    assert found == ["race"] * (order == "none")
    assert ("its pool has handed the block out again" in found.text) == bool(found)


@pytest.mark.parametrize("is_same_queue", [False, True])
def test_a_pooled_block_whose_work_is_behind_a_gate(lab, threads_rig, is_same_queue):
    with checking() as found:
        pool, gated = lab.rig.pool(), lab.other()
        with lab.rig.gate() as gate:
            lab.put(gated, (1000,), None, pool(4000), ONE, wait_for=[gate])
            mine = pool(4000)
            lab.put(gated if is_same_queue else lab.queue, (1000,), None, mine, i32(2))
        gated.finish()
        assert lab.get(mine)[0] == 2
    assert found == ([] if is_same_queue else ["race"])


def on_host(lab):
    return cl.Buffer(lab.ctx, USE_HOST, hostbuf=np.zeros(1000, i32))


UNPROTECTED = {
    "an allocation": lambda lab: lab.rig.svm(),
    "an SVM array": lambda lab: cl.SVM(cl.csvm_empty(lab.ctx, 1000, i32)[8:]),
    "an SVM pool": lambda lab: lab.rig.svm_pool()(4096),
    "a host array": on_host,
}


@pytest.mark.parametrize("kind", UNPROTECTED)
@pytest.mark.parametrize("is_gated", [False, True])
@pytest.mark.parametrize("waits", [False, True])
def test_memory_that_is_dropped_under_a_launch(lab, need, kind, is_gated, waits):
    need("threads", *["SVM"] * (kind != "a host array"))
    with checking() as found:
        memory = UNPROTECTED[kind](lab)
        with lab.rig.gate() as gate:
            lab.put(lab.queue, (9,), None, memory, ONE, wait_for=[gate] * is_gated)
            memory = waits and memory
        lab.get(lab.rig.buffer())
        del memory
    assert found == ([] if waits else FREED)


def bound(lab, queue):
    return cl.SVMAllocation(lab.ctx, 4096, 0, cl.svm_mem_flags.READ_WRITE, queue)


def bound_elsewhere(lab, is_ordered):
    event = lab.put(lab.queue, (9,), None, memory := bound(lab, other := lab.other()), ONE)
    is_ordered and cl.enqueue_marker(other, [event])
    del memory


def ended_by(end):
    return lambda lab: (
        lab.put(lab.queue, (9,), None, memory := lab.rig.svm(), ONE),
        end(lab, memory),
    )


def in_a_scope(lab):
    with membrane.scope():
        lab.put(lab.queue, (9,), None, memory := lab.rig.svm(), ONE)
    assert membrane.is_released(memory)


def emptied(lab):
    lab.put(lab.queue, (9,), None, (pool := lab.rig.svm_pool())(4096), ONE)
    pool.free_held()
    return pool


def array_is_kept(lab):
    host = np.zeros(1000, i32)
    lab.put(lab.queue, (9,), None, cl.Buffer(lab.ctx, USE_HOST, hostbuf=host[8:]), ONE)
    return host


def from_a_temporary(lab):
    cl.enqueue_copy(
        lab.queue, memory := lab.rig.svm(), np.ones(9), is_blocking=False, byte_count=72
    )
    return memory


def of_arrays(lab):
    allocator = cl.tools.SVMAllocator(lab.ctx, queue=lab.queue)
    for each in allocator, cl.tools.SVMPool(allocator):
        cla.zeros(lab.queue, 9, i32, allocator=each) + 1


def mapped(lab):
    with cl.SVM(cl.csvm_empty(lab.ctx, 9, i32)).map_rw(lab.queue) as array:
        array[:] = 1


ENDS_IN_A_QUEUE = {
    "bound to its queue": (
        lambda lab: lab.put(lab.queue, (9,), None, bound(lab, lab.queue), ONE),
        [],
    ),
    "bound to another": (lambda lab: bound_elsewhere(lab, False), FREED),
    "bound to one that waits": (lambda lab: bound_elsewhere(lab, True), []),
    "bound afterwards": (ended_by(lambda lab, memory: memory.bind_to_queue(lab.queue)), []),
    "Arrays": (of_arrays, []),
}
ENDS = {
    **ENDS_IN_A_QUEUE,
    "released": (ended_by(lambda lab, memory: memory.release()), FREED),
    "released in its turn": (ended_by(lambda lab, memory: memory.enqueue_release(lab.queue)), []),
    "released elsewhere": (ended_by(lambda lab, each: each.enqueue_release(lab.other())), FREED),
    "released by membrane": (ended_by(lambda lab, memory: membrane.release(memory)), []),
    "in a scope": (in_a_scope, []),
    "freed by its pool": (emptied, FREED),
    "a buffer on an array that is kept": (array_is_kept, []),
    "the source of a copy": (from_a_temporary, FREED),
    "after an unmap": (mapped, []),
}


@pytest.mark.parametrize("way", ENDS)
def test_ways_to_let_go(lab, need, way):
    need("SVM frees in a queue" if way in ENDS_IN_A_QUEUE else "SVM")
    program, expected = ENDS[way]
    with checking() as found:
        kept = program(lab)
        lab.queue.finish()
        del kept
    assert found == expected


def start_download(lab, host):
    return cl.enqueue_copy(lab.queue, host, lab.rig.buffer(), is_blocking=False)


def never(lab):
    return start_download(lab, host := np.empty(4, i32)), host


def too_late(lab):
    host = np.empty(4, i32)
    event = start_download(lab, host)
    assert event and host.all()


def drops_the_array_first(lab):
    host, event = cla.to_device(lab.queue, np.ones(4)).get_async()
    assert host.all()
    del host, event


def of_an_array(lab, waits):
    host, event = cla.to_device(lab.queue, np.ones(4)).get_async()
    waits and event.wait()
    assert host.all()


def by_the_drop(lab):
    host = np.empty(4, i32)
    start_download(lab, host)
    assert host.all()


def of_a_map(lab, waits):
    where = lab.queue, lab.rig.buffer(), cl.map_flags.READ, 0, 4, i32
    view, event = cl.enqueue_map_buffer(*where, is_blocking=False)
    waits and event.wait()
    view.base.release().wait()


def by_a_return(lab):
    def fetch():
        host = np.empty(4, i32)
        event = start_download(lab, host)
        return event and host

    for _ in range(3):
        assert fetch().all()


def by_del(lab):
    event = start_download(lab, host := np.empty(4, i32))
    del event
    assert host.all()


READS = {
    "never": (never, True),
    "as its function returns": (too_late, True),
    "as it returns to compiled code": (lambda lab: list(map(too_late, [lab])), True),
    "after its array is dropped": (drops_the_array_first, True),
    "of an Array": (lambda lab: of_an_array(lab, False), True),
    "of an Array, with a wait": (lambda lab: of_an_array(lab, True), False),
    "by dropping the event": (by_the_drop, False),
    "by a helper that returns the array": (by_a_return, False),
    "by deleting the event": (by_del, False),
    "by a later wait": (lambda lab: (never(lab), lab.queue.finish()), False),
    "a map": (lambda lab: of_a_map(lab, False), True),
    "a map, with a wait": (lambda lab: of_a_map(lab, True), False),
}


@pytest.mark.parametrize("program, is_reported", READS.values(), ids=READS)
def test_a_download_that_is_not_waited_for(lab, program, is_reported):
    with checking() as found:
        kept = program(lab)
    del kept
    assert found == ["host-memory?"] * is_reported


@pytest.mark.parametrize("has_ended", [False, True])
def test_another_thread_may_yet_wait_for_its_download(lab, threads_rig, has_ended):
    with ThreadPoolExecutor(1) as executor, checking() as found:
        kept = executor.submit(never, lab).result()
        has_ended and executor.shutdown()
    del kept
    assert found == ["host-memory?"] * has_ended


@pytest.mark.exhaustive
def test_a_call_that_outlasts_the_checks_reports_nothing(lab, threads_rig):
    class Entry(Listener):
        def submit(self, command, proceed):
            has_entered.set()
            return proceed()

    has_entered, other, buffer = threading.Event(), lab.other(), lab.zeros()
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as executor, lab.rig.gate() as gate:
        warnings.simplefilter("error", membrane.HazardWarning)
        with membrane.check():
            memory = cl.Buffer(lab.ctx, USE_HOST, hostbuf=np.zeros(8, i32))
            lab.put(lab.queue, (8,), None, memory, ONE)
            with subscribed(Entry()):
                download = executor.submit(lab.get, buffer, on=other, wait_for=[gate])
                assert has_entered.wait(60)
        lab.queue.finish()  # the checks no longer hear of it
        del memory
    assert not download.result().any()


def test_an_event_that_is_dropped_where_no_python_code_runs(lab, threads_rig, monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (errors := []).append)
    with checking():
        target = weakref.ref(host := np.empty(4, i32))
        _thread.start_new_thread(start_download, (lab, host))  # it drops the result, in C
        del host
        assert eventually(lambda: target() is None)
    assert errors == []
