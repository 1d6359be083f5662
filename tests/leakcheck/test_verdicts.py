"""What a report says beside its leaks: doubts, growth of the host, builds, the peak and faults."""

import json
import re
from itertools import product

import pytest
from support import python

from membrane.leakcheck.growth import RunTicks, StepTicks

pytestmark = pytest.mark.sampled(11)


@pytest.mark.parametrize(
    "source",
    [
        "a, b, c = (cla.zeros(queue, 64, np.float32) for _ in range(3))",
        "kept = [work() or cl.Buffer(ctx, RW, 64 * MIB) for _ in range(3)]",
        "kept = [rig.buffer() for _ in range(6)]",
        # Each first use builds a kernel, which leaves the three far from evenly spaced.
        "kept = [-cla.zeros(queue, 64, np.float32) + 1 for _ in range(3)]",
        "kept = [cla.sum(abs(-cla.zeros(queue, 64, np.float32) + 1) * 2) for _ in range(3)]",
    ],
)
@pytest.mark.unmeasured
def test_a_short_run_gets_no_all_clear(report, source):
    status, text = report(source)
    assert status == 0 and text.startswith("membrane: the run was too short to judge leaks.\n"), (
        text
    )
    assert ("held by __main__.kept[0]" in text) == ("kept" in source)


@pytest.mark.parametrize("name", ["kept", "local"])
@pytest.mark.unmeasured
def test_growth_of_the_host_gets_no_all_clear(report, name):
    status, text = report(f"""
        kept = []
        def main():
            local = []
            for _ in range(100):
                {name}.append(np.ones(4 * MIB, np.uint8))
                work()
        main()
    """)
    assert status == 0 and text.startswith("membrane: memory grew by "), text
    assert 350 < float(text.split()[4]) < 450 and "memray" in text


def test_memory_that_opencl_explains_is_no_news(report):
    _, text = report("""
        large = rig.buffer(0, 100 * MIB)
        for _ in range(50):
            work(large)
    """)
    assert text.startswith("membrane: no leaks found.\n"), text


@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_nor_is_what_many_small_objects_cost(report, need):
    need("many buffers")
    _, text = report("kept = [cla.empty(queue, 1, np.uint8) for _ in range(100_000)]")
    assert text.startswith("membrane: 1 leak found") and "grew by" not in text, text


@pytest.mark.unmeasured
def test_builds_of_one_source_are_counted(report):
    status, text = report("""
        for n in range(5):
            cl.Program(ctx, "kernel void same() {}").build()
            cl.Program(ctx, "kernel void other() {}").build([f"-DN={n}"])
            [cl.Program(ctx, f"kernel void {name}() {{}}").build() for name in "ab"]
    """)
    assert status == 0 and text.count(" built ") == 2
    assert "built 10 times from the same 2 sources at p.py:11," in text
    assert "built 5 times from the same source at p.py:9," in text


def test_the_last_write_of_every_keeps_a_finding(report, tmp_path):
    source = """
        def main():
            kept = []
            for _ in range(50):
                kept.append(rig.buffer())
                time.sleep(0.002)
        main()
        time.sleep(0.2)
    """
    assert report(source, "--every=0.02", "--json=s.json")[0] == 3
    (leak,) = json.loads((tmp_path / "s.json").read_text())["findings"]["leaks"]
    assert leak["group"]["count"] == 50 and leak["holder"].startswith("kept[0] (a local of main()")


def test_the_peak_one_cycle_and_swallowed_faults_are_named_but_are_no_leak(report):
    status, text = report(
        """
        def spike():
            return [cl.Buffer(ctx, RW, MIB) for _ in range(5)]
        spike()
        cycle = [rig.buffer()]
        cycle.append(cycle)
        del cycle
        (buffer := rig.buffer()).release()
        for _ in range(2):
            try:
                buffer.release()
            except cl.LogicError:
                pass
    """,
        "--verbose",
    )
    assert status == 0 and text.startswith("membrane: 2 faults raised; no leaks found.")
    for phrase in ("At the peak: 5 MiB", "5 buffers  p.py:9", "left to the cycle", "[2 times]"):
        assert phrase in text


def test_the_peak_has_the_pools_as_they_were_then(report):
    _, text = report(
        """
        pool = rig.pool()
        pool(8 * MIB)
        kept = cl.Buffer(ctx, RW, MIB)
        pool.free_held()
        later = cl.Buffer(ctx, RW, 2 * MIB)
    """,
        "--verbose",
    )
    peak = text.partition("At the peak")[2].partition("At the end")[0]
    assert "MiB  unused in pools" in peak and "kept =" in peak and "later" not in peak, text


@pytest.mark.parametrize(
    "steps, freed_at, is_growth",
    [
        (range(0, 1000, 10), None, True),
        (range(850, 1000), None, True),
        ([n * n for n in range(32)], None, True),
        ([*range(100), *range(100, 1000, 20)], None, True),
        (range(0, 900, 10), 900, True),
        (range(100), None, False),
        (range(950, 1000), None, False),
        ([2**n for n in range(10)], None, False),
        (range(0, 300, 10), 300, False),
    ],
)
def test_the_rule_for_growth(steps, freed_at, is_growth):
    assert RunTicks(0, 1000).shows_growth(list(steps), freed_at=freed_at) == is_growth


@pytest.mark.parametrize("gap", [4, 12, 100])
def test_an_even_pace_is_growth_at_any_count(gap):
    """The first step builds kernels, and a marker may put any later one off by a tick."""
    for count, building, delayed in product(range(4, 40), (0, gap, 2 * gap - 1), range(40)):
        steps = [5, *(5 + building + gap * n + (n >= delayed) for n in range(1, count))]
        for end in range(steps[-1] + 1, steps[-1] + gap, gap // 4):
            assert RunTicks(0, end).shows_growth(steps), (steps, end)


def test_thinned_steps_keep_their_pace():
    steps = StepTicks()
    for tick in range(100_000):
        steps.add(tick)
    assert steps.count == 100_000 and len(steps.ticks) <= 256
    assert RunTicks(0, 100_000).shows_growth(steps.ticks)
    assert not RunTicks(0, 400_000).shows_growth(steps.ticks)


EARLY = """
    def main(kept):
        for _ in range(25):
            kept.append(cl.Buffer(ctx, RW, 4 * MIB))
            work(kept[-1])
        for step in range(1000):
            work({argument})
    main({holder})
"""


@pytest.mark.parametrize(
    "holder, argument, is_noted",
    [
        ("(early := [])", "", True),
        ("[]", "", True),
        ("[]", "kept[step % 25]", False),
        ("collections.deque(maxlen=30)", "", False),
    ],
)
def test_memory_that_piled_up_early_and_was_never_used_again(
    report, tmp_path, holder, argument, is_noted
):
    status, text = report(EARLY.format(holder=holder, argument=argument), "--json=r.json")
    assert status == 0 and ("no leaks found" in text) != is_noted, text
    assert ("25 buffers, 100 MiB: piled up early, and never used again" in text) == is_noted
    assert python("-m", "membrane", "show", tmp_path / "r.json").stdout == text


def test_each_line_is_blamed_for_its_own_builds(report):
    _, text = report("""
        source = "kernel void blur(global int *p) { *p = 1; }"
        cl.Program(ctx, source).build()
        for _ in range(3):
            cl.Program(ctx, source).build().blur(queue, (1,), None, rig.buffer())
        for _ in range(2):
            cl.Program(ctx, source).build()
    """, "--check")  # fmt: skip
    found = re.findall(
        r"built (\d) times from the same source at p.py:(\d+), for the kernel 'blur'", text
    )
    assert sorted(found) == [("2", "13"), ("3", "11")] and text.count("was built") == 2, text
