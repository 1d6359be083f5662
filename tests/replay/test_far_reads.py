"""A stray read that could be a page fault refuses its launch. A nearer one lets it run."""

import pytest
from corpus.kernels import IN_OUT, Bench
from hazards import replaying

import membrane
from membrane.replay.skips import NotReplayedError, Skip
from membrane.replay.trial import Trial

pytestmark = pytest.mark.sampled(3)
SIZE = 1 << 20


@pytest.fixture
def shift(need, without_oclgrind):
    source = IN_OUT + ", int by) { out[I] = a[(int)I + by]; }"
    t = Bench(need("speed"), source, False, SIZE)

    def launch(by, part=slice(None)):
        a = t.data()[part]
        t.run(a.size // 4, None, a, t.blank(), by)

    return launch


@pytest.mark.parametrize("by", [-1024, 17_000])
def test_a_far_read_is_refused(shift, by):
    with replaying(), pytest.raises(membrane.HazardError, match="where the read can crash"):
        shift(by)


def test_a_read_just_before_the_start_runs_only_where_there_is_memory(shift, rig):
    """On Intel's runtime a large buffer starts a mapping, and this launch would crash."""
    if rig.offers("memory before a buffer"):
        with replaying() as found:
            shift(-2)
        assert found == ["out-of-bounds"] and "can crash" not in found.text
    else:
        with replaying(), pytest.raises(membrane.HazardError, match="where the read can crash"):
            shift(-2)


@pytest.mark.parametrize(
    "by, part", [(4096, slice(None)), (-1024, slice(4096, None)), (99_000, slice(SIZE))]
)
def test_a_read_that_stays_in_the_programs_own_memory_runs(shift, by, part):
    with replaying() as found:
        shift(by, part)
    assert found == ["out-of-bounds"] and "can crash" not in found.text


def test_a_proved_read_is_reported_though_the_run_that_measures_it_fails(shift, monkeypatch):
    run, failed = Trial.run, []

    def run_without_gap(trial, variant, *rest):
        if variant.gap:
            failed.append(variant.gap)
            raise NotReplayedError(Skip.NO_WORKER)
        return run(trial, variant, *rest)

    monkeypatch.setattr(Trial, "run", run_without_gap)
    with replaying() as found:
        shift(4096)
    assert failed and found == ["out-of-bounds"]


@pytest.mark.parametrize("index, dtype", [("int", "i4"), ("uchar", "u1")])
@pytest.mark.unmeasured
def test_an_index_from_past_the_end_is_blamed_and_not_its_write(need, index, dtype):
    source = f"kernel void k(global const {index} *to, global int *p) {{ p[to[I + 1]] = 1; }}"
    t = Bench(need("stray writes"), source, False, 256)
    with replaying(), pytest.raises(membrane.HazardError, match="reads past the end of 'to'"):
        t.run(256, None, t.data([0] * 256, dtype), t.zeros(16))
