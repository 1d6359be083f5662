"""Under the checks a correct program sees the same, hears nothing, and never hangs."""

import contextlib
import gc
import random
import threading
import tracemalloc
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from corpus import libraries
from hazards import checking, f32, i32
from support import COMPLETE, MIB, RW, C, is_svm, script

import membrane
from membrane.boundary import driver
from membrane.registry import listeners
from membrane.sanitizer import comparison, probes

ONE, COPY = i32(1), RW | cl.mem_flags.COPY_HOST_PTR
RECT = {"buffer_origin": (0, 1), "host_origin": (0, 0), "region": (400, 10)}


def copied(lab, source, target, **options):
    cl.enqueue_copy(lab.queue, target, source, **options)
    data = lab.get(target, target.size, np.uint8).tobytes()
    return data[:4000] + data[source.size :]  # the rest of a pooled block holds anything


def adopted(lab, buffer):
    address, owner = buffer.int_ptr, C(buffer).retain()
    membrane.release(buffer)
    again = cl.Buffer.from_int_ptr(address)
    owner.release()
    return again.size


def parent_of(part):
    return part.associated_memobject.size


QUESTIONS = {
    "size": lambda lab, p: (
        p.size,
        membrane.unwrap(p).size,
        len(repr(p).split("0x")[1].partition(" ")[2]),
    ),
    "bytes in use": lambda lab, p: membrane.stats().device_bytes,
    "a download that fits": lambda lab, p: lab.get(p).tobytes(),
    "one that does not": lambda lab, p: lab.get(p, 1001).shape,
    "an upload that does not": lambda lab, p: bool(
        cl.enqueue_copy(lab.queue, p, np.ones(1001, i32))
    ),
    "a fill that does not": lambda lab, p: cl.enqueue_fill(lab.queue, p, ONE, 4004) and None,
    "a copy of the default length": lambda lab, p: (
        copied(lab, p, lab.holding(np.ones(2000, i32)))
        if not is_svm(p)
        else cl.enqueue_copy(lab.queue, lab.blank("svm", 8000), p)
    ),
    "a copy that is too long": lambda lab, p: copied(lab, p, lab.zeros(size=8000), byte_count=4004),
    "info": lambda lab, p: [
        p.get_info(getattr(cl.mem_info, x)) for x in ("SIZE", "FLAGS", "OFFSET")
    ],
    "a map that does not fit": lambda lab, p: (
        cl.enqueue_map_buffer(lab.queue, p, 1, 0, 1001, i32)[0].shape
    ),
    "slices": lambda lab, p: (p[:].size, p[1024:].size, p[-2976:9999].size),
    "an empty slice": lambda lab, p: p[4096:],
    "a region that does not fit": lambda lab, p: p.get_sub_region(1024, 3000),
    "a dropped parent": lambda lab, p: (
        parent_of(lab.blank()[:128]) if lab.rig.offers("dropped programs") else 0
    ),
    "svm's bytes": lambda lab, p: (
        p.buf.shape,
        p.as_buffer(lab.ctx).size,
        p.map_ro(lab.queue).array.shape,
    ),
    "a second wrapper": lambda lab, p: adopted(lab, lab.blank()),
}


def answer(question, *args):
    try:
        return question(*args)
    except cl.Error as error:
        return type(error), error.code, error.routine
    except (TypeError, ValueError, AttributeError) as error:
        return type(error)


def test_redzones_cannot_be_seen(lab, memory_kind, no_gc):
    def answers(memory):
        lab.queue.finish()
        return {name: answer(question, lab, memory) for name, question in QUESTIONS.items()}

    plain = answers(lab.zeros(memory_kind))
    with checking():
        during, memory = answers(lab.zeros(memory_kind)), lab.zeros(memory_kind)
    assert during == plain and answers(memory) == plain


def test_a_rectangle_cannot_reach_a_redzone(lab):
    with checking(), pytest.raises(cl.LogicError, match="clEnqueueReadBufferRect"):
        lab.get(lab.zeros(), **RECT)


CREATIONS = {
    "no size": lambda ctx: cl.Buffer(ctx, RW, 0),
    "a negative size": lambda ctx: cl.Buffer(ctx, RW, -4),
    "a size that is no number": lambda ctx: cl.Buffer(ctx, COPY, "4", b"abcdefgh"),
    "a NumPy size": lambda ctx: cl.Buffer(ctx, COPY, np.int64(4), b"abcdefgh"),
    "more than the array": lambda ctx: cl.Buffer(ctx, COPY, 9, b"abcdefgh"),
    "an array with gaps": lambda ctx: cl.Buffer(ctx, COPY, hostbuf=np.arange(8)[::2]),
    "Fortran order": lambda ctx: cl.Buffer(ctx, COPY, hostbuf=np.arange(6).reshape(2, 3).T),
    "dates": lambda ctx: cl.Buffer(ctx, COPY, hostbuf=np.arange(3).astype("M8[s]")),
    "a scalar": lambda ctx: cl.Buffer(ctx, COPY, hostbuf=np.float32(3)),
    "no array": lambda ctx: cl.Buffer(ctx, COPY, 8),
}


@pytest.mark.parametrize("make", CREATIONS.values(), ids=CREATIONS)
def test_creation_is_the_same(lab, make):
    def contents():
        buffer = make(lab.ctx)
        return buffer.flags, buffer.hostbuf, lab.get(buffer, buffer.size, np.uint8).tobytes()

    plain = answer(contents)
    with checking() as found:
        assert answer(contents) == plain
    assert found == []


@pytest.mark.parametrize(
    "kind, shape",
    [
        ("1D", (16,)),
        ("1D_ARRAY", (4, 4)),
        ("2D_ARRAY", (4, 2, 2)),
        ("3D", (4, 2, 2)),
        ("1D_BUFFER", (16,)),
    ],
)
def test_images_of_every_kind(lab, kind, shape):
    def contents():
        descriptor, host = cl.ImageDescriptor(), np.arange(64, dtype=f32)
        descriptor.image_type = getattr(cl.mem_object_type, f"IMAGE{kind}")
        descriptor.shape, descriptor.array_size = (
            (shape[:-1], shape[-1]) if "ARRAY" in kind else (shape, 0)
        )
        if "BUFFER" in kind:
            descriptor.buffer = parent = lab.blank(size=256)
        layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        image, back = cl.Image(lab.ctx, RW, layout, desc=descriptor), np.empty_like(host)
        cl._cl._enqueue_write_image(lab.queue, image, (0,), shape, host)  # enqueue_copy has no 1D
        cl._cl._enqueue_read_image(lab.queue, image, (0,), shape, back)
        assert "BUFFER" not in kind or lab.get(parent, 64, f32)[-1] == 63
        return image.size, back.tobytes()

    plain = contents()
    with checking() as found:
        assert contents() == plain
    assert found == []


def test_the_largest_buffer_can_still_be_made(lab, monkeypatch):
    monkeypatch.setattr(lab.ctx._mb_context_total, "largest_with_redzone", 4096)
    with checking():
        assert lab.blank()._mb_record.allocation.redzone == 0


def test_pools_builds_and_events_are_the_same(lab, no_gc):
    def facts():
        pool, before = lab.rig.pool(), len(membrane.live())
        blocks = [pool(size) for size in (1, 16, 4000, 4096)][1:]
        program = cl.Program(lab.ctx, "kernel void f(global int *p) { *p = N; }").build("-DN=1")
        event = program.f(lab.queue, (1,), None, blocks[0])
        options = program.get_build_info(lab.queue.device, cl.program_build_info.OPTIONS)
        figures = (
            pool.managed_bytes,
            pool.active_bytes,
            pool.held_blocks,
            len(membrane.live()) - before,
        )
        return figures, options, event.command_type, event.command_queue

    facts()  # the queue keeps its device from now on
    plain = facts()
    with checking():
        assert facts() == plain


@pytest.mark.parametrize("kind", ["pool", "svm_pool"])
def test_a_pool_reuses_and_counts_as_it_would_have(lab, need, kind):
    def figures(pool, rng, blocks, steps):
        for _ in range(steps):
            if rng.random() < 0.5:
                blocks.append(pool(rng.choice([0, 1, 16, 17, 400, 410, 4000, 4096, MIB])))
            elif blocks:
                blocks.pop(rng.randrange(len(blocks)))
            rng.random() < 0.05 and pool.free_held()
            sizes = [each.size for each in blocks if each.int_ptr] if kind == "pool" else []
            yield pool.held_blocks, pool.active_blocks, pool.managed_bytes, pool.active_bytes, sizes

    def history(period):
        state = getattr(lab.rig, kind)(), random.Random(0), []
        before = list(figures(*state, 10))
        with period():
            during = list(figures(*state, 200))
        after = list(figures(*state, 50))
        state[0].stop_holding()
        return before, during, after, list(figures(*state, 50))

    kind == "svm_pool" and need("SVM")
    assert history(checking) == history(contextlib.nullcontext)


def test_off_means_off(lab):
    with checking():
        with checking() as inner:
            lab.get(lab.blank())
        assert listeners.of_commands and inner == ["uninitialized"]
    assert not (listeners.of_commands or listeners.of_objects or listeners.tracing)
    assert lab.blank()._mb_record.allocation.redzone == 0


def test_nothing_is_kept_alive(lab, no_gc):
    with checking() as found:
        host, queue = np.ones(1000, i32), lab.other()
        array = cla.to_device(queue, host, async_=True)
        with lab.rig.gate() as gate:
            lab.put(queue, (9,), None, (total := array + array).data, ONE, wait_for=[gate])
            refs = list(map(weakref.ref, (host, array, array.data, total.data, queue, gate)))
        queue.finish()
        del host, array, total, queue, gate
        assert [ref() for ref in refs] == [None] * 6
    assert found == []


def test_objects_from_before_and_between(lab, memory_kind):
    other, earlier = lab.other(), lab.blank(memory_kind)
    with checking() as found:
        between = lab.blank(memory_kind)
        lab.put(lab.queue, (1000,), None, busy := lab.blank(memory_kind), ONE)
    lab.queue.finish()
    for memory in earlier, between:
        lab.halve(lab.queue, (1000,), None, memory)
        event = lab.put(lab.queue, (1000,), None, memory, i32(5))
    with checking() as later:
        cl.enqueue_marker(other, wait_for=[event])
        assert [lab.get(each, on=other).sum() for each in (earlier, between, busy)] == [
            5000,
            5000,
            1000,
        ]
        lab.copy(other, (1000,), None, earlier, between)
    assert found == later == []


def test_objects_from_before_the_import(need):
    need("redzones")
    prelude = """if True:
        from support import *
        rig = Rig()
        other, old = cl.CommandQueue(rig.ctx), rig.buffer()
        from hazards import *
    """
    output = script(
        """
        with checking() as found:
            for buffer in (old, rig.buffer(), cl.Buffer(rig.ctx, RW, 4096)):
                cl.enqueue_barrier(other, wait_for=[rig.stamp(rig.queue, (1024,), None, buffer)])
                assert rig.first(buffer, other) == 99
        with checking() as wrong:
            rig.put(rig.queue, (1025,), None, buffer, i32(1))
            rig.first(buffer, other)
        print(found, wrong)
    """,
        prelude.rstrip(" "),
    )
    assert output == "[] ['overflow', 'race']\n"


def test_an_upload_from_before_is_not_taken_for_a_kernels_write(lab, threads_rig):
    memory, host = cl.Buffer(lab.ctx, cl.mem_flags.READ_ONLY, 4000), np.ones(1000, i32)
    gate = cl.UserEvent(lab.ctx)
    upload = cl.enqueue_copy(lab.queue, memory, host, wait_for=[gate], is_blocking=False)
    with checking() as found:
        lab.copy(lab.queue, (1000,), None, out := lab.blank(), memory)
        gate.set_status(COMPLETE)
        assert lab.get(out).sum() == 1000 and upload
    assert found == []


def test_a_block_is_not_filled_under_work_that_still_needs_it(lab, threads_rig):
    with checking() as found:
        pool, out = lab.rig.pool(), lab.blank()
        cl.enqueue_copy(lab.queue, block := pool(4000), np.ones(1000, i32))
        with lab.rig.gate() as gate:
            lab.copy(lab.queue, (1000,), None, out, block, wait_for=[gate])
            del block
            lab.put(lab.queue, (1000,), None, pool(4000), i32(2))
        assert lab.get(out).sum() == 1000
    assert found == []


def test_a_blocking_call_behind_a_gate_lets_other_threads_work(lab, threads_rig):
    with checking() as found:
        gate, buffer, other = cl.UserEvent(lab.ctx), lab.blank(), lab.other()
        opener = threading.Timer(
            0.1,
            lambda: (lab.put(other, (1000,), None, buffer, ONE).wait(), gate.set_status(COMPLETE)),
        )
        opener.start()
        assert lab.get(buffer, wait_for=[gate]).sum() == 1000
        opener.join()
    assert found == []


def test_what_was_behind_a_failed_gate_never_ran(threads_rig):
    script("""
        from hazards import *
        lab = Lab(rig)
        with checking() as found:
            gate, buffer, other = cl.UserEvent(ctx), lab.zeros(), lab.other()
            cl.enqueue_fill_buffer(other, buffer, i32(1), 0, 4000, wait_for=[gate])
            gate.set_status(-1)
            assert lab.get(buffer).sum() == 0
        assert found == [], found.text
    """)


def test_a_gate_that_only_c_code_knows_of(lab, threads_rig, monkeypatch):
    monkeypatch.setattr(probes, "LONGEST_WAIT", 0.2)
    with checking() as found:
        queue, buffer = lab.other(), lab.blank()
        with lab.rig.gate() as gate:
            C(queue).wait_for(gate)
            for value in range(50):
                lab.put(queue, (1000,), None, buffer, i32(value))
        assert lab.get(buffer, on=queue)[0] == 49
    assert found == []


@pytest.mark.exhaustive
def test_a_kernel_that_waits_for_the_host(svm_rig, threads_rig):
    script("""
        from hazards import *
        from membrane.sanitizer import probes
        probes.LONGEST_WAIT = 0.5
        source = "kernel void f(volatile global int *p) { while (!*p) {} *p = 0; }"
        spin = cl.Program(ctx, source).build().f
        with checking() as found:
            flag = cl.fsvm_empty(ctx, 1, i32)
            for _ in range(20):
                flag[0] = 0
                event = spin(queue, (1,), None, cl.SVM(flag))
                flag[0] = 1
                event.wait()
        assert found == [], found.text
    """)


@pytest.mark.parametrize("shares_a_queue", [False, True])
def test_threads_share_a_kernel_and_a_buffer(lab, threads_rig, shares_a_queue):
    def work(part):
        queue, staging = lab.queue if shares_a_queue else lab.other(), np.empty(250, i32)
        for value in range(1, 60):
            staging[:] = value
            cl.enqueue_copy(
                queue, buffer, staging, dst_offset=1000 * part, is_blocking=False
            ).wait()
            lab.put_at(queue, (250,), None, buffer, i32(250 * part), ONE, i32(-value))
            sums.append(lab.get(buffer, 250, on=queue, src_offset=1000 * part).sum() / value)

    with checking() as found:
        buffer, sums = lab.blank(), []
        threads = [threading.Thread(target=work, args=(part,)) for part in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert found == [] and sums == [-250] * 4 * 59


def test_a_command_from_a_finalizer_in_the_middle_of_a_check(lab, monkeypatch):
    def interrupted(self, plain=comparison.Comparison.finish):
        monkeypatch.undo()
        cl.enqueue_copy(lab.queue, source, np.full(1000, 2, i32))
        return plain(self)

    with checking() as found:
        source, out = lab.holding(np.ones(1000, i32), cl.mem_flags.READ_ONLY), lab.blank()
        monkeypatch.setattr(comparison.Comparison, "finish", interrupted)
        lab.copy(lab.queue, (1000,), None, out, source)
        assert (lab.get(out, on=lab.other())[0], lab.get(source)[0]) == (1, 2)
    assert found == []


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_memory_does_not_grow_with_the_run(lab, need, in_order):
    def held_after(steps):
        for step in range(steps):
            event = lab.put(queue, (1000,), None, buffer, i32(step + steps), wait_for=last)
            last[:] = [lab.copy(other, (1000,), None, lab.blank(), buffer, wait_for=[event])]
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    need("out-of-order queues")
    with checking() as found, pytest.MonkeyPatch.context() as patch:
        patch.setattr(membrane.sanitizer.rules.race, "_MASKS", 100_000)
        buffer, queue, other, last = lab.blank(), lab.other(in_order), lab.other(), []
        tracemalloc.start()
        try:
            first, second = held_after(400), held_after(600)
        finally:
            tracemalloc.stop()
    assert found == [] and second - first < 100_000


def test_the_copies_of_a_launch_are_as_large_as_its_largest_argument(lab, threads_rig, monkeypatch):
    monkeypatch.setattr(comparison, "_COPIES", 0)
    source = "kernel void f(P a, P b, P c, P d) { *a = *b + *c + *d + 1; }"
    kernel = cl.Program(lab.ctx, f"#define P global int *\n{source}").build().f
    with checking():
        buffers, second = [lab.zeros(size=32 * MIB) for _ in range(4)], lab.other()
        tracemalloc.start()
        kernel(second, (1,), None, *buffers)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert 32 * MIB < peak < 64 * MIB


PROGRAMS = {
    **libraries.CLEAN,
    "reikna's scan and sum": libraries.REIKNA
    + """
        from reikna.algorithms import Reduce, Scan, predicate_sum
        out, total = thread.empty_like(x), thread.array((), np.float32)
        Scan(x, predicate_sum(np.float32)).compile(thread)(out, x)
        Reduce(x, predicate_sum(np.float32)).compile(thread)(total, x)
        assert out.get()[-1, -1] == total.get() == 256
""",
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_published_libraries_give_no_error(report, threads_rig, source):
    status, output = report(source, "--check", "--no-fail-on-leak")
    assert status == 0 and output.startswith("membrane: no hazard"), output


@pytest.mark.parametrize(
    "shape, pitches, host_shape",
    [((10, 8), (64,), (8, 16)), ((5, 4, 3), (32, 256), (3, 8, 8))],
    ids=["rows", "rows and slices"],
)
@pytest.mark.parametrize("flag", ["COPY_HOST_PTR", "USE_HOST_PTR"])
def test_a_padded_image(lab, shape, pitches, host_shape, flag):
    rank, count = len(shape), int(np.prod(shape))
    at = "(int2)(i % 10, i / 10)" if rank == 2 else "(int4)(i % 5, i / 5 % 4, i / 20, 0)"
    source = f"""kernel void pixels(read_only image{rank}d_t image, global float *out) {{
        int i = get_global_id(0); out[i] = read_imagef(image, {at}).x; }}"""
    layout, flags = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT), RW
    flags |= getattr(cl.mem_flags, flag)
    with checking() as found:
        image = cl.create_image(lab.ctx, flags, layout, shape, pitches, np.ones(host_shape, f32))
        out, other = lab.blank(size=4 * count), lab.other()
        cl.Program(lab.ctx, source).build().pixels(lab.queue, (count,), None, image, out).wait()
        pixels = lab.get(image, count, f32, other, origin=(0,) * rank, region=shape)
        assert lab.get(out, count, f32).sum() == pixels.sum() == count
    assert found == []


LOOKUP = """kernel void lookup(constant int *a, constant int *b, global int *out) {
    out[get_global_id(0)] = a[0] + b[0]; }"""


@pytest.mark.parametrize("shares", [(0.6, 0.01), (0.45, 0.45), (0.875, 0.125)])
@pytest.mark.parametrize("kind", ["buffer", "pooled buffer"])
@pytest.mark.parametrize("route", ["a call", "two steps", "a binary", "after the checks"])
@pytest.mark.sampled(3)
def test_tables_that_fit_constant_memory_still_do(lab, shares, kind, route):
    device, program = lab.queue.device, cl.Program(lab.ctx, LOOKUP).build()
    if route == "a binary":
        program = cl.Program(lab.ctx, [device], program.binaries).build()
    limit = min(device.max_constant_buffer_size, 8 * MIB) * (1 if kind == "buffer" else 0.9)
    kernel, out = program.lookup, lab.zeros(size=16)

    def launch():
        if route == "two steps":
            kernel.set_args(*tables, out)
            cl.enqueue_nd_range_kernel(lab.queue, kernel, (4,), None)
            cl.enqueue_nd_range_kernel(lab.queue, kernel, (4,), None)
        else:
            kernel(lab.queue, (4,), None, *tables, out)

    with checking() as found:
        tables = [lab.blank(kind, int(limit * share) & ~3) for share in shares]
        for table, share in zip(tables, shares, strict=True):
            cl.enqueue_fill(lab.queue, table, i32(2), int(limit * share) & ~3)
        if route != "after the checks":
            launch()
    if route == "after the checks":
        launch()
    assert found == [] and lab.get(out, 4).tolist() == [4] * 4


def test_a_migration_may_wipe_a_redzone(lab, need):
    need("redzones")
    with checking() as found:
        buffer = lab.blank()
        undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
        cl.enqueue_migrate_mem_objects(lab.queue, [buffer], undefined).wait()
        # What a driver with separate memory may do. The native call is hidden from the checks.
        queue, memory = lab.queue._mb_native, buffer._mb_native
        driver.wait(driver.fill_buffer(queue, memory, ONE, 4000, 64))
        lab.put(lab.queue, (1000,), None, buffer, ONE)
        assert lab.get(buffer).sum() == 1000
    assert found == []
