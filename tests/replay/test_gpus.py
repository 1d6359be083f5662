"""Replay on a stand-in for a GPU, where each worker that is lost would have been a reset."""

import numpy as np
import pytest
from corpus.kernels import CASES, IN_OUT, Bench, N, i32
from hazards import replaying

import membrane
from membrane.replay import runners, trial
from membrane.replay.skips import Skip
from membrane.workers.messages import Lost

pytestmark = pytest.mark.sampled(13)


@pytest.fixture(scope="module")
def gpus():
    found = {}
    yield found
    for each in found.values():
        each.stop()


@pytest.fixture
def lost(monkeypatch, need, gpus):
    """The replies of the stand-in's workers that were lost."""
    need("redzones")
    replies, on_device = [], runners.on_device

    class Counting(runners.RemoteRunner):
        def receive(self, seconds):
            if isinstance(reply := super().receive(seconds), Lost):
                self.replies.append(reply)
            return reply

    def on_stand_in(device):
        if isinstance(device, str):
            return on_device(device)
        runner = gpus.setdefault(device, Counting("stand_in_gpu:Runner", device, {}))
        runner.replies = replies
        return runner

    monkeypatch.setattr(runners, "on_device", on_stand_in)
    monkeypatch.setattr(trial, "_faults", {})
    return replies


def test_a_correct_kernel_meets_no_grid_that_it_was_not_written_for(lab, lost, without_oclgrind):
    source = """kernel void k(global int *x, global const uint *start) {
        uint row = get_global_id(1), length = start[row + 1] - start[row];
        for (size_t i = I; i < length; i += get_global_size(0)) x[start[row] + i] += 2;
    }
    kernel void teams(global int *x) {
        for (int row = L / 4; row < 16; row += get_local_size(0) / 4)
            x[(get_global_id(1) * 16 + row) * 4 + L % 4] += 1;
    }"""
    t = Bench(lab.rig, source, False)
    with replaying() as found:
        t.run(64, None, t.data(None, i32), t.data([0, N], np.uint32))
        t.run((16, 2), (16, 1), t.data(None, i32), name="teams")
    assert (found, lost) == ([], []) and not found.coverage.not_replayed


@pytest.mark.parametrize(
    "name",
    [
        "shape_as_the_grid",  # Oclgrind takes the GPU's place for these two
        "size_as_the_grid",
        "difference_at_the_end",  # these need a redzone inside the kernel's buffer
        "rounded_grid_without_a_test",
        "local_memory_in_elements",
    ],
)
def test_a_mistake_is_found_without_a_fault(lab, lost, request, name):
    case = CASES[name]
    request.getfixturevalue("with_oclgrind" if "grid?" in case.findings else "without_oclgrind")
    with replaying() as found:
        try:
            case.host(Bench(lab.rig, case.source, True))
        except membrane.HazardError as error:
            refusal = str(error)
    assert case.text in (refusal if case.is_refused else found.text) and lost == []


def test_a_redzone_does_not_overfill_constant_memory(lab, lost, without_oclgrind):
    source = "kernel void k(constant int *table, global int *p) { *p = table[9000]; }"
    t = Bench(lab.rig, source, False)
    with replaying() as found:
        t.run(1, None, t.data(np.ones(9000), i32), t.blank(1))
    assert found == ["out-of-bounds"] and not found.coverage.not_replayed


def test_a_launch_that_crashes_costs_one_worker_however_often_it_comes(lab, lost, without_oclgrind):
    t = Bench(lab.rig, "kernel void k(global int *p, global int *q) { p[I] = q[I]; }", False)
    with replaying() as found:
        for _ in range(3):
            with pytest.raises(membrane.HazardError, match="crash: kernel 'k'"):
                t.run(N, None, None, t.data(None, i32))
        t.run(N, None, out := t.blank(), t.data(None, i32))
    assert len(lost) == 1 and t.get(out, i32)[-1] == N
    assert found.coverage.not_replayed == {Skip.FAULTED.value: 1}


def test_a_crash_on_other_bytes_is_not_narrowed_down(lab, lost, without_oclgrind):
    t = Bench(lab.rig, IN_OUT + ", global const long *at) { out[I] = a[at[I]]; }", False)
    with replaying(), pytest.raises(membrane.HazardError, match="other bytes outside its arg"):
        t.run(N, None, t.data(), t.blank(), t.data(np.zeros(N - 1), np.int64))
    assert len(lost) == 1


def test_a_gpu_gets_no_inputs_with_rounding_errors(lab, lost, with_oclgrind, need):
    """Such an input makes this kernel read far outside its memory."""
    need("OpenCL 2")
    source = f"""{IN_OUT}) {{
        long far = a[I] == I + 1 || __OPENCL_VERSION__ < 200 ? 0 : 1L << 40;
        out[I] = a[I + far] * (__OPENCL_VERSION__ < 200 ? 2 : 1);
    }}"""
    with replaying(compare="oclgrind") as found:
        (t := Bench(lab.rig, source, False)).run(N, None, t.data(), t.blank())
    assert (found, lost) == (["device-difference"], [])


def test_a_worker_is_a_new_program_and_no_fork(tmp_path, monkeypatch):
    """Apple's compiler cannot be reached after a fork without an exec."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, pyopencl as cl\n"
        "os.register_at_fork(after_in_child=lambda: setattr(cl, 'Program', None))\n"
        "open(os.path.join(os.path.dirname(__file__), str(os.getpid())), 'w').close()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    runner = runners.new_on_device("0")
    try:
        assert runner.call(60, "macros", ["CL_VERSION_1_0"], "") == {"CL_VERSION_1_0": "100"}
        assert (tmp_path / (runner.worker.folder / "pid").read_text()).exists()
    finally:
        runner.stop()
