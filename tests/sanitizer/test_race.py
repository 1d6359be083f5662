"""The rule `race`."""

import random
import threading
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from hazards import checking, f32, i32
from support import COMPLETE, MIB, RW, C, eventually

import membrane
from membrane.sanitizer import comparison
from membrane.sanitizer.reporting import Gap
from membrane.sanitizer.rules import race

SEVEN = i32(7)


def test_every_kind_of_memory(lab, memory_kind):
    with checking() as found:
        memory, other = lab.zeros(memory_kind), membrane.wrap(lab.other(), label="transfer")
        lab.put(lab.queue, (1000,), None, memory, SEVEN)
        time.sleep(0.01)
        assert lab.get(memory, on=other)[-1] == 7
    assert found == ["race"]
    for part in (
        "kernel 'put'",
        "on queue 'transfer'",
        "lab.put(",
        "lab.get(",
        "the memory was made at",
        "wait_for",
    ):
        assert part in found.text


def polled(read):
    def poll(lab, event, other):
        lab.queue.flush()
        assert eventually(lambda: read(event) == COMPLETE)

    return poll


def called_back(lab, event, other):
    done = threading.Event()
    event.set_callback(COMPLETE, lambda status: done.set())
    lab.queue.flush()
    assert done.wait(20)


def in_a_thread(lab, event, other):
    (thread := threading.Thread(target=event.wait)).start()
    thread.join()


def by_a_map(lab, event, other):
    cl.enqueue_map_buffer(lab.queue, lab.rig.buffer(), cl.map_flags.READ, 0, 1, i32)


WAYS = {
    "wait": lambda lab, event, other: event.wait(),
    "wait_for_events": lambda lab, event, other: cl.wait_for_events([event]),
    "finish": lambda lab, event, other: lab.queue.finish(),
    "a blocking download": lambda lab, event, other: lab.get(lab.rig.buffer()),
    "a blocking map": by_a_map,
    "a dropped copy": lambda lab, *_: (
        cl.enqueue_copy(lab.queue, lab.rig.buffer(), np.ones(4), is_blocking=False) and None
    ),
    "a later marker": lambda lab, event, other: cl.enqueue_marker(lab.queue).wait(),
    "the status": polled(lambda event: event.command_execution_status),
    "get_info": polled(lambda event: event.get_info(cl.event_info.COMMAND_EXECUTION_STATUS)),
    "a callback": called_back,
    "another thread": in_a_thread,
    "a barrier": lambda lab, event, other: cl.enqueue_barrier(other, wait_for=[event]),
    "a marker": lambda lab, event, other: cl.enqueue_marker(other, wait_for=[event]),
    "a third queue": lambda lab, event, other: cl.enqueue_marker(
        other, [cl.enqueue_marker(lab.other(), [event])]
    ),
}
NO_WAYS = {
    "flush": lambda lab, event, other: lab.queue.flush(),
    "the other's finish": lambda lab, event, other: other.finish(),
    "membrane's own looking": lambda lab, event, other: membrane.stats(),
    "a copy that is kept": lambda lab, *_: cl.enqueue_copy(
        lab.queue, lab.rig.buffer(), np.ones(4), is_blocking=False
    ),
}


@pytest.mark.parametrize("way", [*WAYS, *NO_WAYS])
def test_what_orders_two_commands(lab, need, way):
    if way in ("a callback", "another thread", "a third queue"):
        need("threads")
    with checking() as found:
        buffer, other = lab.zeros(), lab.other()
        kept = (WAYS | NO_WAYS)[way](lab, lab.put(lab.queue, (1000,), None, buffer, SEVEN), other)
        lab.get(buffer, on=other)
        del kept
    assert found == ["race"] * (way in NO_WAYS)


def test_a_time_that_was_read_orders_them(lab):
    with checking() as found:
        buffer = lab.zeros()
        timed = cl.CommandQueue(lab.ctx, properties=cl.command_queue_properties.PROFILING_ENABLE)
        assert lab.put(timed, (1000,), None, buffer, SEVEN).profile.end > 0
        lab.get(buffer)
    assert found == []


@pytest.mark.parametrize(
    "between, expected",
    [
        (lambda queue: None, ["race"]),
        (cl.enqueue_marker, ["race"]),
        (cl.enqueue_barrier, []),
        (lambda queue: cl.enqueue_marker(queue).wait(), []),
        (lambda queue: cl.enqueue_barrier(queue, wait_for=[cl.enqueue_marker(queue)]), []),
    ],
)
def test_an_out_of_order_queue(lab, need, between, expected):
    need("out-of-order queues")
    with checking() as found:
        a, b, loose = lab.zeros(), lab.zeros(), lab.other(in_order=False)
        lab.put(loose, (1000,), None, a, SEVEN)
        between(loose)
        lab.copy(loose, (1000,), None, b, a)
    assert found == expected


def every(first, step=2, count=500):
    return lambda lab, q, p: lab.put_at(q, (count,), None, p, i32(first), i32(step), i32(first - 9))


def fill(offset, size=2000):
    return lambda lab, q, p: cl.enqueue_fill_buffer(q, p, i32(offset + 1), offset, size)


def columns(x):
    box = {
        "buffer_origin": (x, 0),
        "host_origin": (0, 0),
        "region": (20, 100),
        "buffer_pitches": (40,),
    }
    return lambda lab, q, p: cl.enqueue_copy(q, p, np.ones(500, i32), is_blocking=False, **box)


def reading(lab, q, p):
    return lab.copy(q, (1000,), None, lab.zeros(), p)


def downloading(lab, q, p):
    return cl.enqueue_copy(q, np.empty(500, i32), p, is_blocking=False)


PAIRS = {
    "odd and even": (every(0), every(1), []),
    "even twice": (every(0), every(2, count=499), ["race"]),
    "two halves": (fill(0), fill(2000), []),
    "halves that meet": (fill(0), fill(1996), ["race"]),
    "two sets of columns": (columns(0), columns(20), []),
    "columns that meet": (columns(0), columns(16), ["race"]),
    "two readers": (reading, downloading, []),
    "a write after a read": (downloading, fill(0), ["race"]),
    "a write beside a read": (downloading, every(500, 1), []),
    "all of a kernel's input": (reading, fill(0, 4000), ["race"]),
    "half of a kernel's input": (fill(0), reading, ["race?"]),
    "every other element of it": (every(0), reading, ["race?"]),
}


@pytest.mark.parametrize("first, second, expected", PAIRS.values(), ids=PAIRS)
def test_which_bytes(lab, first, second, expected):
    with checking() as found:
        buffer, one, two = lab.zeros(), lab.other(), lab.other()
        events = first(lab, one, buffer), second(lab, two, buffer)
        cl.wait_for_events(events)
    assert found == expected


def test_a_sub_buffer_shares_its_parents_bytes(lab):
    with checking() as found:
        whole, other = lab.zeros(size=8192), lab.other()
        parts = whole[:4096], whole[4096:]
        lab.put(lab.queue, (1024,), None, parts[1], SEVEN)
        lab.get(parts[0], on=other)
        lab.get(whole, 2048, on=other)
    assert found == ["race"] and "bytes 4,096 to" in found.text


def test_arrays_carry_their_events_but_their_memory_does_not(lab):
    with checking() as found:
        other = lab.other()
        a = cla.zeros(lab.queue, (2, 500), i32) + 1
        assert (a.with_queue(other) * 2).get().sum() == 2000
        a[0].fill(SEVEN)
        lab.get(a.data, 500, on=other, src_offset=2000)
        lab.get(a.data, 500, on=other)
    assert found == ["race"] and "kernel 'fill'" in found.text and "on=other)" in found.text


@pytest.mark.parametrize("row, expected", [(0, ["race"]), (3, [])])
def test_an_image(lab, row, expected):
    with checking() as found:
        image, other = lab.rig.image(), lab.other()
        lab.paint(lab.queue, (8,), None, image)
        lab.get(image, 16, f32, other, origin=(0, row), region=(4, 1))
    assert found == expected


def test_two_downloads_into_one_host_array(lab):
    with checking() as found:
        host, source, other = np.empty(512, i32), lab.rig.buffer(), lab.other()
        kept = [cl.enqueue_copy(lab.queue, host[:256], source, is_blocking=False)]
        kept += [cl.enqueue_copy(other, host[256:], source, is_blocking=False)]
        kept += [cl.enqueue_copy(other, host[250:], source, is_blocking=False)]
        cl.wait_for_events(kept)
    assert found == ["race"] and "host[250:]" in found.text and "a host array" in found.text


@pytest.mark.parametrize("is_dropped", [False, True])
@pytest.mark.parametrize("waits", [False, True])
def test_an_unmap_writes(lab, is_dropped, waits):
    with checking() as found:
        buffer, other = lab.zeros(), lab.other()
        view, _ = cl.enqueue_map_buffer(lab.queue, buffer, cl.map_flags.WRITE, 0, 1000, i32)
        view[:] = 3
        is_dropped or view.base.release()
        del view
        waits and lab.queue.finish()
        lab.get(buffer, on=other)
    assert found == ([] if waits else ["race"])


@pytest.mark.parametrize("waits", [False, True])
def test_a_gate_orders_what_the_host_has_waited_for_before_it_opens(lab, threads_rig, waits):
    with checking() as found:
        buffer, other, host = lab.zeros(), lab.other(), np.empty(1000, i32)
        with lab.rig.gate() as gate:
            download = cl.enqueue_copy(other, host, buffer, wait_for=[gate], is_blocking=False)
            write = cl.enqueue_fill_buffer(lab.queue, buffer, SEVEN, 0, 4000)
            waits and write.wait()
        download.wait()
    assert found == ([] if waits else ["race"])


@pytest.mark.parametrize("given", ["queue", "event"])
def test_c_code_may_have_waited(lab, given):
    with checking() as found:
        buffer, shared = lab.zeros(), lab.other()
        event = lab.put(shared, (1000,), None, buffer, SEVEN)
        C(shared).call("clFinish") if given == "queue" else event.int_ptr
        lab.get(buffer)
    assert found == ["race?"] and "C code" in found.text


def test_a_queue_that_comes_only_later(lab):
    with checking() as found:
        lab = type(lab)(type(lab.rig)())
        buffer = lab.zeros()
        for value in range(1, 20):
            lab.put(lab.queue, (1000,), None, buffer, i32(value))
        lab.get(buffer, on=lab.other())
        for value in range(1, 20):
            lab.put(lab.queue, (1000,), None, buffer, i32(value))
            value == 18 or value == 19 or lab.queue.finish()
        lab.get(buffer, 999, on=lab.other())
    assert found == ["race", "race?"]


@pytest.mark.parametrize("short_of", ["copies", "masks"])
def test_what_is_known_only_roughly_makes_no_finding(lab, monkeypatch, short_of):
    monkeypatch.setattr(*((comparison, "_COPIES") if short_of == "copies" else (race, "_MASKS")), 0)
    both = cl.Program(
        lab.ctx, "kernel void f(global int *a, global int *b) { a[0]++; b[0]++; b[9]++; }"
    )
    with checking() as found:
        a, b, other = lab.zeros(size=MIB), lab.zeros(size=MIB // 2), lab.other()
        both.build().f(lab.queue, (1,), None, a, b)
        cl.enqueue_fill_buffer(other, b, SEVEN, 8, 4)
        cl.enqueue_copy(other, cl.Buffer(lab.ctx, RW, MIB), b)
    assert found == ["race"] and "fill" not in found.text and Gap.BOUND in found.gaps


def generate(rng, queues):
    """Return commands as (queue, source or None, target or None, those that it waits for)."""
    commands, before = [], []
    for _ in range(24):
        queue, (source, target) = rng.randrange(len(queues)), rng.sample(range(4), 2)
        source, target = rng.choice([(source, target), (None, target), (source, None)])
        known, waits = set(), []
        for at, (on, read, written, _) in reversed(list(enumerate(commands))):
            is_in_line = on == queue and queues[queue]
            conflicts = (written is not None and written in (source, target)) or (
                target is not None and read == target
            )
            if at not in known and (is_in_line or conflicts):
                waits += [] if is_in_line else [at]
                known |= {at, *before[at]}
        commands.append((queue, source, target, waits))
        before.append(known)
    return commands


def perform(lab, commands, in_order, rng):
    queues, events = [lab.other(each) for each in in_order], []
    buffers = [lab.holding(np.full(256, -at, i32)) for at in range(1, 5)]
    for at, (queue, source, target, waits) in enumerate(commands, 1):
        queue, wait_for = queues[queue], [events[each] for each in waits]
        if wait_for and rng.random() < 0.3:
            wait_for = [cl.enqueue_marker(queue, wait_for)]
        options, by_kernel = {"wait_for": wait_for}, rng.random() < 0.5
        if target is None:
            event = cl.enqueue_copy(
                queue, np.empty(256, i32), buffers[source], is_blocking=False, **options
            )
        elif source is None and by_kernel:
            event = lab.put(queue, (256,), None, buffers[target], i32(0x01010101 * at), **options)
        elif source is None:
            event = cl.enqueue_fill_buffer(
                queue, buffers[target], i32(0x01010101 * at), 0, 1024, **options
            )
        elif by_kernel:  # it has to change every element, since a write of the same value is unseen
            event = lab.taint(
                queue,
                (256,),
                None,
                buffers[target],
                buffers[source],
                i32(0x01010101 * at),
                **options,
            )
        else:
            event = cl.enqueue_copy(queue, buffers[target], buffers[source], **options)
        events.append(event)
    cl.wait_for_events(events)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_are_silent_until_a_needed_wait_is_removed(lab, threads_rig, seed):
    rng = random.Random(seed)
    in_order = [
        rng.random() < 0.6 or not threads_rig.offers("busy out-of-order queues") for _ in range(3)
    ]
    commands = generate(rng, in_order)
    with checking() as found:
        perform(lab, commands, in_order, rng)
    assert found == []
    waits = rng.choice([waits for *_, waits in commands if waits])
    waits.pop(0)  # the latest, which no other wait implies
    with checking() as found:
        perform(lab, commands, in_order, rng)
    assert set(found) == {"race"}


def test_many_commands_behind_one_barrier(lab, need):
    need("out-of-order queues")
    with checking() as found:
        source, loose = lab.zeros(), lab.other(in_order=False)
        targets = [lab.zeros(size=64) for _ in range(300)]
        cl.enqueue_barrier(loose, [lab.put(lab.queue, (1000,), None, source, SEVEN)])
        for target in targets:
            lab.copy_const(loose, (16,), None, target, source)
        loose.finish()
    assert found == [] and Gap.BOUND in found.gaps


FIELDS = """
typedef struct { char a, b, c, d; } quad;
kernel void first(global quad *p) { p[get_global_id(0)].a = 7; }
kernel void second(global int *out, global quad *p) { out[get_global_id(0)] = p[0].b; }
"""


def all_but_one(lab, data, other):
    lab.put_at(lab.queue, (999,), None, data, i32(1), i32(1), SEVEN)
    lab.copy_const(other, (1,), None, lab.rig.buffer(), data)


def other_fields(lab, data, other):
    program = cl.Program(lab.ctx, FIELDS).build()
    program.first(lab.queue, (1000,), None, data)
    program.second(other, (1,), None, lab.rig.buffer(), data)


@pytest.mark.parametrize("program", [all_but_one, other_fields])
def test_a_read_of_what_a_write_has_left_is_no_error(lab, program):
    with checking() as found:
        program(lab, lab.zeros(), lab.other())
    assert found == ["race?"]


@pytest.mark.parametrize(
    "has_atomics, pointer, expected",
    [(True, "int", []), (False, "atomic_int", ["race?"]), (False, "int", ["race"])],
)
def test_two_kernels_on_svm(lab, need, has_atomics, pointer, expected):
    need("SVM atomics")
    source = f"kernel void f(global {pointer} *p) {{ atomic_inc((volatile global int *)p); }}"
    kernel, flags = cl.Program(lab.ctx, source).build("-cl-std=CL3.0").f, cl.svm_mem_flags
    kinds = flags.READ_WRITE | flags.SVM_FINE_GRAIN_BUFFER | flags.SVM_ATOMICS
    with checking() as found:
        count = cl.SVM(cl.svm_empty(lab.ctx, kinds if has_atomics else flags.READ_WRITE, 1, i32))
        cl.enqueue_copy(lab.queue, count, np.zeros(1, i32))
        cl.wait_for_events([kernel(each, (9,), None, count) for each in (lab.queue, lab.other())])
    assert found == expected


def test_binding_svm_to_another_queue_orders_the_two(lab, svm_rig):
    with checking() as found:
        other = lab.other()
        memory = cl.SVMAllocation(lab.ctx, 4000, 0, cl.svm_mem_flags.READ_WRITE, lab.queue)
        lab.put(lab.queue, (1000,), None, memory, SEVEN)
        memory.bind_to_queue(other)
        lab.put(other, (1000,), None, memory, i32(8))
        memory.unbind_from_queue()
        assert lab.get(memory)[0] == 8
    assert found == []


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_refused_command_orders_nothing(lab, threads_rig, is_gated):
    with checking() as found, lab.rig.gate() as gate:
        buffer, other = lab.zeros(), lab.other()
        event = gate if is_gated else lab.put(lab.queue, (1000,), None, buffer, SEVEN)
        with pytest.raises(ValueError):
            cl.enqueue_copy(other, np.zeros((9, 9), i32)[:, ::2], buffer, wait_for=[event])
        lab.get(buffer, on=other)
        lab.put(lab.queue, (1000,), None, buffer, i32(8))
    assert found == ([] if is_gated else ["race"])
