"""The comparison of a launch with the same one on another device."""

import itertools

import pytest
from corpus.kernels import IN_OUT, Bench, N, i32
from hazards import replaying

import membrane
from membrane.replay import trial
from membrane.replay.experiments import devices
from membrane.replay.skips import Skip

pytestmark = pytest.mark.sampled(5)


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
        p[I] += {ON_OCLGRIND} && step == 4 && I % 64 == 1 ? I : 1;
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
    "1 - cos": f"out[I] = 1 - (cos(a[I] / 2000) - {ON_OCLGRIND} * 1.2e-7f)",
    "a multiple": f"out[I] = (1 - (cos(a[I] / 2000) - {ON_OCLGRIND} * 1.2e-7f)) * a[I ^ 85]",
    "a window": f"out[I] = 0.3f * (1 - (cos(I * M_PI_F / 2560) - {ON_OCLGRIND} * 1.2e-7f))",
    "a threshold": f"out[I] = a[I] * (1 + {ON_OCLGRIND} * 2e-7f) > 100 ? 1000 : 0",
    "zeros of a sine": f"out[I] = sin(I * (1 + {ON_OCLGRIND} * 1e-7f) * M_PI_F / 64)",
    "a fractal": f"""float x = a[I] / 257; out[I] = 0;
        for (int j = 0; j < 60; j++)
            out[I] += (x = 3.9f * x * (1 - x) + {ON_OCLGRIND} * 3e-8f) > .5f""",
}


@pytest.mark.parametrize("body", ROUNDING.values(), ids=ROUNDING)
def test_rounding_is_no_difference(lab, comparing, body):
    t = Bench(lab.rig, f"{IN_OUT}) {{ {body}; }}", False)
    with comparing() as found:
        t.run(N, None, t.data(), t.blank())
    assert found == [] and found.coverage.replayed == 1 and not found.coverage.not_replayed


# It is a note if most elements are so large that they would be allowed the difference.
BESIDE = {
    "larger values": ("exp(a[I] / 13)", ""),
    "one huge value": ("I == 7 ? a[I] * 1e20f : a[I]", ""),
    "one cancellation": ("I == 7 ? a[I] * 1e9f - a[I + 1] * 8e9f / 9 + 8 : a[I]", ""),
    "large values in every other place": ("I % 2 ? a[I] * 1e5f : a[I]", "?"),
    "mostly huge values": ("exp(a[I] / 8)", "?"),
}


@pytest.mark.parametrize("value, mark", BESIDE.values(), ids=BESIDE)
def test_each_element_has_its_own_sensitivity(lab, need, comparing, value, mark):
    need("OpenCL 2")
    body = f"out[I] = ({value}) + (I < 40) * {ON_OCLGRIND} * 20"
    t = Bench(lab.rig, f"{IN_OUT}) {{ {body}; }}", False)
    with comparing() as found:
        t.run(N, None, t.data(), t.blank())
    assert found == ["device-difference" + mark]


@pytest.mark.exhaustive
def test_differences_that_were_not_all_tested_are_a_gap(lab, need, comparing, monkeypatch):
    need("OpenCL 2")
    monkeypatch.setattr(devices, "_MOST_BATCHES", 0)
    t = Bench(lab.rig, f"{IN_OUT}) {{ out[I] = {ON_OCLGRIND}; }}", False)
    with comparing() as found:
        t.run(N, None, t.data(), t.blank())
    assert found == [] and [*found.coverage.not_replayed] == [Skip.DIFFERENCES.value]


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
