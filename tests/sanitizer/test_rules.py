"""The rules on memory: overflow, uninitialized, access, host-memory and layout."""

import io
import warnings

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from hazards import checking, f32, i32
from pyopencl.algorithm import copy_if, partition
from pyopencl.elementwise import ElementwiseKernel
from support import RW, USE_HOST, C

import membrane
from membrane.sanitizer import poison

ONE, FLAGS, MAP = i32(1), cl.mem_flags, cl.map_flags
ONE_BYTE = {"byte_count": 1}
WHOLE = {"origin": (0, 0), "region": (4, 4)}


def in_two_steps(lab, *args):
    lab.put.set_args(*args[3:])
    cl.enqueue_nd_range_kernel(args[0], lab.put, *args[1:3])


def one_by_one(lab, *args):
    for index, value in enumerate(args[3:]):
        lab.put.set_arg(index, value)
    cl.enqueue_nd_range_kernel(args[0], lab.put, *args[1:3])


def typed(lab, *args):
    kernel = cl.Kernel(lab.program, "put")
    kernel.set_scalar_arg_dtypes([None, type(args[-1])])
    kernel(*args)


ROUTES = {
    "a call": lambda lab, *args: lab.put(*args),
    "by name": lambda lab, *args: lab.program.put(*args),
    "set_args": in_two_steps,
    "set_arg": one_by_one,
    "declared types": typed,
    "a native object": lambda lab, *args: membrane.unwrap(lab.put)(*args),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_every_route_to_a_launch(lab, need, route):
    need("redzones")
    with checking() as found:
        route(lab, lab.queue, (1000,), None, lab.blank(), ONE)
        route(lab, lab.queue, (1024,), None, lab.blank(), f32(1))
    assert found == ["argument-type", "overflow"]
    assert "kernel 'put' wrote 96 bytes past the end of 'p', a buffer of 4,000 bytes" in found.text
    assert "float32 1.0 for 'value' (int), and sees 1065353216" in found.text


@pytest.mark.parametrize("count, expected", [(1000, []), (1001, ["overflow"])])
def test_overflow_of_every_kind_of_memory(lab, need, memory_kind, count, expected):
    need("redzones")
    with checking() as found:
        memory = lab.blank(memory_kind)
        lab.put(lab.queue, (count,), None, memory, ONE)
        lab.put(lab.queue, (1000,), None, memory, i32(2))
    assert found == expected and ("4 bytes past" in found.text) == bool(expected)


def test_overflow_of_svm_whose_size_is_a_keyword(lab, need):
    need("redzones", "SVM")
    with checking() as found:
        flags = cl.svm_mem_flags.READ_WRITE
        memory = cl.SVMAllocation(lab.ctx, size=4000, alignment=0, flags=flags)
        lab.put(lab.queue, (1001,), None, memory, ONE)
    assert found == ["overflow"] and memory.size == 4000


def bare_block(lab):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pool = cl.tools.MemoryPool(cl.tools.DeferredAllocator(lab.ctx))
    lab.put(lab.queue, (1001,), None, pool(4000), ONE)


def halves(buffer, at):
    return buffer[:at], buffer[at:]


OVERRUNS = {
    "in place": lambda lab: lab.halve(lab.queue, (1024,), None, lab.holding(np.ones(1000, f32))),
    "from another's guard": lambda lab: lab.copy(
        lab.queue, (1024,), None, lab.zeros(), lab.zeros()
    ),
    "with zeros": lambda lab: lab.put(lab.queue, (1024,), None, lab.zeros(), i32(0)),
    "of an odd size": lambda lab: lab.put(lab.queue, (2,), None, lab.blank(size=7), ONE),
    "of a full block": lambda lab: lab.put(
        lab.queue, (512,), None, lab.blank("pooled buffer", 16), ONE
    ),
    "of a block without a guard": bare_block,
    "twice over": lambda lab: lab.put(lab.queue, (8000,), None, lab.blank(size=16000), ONE),
    "hidden from the host": lambda lab: lab.put(
        lab.queue, (1024,), None, cl.Buffer(lab.ctx, RW | FLAGS.HOST_NO_ACCESS, 4000), ONE
    ),
    "at a parent's end": lambda lab: lab.put(
        lab.queue, (1025,), None, lab.blank(size=8192)[4096:], ONE
    ),
    "of two bytes": lambda lab: lab.put(lab.queue, (1,), None, lab.blank(size=2), ONE),
    "into a const sibling": lambda lab: lab.copy_const(
        lab.queue, (1032,), None, *halves(lab.holding(np.arange(4096, dtype=i32)), 4096)
    ),
    "of a block whose size is known": lambda lab: lab.put(
        lab.queue, ((block := lab.rig.pool()(4100)).size // 4 + 1,), None, block, ONE
    ),
    "of a shorter operand": lambda lab: ElementwiseKernel(lab.ctx, "int *a, int *b", "b[i] = a[i]")(
        cla.zeros(lab.queue, 9, i32), cla.zeros(lab.queue, 8, i32)
    ),
}


@pytest.mark.parametrize("overrun", OVERRUNS.values(), ids=OVERRUNS)
def test_overflow_in_other_shapes(lab, need, overrun):
    need("redzones")
    with checking() as found:
        overrun(lab)
    assert found == ["overflow"]


def test_overflow_behind_a_gate_is_found_later(lab, need):
    need("redzones")
    with checking() as found:
        buffer = lab.blank()
        with lab.rig.gate() as gate:
            lab.put(lab.queue, (1024,), None, buffer, ONE, wait_for=[gate])
        lab.halve(lab.queue, (1,), None, buffer)
    assert found == ["overflow"] and "kernel 'put'" in found.text and "halve" not in found.text


def test_no_overflow_where_others_have_a_right_to_the_bytes(lab):
    both = "kernel void f(global int *a, global int *b) { a[0] = 1; b[0] = 2; }"
    with checking() as found:
        whole, block, lent = lab.zeros(size=8192), lab.blank("pooled buffer"), lab.blank()
        cl.Program(lab.ctx, both).build().f(lab.queue, (1,), None, whole[:4096], whole[4096:])
        cl.enqueue_copy(lab.queue, block, np.ones(block.size, np.uint8))
        lab.put(lab.queue, (1000,), None, block, ONE)
        assert lab.get(block, block.size, np.uint8)[-1] == 1
        C(queue := lab.other()).fill_all(lent)
        lab.put(queue, (1000,), None, lent, ONE)
    assert found == []


@pytest.mark.parametrize("reader, expected", [("itself", []), ("another", ["overflow?"])])
def test_a_pooled_block_may_be_used_to_the_size_that_it_reports(lab, reader, expected):
    with checking() as found:
        pool = lab.rig.pool()
        blocks = {"itself": pool(4100), "another": pool(4100)}
        lab.put(lab.queue, (blocks[reader].size // 4,), None, blocks["itself"], ONE)
    assert found == expected


def test_pyopencls_own_reading_of_a_size_excuses_nothing(lab):
    with checking() as found:
        pool = lab.rig.pool()
        array = cla.zeros(lab.queue, 1025, i32, allocator=pool).copy()
        lab.put(lab.queue, (1026,), None, array.data, ONE)
    assert found == ["overflow"]


BYTES = "kernel void f(global uchar *p, int at, uchar value) { p[at] = value; }"


@pytest.mark.parametrize("writer", ["an upload", "a kernel", "a map", "a copy"])
def test_a_written_byte_may_equal_the_poison(lab, writer):
    store = cl.Program(lab.ctx, BYTES).build().f

    def write(buffer, at, byte):
        if writer == "a kernel":
            store(lab.queue, (1,), None, buffer, i32(at), byte[0])
        elif writer == "a map":
            cl.enqueue_map_buffer(lab.queue, buffer, MAP.WRITE, at, 1, np.uint8)[0][:] = byte
        else:
            source = byte if writer == "an upload" else lab.holding(byte)
            cl.enqueue_copy(
                lab.queue, buffer, source, dst_offset=at, **{} if source is byte else ONE_BYTE
            )

    with checking() as found:
        for at, byte in enumerate(np.frombuffer(poison.WORD, np.uint8).reshape(4, 1)):
            write(buffer := lab.blank(size=4), at, byte)
            assert lab.get(buffer, 1, np.uint8, src_offset=at) == byte
    with checking() as of_all_four:
        write(buffer := lab.blank(size=4), 3, byte)
        lab.get(buffer, 1)
    assert (found, of_all_four) == ([], ["uninitialized?"])


@pytest.mark.parametrize(
    "count, expected", [(0, ["uninitialized"]), (999, ["uninitialized?"]), (1000, [])]
)
def test_a_download_of_what_was_never_written(lab, memory_kind, count, expected):
    with checking() as found:
        memory = lab.blank(memory_kind)
        count and lab.put(lab.queue, (count,), None, memory, ONE)
        data = lab.get(memory)
    assert found == expected and (
        count or (np.isnan(data.view(np.float64)).all() and np.isnan(data.view(f32)).all())
    )


def reused(lab):
    pool = lab.rig.pool()
    cla.zeros(lab.queue, 8, f32, allocator=pool)
    cla.empty(lab.queue, 8, f32, allocator=pool).get()


def mapping(flags, memory=RW):
    return lambda lab: cl.enqueue_map_buffer(
        lab.queue, cl.Buffer(lab.ctx, memory, 64), flags, 0, 16, i32
    )


def after(write, **options):
    return lambda lab: (write(lab, buffer := lab.blank()), lab.get(buffer, **options))


def half(lab, buffer):
    cl.enqueue_copy(lab.queue, buffer, np.ones(500, i32))


def through_a_map(lab, buffer):
    cl.enqueue_map_buffer(lab.queue, buffer, MAP.READ | MAP.WRITE, 0, 1000, i32)[0][:] = 1


def refused(lab, buffer):
    for wrong in (np.zeros((10, 10), i32)[:, ::2], "text", np.zeros(2000, i32)):
        with pytest.raises((ValueError, TypeError, cl.Error)):
            cl.enqueue_copy(lab.queue, wrong, buffer)
    with pytest.raises((RuntimeError, TypeError)):
        lab.put(lab.queue, "wide", None, buffer, ONE)


def odd_rows(lab):
    box = {
        "buffer_origin": (4, 0),
        "host_origin": (0, 0),
        "region": (9, 4),
        "buffer_pitches": (40,),
    }
    cl.enqueue_copy(lab.queue, buffer := lab.blank(), np.full(36, 0xC3, np.uint8), **box)
    lab.get(buffer, 9, **box)


UNWRITTEN = {
    "a block that was used before": (reused, ["uninitialized"]),
    "a map for reading": (mapping(MAP.READ), ["uninitialized"]),
    "a map for both": (mapping(MAP.READ | MAP.WRITE), []),
    "a staging area": (mapping(MAP.READ, RW | FLAGS.ALLOC_HOST_PTR), ["uninitialized?"]),
    "one byte": (lambda lab: lab.get(lab.blank(), 1, np.uint8, src_offset=1), ["uninitialized"]),
    "all of two bytes": (lambda lab: lab.get(lab.blank(size=2), 1, np.int16), ["uninitialized"]),
    "after a refusal": (after(refused), ["uninitialized"]),
    "the written half": (after(half, count=500), []),
    "the other half": (after(half, count=500, src_offset=2000), ["uninitialized"]),
    "written through a map": (after(through_a_map), []),
    "a copy of it": (
        after(lambda lab, to: cl.enqueue_copy(lab.queue, to, lab.blank())),
        ["uninitialized"],
    ),
    "an input": (
        lambda lab: lab.copy_const(lab.queue, (9,), None, lab.zeros(), lab.blank()),
        ["uninitialized?"],
    ),
    "a late part": (
        lambda lab: lab.put_at(lab.queue, (1,), None, lab.blank(), i32(999), ONE, ONE),
        [],
    ),
    "rows that end inside words": (odd_rows, []),
    "pyopencl's scan": (lambda lab: cla.cumsum(cla.zeros(lab.queue, 9, i32)).get(), []),
    "copy_if without a match": (
        lambda lab: copy_if(cla.zeros(lab.queue, 9, i32), "ary[i] > 0")[0].get(),
        ["uninitialized?"],
    ),
    "the empty side of a partition": (
        lambda lab: partition(cla.zeros(lab.queue, 9, f32), "ary[i] == 0")[1].get(),
        ["uninitialized?"],
    ),
    "a captured call": (
        lambda lab: cl.Kernel(lab.program, "put").capture_call(
            io.StringIO(), lab.queue, (1,), None, lab.blank(), ONE
        ),
        [],
    ),
    "an image": (lambda lab: lab.get(lab.image(), 64, f32, **WHOLE), ["uninitialized"]),
    "an image as input": (
        lambda lab: lab.look(lab.queue, (1,), None, lab.zeros(), lab.image()),
        ["uninitialized?"],
    ),
    "a painted image": (
        lambda lab: (
            lab.paint(lab.queue, (16,), None, i := lab.image()),
            lab.get(i, 64, f32, **WHOLE),
        ),
        [],
    ),
}


@pytest.mark.parametrize("program, expected", UNWRITTEN.values(), ids=UNWRITTEN)
@pytest.mark.sampled(4)
def test_uninitialized(lab, program, expected):
    with checking() as found:
        program(lab)
    assert found == expected


def test_svm_that_the_host_has_written_or_not(lab, svm_rig):
    with checking() as found:
        array = cl.csvm_empty(lab.ctx, 64, i32)
        with cl.SVM(array).map_rw(lab.queue):
            array[:32] = 1
        with cl.SVM(array[:32]).map_ro(lab.queue):
            pass
        with cl.SVM(array[32:]).map_ro(lab.queue):
            pass
    assert found == ["uninitialized"] and "array[32:]" in found.text


READ_ONLY = {
    "a buffer": lambda lab: lab.holding(np.zeros(1024, i32), FLAGS.READ_ONLY),
    "a sub-buffer": lambda lab: lab.rig.buffer(0).get_sub_region(0, 4096, FLAGS.READ_ONLY),
    "a pooled buffer": lambda lab: cl.tools.MemoryPool(
        cl.tools.ImmediateAllocator(lab.queue, FLAGS.READ_ONLY)
    )(4096),
    "svm": lambda lab: cl.SVMAllocation(lab.ctx, 4096, 0, FLAGS.READ_ONLY),
    "pooled svm": lambda lab: cl.tools.SVMPool(cl.tools.SVMAllocator(lab.ctx, 0, FLAGS.READ_ONLY))(
        4096
    ),
}


@pytest.mark.parametrize("kind", READ_ONLY)
def test_read_only_memory(lab, need, kind):
    need("SVM" if "svm" in kind else "threads")  # Oclgrind does not let the write happen
    with checking() as found:
        memory = READ_ONLY[kind](lab)
        cl.enqueue_copy(lab.queue, memory, np.ones(1024, i32))
        for value in [1] * 9 + [2]:
            lab.copy(lab.queue, (1000,), None, lab.zeros(), memory)
            lab.put(lab.queue, (1,), None, memory, i32(value))
    assert found == ["access"] and "kernel 'put' changed 'p'" in found.text


def test_const_is_not_trusted(lab, threads_rig):
    with checking() as found:
        lab.cast(lab.queue, (1025,), None, READ_ONLY["a buffer"](lab), ONE)
    assert found == ["overflow", "access"]


UNDER_A_MAP = {
    "a kernel writes it": (
        MAP.READ,
        lambda lab, p: lab.put(lab.queue, (9,), None, p, ONE),
        ["access"],
    ),
    "a fill": (
        MAP.READ,
        lambda lab, p: cl.enqueue_fill_buffer(lab.queue, p, ONE, 396, 8),
        ["access"],
    ),
    "an upload": (MAP.WRITE, lambda lab, p: cl.enqueue_copy(lab.queue, p, np.ones(1)), ["access"]),
    "beside it": (
        MAP.READ,
        lambda lab, p: lab.put_at(lab.queue, (9,), None, p, i32(100), ONE, ONE),
        [],
    ),
    "a kernel reads it": (
        MAP.READ,
        lambda lab, p: lab.copy(lab.queue, (9,), None, lab.zeros(), p),
        [],
    ),
    "and the host may write": (
        MAP.WRITE,
        lambda lab, p: lab.copy(lab.queue, (9,), None, lab.zeros(), p),
        ["access?"],
    ),
}


@pytest.mark.parametrize("flags, command, expected", UNDER_A_MAP.values(), ids=UNDER_A_MAP)
@pytest.mark.parametrize("end", ["kept", "released", "dropped"])
def test_a_mapped_range(lab, threads_rig, flags, command, expected, end):
    with checking() as found:
        buffer = lab.zeros()
        view, _ = cl.enqueue_map_buffer(lab.queue, buffer, flags, 0, 100, i32)
        if end != "kept":
            view = view.base.release() if end == "released" else None
        command(lab, buffer)
    assert found == (expected if end == "kept" else [])
    assert ("enqueue_map_buffer" in found.text) == bool(found)


@pytest.mark.parametrize("is_fine", [False, True])
def test_mapped_svm(lab, svm_rig, is_fine):
    with checking() as found:
        memory = cl.SVM((cl.fsvm_empty if is_fine else cl.csvm_empty)(lab.ctx, 64, i32))
        with memory.map_rw(lab.queue):
            lab.put(lab.queue, (64,), None, memory, ONE)
        lab.put(lab.queue, (64,), None, memory, i32(2))
    assert found == ([] if is_fine else ["access"]) and "i32(2)" not in found.text


WAITS = {
    "wait": lambda lab, event, host: event.wait(),
    "finish": lambda lab, event, host: lab.queue.finish(),
    "a blocking call": lambda lab, event, host: lab.get(lab.rig.buffer()),
    "a download into it": lambda lab, event, host: cl.enqueue_copy(lab.queue, host, lab.zeros()),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("target", ["buffer", "svm"])
def test_the_source_of_an_upload(lab, need, wait, is_early, target):
    target == "svm" and need("SVM")
    with checking() as found:
        host = np.ones(2000, i32)
        event = cl.enqueue_copy(lab.queue, to := lab.blank(target), host[:1000], is_blocking=False)
        host[1000 - is_early :] = 2
        wait(lab, event, host[:1000])
        host[:] = 3
        lab.queue.finish()
    assert found == ["host-memory"] * is_early and to.size == 4000


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_staging_array_in_a_loop(lab, is_kept):
    with checking() as found:
        staging, events = np.empty(8, f32), []
        for value in range(3):
            staging[:] = value
            events += [
                cl.enqueue_copy(lab.queue, lab.blank(), staging, is_blocking=False)
            ] * is_kept
    assert found == ["host-memory"] * is_kept


def test_an_array_that_is_set_and_never_waited_for(lab):
    with checking() as found:
        array = cla.to_device(lab.queue, host := np.ones(8), async_=True)
        host[0] = 2
    assert found == ["host-memory"] and array.size == 8


def test_a_source_may_be_filled_before_its_gate_opens(lab):
    with checking() as found:
        host, buffer = np.zeros(1000, i32), lab.blank()
        with lab.rig.gate() as gate:
            event = cl.enqueue_copy(lab.queue, buffer, host, wait_for=[gate], is_blocking=False)
            host[:] = 5
        event.wait()
        assert lab.get(buffer)[0] == 5
    assert found == []


@pytest.mark.parametrize("start, expected", [(1024, []), (512, ["host-memory"])])
@pytest.mark.parametrize(
    "view", [lambda size: np.zeros(size, np.uint8), lambda size: memoryview(bytearray(size))]
)
def test_two_buffers_on_one_array(lab, start, expected, view):
    with checking() as found:
        host = view(4096)
        a, b = (cl.Buffer(lab.ctx, USE_HOST, hostbuf=x) for x in (host[:1024], host[start:]))
        lab.copy(lab.queue, (256,), None, lab.zeros(), a)
        lab.copy(lab.queue, (256,), None, lab.zeros(), b)
        lab.put(lab.queue, (256,), None, a, ONE)
    assert found == expected


@pytest.mark.parametrize("is_used_again", [False, True])
def test_an_old_buffer_on_the_array_is_harmless_while_it_is_left_alone(lab, is_used_again):
    with checking() as found:
        host, buffers = np.zeros(1000, i32), []
        for value in range(1, 4):
            buffers.append(cl.Buffer(lab.ctx, USE_HOST, hostbuf=host))
            lab.put(lab.queue, (1000,), None, buffers[-1], i32(value)).wait()
        is_used_again and lab.get(buffers[0])
    assert found == ["host-memory"] * is_used_again


SPECS = np.arange(9, dtype=f32).reshape(3, 3)
LAYOUTS = {
    "a sum": (lambda c, f: c + f, ["layout"]),
    "a transpose": (lambda c, f: c * c.T, ["layout"]),
    "in place": (lambda c, f: f.__iadd__(c), ["layout"]),
    "a dot product": (cla.dot, ["layout"]),
    "a kernel of one's own": (
        lambda c, f: ElementwiseKernel(c.context, "float *a, float *b", "a[i] = b[i]")(c, f),
        ["layout?"],
    ),
    "get into another order": (lambda c, f: f.get(ary=np.empty((3, 3), f32)), ["layout?"]),
    "a download": (
        lambda c, f: cl.enqueue_copy(c.queue, np.empty((3, 3), f32, "F"), c.data),
        ["layout?"],
    ),
    "one order": (
        lambda c, f: ((f + f * 2).get(), (c.T + f).get(), f.get(), c.T.get(), f.T.get()),
        [],
    ),
    "single rows": (lambda c, f: c.reshape(1, 9) + f.reshape(1, 9, order="F"), []),
}


@pytest.mark.parametrize("program, expected", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.sampled(3)
def test_layout(lab, program, expected):
    with checking() as found:
        program(cla.to_device(lab.queue, SPECS), cla.to_device(lab.queue, np.asfortranarray(SPECS)))
    assert found == expected
