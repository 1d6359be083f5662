"""The profile of memory over time, against a list of every level."""

import random

import pytest
from support import script

from membrane.leakcheck import memory_profile


class Site(str):
    bytes, members = 0, ()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.exhaustive
def test_a_long_run_keeps_its_lows_and_its_highs(monkeypatch, seed):
    rng, now, levels = random.Random(seed), 0.0, [(0.0, 0)]
    monkeypatch.setattr(memory_profile, "monotonic", lambda: now)
    monkeypatch.setattr(memory_profile, "_totals", lambda: (0, 0))
    profile, sites = memory_profile.MemoryProfile(lambda: levels[-1][1]), [*map(Site, range(50))]

    def change(site, size):
        nonlocal now
        now += rng.choice([1e-5, 1e-3, 0.1])
        levels.append((now, levels[-1][1] + size))
        profile.change(site, size)

    for site in sites:
        change(site, 1000)
    for step in range(10_000):
        site = rng.choice(sites)
        size = rng.choice([-1, 1]) * (rng.randrange(500, 1000) if step % 999 == 998 else 10)
        change(site, size), change(site, -size)
    reading = profile.read()
    kept = [(at, sum(size for _, size in layers.values())) for at, layers in reading.samples]
    assert len(kept) < 420 and set(kept[:-1]) <= set(levels)
    assert reading.peak_bytes == max(level for _, level in levels) and len(reading.at_peak) == 50
    assert {each for each in levels[51:] if abs(each[1] - 50_000) > 10} <= set(kept)


DROPS = """
import gc
from membrane.leakcheck.debug import current
from membrane.leakcheck.section import POOLS
rig, expected = Rig(), []
membrane.debug()
profile, pool = current[0].tracker.profile, rig.pool()
def pause(size):
    "Work on the host alone."
    start = profile.seconds()
    time.sleep(0.8)
    expected.append(((start + profile.seconds()) / 2, size))
def used(memory):
    cl.enqueue_fill_buffer(rig.queue, memory, np.int32(1), 0, MIB)
    return memory
x = used(cl.Buffer(rig.ctx, RW, 8 * MIB))
rig.queue.finish()
pause(8 * MIB)
del x
pause(0)
used(cl.Buffer(rig.ctx, RW, 4 * MIB))  # nobody waits for that
pause(0)
cycle = [cl.Buffer(rig.ctx, RW, 2 * MIB)]
cycle.append(cycle)
del cycle
gc.collect()
pause(0)
x = pool(MIB)
del x
pause(0)
samples = profile.read().samples
for seconds, size in expected:
    *_, layers = (layers for at, layers in samples if at <= seconds)
    assert sum(n for key, (_, n) in layers.items() if key != POOLS) == size, (seconds, layers)
"""


@pytest.mark.unmeasured
def test_memory_is_seen_to_go_while_the_program_makes_no_call(threads_rig):
    script(DROPS)
