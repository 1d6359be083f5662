"""The rule `argument-type`."""

import ctypes
import pickle
import shutil

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from hazards import checking, f32, i32
from pyopencl import clrandom, cltypes
from pyopencl.elementwise import ElementwiseKernel
from support import script

import membrane
from membrane.sanitizer.reporting import Gap

ERROR, NOTE = ["argument-type"], ["argument-type?"]


@pytest.mark.parametrize(
    "gain, count, expected",
    [
        (f32(2), i32(2), []),
        (i32(0), f32(0), []),
        (f32(2), np.uint32(2**31), []),
        (np.array([2], f32), b"\1\0\0\0", []),
        (i32(2), i32(2), ERROR),
        (f32(2), f32(2), ERROR),
        (np.array(2, np.uint32), i32(2), ERROR),
        (f32(2), cltypes.make_short2(1, 2), NOTE),
    ],
)
def test_scalars(lab, gain, count, expected):
    with checking() as found:
        lab.scale(lab.queue, (1,), None, lab.zeros(), lab.zeros(), gain)
        lab.put(lab.queue, (1,), None, lab.zeros(), count)
    assert found == expected


def test_forms_of_one_type_are_silent(lab):
    pairs = np.ones(8, [("count", i32), ("weight", f32)])
    with checking() as found:
        for data in (
            np.ones(8, np.complex64),
            np.ones(8, cltypes.float4),
            pairs,
            np.ones(64, np.uint8),
            b"x" * 64,
        ):
            memory = [lab.holding(each) for each in (data, np.ones(8), np.ones(8, f32), pairs)]
            for z in (np.complex64(1j), cltypes.make_float2(1, 2)):
                lab.forms(lab.queue, (1,), None, *memory, z, f32(1), i32(-1), cl.LocalMemory(4))
    assert found == []


def test_an_argument_that_was_set_earlier(lab):
    with checking() as found:
        buffer = lab.zeros()
        lab.put.set_args(buffer, f32(1))
        lab.put.set_arg(1, i32(1))
        cl.enqueue_nd_range_kernel(lab.queue, lab.put, (1,), None)
        lab.put.set_arg(1, f32(2))
        cl.enqueue_nd_range_kernel(lab.queue, lab.put, (2,), None)
    assert found == ERROR and "(2,), None" in found.text and "set_arg(1, f32(2))" in found.text
    lab.put.set_arg(1, i32(1))
    with checking() as found:
        cl.enqueue_nd_range_kernel(lab.queue, lab.put, (2,), None)
    assert found == []


def uploaded(lab, host):
    cl.enqueue_copy(lab.queue, buffer := lab.blank(size=host.nbytes), host)
    return buffer


def copied(lab, host):
    cl.enqueue_copy(lab.queue, buffer := lab.blank(size=host.nbytes), lab.holding(host))
    return buffer


def mapped(lab, host, flags=cl.map_flags.WRITE):
    buffer = lab.blank(size=host.nbytes)
    cl.enqueue_map_buffer(lab.queue, buffer, flags, 0, 64, host.dtype)[0][:] = host
    return buffer


def written(lab, buffer, host, **where):
    cl.enqueue_copy(lab.queue, buffer, host, **where)
    return buffer


def over_used_data(lab, host):
    lab.get(buffer := lab.holding(np.ones(1000, f32)))
    return written(lab, buffer, host)


def in_rows(lab, host):
    buffer = lab.blank()
    for at in reversed(range(64)):
        written(lab, buffer, host[at : at + 1], dst_offset=at * host.itemsize)
    return buffer


def in_a_rectangle(lab, host):
    box = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (host.nbytes // 2, 2)}
    return written(lab, lab.zeros(), host, buffer_pitches=(1024,), **box)


def copied_from_roomy(lab, host):
    cl.enqueue_copy(lab.queue, buffer := lab.blank(), written(lab, lab.zeros(), host))
    return buffer


def pooled(lab, host):
    return cla.to_device(lab.queue, host, allocator=lab.rig.pool()).data


def tagged(lab, host):
    with cl.SVM(array := cl.csvm_empty_like(lab.ctx, host)).map_rw(lab.queue):
        array[:] = host
    return cl.SVM(array)


SOURCES = {
    "made from": lambda lab, host: lab.holding(host),
    "in a roomy buffer": lambda lab, host: written(lab, lab.blank(), host),
    "over zeros": lambda lab, host: written(lab, lab.holding(np.zeros(1000, f32)), host),
    "over used data": over_used_data,
    "in several uploads": in_rows,
    "in a rectangle": in_a_rectangle,
    "mapped both ways": lambda lab, host: mapped(lab, host, cl.map_flags.READ | cl.map_flags.WRITE),
    "copied from a roomy buffer": copied_from_roomy,
    "lying on": lambda lab, host: cl.Buffer(lab.ctx, cl.mem_flags.USE_HOST_PTR, hostbuf=host),
    "a part": lambda lab, host: lab.holding(np.tile(host, 8))[1024:1536],
    "uploaded": uploaded,
    "copied": copied,
    "mapped": mapped,
    "pooled": pooled,
    "computed": lambda lab, host: (cla.to_device(lab.queue, host) * host.dtype.type(2)).data,
    "svm": tagged,
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("dtype, expected", [(f32, []), (np.float64, ERROR), (i32, ERROR)])
@pytest.mark.sampled(3)
def test_the_data_behind_a_pointer(lab, need, source, dtype, expected):
    source == "svm" and need("SVM")
    with checking() as found:
        data = SOURCES[source](lab, np.ones(64, dtype))
        lab.scale(lab.queue, (64,), None, lab.zeros(), data, f32(1)).wait()
    assert found == expected
    assert (f"{np.dtype(dtype)} data for 'in' (float*)" in found.text) == bool(expected)


NOISE = np.random.default_rng(0).normal(size=64)
THROUGH_A_VIEW = {
    "doubles as floats": (np.float64, NOISE.astype(f32), []),
    "integers as floats": (i32, NOISE.astype(f32), []),
    "longs as floats": (np.int64, np.ones(64, f32), []),
    "floats as doubles": (f32, NOISE, []),
    "floats as round doubles": (f32, np.arange(64.0), []),
    "one number among zeros": (np.float64, np.eye(1, 64, 1, f32)[0], NOTE),
    "the bytes of round doubles": (np.float64, np.tile(f32([0, 2]), 32), NOTE),
}


@pytest.mark.parametrize("mapped_as, host, expected", THROUGH_A_VIEW.values(), ids=THROUGH_A_VIEW)
def test_a_map_that_is_filled_through_a_view(lab, mapped_as, host, expected):
    kind, count = cl.tools.dtype_to_ctype(host.dtype), host.nbytes // np.dtype(mapped_as).itemsize
    kernel = cl.Program(lab.ctx, f"kernel void k(global const {kind} *p) {{}}").build().k
    with checking() as found:
        buffer = lab.blank(size=host.nbytes)
        array, _ = cl.enqueue_map_buffer(lab.queue, buffer, cl.map_flags.WRITE, 0, count, mapped_as)
        array.view(host.dtype)[:] = host
        array.base.release()
        kernel(lab.queue, (1,), None, buffer).wait()
    assert found == expected


def test_a_view_that_is_made_far_from_the_map(lab):
    def fill(array):
        array.view(f32)[1::2] = 2

    with checking() as found:
        buffer = lab.blank(size=256)
        array, _ = cl.enqueue_map_buffer(lab.queue, buffer, cl.map_flags.WRITE, 0, 32, np.float64)
        array[:] = 0
        fill(array)
        array.base.release()
        lab.scale(lab.queue, (64,), None, lab.zeros(), buffer, f32(1)).wait()
    assert found == NOTE


@pytest.mark.parametrize("host", [NOISE, np.arange(64), np.arange(-32, 32, dtype=i32)])
def test_a_map_that_is_filled_as_its_own_type(lab, host):
    with checking() as found:
        lab.scale(lab.queue, (64,), None, lab.zeros(), mapped(lab, host), f32(1)).wait()
    assert found == ERROR


WIDE = "kernel void f(global double *p) { p[get_global_id(0)] = 1; }"


def by_a_kernel(lab):
    array = cla.zeros(lab.queue, 64, np.float64)
    cl.Program(lab.ctx, WIDE).build().f(lab.queue, (64,), None, array.data)
    return array.data


MAKERS = {
    "a fill": lambda lab: cla.empty(lab.queue, 64, np.float64).fill(1.5).data,
    "random numbers": lambda lab: clrandom.rand(lab.queue, 64, np.float64).data,
    "a scan": lambda lab: cla.cumsum(cla.to_device(lab.queue, np.ones(64))).data,
    "a concatenation": lambda lab: (
        cla.concatenate([cla.to_device(lab.queue, np.ones(32))] * 2).data
    ),
    "a kernel that was given an Array's memory": by_a_kernel,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.sampled(5)
def test_doubles_that_the_device_has_made(lab, make):
    with checking() as found:
        lab.scale(lab.queue, (64,), None, lab.zeros(), make(lab), f32(1))
    assert found == ERROR


def overwritten(kernel, read_as):
    def program(lab):
        getattr(lab, kernel)(lab.queue, (8,), None, buffer := lab.holding(np.ones(8)))
        read_as and lab.get(buffer, 8, read_as)

    return program


def packed(lab):
    written(lab, buffer := lab.blank(), np.ones(2, i32))
    written(lab, buffer, np.ones(62, f32), dst_offset=8)
    lab.scale(lab.queue, (64,), None, lab.zeros(), buffer, f32(1))


def inspected(lab):
    buffer = lab.holding(np.ones(64, f32))
    cl.enqueue_map_buffer(lab.queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, 64, i32)
    lab.scale(lab.queue, (64,), None, lab.zeros(), buffer, f32(1))


def viewed(lab):
    data = cla.to_device(lab.queue, np.ones(64, i32)).view(f32).data
    lab.scale(lab.queue, (64,), None, lab.zeros(), data, f32(1))


def reuse(lab):
    buffer = lab.holding(np.ones(1000, i32))
    lab.copy(lab.queue, (1000,), None, lab.zeros(), buffer)
    lab.ones(lab.queue, (1000,), None, buffer)
    lab.halve(lab.queue, (1000,), None, buffer)
    lab.put(lab.queue, (1000,), None, buffer, i32(1))


def header(lab):
    cl.enqueue_copy(lab.queue, buffer := lab.holding(np.ones(64, i32)), np.ones(32, f32))
    lab.halve(lab.queue, (32,), None, buffer)


def narrow_results(lab):
    lab.ones(lab.queue, (1000,), None, buffer := lab.blank())
    lab.get(buffer, 500, np.float64)


def elementwise(dtype, view):
    def program(lab):
        array = cla.to_device(lab.queue, np.ones(8, dtype)).view(view)
        ElementwiseKernel(lab.ctx, "float *x", "x[i] *= 2")(array)

    return program


PROGRAMS = {
    "in place": (overwritten("halve", np.float64), ERROR),
    "in place, and never read": (overwritten("halve", None), NOTE),
    "an output that starts as another type": (overwritten("ones", f32), NOTE),
    "a header before the data": (packed, NOTE),
    "mapped to look at the bits": (inspected, NOTE),
    "the memory of an Array's view": (viewed, []),
    "zeros": (lambda lab: lab.ones(lab.queue, (8,), None, lab.holding(np.zeros(8))), []),
    "floats moved as integers": (
        lambda lab: lab.copy(lab.queue, (8,), None, lab.zeros(), lab.holding(np.ones(8, f32))),
        NOTE,
    ),
    "longs for ints": (
        lambda lab: lab.copy(
            lab.queue, (8,), None, lab.zeros(), lab.holding(np.arange(8, dtype="i8"))
        ),
        NOTE,
    ),
    "memory that is put to another use": (reuse, []),
    "memory of two types": (header, []),
    "floats downloaded as doubles": (narrow_results, NOTE),
    "an Array of doubles": (elementwise(np.float64, np.float64), ERROR),
    "an Array's view": (elementwise(i32, f32), []),
}


@pytest.mark.parametrize("program, expected", PROGRAMS.values(), ids=PROGRAMS)
@pytest.mark.sampled(3)
def test_programs(lab, program, expected):
    with checking() as found:
        program(lab)
    assert found == expected


REFUSED = {
    "a Python int": lambda lab: (lab.zeros(), 1),
    "int64 1": lambda lab: (lab.zeros(), np.int64(1)),
    "8 bytes": lambda lab: (lab.zeros(), b"too long"),
    "device memory": lambda lab: (lab.zeros(), lab.zeros()),
    "an Array": lambda lab: (cla.zeros(lab.queue, 4, i32), i32(1)),
    "a host array of 16 bytes": lambda lab: (np.ones(4, i32), i32(1)),
}


@pytest.mark.parametrize("given", REFUSED)
def test_a_refusal_is_explained_and_stays_the_same_error(lab, given):
    with pytest.raises(cl.LogicError) as plain:
        lab.put(lab.queue, (1,), None, *REFUSED[given](lab))
    with checking() as found, pytest.raises(membrane.HazardError) as ours:
        lab.put(lab.queue, (1,), None, *REFUSED[given](lab))
    error = pickle.loads(pickle.dumps(ours.value))
    assert (error.code, error.routine, found) == (plain.value.code, plain.value.routine, [])
    assert str(error).startswith(f"argument-type: kernel 'put' was given {given} for ")


def test_what_would_crash_raises_instead():
    output = script("""
        from hazards import *
        lab = Lab(rig)
        with checking():
            for launch in (
                lambda: lab.put(queue, (1,), None, np.ones(2, i32), i32(1)),
                lambda: lab.put(queue, (1,), None, np.zeros(1), i32(1)),
                lambda: lab.put.set_args(np.float64(2), i32(1)),
                lambda: lab.put.set_arg(0, np.int64(2)),
                lambda: lab.paint(queue, (1,), None, lab.zeros()),
            ):
                try:
                    launch()
                except cl.LogicError as error:
                    print(error)
    """)
    assert output.count("argument-type: kernel") == 5 and "a host array of 8 bytes" in output


def test_a_handle_may_be_passed_as_a_number(lab):
    with checking() as found:
        buffer = lab.zeros()
        for handle in (np.uintp(buffer.int_ptr), ctypes.c_void_p(buffer.int_ptr)):
            lab.put(lab.queue, (1,), None, handle, i32(3))
        assert lab.get(buffer)[0] == 3
    assert found == []


@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_types_are_known_for_a_program_from_the_cache_and_with_options(tmp_path):
    (tmp_path / "kind.h").write_text("#define KIND float\n")
    program = f"""
        from hazards import *
        source = '#include "kind.h"\\nkernel void f(global int *p, KIND NAME) {{ *p = NAME; }}'
        options = ["-I", {str(tmp_path)!r}, "-DNAME=gain"]
        f, = cl.Program(ctx, source).build(options, cache_dir={str(tmp_path)!r}).all_kernels()
        with checking() as found:
            f(queue, (1,), None, rig.buffer(), i32(1))
        print(found.text)
    """
    assert all("for 'gain' (float)" in script(program) for _ in range(2))


def built_with_header(lab, folder, kind):
    folder.mkdir(exist_ok=True)
    (folder / "kind.h").write_text(f"#define KIND {kind}\n")
    source = '#include "kind.h"\nkernel void f(global KIND *p, KIND value) { *p = value; }'
    return cl.Program(lab.ctx, source).build(["-I", str(folder)])


def test_each_build_has_the_types_of_its_own_header(lab, tmp_path):
    with checking() as found:
        programs = {kind: built_with_header(lab, tmp_path / "h", kind) for kind in ("float", "int")}
        shutil.rmtree(tmp_path / "h")
        programs["float"].f(lab.queue, (1,), None, lab.zeros(), f32(1))
        programs["int"].f(lab.queue, (1,), None, lab.zeros(), i32(1))
        programs["int"].f(lab.queue, (1,), None, lab.zeros(), f32(1))
    assert found == ERROR and "float32 1.0 for 'value' (int)" in found.text


def test_a_header_that_changed_before_the_checks_began_is_not_believed(lab, tmp_path):
    kernel = built_with_header(lab, tmp_path, "float").f
    built_with_header(lab, tmp_path, "int")
    with checking() as found:
        kernel(lab.queue, (1,), None, lab.zeros(), f32(1))
    try:
        known = kernel.get_arg_info(0, cl.kernel_arg_info.NAME)
    except cl.Error:
        known = None
    assert found == [] and (known or Gap.NO_TYPES in found.gaps)


@pytest.mark.parametrize(
    "kind, data, expected",
    [
        ("float", f32, []),
        ("float", np.float64, ERROR),
        ("float4", np.float64, ERROR),
        ("double", f32, ERROR),
        ("uchar", np.float64, []),
        ("struct { float x; }", np.float64, []),
    ],
)
@pytest.mark.exhaustive
def test_a_typedef_has_the_type_that_it_stands_for(lab, kind, data, expected):
    source = f"""typedef {kind} inner; typedef inner real;
        kernel void f(global real *out, global const real *p) {{ *out = *p; }}  // the end"""
    with checking() as found:
        kernel = cl.Program(lab.ctx, source).build().f
        kernel(lab.queue, (1,), None, lab.zeros(), lab.holding(np.ones(8, data)))
    assert found == expected and ("for 'p' (real*)" in found.text) == bool(found)
