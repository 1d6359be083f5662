"""A kernel whose results never reach the host."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from corpus.kernels import Bench, N, f32
from hazards import checking
from support import python

from membrane.sanitizer import reporting, switch

SOURCE = """
kernel void k(global float *from, global float *to) { to[I] = from[I] + 1; }
kernel void back(global const float *from, global float *to) { to[I] = from[I] * 2; }
kernel void late(global float *scratch, global float *out, int step) {
    scratch[I] += 1;
    if (step == 9) out[I] = scratch[I];
}"""


def no_download(t):
    t.run(N, None, t.data(), t.blank())


def no_swap(t, count=N):
    a, b = t.zeros(count), t.zeros(count)
    for _ in range(6):
        t.run(N, None, a, b)
    t.get(a)


def a_chain(t):
    t.run(N, None, t.data(), middle := t.blank())
    t.run(N, None, middle, t.blank(), name="back")


def a_loop_of_two(t):
    a, b = t.data(), t.blank()
    for _ in range(3):
        t.run(N, None, a, b)
        t.run(N, None, b, a, name="back")


def an_upload_for_a_download(t):
    t.run(N, None, t.data(), out := t.zeros())
    cl.enqueue_copy(t.queue, out, np.zeros(N, f32))


def a_swap(t):
    a, b = t.data(), t.zeros()
    for _ in range(6):
        t.run(N, None, a, b)
        a, b = b, a
    t.get(a)


def scratch_and_a_late_result(t):
    scratch, out = t.zeros(), t.zeros()
    for step in range(10):
        t.run(N, None, scratch, out, step, name="late")
    t.get(out)


def a_warm_up(t):
    no_download(t)
    a_swap(t)


def read_by_pyopencl(t):
    t.run(N, None, t.data(), out := t.blank())
    cla.Array(t.queue, N, f32, data=out) + 1


def a_chain_that_is_read(t):
    t.run(N, None, t.data(), middle := t.blank())
    t.run(N, None, middle, out := t.blank(), name="back")
    t.get(out)


def an_address_for_c(t):
    t.run(N, None, t.data(), out := t.blank())
    assert out.int_ptr


def the_hosts_own_memory(t):
    t.run(N, None, t.data(), cl.Buffer(t.ctx, cl.mem_flags.USE_HOST_PTR, hostbuf=np.zeros(N, f32)))


def a_map(t):
    t.run(N, None, t.data(), out := t.blank())
    cl.enqueue_map_buffer(t.queue, out, cl.map_flags.READ, 0, (N,), f32)[0].base.release()


@pytest.mark.parametrize(
    "program, blamed",
    [
        (no_download, ["k"]),
        (no_swap, ["k"]),
        (lambda t: no_swap(t, 1 << 20), ["k"]),
        (a_chain, ["back"]),
        (a_loop_of_two, ["back"]),
        (an_upload_for_a_download, ["k"]),
        (a_swap, []),
        (scratch_and_a_late_result, []),
        (a_warm_up, []),
        (read_by_pyopencl, []),
        (a_chain_that_is_read, []),
        (an_address_for_c, []),
        (the_hosts_own_memory, []),
        (a_map, []),
    ],
)
def test_at_the_end_of_a_process(lab, program, blamed):
    with checking():
        program(Bench(lab.rig, SOURCE, False))
        switch.conclude(warns=False)
        switch.note_exit()
        found = reporting.periods[-1].findings.standing()
    assert [(each.rule, each.kernel) for each in found] == [("unread-result", k) for k in blamed]


def test_a_block_may_leave_a_result_for_later(lab):
    with checking() as found:
        no_download(Bench(lab.rig, SOURCE, False))
    assert found == []


LAUNCH = """
import atexit
from support import *
rig = Rig()
buffer = rig.buffer()
program = cl.Program(rig.ctx, "kernel void k(global int *p) { *p = 7; }").build()
program.k(rig.queue, (1,), None, buffer)
"""


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "end, is_noted",
    [
        ("", True),
        ("atexit.register(cl.enqueue_copy, rig.queue, np.empty(1, np.int32), buffer)", False),
        ("raise KeyError", False),
    ],
)
def test_the_command_judges_only_a_program_that_has_done_all(tmp_path, end, is_noted):
    (tmp_path / "p.py").write_text(LAUNCH + end)
    done = python("-m", "membrane", "run", "--check", "--replay=none", "p.py", cwd=tmp_path)
    assert ("unread-result: kernel 'k' wrote to 'p'" in done.stderr) == is_noted, done.stderr
