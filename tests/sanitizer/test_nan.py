"""Where a NaN or an infinity comes from."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from corpus.kernels import Bench, N, f32
from hazards import checking, replaying

from membrane.sanitizer.reporting import Gap

STEPS = """kernel void k(global float *p, float by) { p[I] = I == 9 ? p[I] * by / by : p[I]; }
kernel void smooth(global float *p) { p[I] += 0.5f; }
kernel void clip(global float *p, float most) { p[I] = fmin(p[I], most); }
kernel void widen(global const float *a, global double *out) { out[I] = -a[I]; }
kernel void unit(global float3 *p) { p[I] /= p[I]; }
kernel void paint(write_only image2d_t to, float by) { write_imagef(to, (int2)(1, 0), 1 / by); }
typedef struct { int count; float speed; } particle;
kernel void start(global particle *p, float energy) { p[I].speed = sqrt(energy); }"""
PARTICLE = np.dtype([("count", "i4"), ("speed", "f4")])


@pytest.fixture
def t(lab):
    return Bench(lab.rig, STEPS, False)


def steps(t, memory):
    for step in range(10):
        t.run(N, None, memory, 6.0 - step)
        t.run(N, None, memory, name="smooth")
    return t.get(memory)


@pytest.mark.parametrize("replay", ["none", pytest.param("sample", marks=pytest.mark.exhaustive)])
def test_the_first_launch_that_makes_a_nan_is_named(t, replay):
    with replaying(nan=True, replay=replay) as found:
        steps(t, t.data())
    assert found == ["nan"] and "kernel 'k' wrote a NaN at index 9 of 'p'" in found.text


MAKERS = {
    "an infinity at index 2 of ": lambda t: 1 / cla.to_device(t.queue, f32([1, 2, 0])),
    "a NaN at index 1": lambda t: (z := cla.to_device(t.queue, np.complex64([1, 0]))) / z,
    "an infinity at index 4 of 'to'": lambda t: t.run(1, None, t.image((2, 2)), 0.0, name="paint"),
    "a NaN at index 0": lambda t: t.run(1, None, t.data([(1, 2)], PARTICLE), -1.0, name="start"),
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("text", reversed(MAKERS))
def test_of_each_kind_of_memory(t, text):
    with checking(nan=True) as found:
        MAKERS[text](t)
    assert found == ["nan"] and text in found.text


def test_a_scalar_that_stops_being_finite_is_an_error(t):
    with checking(nan=True) as found:
        memory = t.data()
        for by in 1.0, 2.0, float("nan"), 1.0:
            t.run(N, None, memory, by)
        t.get(memory)
    assert found == ["nan"] and "given a NaN for 'by', and wrote a NaN at index 9" in found.text


def test_so_is_a_first_one_that_an_invalid_operation_has_made(t):
    with checking(nan=True) as found:
        t.run(N, None, t.data(), np.uint32(0xFFC00000).view(f32))
    assert found == ["nan"]


def with_nan():
    return np.where(np.arange(N) == 17, np.nan, 1).astype(f32)


def uploaded(t, host):
    cl.enqueue_copy(t.queue, memory := t.blank(), host)
    return memory


def mapped(t):
    memory = t.zeros()
    array, _ = cl.enqueue_map_buffer(t.queue, memory, cl.map_flags.WRITE, 0, (N,), f32)
    array[:] = with_nan()
    array.base.release()
    return memory


def copied(t):
    cl.enqueue_copy(t.queue, memory := t.blank(), uploaded(t, with_nan()))
    return memory


def filled(t):
    cl.enqueue_fill_buffer(t.queue, memory := t.data(), f32("nan"), 0, 4)
    return memory


def marked(t):
    t.run(N, None, memory := t.data(), float("nan"))
    return memory


UNSEEN = "was given a NaN at index 17 of 'p'"
FROM_THE_HOST = {
    "an upload": (lambda t: uploaded(t, with_nan()), "an upload brings a NaN, at index 17"),
    "an infinity": (lambda t: uploaded(t, np.full(N, np.inf, f32)), "brings an infinity"),
    "plain bytes": (lambda t: uploaded(t, with_nan().tobytes()), UNSEEN),
    "a creation": (lambda t: t.data(with_nan()), UNSEEN),
    "a map": (mapped, UNSEEN),
    "a copy of an upload": (copied, "an upload brings"),
    "a fill": (filled, "a fill brings a NaN"),
    "a constant": (marked, "given a NaN for 'by'"),
}


@pytest.mark.parametrize("nan", [False, True])
@pytest.mark.parametrize("make, text", FROM_THE_HOST.values(), ids=FROM_THE_HOST)
def test_what_the_host_brings_is_one_note_under_the_option(t, make, text, nan):
    with checking(nan=nan) as found:
        memory = make(t)
        for _ in range(2):
            t.run(N, None, memory, name="smooth")
        t.get(memory)
    assert found == ["nan?"] and text in found.text if nan else found == []


HARMLESS = {
    "an infinite bound": lambda t: t.run(N, None, t.data(), float("inf"), name="clip"),
    "poison": lambda t: t.run(N, None, t.blank(), t.blank(2 * N), name="widen"),
    "a fourth component": lambda t: t.run(1, None, t.data([1, 1, 1, 0]), name="unit"),
    "a minimum": lambda t: cla.min(cla.to_device(t.queue, f32([1, 2, 3]))).get(),
}


@pytest.mark.parametrize("program", HARMLESS.values(), ids=HARMLESS)
def test_what_leads_to_no_nan_is_not_named(t, program):
    with checking(nan=True, allow="uninitialized") as found:
        program(t)
    assert found == [] and Gap.NO_NUMBERS not in found.gaps


def test_memory_of_an_unknown_type_is_a_gap(t, need):
    need("redzones")  # a command is counted with one reason
    with checking(nan=True) as found:
        t.run(N // 2, None, t.blank(), -1.0, name="start")
    assert found == [] and found.gaps == {Gap.NO_NUMBERS: 1}


def test_a_download_suggests_the_option(t):
    with checking() as found:
        steps(t, t.data())
    assert found == ["nan?"] and "--nan" in found.text
