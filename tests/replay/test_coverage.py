"""Which launches are replayed, and what the verdict says of the others."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from corpus.kernels import IN_OUT, LAUNCHED, LOCAL, PRELUDE, Bench, N, f32, i32
from hazards import replaying, verdict_on

import membrane
from membrane.boundary import driver
from membrane.replay import oclgrind, runners, schedule, trial
from membrane.replay.experiments import simulation
from membrane.replay.skips import Skip
from membrane.reports.views.hazards import gaps
from membrane.sanitizer import reporting

pytestmark = pytest.mark.sampled(6)

COPY = IN_OUT + ", int by) { out[I] = a[I + by]; }"


@pytest.fixture
def t(lab):
    return Bench(lab.rig, COPY, False)


@pytest.mark.parametrize("replay, expected", [(None, 7), ("all", 100), ("none", 0)])
def test_later_launches_are_replayed_at_doubling_counts(t, without_oclgrind, replay, expected):
    with replaying(replay=replay) as found:
        a, out = t.data(), t.zeros()
        for _ in range(100):
            t.run(N, None, a, out, 0)
    assert (found.coverage.launches, found.coverage.replayed) == (100, expected)


def test_large_launches_are_replayed_less_often(t, without_oclgrind, monkeypatch):
    monkeypatch.setattr(schedule, "LARGE", 8 * N - 1)
    with replaying():
        a, out, replayed = t.data(), t.zeros(), []
        for number in range(1, 100):
            t.run(N, None, a, out, 0)
            if reporting.periods[-1].coverage().replayed > len(replayed):
                replayed.append(number)
    assert replayed == [1, 2, 4, 16, 64]


def test_each_place_and_each_new_size_is_replayed(t, without_oclgrind, monkeypatch):
    monkeypatch.setattr(schedule, "MOST_SIZES", 5)
    with replaying() as found:
        a, out = t.data(), t.zeros()
        for size in (8, 8, 8, 8, 16, 8, 16, 8, 24, 32, 40, 48, 56, 64, 72):
            t.run(size, None, a, out, 0)  # launches 1, 2, 4 and 8; sizes 2 to 5, and 8
        t.run(8, None, a, out, 0)
    assert found.coverage.replayed == 4 + 5 + 1


@pytest.mark.parametrize("replay, expected", [("sample", []), ("all", ["out-of-bounds"])])
def test_a_mistake_in_the_third_launch(t, replay, expected):
    with replaying(replay=replay) as found:
        a, out = t.data(), t.zeros()
        for by in (0, 0, 1):
            t.run(N, None, a, out, by)
    assert found == expected


def test_each_block_counts_afresh_and_inherits_its_options(t):
    with replaying(replay="none") as outer:
        for replay in (None, "sample", "sample", "sample"):
            with replaying(replay=replay) as inner:
                t.run(N, None, t.data(), t.zeros(), 1)
            assert inner == ["out-of-bounds"] * bool(replay)
    assert outer.coverage.replayed == 3


def test_a_refused_launch_is_refused_every_time_and_never_runs(lab):
    t = Bench(lab.rig, "kernel void k(global int *p) { p[(int)I - 1] = 7; }", False)
    with replaying():
        memory = t.zeros()
        for _ in range(3):
            with pytest.raises(membrane.HazardError, match="before the start of 'p'") as caught:
                t.run(N, None, memory)
        assert not t.get(memory).any() and caught.value.routine == "clEnqueueNDRangeKernel"


def test_an_allowed_launch_runs(lab):
    t = Bench(lab.rig, "kernel void k(global int *p) { p[(int)I - 1] = 7; }", False)
    with replaying(allow="out-of-bounds") as found:
        t.run(1, None, (whole := t.zeros(2048))[4096:])
    assert found == [] and t.get(whole, i32)[1023] == 7


def from_a_binary(t, monkeypatch):
    t.program = cl.Program(t.ctx, t.ctx.devices, t.program.binaries).build()
    t.run(N, None, t.data(), t.zeros(), 0)


def over_the_limit(t, monkeypatch):
    with membrane.check(replay_limit="2047 B"):
        t.run(N, None, t.data(), t.zeros(), 0)


def no_room_in_the_machine(t, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10 << 20))
    t.run(N, None, t.zeros(2 << 20), t.zeros(), 0)


def a_kernel_that_waits_for_another_queue(t, monkeypatch):
    monkeypatch.setattr(trial, "LONGEST_RUN", 0.5)
    source = "kernel void k(volatile global int *p) { while (!*p); }"
    t, flag = Bench(t.rig, source, False), t.zeros()
    receive = runners.RemoteRunner.receive

    def set_meanwhile(*args):
        """The copy has been made, so only the program's own launch sees this."""
        driver.fill_buffer(other._mb_native, flag._mb_native, b"1234", 0, 4).wait()
        return receive(*args)

    other = cl.CommandQueue(t.ctx)
    with monkeypatch.context() as patch:
        patch.setattr(runners.RemoteRunner, "receive", set_meanwhile)
        t.run(1, None, flag)


def behind_a_user_event(t, monkeypatch):
    kernel, memory = cl.Kernel(t.program, "k"), (t.data(), t.zeros())
    with t.rig.gate() as gate:
        kernel(t.queue, (N,), None, *memory, i32(0), wait_for=[gate])
    t.queue.finish()


def atomics_in_another_order(t, monkeypatch):
    monkeypatch.setenv(oclgrind.VARIABLE, "none")
    source = "kernel void k(global int *n, global int *p) { p[atomic_inc(n)] = I; }"
    Bench(t.rig, source, False).run(8, 8, t.data([0], i32), t.zeros(8))


def ids_that_no_macro_reaches(t, monkeypatch):
    source = "// asm\nkernel void k(global int *p) { p[I] = 1; }"
    Bench(t.rig, source, False).run(8192, None, t.zeros(8192))


def reads_all_over_a_large_argument(t, monkeypatch):
    source = IN_OUT + ") { for (int j = 0; j < 4096; j++) out[I] += a[(j << 8) + I]; }"
    Bench(t.rig, source, False).run(1 << 14, 64, t.zeros(1 << 21), t.zeros(1 << 14))


def too_slow_on_oclgrind(t, monkeypatch):
    monkeypatch.setattr(simulation, "LONGEST_RUN", 0.2)
    source = "kernel void k(global uint *p) { for (int j = 0; j < 1 << 22; j++) *p = *p * 3 + j; }"
    Bench(t.rig, source, False).run(1, None, t.zeros())


def pointers_into_svm(t, monkeypatch):
    inner = t.rig.svm()
    t.run(N, None, t.data(np.full(N, inner.svm_ptr + 8), np.uint64), t.zeros(), 0)


def set_by_c_code(t, monkeypatch):
    kernel, memory = cl.Kernel(t.program, "k"), (t.data(), t.zeros())
    kernel.set_args(*memory, i32(0))
    assert kernel.int_ptr
    cl.enqueue_nd_range_kernel(t.queue, kernel, (N,), None).wait()


def an_extension(t, monkeypatch):
    source = "kernel void k(global int *p) { *p = get_global_linear_id(); }"
    t.program = cl.Program(t.ctx, source).build("-cl-std=CL3.0")
    t.run(1, None, t.zeros())


def a_broken_oclgrind(t, monkeypatch):
    monkeypatch.setenv(oclgrind.VARIABLE, __file__)
    t.run(N, None, t.data(), t.zeros(), 0)


def variables_in_the_program(t, monkeypatch):
    source = """global int *global kept;
    kernel void keep(global int *p) { kept = p; }
    kernel void k() { *kept = 1; }"""
    t.program = cl.Program(t.ctx, source).build("-cl-std=CL3.0")
    with membrane.check(replay="none"):
        t.run(1, None, memory := t.zeros(), name="keep")
    t.run(1, None)
    assert t.get(memory, i32)[0] == 1


def no_room_in_local_memory(t, monkeypatch):
    source = "kernel void k(global float *p, local float *all) { all[0] = 1; *p = all[0]; }"
    Bench(t.rig, source, False).run(1, 1, t.zeros(), LOCAL(t.queue.device.local_mem_size - 256))


SKIPPED = {
    from_a_binary: (Skip.NO_SOURCE,),
    over_the_limit: (Skip.LIMIT,),
    no_room_in_the_machine: (Skip.NO_ROOM,),
    a_kernel_that_waits_for_another_queue: (Skip.WAITS, "threads"),
    behind_a_user_event: (Skip.UNPROBED, "threads"),
    atomics_in_another_order: (Skip.ATOMICS,),
    ids_that_no_macro_reaches: (Skip.ORDER,),
    pointers_into_svm: (Skip.POINTERS, "SVM"),
    set_by_c_code: (Skip.NO_ARGUMENT,),
    variables_in_the_program: (Skip.VARIABLES, "variables in programs"),
    no_room_in_local_memory: (Skip.LOCAL, "threads"),
    reads_all_over_a_large_argument: (Skip.OCLGRIND_START, "speed"),
    too_slow_on_oclgrind: (Skip.OCLGRIND_SLOW, "threads"),
    an_extension: (Skip.OCLGRIND, "OpenCL 2"),
    a_broken_oclgrind: (Skip.NO_OCLGRIND, "threads"),
}


@pytest.mark.parametrize("program", SKIPPED, ids=lambda each: each.__name__)
def test_what_was_not_replayed_is_counted_with_its_reason(
    t, need, request, monkeypatch, program, no_gc
):
    reason, *abilities = SKIPPED[program]
    need(*abilities)
    if "OCLGRIND" in reason.name:
        request.getfixturevalue("with_oclgrind")
    with replaying(allow="argument-type") as found:
        LAUNCHED.clear()
        program(t, monkeypatch)
        assert not LAUNCHED
    assert found == [] and found.coverage.not_replayed == {reason.value: 1}
    assert "1 launch could not be replayed in full" in verdict_on(found.coverage)
    assert f"kernel 'k' (1 launch), because {reason.value}." in gaps(found.coverage)[0]


def test_the_verdict_says_how_to_get_oclgrind(t, without_oclgrind):
    with replaying() as found:
        t.run(N, None, t.data(), t.zeros(), 0)
    replayed, advice = gaps(found.coverage)[-2:]
    assert replayed.endswith("Replayed 1 of 1 launch.") and "apt install oclgrind" in advice


def test_headers_are_those_of_the_build(t, tmp_path, with_oclgrind):
    (folder := tmp_path / "sub").mkdir()
    (folder / "outer.h").write_text('#pragma once\n#include "inner.h" // beside it\n')
    inner = b"// caf\xe9\r\n#line 90\r\nfloat next(global const float *a) { return a[1]; }\r\n"
    (folder / "inner.h").write_bytes(inner)
    source = '#include "sub/outer.h"\n#include <sub/outer.h>\n#include <pyopencl-complex.h>\n'
    source += IN_OUT + ") { *out = next(a); }"
    with replaying() as found:
        t.program = cl.Program(t.ctx, source).build(["-I", str(tmp_path), "-Werror"])
        (folder / "inner.h").unlink()
        t.run(1, None, t.data([1]), t.blank(1))
    assert found == ["out-of-bounds"] and "<inner.h>:3: float next(global" in found.text


def built_by_a_library(t, source):
    code = compile("lambda: cl.Program(ctx, source).build()", "/site-packages/lib.py", "eval")
    return eval(code, {"cl": cl, "ctx": t.ctx, "source": PRELUDE + source})()


def test_a_library_may_use_a_sub_buffer_as_a_pointer(t):
    t.program = built_by_a_library(t, "kernel void k(global int *p) { p[-2] = p[p[-1]]; }")
    with replaying() as found:
        t.run(1, None, (whole := t.data(np.r_[[0] * 1023, 1, 5, 6], i32))[4096:])
    assert found == [] and found.coverage.replayed == 1 and t.get(whole, i32)[1022] == 6


def test_what_only_oclgrind_sees_in_an_installed_package_is_a_note(t, with_oclgrind):
    source = "kernel void k(global int *p) { *p += 1; }" + COPY.replace(" k(", " copy(")
    with replaying() as found:
        t.program = built_by_a_library(t, source)
        t.run(N, N, t.zeros())
        t.run(N, None, t.data(), t.zeros(), 1, name="copy")
    assert found == ["kernel-race?", "out-of-bounds"] and "installed package" in found.text


def test_the_note_on_partly_written_memory_blames_the_first_buffer(lab):
    t = Bench(lab.rig, COPY, False)
    with replaying() as found:
        first = cl.Buffer(t.ctx, cl.mem_flags.READ_WRITE, 4 * N)
        t.run(200, None, t.data(), first, 0)
        t.get(first)
        t.run(N, None, first, second := t.blank(), 0)
        t.get(second)
        cl.enqueue_copy(t.queue, third := t.blank(), first)
        t.get(third, f32)
    notes = found.text.split("uninitialized: ")[1:]
    assert found == ["uninitialized?"] * 3
    for note in notes:
        assert "kernel 'k' left elements 200 to 255 unwritten" in note and "first = cl.Buf" in note


def test_an_array_of_images_and_an_image_on_a_buffer(lab, need):
    need("threads")
    source = """kernel void k(read_only image2d_array_t layers, read_only image1d_buffer_t line,
                              global const float *a, global float *out) {
        int by = read_imagef(layers, (int4)(1, 1, 2, 0)).x + read_imagef(line, 3).x;
        out[I] = a[I + by];
    }"""
    t, form = (
        Bench(lab.rig, source, False),
        cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT),
    )
    for last, expected in ((-1, []), (0, ["out-of-bounds"])):
        with replaying() as found:
            host, flags = np.ones((3, 2, 2), np.float32), cl.mem_flags.COPY_HOST_PTR
            layers = cl.create_image(t.ctx, flags, form, (2, 2, 3), hostbuf=host, is_array=True)
            line = cl.create_image(t.ctx, 1, form, (4,), buffer=t.data([9, 9, 9, last]))
            t.run(N, None, layers, line, t.data(), t.blank())
        # PoCL 3.0 cannot give the width of the line, which the test of its reads needs.
        gaps = 0 if lab.rig.offers("widths of image buffers") else 1
        assert found == expected and len(found.coverage.not_replayed) == gaps


def test_a_mistake_is_still_found_once_the_schedule_is_full(t, without_oclgrind, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_PLACES", 1)
    monkeypatch.setattr(schedule, "_MOST_REMEMBERED", 1)
    with replaying() as found:
        a, out = t.data(), t.zeros()
        t.run(8, None, a, out, 0)
        for size in (8, 16, 8, N):
            t.run(size, None, a, out, 1)
    assert found == ["out-of-bounds"] and found.coverage.replayed == 5


def test_threads_that_begin_together_are_all_replayed(threads_rig, without_oclgrind):
    t, together = Bench(threads_rig, f"{COPY} // {uuid.uuid4()}", False), threading.Barrier(3)

    def launch(_):
        kernel, queue = cl.Kernel(t.program, "k"), cl.CommandQueue(t.ctx)
        memory = t.data(), t.zeros()
        together.wait(60)
        kernel(queue, (N,), None, *memory, np.int32(0)).wait()

    with replaying(replay="all") as found, ThreadPoolExecutor(3) as pool:
        list(pool.map(launch, range(3)))
    assert found.coverage.replayed == 3 and reporting.Gap.NO_TYPES not in found.gaps
