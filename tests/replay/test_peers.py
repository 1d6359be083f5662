"""Replay and the host's rules hide nothing from each other, and one mistake is one finding."""

import pytest
from corpus.kernels import IN_OUT, LOCAL, Bench, N
from hazards import replaying

import membrane
from membrane.sanitizer import reporting

pytestmark = pytest.mark.sampled(5)


@pytest.mark.parametrize("oclgrind", ["with_oclgrind", "without_oclgrind"])
@pytest.mark.parametrize("allow", [(), "out-of-bounds"])
def test_an_error_hides_no_unrelated_race(lab, request, oclgrind, allow):
    request.getfixturevalue(oclgrind)
    source = IN_OUT + ", local float *t) { t[L] = a[L + 1]; out[L] = t[L] - t[63 - L]; }"
    t = Bench(lab.rig, source, False, 64)
    with replaying(allow=allow) as found:
        t.run(64, 64, t.data(), t.zeros(), LOCAL(256))
    assert found == (["kernel-race"] if allow else ["out-of-bounds", "kernel-race"])


@pytest.mark.parametrize("const", ["const", ""])
@pytest.mark.parametrize(
    "allow, expected", [((), "argument-type"), ("argument-type", "out-of-bounds")]
)
def test_the_wrong_type_explains_a_stray_read_unless_it_is_excused(lab, const, allow, expected):
    t = Bench(
        lab.rig,
        f"kernel void k(global {const} double *a, global float *b) {{ b[I] = a[I]; }}",
        False,
    )
    with replaying(allow=allow):
        t.run(N, None, t.data(), t.blank())
        standing = reporting.periods[-1].findings.standing()
    assert [each.rule for each in standing] == [expected]


def test_a_stray_write_that_both_see_is_counted_once(lab, need):
    t = Bench(need("redzones"), "kernel void k(global int *p) { p[I] = 1; }", False)
    with replaying():
        t.run(N + 1, None, t.blank())
        (found,) = reporting.periods[-1].findings.standing()
    assert (found.rule, found.count, found.kernel, found.parameter) == ("overflow", 1, "k", "p")


def test_one_unwritten_input_that_reaches_two_downloads(lab):
    t = Bench(lab.rig, IN_OUT + ", global float *b) { out[I] = 2 * a[I]; b[I] = 3 * a[I]; }", False)
    with replaying() as found:
        t.run(N, None, t.blank(), first := t.blank(), second := t.blank())
        t.get(first)
        t.get(second)
    assert found == ["uninitialized"]


def test_a_clean_replay_says_nothing_of_a_later_launch(lab):
    t = Bench(lab.rig, IN_OUT + ", int late) { out[I] = late ? a[I] > 0 : 1; }", False)
    with replaying() as found:
        for step in range(3):
            t.run(N, None, t.blank(), t.zeros(), int(step == 2))
            assert len(reporting.periods[-1].findings.standing()) == (step == 2)
    assert found == ["uninitialized?"]


@pytest.mark.parametrize("limit", [0, "1 GiB"])
def test_what_is_computed_from_poison_is_not_called_unwritten(lab, need, limit):
    t = Bench(need("speed"), IN_OUT + ") { out[I] = a[I] / 2; }", False, 2 << 20)
    with replaying(replay_limit=limit) as found:
        t.run(t.n, None, t.blank(), middle := t.blank())
        with membrane.check(replay_limit="1 GiB"):
            t.run(t.n, None, middle, out := t.blank())
            t.get(out)
    assert found.text.count("which was never written") == 1 and "uninitialized" in found, found.text


@pytest.mark.parametrize("body, rule", [("a[I + 1]", "out-of-bounds"), ("b[I ^ 1]", "kernel-race")])
def test_buffers_that_swap_roles_make_one_finding(lab, body, rule):
    t = Bench(
        lab.rig, f"kernel void k(global float *a, global float *b) {{ b[I] = {body}; }}", False
    )
    with replaying() as found:
        first = t.data()
        second = t.data()
        for pair in (first, second), (second, first):
            t.run(N, None, *pair)
        (merged,) = reporting.periods[-1].findings.standing()
    assert found == [rule] and merged.count == 2


def test_a_refused_launch_still_names_data_of_the_wrong_type(lab, need):
    source = "kernel void k(global double *a, global float *b) { b[I] = a[I]; }"
    t = Bench(need("speed"), source, False, 1 << 18)
    with replaying():
        with pytest.raises(membrane.HazardError, match="reads past the end of 'a'"):
            t.run(t.n, None, t.data(), t.blank())
        _, note = reporting.periods[-1].findings.standing()
    assert "float32 data for 'a'" in note.message
