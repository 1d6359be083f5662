"""Another order of the work-items proves a race with nothing installed, and no false one."""

import numpy as np
import pyopencl as cl
import pytest
from corpus.kernels import IN_OUT, Bench, f32, i32
from hazards import replaying

pytestmark = pytest.mark.sampled(5)
SIZE = 1 << 20


@pytest.fixture
def bench(lab, need):
    need("speed")
    return lambda source: Bench(lab.rig, source, False, SIZE)


def noise(count=SIZE):
    return np.random.default_rng(0).random(count)


RACES = {
    "a declared tile without its barrier": (
        "local float t[64]; t[L] = p[I]; p[I] = t[63 - L];",
        (SIZE,), (64,), None,
    ),
    "one group, whose stale tile would be right": (
        "local float t[64]; t[L] = 1 + L; p[I] = t[63 - L];",
        (64,), (64,), None,
    ),
    "a barrier that is taken to order groups": (
        "p[I] = I; barrier(CLK_GLOBAL_MEM_FENCE); p[I + (1 << 19)] = p[I ^ 64];",
        (1 << 19,), (64,), None,
    ),
    "rows in place, with an offset": (
        "size_t i = get_global_id(1) * 1024 + I; p[i] = (p[i - 1024] + p[i + 1024]) / 2;",
        (1024, 1022), None, (0, 1),
    ),
}  # fmt: skip


@pytest.mark.parametrize("body, grid, group, offset", RACES.values(), ids=RACES)
def test_a_race_is_proved(bench, without_oclgrind, body, grid, group, offset):
    t = bench(f"kernel void k(global float *p) {{ {body} }}")
    with replaying() as found:
        t.run(grid, group, t.data(noise()), global_offset=offset)
    assert found == ["kernel-race"] and "change with the order of its work-items" in found.text


def test_oclgrind_adds_the_lines_even_after_a_read_beyond_its_part(bench, with_oclgrind):
    source = f"""{IN_OUT}) {{
        local float t[64];
        t[L] = a[get_global_size(0) - 1 - I];
        out[I] = t[63 - L];
    }}"""
    with replaying() as found:
        (t := bench(source)).run(SIZE, 64, t.data(), t.blank())
    assert found == ["kernel-race"] and "test_other_order.py:55: out[I] = t[63 - L];" in found.text


def test_a_race_that_only_missing_data_would_make_is_no_finding(bench, with_oclgrind):
    t = bench("kernel void k(global const int *to, global int *p) { p[to[I + (1 << 19)]] = I; }")
    with replaying() as found:
        t.run(1 << 19, 64, t.data(np.arange(SIZE) % (1 << 19), i32), t.zeros())
    assert found == []


def test_a_driver_may_choose_several_groups(bench, with_oclgrind):
    t = bench("""kernel void k(global int *x) {
        int next = x[(I + 1) % 32] + 1; barrier(CLK_GLOBAL_MEM_FENCE); x[I] = next;
    }""")
    with replaying() as found:
        t.run(32, None, t.zeros(32))
    assert found == ["kernel-race"]


CORRECT = {
    "functions on a ragged grid": ("out[I] = exp(a[I]) * sin(a[I]) - exp(a[I] / 2);", 61, ""),
    "every id and size": (
        """size_t i = get_group_id(0) * get_local_size(0) + L;
        out[i] = a[I - get_global_offset(0)] + get_num_groups(0) + get_global_id(2);""",
        64, "",
    ),
    "linear ids": ("out[I - 5] = get_global_linear_id() * 9 + get_local_linear_id();", 64, "CL3.0"),
    "a scan by the group": ("out[I - 5] = work_group_scan_inclusive_add((int)L);", 64, "CL3.0"),
    "groups of unequal size": ("out[I - 5] = a[I - 5] + get_group_id(0) + L;", 100, "CL3.0"),
}  # fmt: skip


@pytest.mark.parametrize("body, group, standard", CORRECT.values(), ids=CORRECT)
def test_a_correct_kernel_has_none(lab, bench, without_oclgrind, body, group, standard):
    t, options = bench(""), f"-cl-std={standard}" if standard else ""
    source = f"#define I get_global_id(0)\n#define L get_local_id(0)\n{IN_OUT}) {{ {body} }}"
    memory = t.data(noise(), f32), t.zeros()
    try:
        t.program = cl.Program(t.ctx, source).build(options)
        t.run(61 * 64, group, *memory, global_offset=(5,))
    except cl.Error:
        assert standard
        pytest.skip("the driver lacks that part of OpenCL 3")
    with replaying() as found:
        t.run(61 * 64, group, memory[0], t.zeros(), global_offset=(5,))
    assert found == [] and [each.extent for each in found.coverage.kernels] == ["full"], found.text


def test_groups_that_wait_for_earlier_ones_keep_their_order(bench, without_oclgrind):
    t = bench("""kernel void k(volatile global int *done) {
        int g = get_group_id(0);
        if (L == 0) { while (g && !done[g - 1]) {} done[g] = g + 1; }
    }""")
    with replaying() as found:
        t.run(16, 8, done := t.zeros(2))
    assert found == [] and not found.coverage.not_replayed and t.get(done, i32)[1] == 2


@pytest.mark.parametrize("oclgrind", ["with_oclgrind", "without_oclgrind"])
def test_an_atomic_in_another_kernel_excuses_no_race(bench, request, oclgrind):
    request.getfixturevalue(oclgrind)
    other = "kernel void swap(global int *n) { atomic_xchg (n, 1); }\n"
    t = bench(other + "kernel void k(global float *p) { p[I] += p[I ^ 255]; }")
    with replaying() as found:
        t.run(SIZE, 256, t.data(noise()))
    assert found == ["kernel-race"]


@pytest.mark.parametrize(
    "source",
    [
        "kernel void k(global int *p) { if (I == 3 || I == 9) p[1 + atomic_inc(p)] = I; }",
        "#define NEXT atomic_inc\nkernel void k(global int *p) { p[1 + NEXT(p)] = I; }",
        "#define DO(f) atomic_##f(p)\nkernel void k(global int *p) { p[1 + DO(inc)] = I; }",
        "#define DO(f) atomic_ ## f (p)\nkernel void k(global int *p) { p[1 + DO(inc)] = I; }",
    ],
)
def test_an_atomic_that_is_rare_or_behind_a_macro_still_frees_the_order(
    bench, without_oclgrind, source
):
    t = bench(source)
    with replaying() as found:
        t.run(64, 64, t.zeros(65))
    assert found == [] and "atomics may explain" in "".join(found.coverage.not_replayed)


def test_a_difference_that_proves_nothing_is_not_called_a_race(bench, without_oclgrind):
    t = bench("""typedef struct { char c; int i; } pair;
    kernel void k(global pair *p) { p[I].i += p[I ^ 255].i; }""")
    pair = np.dtype([("c", "i1"), ("i", "i4")], align=True)
    with replaying() as found:
        t.run(256, 256, t.data([(0, at) for at in range(256)], pair))
    assert found == ["kernel-race?"] and "kernel 'k' may have a race" in found.text
