"""What becomes of Oclgrind's log."""

import numpy as np
import pytest
from corpus.kernels import Bench, N, i32
from hazards import replaying

from membrane.replay import oclgrind, runners
from membrane.replay.skips import Skip

pytestmark = pytest.mark.sampled(13)

BINS = "kernel void k(global int *out) { local int bins[1]; if (L == 0) *bins = 0; SYNC;\n%s }"
ADD = "int old; do { old = *bins; } while (atomic_cmpxchg(bins, old, old + 1) != old);\n"
BESIDE_ATOMICS = {
    "a count that is read too early": ("atomic_inc(bins);\nout[I] = *bins;", ["kernel-race"]),
    "a look before a maximum": ("if (*bins < L) atomic_max(bins, (int)L);", ["kernel-race?"]),
    "a loop around cmpxchg": (ADD, []),
    "a loop that reads again": (
        "int old = 0; while (atomic_cmpxchg(bins, old, old + 1) != old) {\nold = *bins;\n}",
        [],
    ),
    "a sum that is read after such a loop": (
        f"if (L) {{ {ADD} }} out[I] = *bins;",
        ["kernel-race?"],
    ),
}


@pytest.mark.parametrize("body, expected", BESIDE_ATOMICS.values(), ids=BESIDE_ATOMICS)
def test_a_plain_load_beside_an_atomic(lab, with_oclgrind, body, expected):
    t = Bench(lab.rig, BINS % body, False)
    with replaying() as found:
        t.run(16, 16, t.zeros(16))
    assert found == expected


def test_a_lock_in_another_kernel_excuses_no_race_beside_atomics(lab, with_oclgrind):
    source = """kernel void lock(global int *p) { while (atomic_xchg(p, 1)) mem_fence(1); }
    kernel void k(global int *p) { atomic_inc(p); p[1] += 1; }"""
    with replaying() as found:
        (t := Bench(lab.rig, source, False)).run(16, 16, t.zeros(2))
    assert found == ["kernel-race"]


SUM = """kernel void k(global const int *x, volatile global int *sum) {
    int weights[4] = {1, 2, 3, 4}, old;
    for (int j = 0; j < 2; j++) do old = *sum; while (atomic_cmpxchg(sum, old, old + 1) != old);
    atomic_cmpxchg(sum, -1, weights[x[I]]);
}"""


@pytest.mark.parametrize("is_full", [False, True])
def test_races_that_are_no_finding_hide_nothing(lab, with_oclgrind, monkeypatch, is_full):
    if is_full:
        runners.simulator(oclgrind.library(), True).stop()
        monkeypatch.setattr(runners, "_LONGEST_LOG", 1000)
        monkeypatch.setattr(runners, "_POLL", 0.001)
    t = Bench(lab.rig, SUM, False)
    with replaying() as found:
        t.run(8 * N, 64, t.data(np.arange(8 * N) // (8 * N - 1) * 4, i32), t.zeros(1))
    if is_full:
        assert found.coverage.not_replayed == {Skip.OCLGRIND_LOG.value: 1}
    else:
        assert found == ["out-of-bounds"] and "weights[x[I]]" in found.text


def test_an_unknown_complaint_is_passed_on(lab, with_oclgrind, monkeypatch):
    parse = oclgrind.parse
    monkeypatch.setattr(oclgrind, "parse", lambda log: parse(log + "\nA new kind of <trouble>\n"))
    with replaying() as found:
        (t := Bench(lab.rig, "kernel void k(global int *p) { *p = 1; }", False)).run(
            1, 1, t.zeros()
        )
    assert found == ["undefined-behavior?"] and "say: A new kind of <trouble>" in found.text


LOG = """
Invalid read of size 4 at global memory address 0x1000000000004
\tKernel: k
\tEntity: Global(1,0,0) Local(1,0,0) Group(0,0,0)
\t  %0 = load i32, i32 addrspace(1)* %p, align 4
\tAt line 3 (column 7) of input.cl:
\t  x = p[1];
\t

OCLGRIND FATAL ERROR (WorkItem.cpp:1)
Undefined external function: f
\tKernel: k
"""


def test_a_log_from_windows():
    read, fatal = complaints = oclgrind.parse(LOG.replace("\n", "\r\n"))
    assert complaints == oclgrind.parse(LOG) and read.instructions[0][1:] == ("input.cl", 3, 7)
    assert fatal.title == "OCLGRIND FATAL ERROR: Undefined external function: f"


def test_oclgrind_is_found_where_windows_installs_it(tmp_path, monkeypatch):
    (folder := tmp_path / "Oclgrind/x64/lib").mkdir(parents=True)
    for suffix in ".lib", ".dll":
        (folder / "oclgrind-rt-icd").with_suffix(suffix).touch()
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(oclgrind, "_PREFIXES", ())
    found = oclgrind._installed.__wrapped__()
    assert found == str(folder / "oclgrind-rt-icd.dll")
    assert oclgrind.as_only_driver(found)["PATH"].startswith(str(folder))
