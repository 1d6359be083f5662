"""``membrane doctor`` on the driver under test, and on stand-ins for broken ones."""

import re
import time

import pytest
from support import python

from membrane.doctor import devices, rules
from membrane.doctor.samples import SAMPLES

pytestmark = [pytest.mark.sampled(11), pytest.mark.unmeasured]


def doctor(*flags, **variables):
    return python("-m", "membrane", "doctor", *flags, env=variables)


def states(done):
    return dict(re.findall(r"^  ([a-z-]+) +(works|FAILS|not tried)", done.stdout, re.M))


@pytest.mark.exhaustive
def test_the_rules_work_on_this_driver(need, with_oclgrind):
    rig = need("redzones")
    for _ in range(3):  # a busy machine runs out of time, and then has the kernels cached
        done = doctor(MEMBRANE_CHECK="1", MEMBRANE_BUDGET="1k")  # these must not reach the samples
        if "the time was up" not in done.stdout:
            break
    found = states(done)
    assert done.returncode == 0 and [*found] == [*SAMPLES], done.stdout
    assert {name for name in found if found[name] != "works"} <= {"nondeterminism"}, done.stdout
    assert f"  0:0  {rig.queue.device.name.strip()} (" in done.stdout
    assert "builds and runs a kernel\nOclgrind: found" in done.stdout
    assert f"[{len(SAMPLES)}/{len(SAMPLES)}]" in done.stderr and "[1/" not in done.stdout


@pytest.mark.exhaustive
def test_without_oclgrind_its_rules_are_not_tried(need):
    need("redzones")
    done = doctor(MEMBRANE_OCLGRIND="none")
    assert done.returncode == 0 and "Oclgrind: not found" in done.stdout
    assert done.stdout.count("not tried: its sample needs Oclgrind") == 3


def test_without_a_driver_it_says_what_to_install(tmp_path):
    done = doctor(OCL_ICD_VENDORS=str(tmp_path / "none.so"), HOME=str(tmp_path))
    assert done.returncode == 1 and "apt install pocl-opencl-icd" in done.stdout
    assert "OCL_ICD_VENDORS=~/none.so" in done.stdout and str(tmp_path) not in done.stdout


def test_a_device_that_does_not_exist():
    done = doctor("--device", "7:7")
    assert done.returncode == 2 and "there is no device '7:7' (0:0 is " in done.stderr
    done = doctor("--no-rules", PYOPENCL_CTX="7:7")
    assert done.returncode == 0 and states(done) == {}
    assert "PYOPENCL_CTX names no device that works.\nChosen: PYOPENCL_CTX=0:0" in done.stdout


@pytest.fixture
def break_driver(tmp_path, monkeypatch):
    """Have the doctor's children run a statement in the place of one of pyopencl's functions."""

    def break_driver(function, statement):
        (tmp_path / "sitecustomize.py").write_text(
            "import os, sys, time\n"
            "if 'membrane.doctor.tasks' in sys.orig_argv:\n"
            "    import pyopencl as cl\n"
            f"    def broken(*args, **kwargs): {statement}\n"
            f"    cl.{function} = broken\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return break_driver


@pytest.mark.parametrize(
    "function, statement, text",
    [
        ("get_platforms", "os.abort()", "No platform could be listed: it crashed (Abort"),
        ("Platform.get_devices", "os.abort()", "): it crashed (Abort"),
        ("Platform.get_devices", "return []", "): it has no device"),
        ("Program.build", "os.abort()", "FAILS to build and run a kernel: it crashed"),
        ("Program.build", "sys.exit('\\x1b[2Jgone')", r"it ended with status 1: \x1b[2Jgone"),
        ("Program.build", "raise OSError('no\\nlog\\nerror: old CPU')", "no error: old CPU"),
        ("enqueue_copy", "print('noise', end='')", "a kernel gave the wrong result"),
    ],
)
def test_a_broken_driver_is_reported(break_driver, function, statement, text):
    break_driver(function, statement)
    done = doctor()
    assert done.returncode == 1 and text in done.stdout and "apt install" in done.stdout


def test_an_oclgrind_that_cannot_be_loaded_is_not_said_to_be_found(break_driver, with_oclgrind):
    """pyopencl's wheel for macOS lists Apple's platform, whatever the variables say."""
    break_driver("get_platforms", "return [type('', (), dict(name='Apple', version='1.2'))]")
    done = doctor("--no-rules")
    assert "Oclgrind: not usable, since pyopencl cannot load" in done.stdout


def test_the_sample_for_grids_needs_a_cpu_or_oclgrind():
    gpu = devices.TestedDevice("0:0", "a GPU", "", "GPU", "")
    cases = (gpu, False), (gpu, True), (gpu._replace(kind="CPU"), False)
    assert [bool(rules._lack(SAMPLES["grid"], *each)) for each in cases] == [True, False, False]


def test_a_driver_that_hangs_is_given_up(break_driver):
    break_driver("get_platforms", "time.sleep(600)")
    survey = devices.Survey(time.monotonic() + 2, print)
    assert survey.platforms() == ([], "it gave no answer in time")


@pytest.fixture
def try_two(monkeypatch):
    monkeypatch.setattr(rules, "SAMPLES", {n: SAMPLES[n] for n in ("race", "layout", "crash")})
    gpu = devices.TestedDevice("0:0", "a GPU", "", "GPU", "")
    return lambda seconds=150: [*rules.try_rules(gpu, False, time.monotonic() + seconds)]


def test_a_sample_that_crashes_costs_only_its_rule(break_driver, try_two):
    break_driver("enqueue_fill_buffer", "os.abort()")
    race, layout, crash = try_two()
    assert (
        race.state == "FAILS" and "the faulty program could not be run: it crashed" in race.reason
    )
    assert layout.state == "works" and "safe only on a CPU" in crash.reason


def test_a_sample_that_hangs_does_too(break_driver, try_two, monkeypatch):
    break_driver("create_some_context", "time.sleep(600)")
    monkeypatch.setattr(rules, "_LONGEST_STEP", 1)
    assert "it gave no answer in 1 s" in try_two()[0].reason
    assert [each.state for each in try_two(0.5)] == ["not tried"] * 3


@pytest.mark.parametrize(
    "faulty, fixed, gaps, state, reason",
    [
        ([], [], [], "FAILS", "was not found"),
        (["layout"], [], [], "FAILS", "reported as layout"),
        (["race"], ["race"], [], "FAILS", "a false alarm"),
        ([], [], ["memory had no redzone"], "not tried", "no redzone"),
    ],
)
def test_a_rule_that_does_not_work_is_named(
    monkeypatch, try_two, faulty, fixed, gaps, state, reason
):
    answers = [{"rules": faulty, "gaps": gaps}, {"rules": fixed, "gaps": []}]
    monkeypatch.setattr(rules, "answers", lambda *_: iter(answers))
    race = try_two()[0]
    assert race.state == state and reason in race.reason
