"""Kernels with one mistake each, and their fixed forms. All were written for these tests.

In a source, ``<<a|b>>`` is ``a`` in the faulty form and ``b`` in the fixed one. On the host,
``t.either(a, b)`` is the same. Each case gives the findings of its faulty form, as `checking`
spells them, and some text that they have to show at the size `N`, with Oclgrind installed.
"""

import re
import weakref
from typing import NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.reduction import ReductionKernel
from support import RW

i32, f32, LOCAL = np.int32, np.float32, cl.LocalMemory
N, REAL_SIZE = 256, 5 << 18  # elements
LAUNCHED = weakref.WeakSet()  # the buffers that a `Bench` has given to a kernel
PRELUDE = """#define I get_global_id(0)
#define L get_local_id(0)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
"""


class Bench:
    """What a case needs to make memory and to launch its kernels."""

    def __init__(self, rig, source, is_faulty, n=N):
        self.n, self.rows = n, n // 32
        self.side = 8 if n == N else 1024  # of an image
        self.rig, self.ctx, self.queue, self.is_faulty = rig, rig.ctx, rig.queue, is_faulty
        source = re.sub(r"<<(.*?)\|(.*?)>>", lambda match: self.either(*match.groups()), source)
        self.program = source and cl.Program(rig.ctx, PRELUDE + source).build()

    def either(self, faulty, fixed):
        return faulty if self.is_faulty else fixed

    def data(self, values=None, dtype=f32, flags=RW):
        host = np.asarray(np.arange(1, self.n + 1) if values is None else values, dtype)
        return cl.Buffer(self.ctx, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=host)

    def zeros(self, count=None):
        return self.data(np.zeros(count or self.n))

    def blank(self, count=None, flags=RW):
        return cl.Buffer(self.ctx, flags, 4 * (count or self.n))

    def image(self, shape, value=1):
        form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        host, flags = np.full((*shape[::-1], 4), value, f32), RW | cl.mem_flags.COPY_HOST_PTR
        return cl.create_image(self.ctx, flags, form, shape=shape, hostbuf=host)

    def run(self, grid, group, *args, name="k", **options):
        """Launch a kernel. Python's numbers become an int and a float."""
        grid, group = (each if type(each) is not int else (each,) for each in (grid, group))
        args = [{int: i32, float: f32}.get(type(each), lambda x: x)(each) for each in args]
        LAUNCHED.update(each for each in args if isinstance(each, cl.Buffer))
        cl.Kernel(self.program, name)(self.queue, grid, group, *args, **options).wait()

    def get(self, memory, dtype=f32):
        out = np.empty(memory.size // np.dtype(dtype).itemsize, dtype)
        cl.enqueue_copy(self.queue, out, memory)
        return out


class Case(NamedTuple):
    source: str
    host: object
    findings: list
    text: str
    is_refused: bool = False
    needs: tuple = ()  # "Oclgrind", or some of `support.ABILITIES`
    reads_far: bool = False  # so it is refused at a real size


CASES = {}


def case(source, findings, text, is_refused=False, needs=(), reads_far=False):
    def add(host):
        details = is_refused, needs, reads_far
        CASES[host.__name__] = Case(source, host, findings.split(), text, *details)

    return add


IN_OUT = "kernel void k(global const float *a, global float *out"
OCLGRIND = ("Oclgrind",)

# Reads out of bounds.


@case(
    IN_OUT + ", int n) { out[I] = a[<<I + 1|min((int)I + 1, n - 1)>>] - a[I]; }",
    "out-of-bounds",
    "reads past the end of 'a', a buffer of 1,024 bytes",
)
def difference_at_the_end(t):
    t.run(t.n, None, t.data(), t.blank(), t.n)


@case(
    IN_OUT + ") { int i = I; out[i] = a[i] - a[<<i - 1|max(i - 1, 0)>>]; }",
    "out-of-bounds",
    "reads before the start of 'a'",
)
def difference_at_the_start(t):
    t.run(t.n, None, t.data(), t.blank())


@case(
    IN_OUT
    + ", int n) { float m = 0; for (int j = 0; j <<<=|<>> n; j++) m = fmax(m, a[j]); *out = m; }",
    "out-of-bounds",
    "reads past the end of 'a'",
)
def maximum_over_one_too_many(t):
    t.run(1, None, t.data(), t.blank(1), t.n)


@case(
    IN_OUT + ", int w) { out[get_global_id(1) * 32 + I] = a[I * w + get_global_id(1)]; }",
    "out-of-bounds",
    "reads past the end of 'a'",
)
def transpose_with_the_wrong_pitch(t):
    t.run((32, t.rows), None, t.data(), t.blank(), t.rows + t.either(24, 0))


@case(
    IN_OUT + ", global const int *index) { out[I] = a[index[I]]; }",
    "out-of-bounds",
    "reads past the end of 'a'",
)
def indices_that_start_at_one(t):
    t.run(t.n, None, t.data(), t.blank(), t.data(np.arange(t.n) + t.either(1, 0), i32))


@case(
    IN_OUT
    + """, global const int *rows) {
        float s = 0;
        for (int j = rows[I]; j < rows[I + 1]; j++) s += a[j];
        out[I] = s;
    }""",
    "out-of-bounds",
    "reads past the end of 'rows'",
    is_refused=True,
    needs=("long loops",),
)
def sparse_rows_without_the_last_offset(t):
    rows = t.n // 4
    t.run(rows, None, t.data(), t.blank(rows), t.data(4 * np.arange(rows + t.either(0, 1)), i32))


@case(
    IN_OUT + ", constant float *w) { out[I] = a[I] * (w[0] + w[1] + w[2] + w[3] + w[4]); }",
    "out-of-bounds",
    "reads past the end of 'w', a buffer of 12 bytes",
)
def short_constant_weights(t):
    t.run(t.n, None, t.data(), t.blank(), t.data(np.ones(t.either(3, 5))))


@case(
    IN_OUT + ") { out[I] = length(vload4(I, a)); }",
    "out-of-bounds",
    "reads past the end of 'a'",
)
def vector_loads_over_a_ragged_end(t):
    t.run(t.n // 4, None, t.data(np.ones(t.n - t.either(2, 0))), t.blank(t.n // 4))


@case(IN_OUT + ") { out[I] = a[I]; }", "out-of-bounds", "reads past the end of 'a', a sub-buffer")
def read_from_a_sub_buffer_into_its_parent(t):
    t.run(t.n, None, t.data(np.ones(4 * t.n))[: t.either(2, 4) * t.n], t.blank())


@case(IN_OUT + ") { out[I] = a[I]; }", "out-of-bounds", "past the end of 'a', a pooled buffer")
def read_into_the_rest_of_a_pooled_block(t):
    cl.enqueue_copy(t.queue, a := t.rig.pool()(4 * (t.n - 5)), np.ones(t.n - 5, f32))
    t.run(t.n - t.either(4, 5), None, a, t.blank())


@case(
    IN_OUT + ") { out[I] = a[I]; }",
    "out-of-bounds",
    "reads past the end of 'a', an SVM",
    needs=("SVM",),
)
def read_past_svm_from_its_middle(t):
    cl.enqueue_copy(t.queue, cl.SVM(a := cl.csvm_empty(t.ctx, t.n + 3, f32)), np.ones(t.n + 3, f32))
    t.run(t.n, None, cl.SVM(a[t.either(5, 3) :]), t.blank())


@case(
    IN_OUT + ") { out[I - get_global_offset(0)] = a[I]; }",
    "out-of-bounds",
    "reads past the end of 'a'",
)
def global_offset_without_a_smaller_grid(t):
    t.run(t.either(t.n, t.n - 16), None, t.data(), t.zeros(), global_offset=(16,))


@case("", "out-of-bounds", "reads past the end of 'a'")
def elementwise_with_a_shorter_array(t):
    add = ElementwiseKernel(t.ctx, "float *out, float *a", "out[i] = 2 * a[i]")
    add(
        cla.empty(t.queue, t.n, f32), cla.to_device(t.queue, np.ones(t.n - t.either(56, 0), f32))
    ).wait()


@case("", "out-of-bounds", "reads past the end of 'b'")
def reduction_with_a_shorter_array(t):
    dot = ReductionKernel(t.ctx, f32, "0", "a+b", "a[i]*b[i]", "float *a, float *b")
    dot(*(cla.to_device(t.queue, np.ones(n, f32)) for n in (t.n, t.n - t.either(56, 0)))).get()


@case(
    IN_OUT + ", int n) { out[I] = a[<<I|min((int)I, n - 1)>>] == 12345; }",
    "out-of-bounds",
    "reads past the end of 'a', a buffer of 1,000 bytes, at byte 1,000",
    needs=OCLGRIND,
)
def stray_read_that_hardly_matters(t):
    t.run(t.n, None, t.data(np.ones(t.n - 6)), t.blank(), t.n - 6)


# Writes out of bounds.


@case(
    IN_OUT + ", int n) { <<|if (I < n)>> out[I] = a[I]; }",
    "overflow",
    "wrote 24 bytes past the end of 'out'",
    needs=("redzones",),
)
def rounded_grid_without_a_test(t):
    t.run(t.n, 64, t.data(np.ones(t.n - 6)), t.blank(t.n - 6), t.n - 6)


@case(
    "kernel void k(global int *p) { p[(int)I - <<1|0>>] = 7; }",
    "out-of-bounds",
    "writes 4 bytes before the start of 'p'",
    is_refused=True,
)
def write_before_the_start(t):
    t.run(t.n, None, t.blank())


@case(
    "kernel void k(global float *p) { p[I] = 1; }",
    "out-of-bounds|crash",
    "writes 12,288 bytes past the end of 'p'",
    is_refused=True,
)
def grid_in_bytes(t):
    t.run(t.either(16, 4) * t.n, None, t.blank(4 * t.n))


@case(
    "kernel void k(global float *p) { p[I] *= 2; }",
    "out-of-bounds",
    "writes 24 bytes past the end of 'p'",
    is_refused=True,
)
def write_past_a_host_array(t):
    flags = RW | cl.mem_flags.USE_HOST_PTR
    t.run(t.n - t.either(0, 6), None, cl.Buffer(t.ctx, flags, hostbuf=np.ones(t.n - 6, f32)))


@case(
    "kernel void k(global float *p, global float *q) { p[I] = 1; if (I < 8) q[I + 64] = 2; }",
    "overflow",
    "past the end of 'p', a sub-buffer",
)
def write_into_the_next_sub_buffer(t):
    whole = t.zeros(8 * t.n)
    t.run(4 * t.n + t.either(6, 0), None, whole[: 16 * t.n], whole[16 * t.n :])


@case(
    "kernel void k(global int *p, long step) { p[I * step] = 1; }",
    "out-of-bounds|crash",
    "kernel 'k'",
    is_refused=True,
)
def stride_from_garbage(t):
    t.run(t.n, None, t.blank(), np.int64(t.either(1 << 38, 1)))


@case(
    "kernel void k(global float *p, global float *spare) { p[I] = 1; spare[I] = 2; }",
    "out-of-bounds|crash",
    "kernel 'k'",
    is_refused=True,
    needs=("stray writes",),
)
def none_for_an_output(t):
    t.run(t.n, None, t.blank(), t.either(None, t.blank()))


@case(
    "kernel void k(global const int *index, global float *out) { out[I] = index[I]; }",
    "out-of-bounds|crash",
    "kernel 'k'",
    is_refused=True,
    needs=("stray writes",),
)
def none_beside_indices_that_look_like_addresses(t):
    t.run(N, None, t.data(np.arange(40_000), i32), t.either(None, t.blank(N)))


@case(
    "kernel void k(global const int *v, global int *bins) { atomic_inc(bins + v[I] / 16); }",
    "overflow",
    "wrote 4 bytes past the end of 'bins'",
    needs=("redzones",),
)
def histogram_without_a_bin_for_the_maximum(t):
    t.run(t.n, None, t.data(None, i32), t.zeros(t.n // 16 + t.either(0, 1)))


@case(
    IN_OUT + ", int n) { float w[4]; for (int j = 0; j < n; j++) w[j] = a[j]; out[I] = w[I % 4]; }",
    "out-of-bounds",
    "writes outside a private array",
    is_refused=True,
    needs=OCLGRIND,
)
def private_array_too_short(t):
    t.run(t.n // 64, None, t.data(), t.blank(t.n // 64), t.either(5, 4))


# Local memory.

REVERSE = IN_OUT + ", local float *tile) { tile[L] = a[I]; SYNC; out[I] = tile[63 - L]; }"


@case(REVERSE, "out-of-bounds", "192 bytes past the end of 'tile', local memory of 64", True)
def local_memory_in_elements(t):
    t.run(t.n, 64, t.data(), t.blank(), LOCAL(t.either(64, 256)))


@case(
    IN_OUT
    + ", local float *tile) { tile[L] = a[I]; SYNC; out[I] = tile[<<L + 1|(L + 1) % 64>>]; }",
    "out-of-bounds",
    "reads past the end of 'tile'",
)
def local_neighbour_past_the_end(t):
    t.run(t.n, 64, t.data(), t.blank(), LOCAL(256))


@case(
    IN_OUT
    + ", local float *tile) { tile[L] = a[I]; SYNC; out[I] = tile[<<(int)L - 1|(L + 63) % 64>>]; }",
    "out-of-bounds",
    "reads before the start of 'tile'",
)
def local_neighbour_before_the_start(t):
    t.run(t.n, 64, t.data(), t.blank(), LOCAL(256))


@case(
    IN_OUT
    + """, local float *tile) {
        local float own[64];
        own[L] = 2 * a[I]; tile[L + 1] = a[I];
        if (L == 0) tile[0] = tile[65] = 0;
        SYNC;
        out[I] = tile[L] + tile[L + 2] + own[63 - L];
    }""",
    "out-of-bounds",
    "8 bytes past the end of 'tile'",
    is_refused=True,
    needs=("redzones",),
)
def tile_without_its_halo(t):
    t.run(t.n, 64, t.data(), t.blank(), LOCAL(4 * t.either(64, 66)))


@case(
    IN_OUT + ") { local float tile[<<60|64>>]; tile[L] = a[I]; SYNC; out[I] = tile[63 - L]; }",
    "out-of-bounds",
    "writes outside an array in local memory",
    is_refused=True,
    needs=OCLGRIND,
)
def local_array_smaller_than_its_group(t):
    t.run(t.n, 64, t.data(), t.blank())


@case(
    """kernel void k(global const int *v, global int *out, local int *bins) {
        <<|if (L < 16) bins[L] = 0;>>
        SYNC; atomic_inc(bins + v[I] % 16); SYNC;
        if (L < 16) out[16 * get_group_id(0) + L] = bins[L];
    }""",
    "uninitialized",
    "reads 'bins', in local memory, before it has written there",
)
def local_histogram_not_zeroed(t):
    t.run(t.n, 64, t.data(None, i32), out := t.blank(t.n // 4), LOCAL(64))
    t.get(out)


@case(
    """kernel void k(global const int *v, global int *out) {
        local int bins[256];
        <<|for (int j = L; j < 256; j += 64) bins[j] = 0;>>
        SYNC; atomic_inc(bins + v[I] % 16); SYNC;
        if (L < 16) out[16 * get_group_id(0) + L] = bins[L];
    }""",
    "uninitialized",
    "reads local or private memory before it has written there",
    needs=("old local arrays",),
)
def declared_histogram_not_zeroed(t):
    t.run(t.n, 64, t.data(None, i32), out := t.blank(t.n // 4))
    t.get(out)


@case(
    """kernel void k(global const int *v, global int *out) {
        int seen[512]<<| = {0}>>;
        seen[v[I] % 2] = 1;
        out[I] = seen[0] + seen[1] + seen[v[I] % 8];
    }""",
    "uninitialized",
    "reads local or private memory before it has written there",
    needs=("old private arrays",),
)
def private_flags_not_zeroed(t):
    t.run(t.n // 64, 4, t.data(None, i32), out := t.blank(t.n // 64))
    t.get(out)


# Memory and variables that were never written.


@case(
    "kernel void k(global int *bins) { atomic_inc(bins + I % 16); }",
    "uninitialized",
    "reads 'bins', a buffer of 64 bytes, which was never written",
)
def histogram_not_zeroed(t):
    t.run(t.n, None, bins := t.either(t.blank, t.zeros)(16))
    t.get(bins)


@case(IN_OUT + ") { out[I] += a[I]; }", "uninitialized", "reads 'out'")
def sum_over_many_steps_not_zeroed(t):
    a, out = t.data(), t.either(t.blank, t.zeros)()
    for _ in range(20 if t.n == N else 3):
        t.run(t.n, None, a, out)
    t.get(out)


@case(IN_OUT + ") { out[I] = fmax(out[I], a[I]); }", "uninitialized", "reads 'out'")
def maximum_that_hides_a_nan(t):
    t.run(t.n, None, t.data(), out := t.either(t.blank, t.zeros)())
    t.get(out)


@case(
    IN_OUT + ", float beta) { out[I] = a[I] + <<beta * out[I]|(beta != 0 ? beta * out[I] : 0)>>; }",
    "uninitialized",
    "reads 'out'",
)
def zero_times_old_data(t):
    t.run(t.n, None, t.data(), out := t.blank(), 0.0)
    t.get(out)


@case(
    """kernel void k(global int *p) { p[I] = I; }
    kernel void odd(global const int *p, global int *out) { out[I] = p[I] & 1; }
    kernel void count(global const int *p, global int *n) { if (p[I]) atomic_inc(n); }""",
    "uninitialized",
    "kernel 'odd' reads 'p', a buffer of 1,024 bytes, of which kernel 'k' left elements 200 to 255",
)
def first_of_three_kernels_has_a_short_grid(t):
    t.run(t.n - t.either(56, 0), None, first := t.blank())
    t.run(t.n, None, first, second := t.blank(), name="odd")
    cl.enqueue_copy(t.queue, third := t.blank(), second)
    t.run(t.n, None, third, count := t.zeros(1), name="count")
    t.get(count)


@case(
    "kernel void k(global const uchar *a, global float *out) { out[I] = a[I] / 255.f; }",
    "uninitialized",
    "of which the upload left elements 64 to 255 unwritten",
)
def upload_of_one_channel(t):
    cl.enqueue_copy(t.queue, a := t.blank(t.n // 4), np.ones(t.n // t.either(4, 1), np.uint8))
    t.run(t.n, None, a, out := t.blank())
    t.get(out)


@case(
    IN_OUT + ", global const int *index) { out[I] = a[index[I]]; }",
    "uninitialized",
    "reads 'index', a buffer of 1,024 bytes, which was never written, and can crash",
    is_refused=True,
    needs=("threads",),
)
def indices_never_uploaded(t):
    t.run(t.n, None, t.data(), t.blank(), t.either(t.blank, t.zeros)())


@case(
    IN_OUT
    + """) {
        union { int bits; float value; } old, new;
        do { old.value = *out; new.value = old.value + a[I] / 7; }
        while (atomic_cmpxchg((global int *)out, old.bits, new.bits) != old.bits);
    }""",
    "uninitialized",
    "reads 'out'",
)
def atomic_sum_of_floats_not_zeroed(t):
    t.run(N, N, t.data(), out := t.either(t.blank, t.zeros)(1))
    t.get(out)


@case("", "uninitialized", "reads 'in', a buffer of 1,024 bytes, of which")
def sum_of_a_partly_filled_array(t):
    (array := cla.empty(t.queue, t.n, f32))[: t.n - t.either(56, 0)].fill(1)
    cla.sum(array).get()


@case(
    IN_OUT
    + ", int n) { float sum<<| = 0>>; for (int j = 0; j < n; j++) sum += a[j]; out[I] = sum; }",
    "uninitialized",
    "uses the variable 'sum' uninitialized",
)
def sum_without_a_start(t):
    t.run(t.n // 64, None, t.data(), t.blank(t.n // 64), 8)


@case(
    "float twice(float x) { float y<<| = 2>>; return x * y; }\n"
    + IN_OUT
    + ") { out[I] = twice(a[I]); }",
    "uninitialized",
    "<kernel source>:4: float twice",
)
def variable_of_a_helper(t):
    t.run(t.n, None, t.data(), t.blank())


@case(
    "kernel void k(global float *p) { p[I] = 1; }"
    + IN_OUT.replace(" k(", " twice(")
    + ") { out[I] = 2 * a[I]; }",
    "uninitialized",
    "of which kernel 'k' left elements 192 to 249 unwritten",
)
def grid_rounded_down(t):
    t.run(t.n - t.either(64, 6), None, first := t.blank(t.n - 6))
    t.run(t.n - 6, None, first, second := t.blank(t.n - 6), name="twice")
    t.get(second)


@case(
    IN_OUT + ") { out[I] = 0; for (int j = 0; j < 64; j++) out[I] += a[64 * I + j]; }",
    "uninitialized",
    "the upload left elements 250 to 255 unwritten",
)
def sums_over_padding(t):
    cl.enqueue_copy(t.queue, a := t.either(t.blank, t.zeros)(), np.ones(t.n - 6, f32))
    t.run(t.n // 64, None, a, out := t.blank(t.n // 64))
    t.get(out)


# Races and barriers.

REDUCE = (
    IN_OUT
    + """, local float *part) {
        part[L] = a[I]; %s
        for (int s = 32; s > 0; s /= 2) { if (L < s) { part[L] += part[L + s]; %s } %s }
        if (L == 0) out[get_group_id(0)] = part[0];
    }"""
)


def reduce(t):
    t.run(t.n, 64, t.data(), out := t.blank(t.n // 64), LOCAL(256))
    t.get(out)


@case(REDUCE % ("<<|SYNC;>>", "", "SYNC;"), "kernel-race", "in local memory", needs=OCLGRIND)
def reduction_without_its_first_barrier(t):
    reduce(t)


@case(REDUCE % ("SYNC;", "", "<<|SYNC;>>"), "kernel-race", "part[L + s]")
def reduction_in_lockstep(t):
    reduce(t)


@case(
    IN_OUT + ", int n) { local float x[64]; x[L] = 1; <<if (I < n)|>> SYNC; out[I] = 2; }",
    "barrier",
    "the barrier at <kernel source>:4",
    needs=OCLGRIND,
)
def barrier_in_a_condition(t):
    t.run(t.n, 64, t.data(), t.blank(), t.n - 6)


@case(
    """kernel void k(global int *p, local int *x) {
        x[L] = p[I]; SYNC;
        for (int s = 1; s < 64; s *= 2) {
            int v = L >= s ? x[L - s] : 0; <<|SYNC;>>
            x[L] += v; SYNC;
        }
        p[I] = x[L];
    }""",
    "kernel-race",
    "x[L] += v",
)
def scan_with_one_barrier_a_step(t):
    t.run(t.n, 64, t.data(None, i32), LOCAL(256))


@case(
    "kernel void k(global int *bins) { <<bins[I % 16]++|atomic_inc(bins + I % 16)>>; }",
    "kernel-race",
    "has a race in 'bins', a buffer of 64 bytes, at byte",
    needs=OCLGRIND,
)
def histogram_without_atomics(t):
    t.run(t.n, None, t.zeros(16))


@case(
    """kernel void k(global float *a, global float *out) {
        out[I] = (a[I] + a[(I + 1) % get_global_size(0)]) / 2;
    }""",
    "kernel-race",
    "Write to other memory than is read",
)
def stencil_in_place(t):
    t.run(t.n, None, a := t.data(np.arange(t.n) % 7), t.either(a, t.blank()))


@case(
    """kernel void k(global float *p, global float *out) {
        p[I] = I; barrier(<<CLK_LOCAL_MEM_FENCE|CLK_GLOBAL_MEM_FENCE>>); out[I] = p[I ^ 1];
    }""",
    "kernel-race",
    "CLK_GLOBAL_MEM_FENCE",
    needs=OCLGRIND,
)
def local_fence_for_global_memory(t):
    t.run(t.n, 64, t.zeros(), t.blank())


@case(
    "kernel void k(global int *n) { <<if (I == 0) *n = 0;|>> atomic_add(n, 2); }",
    "kernel-race",
    "has a race in 'n'",
    needs=OCLGRIND,
)
def counter_reset_by_its_own_launch(t):
    t.run(t.n, 64, t.zeros(1))


@case(
    """kernel void k(global const int *v, global int *out) {
        local int bins[64];
        bins[L] = 0; SYNC;
        atomic_inc(bins + v[I] % 16); <<|SYNC;>>
        out[I] = bins[L];
    }
    kernel void lock(global int *p) { atomic_xchg(p, 1); }""",
    "kernel-race",
    "the read at <kernel source>:8: out[I] = bins[L];",
    needs=OCLGRIND,
)
def histogram_read_before_its_barrier(t):
    t.run(t.n, 64, t.data(None, i32), t.blank())


@case(
    IN_OUT
    + """, local float *tile) {
        event_t copied = async_work_group_copy(tile, a + 64 * get_group_id(0), 64, 0);
        <<|wait_group_events(1, &copied);>>
        out[I] = tile[L];
    }""",
    "undefined-behavior",
    "makes Oclgrind say: Work-item finished without waiting for events",
    needs=OCLGRIND,
)
def copy_that_is_never_waited_for(t):
    t.run(t.n, 64, t.data(), t.blank(), LOCAL(256))


@case(
    "kernel void k(global char *p, int at) { atomic_inc((global int *)(p + at)); }",
    "undefined-behavior",
    "makes Oclgrind say: Unaligned address on atomic_inc",
    needs=OCLGRIND,
)
def atomic_in_a_packed_record(t):
    t.run(t.n, 64, t.data(np.zeros(16), np.uint8), t.either(1, 4))


@case(
    "kernel void k(global float *p) { p[I] *= 2; }",
    "kernel-race",
    "its grid (16, 16) has too many dimensions",
    needs=OCLGRIND,
)
def shape_as_the_grid_in_place(t):
    t.run(t.either((16, t.n // 16), t.n), None, t.data())


# Grids, images, flags and types.


@case(IN_OUT + ") { out[I] = 3 * a[I]; }", "grid?", "ignores dimension 1 of its grid (32, 8)")
def shape_as_the_grid(t):
    t.run(t.either((32, t.rows), t.n), None, t.data(), t.zeros())


@case(
    IN_OUT
    + ") { int y = get_global_id(1); if (I < 32 && y < 8) out[y * 32 + I] = a[y * 32 + I]; }",
    "grid?",
    "asks for dimension 1, which its grid (256,) lacks",
)
def size_as_the_grid(t):
    t.run(t.either(N, (32, 8)), None, t.data(range(1, N + 1)), t.zeros(N))


PAINT = """kernel void k(write_only image2d_t image) {
    int2 at = (int2)(I, get_global_id(1));
    %s write_imagef(image, at, 2.f);
}"""


@case(PAINT % "", "out-of-bounds", "its grid is (16, 4), and the image's shape is (4, 16)")
def image_with_numpys_shape(t):
    wide = 2 * t.side, t.side // 2
    t.run(wide, None, t.image(t.either(wide[::-1], wide)))


@case(PAINT % "if (all(at < get_image_dim(image)))", "grid?", "does not fit 'image'")
def tested_image_with_numpys_shape(t):
    width, height = 2 * t.side, t.side // 2
    t.run((width, height), None, t.image(t.either((height, width), (width - 3, height - 1))))


@case(
    """kernel void k(read_only image2d_t from, write_only image2d_t to, sampler_t sampler) {
        int2 at = (int2)(I, get_global_id(1));
        write_imagef(to, at, 2 * read_imagef(from, sampler, at));
    }""",
    "access",
    "reads 'from', an image of 1,024 bytes, and writes the same image as 'to'",
)
def one_image_for_input_and_output(t):
    image, other = (t.image((t.side, t.side)) for _ in range(2))
    t.run(image.shape, None, image, t.either(image, other), t.rig.sampler())


@case(
    """kernel void k(read_only image2d_t from, global float *out) {
        int x = I, y = get_global_id(1), width = get_image_width(from);
        out[y * width + x] = read_imagef(from, (int2)(<<x + 1|min(x + 1, width - 1)>>, y)).x;
    }""",
    "out-of-bounds",
    "reads outside 'from', an image of 1,024 bytes, without a sampler",
    reads_far=True,
)
def neighbour_beyond_an_images_edge(t):
    t.run((t.side, t.side), None, t.image((t.side, t.side)), t.blank(t.side**2))


@case(IN_OUT + ") { out[I] = a[I]; }", "access", "reads 'a', a buffer of 1,024 bytes, which was")
def input_that_is_write_only(t):
    t.run(t.n, None, t.data(flags=t.either(cl.mem_flags.WRITE_ONLY, RW)), t.blank())


@case(
    "kernel void k(global float *a, volatile global float *out) { out[I] = 0; out[I] += a[I]; }",
    "access",
    "reads 'out', a buffer of 16 bytes, which was made WRITE_ONLY",
    needs=OCLGRIND,
)
def sum_in_write_only_memory(t):
    t.run(t.n // 64, None, t.data(), t.blank(t.n // 64, t.either(cl.mem_flags.WRITE_ONLY, RW)))


@case(
    "kernel void k(global const float3 *a, global float *out) { out[I] = length(a[I]); }",
    "argument-type",
    "elements of 12 bytes for 'a' (float3*), whose elements have 16",
    reads_far=True,
)
def rows_of_three_for_float3(t):
    t.run(t.n // 4, None, t.data(np.ones((t.n // 4, t.either(3, 4)))), t.blank(t.n // 4))


BODY = [("id", "i2"), ("mass", "f4"), ("kind", "u1")]
STRUCT = "typedef struct { short id; float mass; uchar kind; } body;\n"


@case(
    STRUCT + "kernel void k(global const body *a, global float *out) { out[I] = a[I].mass; }",
    "argument-type",
    "elements of 7 bytes for 'a' (body*), whose elements have 12",
    reads_far=True,
)
def packed_records(t):
    dtype = np.dtype(BODY, align=not t.is_faulty)
    t.run(t.n // 4, None, t.data(np.ones(t.n // 4, dtype), dtype), t.blank(t.n // 4))


@case(
    "typedef double real; kernel void k(global const real *a, global float *b) { b[I] = a[I]; }",
    "argument-type",
    "an element has 4 bytes, and not 8",
    needs=("doubles",),
    reads_far=True,
)
def floats_for_a_typedef_of_double(t):
    t.run(t.n, None, t.data(None, t.either(f32, np.float64)), t.blank())


@case(
    IN_OUT + ") { out[I] = a[I]; }", "unread-result?", "an upload overwrites what kernel 'k' wrote"
)
def download_with_swapped_arguments(t):
    t.run(t.n, None, t.data(), out := t.blank())
    host = np.zeros(t.n, f32)
    cl.enqueue_copy(t.queue, *t.either((out, host), (host, out)))
