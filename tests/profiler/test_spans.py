"""Busy times and slices, against plain models."""

from hypothesis import given
from hypothesis import strategies as st

from membrane.profiler import busy, slices

INTERVALS = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 30)), min_size=1, max_size=30)


@given(st.lists(INTERVALS, min_size=1, max_size=4), st.integers(0, 100), st.integers(100, 240))
def test_overlapping_commands_count_once(batches, start, end):
    times, moments = busy.BusyTimes(), set()
    for batch in batches:
        times.add([(at, at + length, length) for at, length in batch])
        moments |= {each for at, length in batch for each in range(at, at + length)}
    assert busy.total(times.spans) == len(moments)
    assert times.between(start, end) == len(moments & set(range(start, end)))


def test_the_total_stays_exact_in_bounded_memory_and_a_late_command_covers_the_rest():
    times = busy.BusyTimes()
    for first in range(0, 3_000_000, 30_000):
        times.add([(at, at + 10, 10) for at in range(first, first + 30_000, 30)])
        assert len(times.spans) <= 8192
    assert busy.total(times.spans) == 1_000_000
    times.add([(1_000_000, 2_000_000, 1_000_000)])
    assert abs(busy.total(times.spans) - 1_666_667) < 3000


@given(INTERVALS)
def test_no_two_slices_of_a_lane_overlap(intervals):
    given = [(0, at % 2, at, length) for at, length in sorted(intervals)]
    lanes = slices.in_lanes(given)
    assert sorted(each for lane in lanes.values() for each in lane) == sorted(given)
    for (track, _), lane in lanes.items():
        assert all(a[2] + a[3] <= b[2] and b[1] == track for a, b in zip(lane, lane[1:]))  # noqa: B905, RUF007


def test_a_sample_is_even_and_has_the_longest(monkeypatch):
    monkeypatch.setattr(slices, "MOST", 800)
    sample = slices.SliceSample()
    sample.add((0, 0, at, 9 if at == 7777 else 1) for at in range(20_000))
    kept = sample.slices()
    early = sum(each[2] < 10_000 for each in kept)
    assert (0, 0, 7777, 9) in kept and len(kept) <= 800 and abs(2 * early - len(kept)) < 10
    sample.add((row, 0, 0, 1) for row in range(5000))
    assert len(sample.slices()) <= 800
