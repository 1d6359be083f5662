"""The options that look at a kernel's numbers: nan and compare."""

import itertools

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from corpus.kernels import IN_OUT, Bench, N, f32, i32
from hazards import replaying

import membrane
from membrane.replay import trial

pytestmark = pytest.mark.sampled(5)

STEPS = """kernel void k(global float *p, float by) { p[I] = I == 9 ? p[I] * by / by : p[I]; }
kernel void smooth(global float *p) { p[I] += 0.5f; }
kernel void widen(global const float *a, global double *out) { out[I] = -a[I]; }
kernel void unit(global float3 *p) { p[I] /= p[I]; }
kernel void paint(write_only image2d_t to, float by) { write_imagef(to, (int2)(1, 0), 1 / by); }"""


@pytest.fixture
def t(lab):
    return Bench(lab.rig, STEPS, False)


def steps(t, memory):
    for step in range(10):
        t.run(N, None, memory, 6.0 - step)
        t.run(N, None, memory, name="smooth")
    return t.get(memory)


@pytest.mark.parametrize("replay", ["sample", "none"])
def test_the_first_launch_that_makes_a_nan_is_named(t, replay):
    with replaying(nan=True, replay=replay) as found:
        steps(t, t.data())
    assert found == ["nan"] and "kernel 'k' wrote a NaN at index 9 of 'p'" in found.text


MAKERS = {
    "an infinity at index 2 of 'out'": lambda t: 1 / cla.to_device(t.queue, f32([1, 2, 0])),
    "a NaN at index 1": lambda t: (z := cla.to_device(t.queue, np.complex64([1, 0]))) / z,
    "an infinity at index 4 of 'to'": lambda t: t.run(1, None, t.image((2, 2)), 0.0, name="paint"),
}


@pytest.mark.parametrize("text", MAKERS)
def test_of_each_kind_of_memory(t, text):
    with replaying(nan=True, replay="none") as found:
        MAKERS[text](t)
    assert found == ["nan"] and text.replace("of 'out'", "of ") in found.text


PASSED_ON = {
    "an upload": lambda t: steps(t, t.data(np.full(N, np.nan))),
    "a scalar": lambda t: (t.run(N, None, p := t.data(), float("nan")), t.get(p)),
    "a declared scalar": lambda t: cla.zeros(t.queue, 4, f32).fill(np.nan).get(),
    "a fill": lambda t: (
        cl.enqueue_fill_buffer(t.queue, p := t.data(), f32("nan"), 0, 4),
        t.get(p),
    ),
    "poison": lambda t: t.run(N, None, t.blank(), t.blank(2 * N), name="widen"),
    "a fourth component": lambda t: t.run(1, None, t.data([1, 1, 1, 0]), name="unit"),
    "a minimum": lambda t: cla.min(cla.to_device(t.queue, f32([1, 2, 3]))).get(),
}


@pytest.mark.parametrize("nan", [False, True])
@pytest.mark.parametrize("program", PASSED_ON.values(), ids=PASSED_ON)
def test_what_no_kernel_has_made_is_not_named(t, program, nan):
    with replaying(nan=nan, replay="none", allow="uninitialized") as found:
        program(t)
    assert found == []


def test_a_download_suggests_the_option(t):
    with replaying(replay="none") as found:
        steps(t, t.data())
    assert found == ["nan?"] and "--nan" in found.text


@pytest.fixture
def comparing(need, with_oclgrind):
    need("threads")  # or both devices would be Oclgrind
    return lambda **options: replaying(compare="Oclgrind", **options)


# Oclgrind has OpenCL 1.2, so this stands for whatever differs between two real devices.
ON_OCLGRIND = "(__OPENCL_VERSION__ < 200)"


@pytest.mark.parametrize("replay", ["sample", "none"])
@pytest.mark.exhaustive
def test_the_first_launch_that_differs_is_named(lab, need, comparing, replay):
    need("OpenCL 2")
    source = f"""kernel void k(global float *p, int step) {{
        p[I] += step == 4 && I % 64 == 1 && {ON_OCLGRIND} ? I : 1;
    }}
    kernel void later(global float *p) {{ p[I] *= 2; }}"""
    t = Bench(lab.rig, source, False)
    with comparing(replay=replay) as found:
        memory = t.zeros()
        for step in range(6):
            t.run(N, None, memory, step)
            t.run(N, None, memory, name="later")
    assert found == ["device-difference"]
    assert "kernel 'k' gives other results on Oclgrind Simulator in 'p'" in found.text
    assert "3 of 256 elements differ, and the worst, at index 193, is 223.0 there" in found.text


def test_a_name_with_atom_in_it_is_no_atomic(lab, need, comparing):
    need("OpenCL 2")
    source = (
        f"kernel void k(global int *atom_index, int n_atoms) {{ *atom_index = {ON_OCLGRIND}; }}"
    )
    t = Bench(lab.rig, source, False)
    with comparing() as found:
        t.run(1, None, t.blank(1), 1)
    assert found == ["device-difference"]


def test_an_offset_in_groups_is_replayed_as_the_driver_gets_it(lab):
    t = Bench(lab.rig, "kernel void k(global float *p) { p[I - 64] = 1; }", False)
    with replaying() as found:
        t.run(4, 64, t.blank(), global_offset=(1,), g_times_l=True)
    assert found == [] and found.coverage.replayed == 1


def test_a_size_that_the_driver_chooses_differs(lab, comparing):
    t = Bench(lab.rig, "kernel void k(global int *p) { p[I] = get_local_size(0) == 1; }", False)
    with comparing() as found:
        t.run(4096, None, t.blank(4096))
    assert found == ["device-difference"]


ROUNDING = {
    "functions": "out[I] = native_sin(a[I]) * exp(a[I] / 9) + pow(a[I], 1.7f) + 1 / a[I]",
    "a cancellation": f"float x = a[I] / 7 * (1 + {ON_OCLGRIND} * 1e-7f); out[I] = x * 7 - a[I]",
    "a long sum": "float s = 0; for (int j = 0; j < 256; j++) s += a[j] * (a[I] / 3); out[I] = s",
    "a rounded integer": f"out[I] = 0; ((global int *)out)[I] = a[I] * (1 - {ON_OCLGRIND} * 1e-7f)",
    "denormals": f"out[I] = {ON_OCLGRIND} ? 0 : 1e-42f",
    "NaNs": "out[I] = sqrt(-a[I])",
}


@pytest.mark.parametrize("body", ROUNDING.values(), ids=ROUNDING)
def test_rounding_is_no_difference(lab, comparing, body):
    t = Bench(lab.rig, f"{IN_OUT}) {{ {body}; }}", False)
    with comparing() as found:
        t.run(N, None, t.data(), t.blank())
    assert found == [] and found.coverage.replayed == 1 and not found.coverage.not_replayed


def test_the_order_of_atomics_is_no_error(lab, comparing):
    source = "kernel void k(global int *n, global int *p) { p[atomic_inc(n)] = I; }"
    t = Bench(lab.rig, source, False)
    with comparing() as found:
        t.run((64, 2), (8, 2), t.data([0], i32), t.blank(128))
    assert all(each.endswith("?") for each in found)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"compare": "no such platform"}, r"no such device \(0:0 is "),
        ({"compare": " "}, "as in PYOPENCL_CTX"),
        ({"compare": 0}, "as in PYOPENCL_CTX"),
        ({"replay": "some"}, "one of sample, all, none"),
        ({"save_launches": __file__}, "it is no folder"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        membrane.check(**options)


def test_results_that_vary_by_themselves_are_a_note_and_no_error(lab, monkeypatch):
    run, runs = trial.Trial.run, itertools.count()

    def varying(*args):
        """A real race need not show on two cores."""
        outcome = run(*args)
        outcome.digests[1][0] = next(runs)
        return outcome

    monkeypatch.setattr(trial.Trial, "run", varying)
    t = Bench(lab.rig, IN_OUT + ") { out[I] = a[I]; }", False)
    with replaying() as found:
        t.run(N, None, t.data(), t.zeros())
    assert found == ["nondeterminism?"] and "other results in 'out'" in found.text


def test_an_order_of_atomics_that_each_device_keeps_to_is_a_note(lab, need, comparing):
    need("OpenCL 2")
    source = f"""kernel void k(global int *n, global int *p) {{
        for (int i = 0; i < 4; i++) p[atomic_inc(n)] = {ON_OCLGRIND} ? i : 3 - i;
    }}"""
    t = Bench(lab.rig, source, False)
    with comparing() as found:
        t.run(1, None, t.data([0], i32), t.blank(4))
    assert found == ["device-difference?"]
