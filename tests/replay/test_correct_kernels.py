"""Correct kernels that look like faulty ones get no error, and the results that they had before."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from corpus.kernels import IN_OUT, LOCAL, Bench, N, f32, i32
from hazards import replaying
from pyopencl.algorithm import copy_if
from support import RW

pytestmark = pytest.mark.sampled(6)

CORRECT = {}


def correct(source, notes=(), needs=()):
    """A correct program returns whether its result is right. It may get any of the `notes`."""
    return lambda host: CORRECT.update({host.__name__: (source, host, set(notes), needs)})


COMPACT = """kernel void k(global const int *a, global int *out, global int *n, int least) {
    if (a[I] >= least) out[atomic_inc(n)] = a[I];
}"""


@correct(COMPACT, ["uninitialized?"])
def a_compaction_without_a_match(t):
    t.run(N, None, t.data(None, i32), out := t.blank(), count := t.zeros(1), 1000)
    return len(t.get(out)[: t.get(count, i32)[0]]) == 0


@correct(COMPACT, ["uninitialized?", "nondeterminism?"])
def a_compaction_in_any_order(t):
    for _ in range(9):
        t.run(8192, 8, t.data(np.arange(8192), i32), out := t.blank(8192), count := t.zeros(1), 99)
    return sorted(t.get(out, i32)[: t.get(count, i32)[0]]) == [*range(99, 8192)]


@correct("", ["uninitialized?"])
def arithmetic_on_all_that_copy_if_gave(t):
    out, count, _ = copy_if(cla.arange(t.queue, 100, dtype=i32), "ary[i] < 3")
    return [*(out * 2).get()[: int(count.get())]] == [0, 2, 4]


PADDED = """kernel void k(global float *p) { p[get_global_id(1) * 32 + I] = 1; }
kernel void advance(global float *p) { p[I] = 2 * p[I] + 1; }
kernel void copy(global const float *a, global float *out) { out[I] = a[I]; }
kernel void pack(global const float *p, global float *out) { out[I] = p[I / 30 * 32 + I % 30]; }"""


@correct(PADDED)
def arithmetic_on_padding_that_nothing_needs(t):
    t.run((30, 8), None, rows := t.blank())
    for _ in range(5):
        t.run(N, None, rows, name="advance")
    t.run(240, None, rows, out := t.blank(240), name="pack")
    return (t.get(out) == 63).all()


@correct(PADDED)
def a_download_that_leaves_the_padding_out(t):
    t.run((30, 8), None, rows := t.blank())
    t.run(N, None, rows, name="advance")
    box = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (120, 8)}
    cl.enqueue_copy(t.queue, out := np.empty(240, f32), rows, buffer_pitches=(128,), **box)
    return (out == 3).all()


@correct(PADDED, ["uninitialized?"])
def arithmetic_on_padding_that_the_host_cuts_off(t):
    t.run((30, 8), None, rows := t.blank())
    cl.enqueue_copy(t.queue, rounded := t.blank(), np.ones(250, f32))
    t.run(N, None, rows, name="advance")
    t.run(N, None, rounded, name="advance")
    return {*t.get(rows).reshape(8, 32)[:, :30].flat, *t.get(rounded)[:250]} == {3}


@correct(
    IN_OUT
    + """) {
        int row = 32 * get_group_id(1);
        for (int j = L; j < 32; j += get_local_size(0)) out[row + j] = a[row + j];
    }"""
)
def a_group_that_strides_over_its_row(t):
    t.run((4, 8), (4, 1), t.data(), out := t.blank())
    return t.get(out)[-1] == N


@correct("kernel void step(global float *p) { p[I] = 1; }")
def a_kernel_with_the_name_of_a_built_in_function(t):
    (kernel,) = t.program.all_kernels()
    kernel(t.queue, (N,), None, out := t.blank())
    return t.get(out).all()


@correct(PADDED, ["uninitialized?"])
def padding_that_is_carried_along(t):
    t.run((30, 8), None, rows := t.blank())
    t.run(N, None, rows, out := t.zeros(), name="copy")
    return (t.get(out).reshape(8, 32)[:, :30] == 1).all()


@correct(PADDED + "kernel void clear(global float *p) { p[I] = 0; }", ["uninitialized?"])
def old_data_that_is_overwritten_before_it_matters(t):
    for overwrite in ("a kernel", "a fill", "an upload"):
        t.run(N, None, memory := t.blank(), name="advance")
        if overwrite == "a kernel":
            t.run(N, None, memory, name="clear")
        elif overwrite == "a fill":
            cl.enqueue_fill_buffer(t.queue, memory, f32(0), 0, 4 * N)
        else:
            cl.enqueue_copy(t.queue, memory, np.zeros(N, f32))
        assert not t.get(memory).any()
    return True


@correct(
    "kernel void k(global int *p, int step) { p[I] = step == 290 ? 0 : p[I] + 1; }",
    ["uninitialized?"],
)
def old_data_that_is_overwritten_after_many_launches(t):
    memory = t.blank(4)
    for step in range(300):
        t.run(4, None, memory, step)
    return (t.get(memory, i32) == 9).all()


@correct(
    """kernel void k(global float *p) { vstore3((float3)(1), 0, p + 4 * I); }
    kernel void unit(global const float3 *a, global float3 *out) { out[I] = a[I] / a[I]; }""",
    ["uninitialized?"],
)
def the_fourth_component_of_a_float3(t):
    t.run(64, None, a := t.blank())
    t.run(64, None, a, out := t.blank(), name="unit")
    return (t.get(out).reshape(-1, 4)[:, :3] == 1).all()


@correct("kernel void k(global float4 *p) { p[I].y = 1; }")
def one_component_of_write_only_vectors(t):
    t.run(64, None, out := t.data(np.zeros(N), flags=cl.mem_flags.WRITE_ONLY))
    return t.get(out).sum() == 64


@correct(
    IN_OUT
    + """) {
        union { int bits; float value; } old, new;
        do { old.value = *out; new.value = old.value + a[I] / 7; }
        while (atomic_cmpxchg((global int *)out, old.bits, new.bits) != old.bits);
    }""",
    ["nondeterminism?"],
)
def an_atomic_sum_of_floats(t):
    t.run(N, 8, t.data(), out := t.zeros(1))
    return np.allclose(t.get(out), N * (N + 1) / 14)


@correct(
    """kernel void k(volatile global int *parts, global int *done, global int *sum) {
        parts[I] = I; mem_fence(CLK_GLOBAL_MEM_FENCE);
        if (atomic_inc(done) == 7) for (int j = 0; j < 8; j++) *sum += parts[j];
    }""",
    ["kernel-race?"],
)
def the_last_group_adds_up(t):
    t.run(8, 1, t.zeros(8), t.zeros(1), total := t.zeros(1))
    return t.get(total, i32) == 28


@correct(IN_OUT + ") { if (a[I] > 3) *out = 1; }")
def a_flag_that_many_set(t):
    t.run(N, None, t.data(), flag := t.zeros(1))
    return t.get(flag) == 1


@correct(
    IN_OUT
    + """, int h) {
        int y = get_global_id(1); if (y < h) out[y * 16 + I] = a[y * 16 + I];
    }"""
)
def a_second_dimension_with_one_row_to_do(t):
    t.run((16, 16), (4, 4), t.data(), out := t.zeros(16), 1)
    return t.get(out)[15] == 16


@correct(IN_OUT + ") { int at = get_global_id(1) * get_global_size(0) + I; out[at] = a[at]; }")
def a_kernel_for_any_number_of_dimensions(t):
    t.run(N, None, t.data(), out := t.blank())
    return t.get(out)[-1] == N


@correct(
    """kernel void other(global float *p) { float x; *p = x; }
    kernel void k(global float *p, int n) { float y; if (n) *p = 1; else *p = y; }"""
)
def uninitialized_variables_that_are_never_reached(t):
    t.run(1, None, out := t.blank(1), 1)
    return t.get(out) == 1


@correct(
    """kernel __attribute__((reqd_work_group_size(128, 1, 1)))
    void k(global float *p, local float4 *wide, local char *bytes) {
        local float own[128];
        own[L] = p[I]; wide[L] = 1; bytes[L] = 2; SYNC;
        if (I >= 200) return;
        p[I] = own[127 - L] + wide[127 - L].w + bytes[127 - L];
    }"""
)
def local_memory_of_every_kind(t):
    t.run(N, 128, p := t.data(), LOCAL(16 * 128), LOCAL(128))
    return t.get(p)[0] == 131


@correct("kernel void k(global float *p, local float *all) { all[L] = 1; SYNC; p[I] = all[0]; }")
def all_the_local_memory_that_there_is(t):
    t.run(8, 8, p := t.blank(8), LOCAL(t.queue.device.local_mem_size - 256))
    return t.get(p)[0] == 1


@correct("kernel void k(global float *a, global float *b) { b[I] = a[I] + 1; }")
def arguments_that_overlap(t):
    whole = t.zeros(4096)
    t.run(N, None, whole, whole[4096:8192])
    t.run(N, None, whole, whole)
    return t.get(whole).sum() == 2 * N


@correct("kernel void k(global float *p) { p[(int)I - 3] = 1; }", needs=["SVM"])
def a_pointer_into_the_middle_of_svm(t):
    kernel, array = cl.Kernel(t.program, "k"), cl.csvm_empty(t.ctx, 8, f32)
    kernel.set_arg(0, cl.SVM(array[3:]))
    cl.enqueue_nd_range_kernel(t.queue, kernel, (8,), None)
    cl.enqueue_copy(t.queue, out := np.empty(8, f32), cl.SVM(array))
    return out.sum() == 8


@correct("kernel void k(global float *p, global float *more) { p[I] = more ? more[I] : 5; }")
def an_optional_argument(t):
    t.run(N, None, p := t.blank(), None)
    return t.get(p)[0] == 5


@correct("kernel void k(global float *p, int n) { if (I < n) p[I] = 1; }")
def arguments_that_change_between_launches(t):
    kernel, small = cl.Kernel(t.program, "k"), t.zeros(8)
    kernel(t.queue, (N,), None, t.blank(), count := np.array(N, i32))
    kernel.set_arg(0, small)
    count[...] = 8
    kernel.set_arg(1, count)
    count[...] = N
    cl.enqueue_nd_range_kernel(t.queue, kernel, (N,), None)
    return t.get(small).sum() == 8


@correct(
    """kernel void k(read_only image2d_t from, write_only image2d_t to, sampler_t sampler) {
        int2 at = (int2)(I, get_global_id(1));
        if (at.x < 5 && at.y < 3) write_imagef(to, at, read_imagef(from, sampler, at - 9));
    }"""
)
def a_rounded_grid_and_a_sampler_that_clamps(t):
    edge = cl.Sampler(t.ctx, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST)
    t.run((8, 8), None, t.image((5, 3), 7), image := t.image((5, 3)), edge)
    cl.enqueue_copy(t.queue, out := np.empty(60, f32), image, origin=(0, 0), region=(5, 3))
    return (out == 7).all()


@correct(
    """typedef struct { float x, y; } point;
    kernel void k(global const point *p, global float *out, point by) { out[I] = p[I].y * by.x; }"""
)
def plain_numbers_for_structs(t):
    t.run(128, None, t.data(), out := t.blank(128), np.array([2, 0], f32))
    return t.get(out)[0] == 4


@correct("kernel void k(global int *n, global int *out) { out[atomic_inc(n)] = 1; }")
def a_counter_that_is_reset_and_never_read(t):
    counter, out = t.blank(1), t.blank(1)
    for _ in range(3):
        cl.enqueue_copy(t.queue, counter, np.zeros(1, i32))
        t.run(1, None, counter, out)
    return t.get(out, i32) == 1


@correct(
    "kernel void k(global const ulong *at, global int *out) { *out = *(global int *)*at; }",
    needs=["threads"],
)
def a_pointer_to_the_hosts_memory(t):
    if not t.queue.device.type & cl.device_type.CPU:
        pytest.skip("only a CPU can follow it")
    host = np.array([7], i32)
    t.run(1, None, t.data([host.ctypes.data], np.uint64), out := cl.Buffer(t.ctx, RW, 4))
    return t.get(out, i32) == 7


@pytest.mark.parametrize("source, host, notes, needs", CORRECT.values(), ids=CORRECT)
def test_no_error(lab, need, source, host, notes, needs):
    need(*needs)
    with replaying() as found:
        assert host(Bench(lab.rig, source, False))
    assert set(found) <= notes, found.text


def test_work_groups_keep_their_own_local_arrays_beside_local_redzones(lab, need, without_oclgrind):
    need("threads")
    source = """kernel void k(global int *out, local int *tile) {
        local int own[64];
        own[L] = I; tile[L] = 0;
        for (int i = 0; i < 200; i++) { SYNC; tile[L] += own[(L + i) % 64]; }
        out[I] = tile[L];
    }"""
    t = Bench(lab.rig, source, False)
    with replaying(replay="all") as found:
        for _ in range(3):
            t.run(1 << 16, 64, t.blank(1 << 16), cl.LocalMemory(256))
    assert found == [] and found.coverage.replayed == 3
