"""Past any bound the checks never make a finding, and lose one only with a gap in the verdict."""

import random

import numpy as np
import pyopencl as cl
import pytest
from hazards import checking, f32, i32

from membrane.sanitizer import comparison, contents, order, poison
from membrane.sanitizer.reporting import Gap
from membrane.sanitizer.rules import changed_upload, race, unwaited_download, use_after_free

SIZE = 64  # elements
BOUNDS = {
    "none": None,
    "lanes": (order, "MOST_LANES", 1),
    "accesses": (race, "_MOST_ACCESSES", 1),
    "masks": (race, "_MASKS", 0),
    "copies": (comparison, "_COPIES", 0),
    "samples": (comparison, "_SAMPLE", 8),
    "poisoned spans": (poison, "_MOST_SPANS", 1),
    "typed spans": (contents, "_MOST", 1),
    "uploads": (changed_upload, "_MOST_UPLOADS", 1),
    "downloads": (unwaited_download, "_MOST", 1),
}


@pytest.fixture(params=BOUNDS)
def is_bounded(request, monkeypatch):
    if bound := BOUNDS[request.param]:
        monkeypatch.setattr(*bound)
    return bool(bound)


def some_elements(rng):
    start = rng.randrange(SIZE)
    return range(start, min(start + rng.choice([1, 2, 5, 20]), SIZE))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(4))
def test_races(lab, is_bounded, seed):
    """Each queue has its own elements, but for one command in some programs."""
    rng, queues = random.Random(seed), [lab.queue, lab.other(), lab.other()]
    written, races, kept = [set(), set(), set()], False, []
    with checking() as found:
        buffer = lab.zeros(size=4 * SIZE)
        for step in range(1, 40):
            on = rng.randrange(3)
            first = rng.randrange(on, SIZE - 9, 3) + (step == 30 and seed % 2)
            elements = set(range(first, first + 9, 3) if step % 2 else [first])
            if step % 2:
                lab.put_at(queues[on], (3,), None, buffer, i32(first), i32(3), i32(step))
            else:
                where = {"dst_offset": 4 * first, "is_blocking": False}
                kept.append(cl.enqueue_copy(queues[on], buffer, np.array([step], i32), **where))
            races |= any(elements & written[other] for other in {0, 1, 2} - {on})
            written[on] |= elements
        for queue in queues:
            queue.finish()
    assert set(found) <= {"race"} if races else found == []
    assert bool(found) == races or (is_bounded and Gap.BOUND in found.gaps)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(4))
def test_what_was_never_written(lab, is_bounded, seed):
    rng, written = random.Random(seed), set()
    with checking():
        buffer = lab.blank(size=4 * SIZE)
        for _ in range(12):
            part, read = some_elements(rng), some_elements(rng)
            cl.enqueue_copy(lab.queue, buffer, np.ones(len(part), i32), dst_offset=4 * part.start)
            written |= set(part)
            with checking() as found:
                host = np.empty(len(read), i32)
                where = {"src_offset": 4 * read.start, "is_blocking": False}
                cl.enqueue_copy(lab.queue, host, buffer, **where).wait()
            share = len(written & set(read)) / len(read)
            expected = [] if share == 1 else ["uninitialized?"] if share else ["uninitialized"]
            assert found == expected or (is_bounded and expected and found == ["uninitialized?"])


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(4))
def test_types(lab, is_bounded, seed):
    rng = random.Random(seed)
    for _ in range(6):
        types = {}
        with checking() as found:
            buffer = lab.zeros(size=4 * SIZE)
            for _ in range(4):
                part, dtype = some_elements(rng) if types else range(9), rng.choice([f32, i32])
                where = {"dst_offset": 4 * part.start}
                cl.enqueue_copy(lab.queue, buffer, np.ones(len(part), dtype), **where)
                types |= dict.fromkeys(part, dtype)
            lab.scale(lab.queue, (SIZE,), None, lab.zeros(), buffer, f32(1))
        is_mixed = f32 in types.values()
        expected = [] if types[0] is f32 else ["argument-type" + "?" * is_mixed]
        assert found == expected or (is_bounded and expected and found != ["argument-type"])
        assert found or not expected or Gap.BOUND in found.gaps


def drop_a_host_array(lab, count):
    flags = cl.mem_flags.USE_HOST_PTR
    buffers = [cl.Buffer(lab.ctx, flags, hostbuf=np.zeros(4, f32)) for _ in range(count)]
    for index in range(count):
        cl.enqueue_fill_buffer(lab.queue, buffers[index], f32(1), 0, 16)
    del buffers[0]
    lab.queue.finish()


def change_a_source(lab, count):
    buffer, hosts = lab.zeros(), np.ones((count, 4), f32)
    events = [cl.enqueue_copy(lab.queue, buffer, row, is_blocking=False) for row in hosts]
    hosts[0] = 2
    cl.wait_for_events(events)


def forget_a_wait(lab, count):
    buffer, queues = lab.zeros(), [lab.other()] + [lab.queue] * (count - 1)
    events = [cl.enqueue_copy(on, np.empty(4, f32), buffer, is_blocking=False) for on in queues]
    lab.queue.finish()
    return events


@pytest.mark.parametrize(
    "program, bound",
    [
        (drop_a_host_array, (use_after_free, "_MOST")),
        (change_a_source, (changed_upload, "_MOST_UPLOADS")),
        (forget_a_wait, (unwaited_download, "_MOST")),
    ],
)
def test_a_mistake_is_found_up_to_a_bound_and_is_a_gap_beyond_it(lab, monkeypatch, program, bound):
    monkeypatch.setattr(*bound, 4)
    for count in 4, 5:
        with checking() as found:
            kept = program(lab, count)
        assert (len(found), Gap.BOUND in found.gaps) == ((1, False) if count == 4 else (0, True))
        del kept
