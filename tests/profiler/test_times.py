"""A profile has the driver's own times, at the user's lines."""

import threading
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from profiling import here, rows_of
from support import MIB, OUT_OF_ORDER, RW, C

import membrane
from membrane.profiler import profiler, slices, tally
from membrane.registry import backlog

TIMED = cl.command_queue_properties.PROFILING_ENABLE


def seconds(events):
    return sum(each.profile.end - each.profile.start for each in events) / 1e9


@pytest.mark.parametrize("order", [0, OUT_OF_ORDER])
def test_a_kernels_total_is_that_of_its_events(bench, need, order):
    if order:
        need("busy out-of-order queues")
    queue = cl.CommandQueue(bench.ctx, properties=TIMED | order)
    with membrane.profile() as result:
        events = [bench.toil(queue, 10) for _ in range(3000)]
    (row,) = result.device
    assert (row.name, row.count, result.untimed) == ("toil", 3000, {})
    assert row.device_seconds == pytest.approx(seconds(events), rel=1e-6)
    assert 0 < result.busy_seconds <= min(1.001 * row.device_seconds, result.seconds)
    assert order or result.busy_seconds == pytest.approx(row.device_seconds, rel=0.01)


def test_lines_are_the_users_and_callers_tell_them_apart(bench):
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        first = here(1)
        bench.toil(queue, 5000)
        bench.toil(queue, 1)
        ones = cla.to_device(queue, np.ones(4, np.float32))
        (ones + ones).get()
    toils = [row.site[1].line for row in rows_of(result, "launch", "toil")]
    assert toils == [first, first + 1]
    (add,) = rows_of(result, "launch", "axpbyz")
    assert add.site[0].source == "(ones + ones).get()"
    assert f"from test_times.py:{first} " in repr(result)


def test_transfers_have_their_bytes(bench):
    host = np.zeros(MIB, np.uint8)
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        a = cl.Buffer(bench.ctx, RW | cl.mem_flags.COPY_HOST_PTR, hostbuf=host)
        b = cl.Buffer(bench.ctx, RW, MIB)
        cl.enqueue_copy(queue, b, host[:1000])
        cl.enqueue_copy(queue, b, a, byte_count=2000)
        cl.enqueue_fill(queue, b, np.int32(0), 4000)
        box = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (10, 30)}
        cl.enqueue_copy(queue, host, b, buffer_pitches=(100,), **box)
        cl.enqueue_marker(queue)
        cl.enqueue_map_buffer(queue, b, cl.map_flags.READ, 0, (16,), np.int32)[0].base.release()
    moved = {row.kind: row.bytes for row in (*result.device, *rows_of(result, "new memory"))}
    sizes = {"upload": 1000, "copy": 2000, "fill": 4000, "download": 300, "map": 64, "unmap": 0}
    assert moved == sizes | {"new memory": MIB} and "iB/s" in repr(result)


WAITS = {
    "finish": lambda queue, event, data: queue.finish(),
    "Event.wait": lambda queue, event, data: event.wait(),
    "wait_for_events": lambda queue, event, data: cl.wait_for_events([event]),
    "": lambda queue, event, data: cl.enqueue_copy(queue, np.empty(1), data),
    "dropping an event": lambda queue, event, data: bool(
        cl.enqueue_copy(queue, np.empty(1), data, is_blocking=False)
    ),
}


@pytest.mark.parametrize("name", WAITS)
def test_each_way_to_wait_is_host_time(bench, name):
    with membrane.profile() as result:
        queue, gate = cl.CommandQueue(bench.ctx), cl.UserEvent(bench.ctx)
        event = bench.toil(queue, 1, wait_for=[gate])
        threading.Thread(target=open_when_awaited, args=[gate]).start()
        WAITS[name](queue, event, bench.data)
    assert result.host[0].name == name and 0.05 <= result.host[0].host_seconds < result.seconds
    assert result.host[0].site[0].file == __file__


def open_when_awaited(gate):
    deadline = time.monotonic() + 20
    while not backlog.current_waits() and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(0.06)
    gate.set_status(0)


def test_builds_are_host_time(bench):
    source = "kernel void k(global int *p) { p[0] = 28; }"
    with membrane.profile() as result:
        cl.Program(bench.ctx, source).build()
        with pytest.raises(cl.RuntimeError):
            cl.Program(bench.ctx, "nonsense").build()
    assert [row.count for row in rows_of(result, "build")] == [1, 1]
    assert "no command was seen" in repr(result)


def test_threads_have_tracks_and_exact_totals(bench):
    def work():
        queue = cl.CommandQueue(bench.ctx)
        for _ in range(700):
            bench.rig.first(bench.data, queue)

    with membrane.profile() as result:
        threads = [threading.Thread(target=work, name=f"worker {n}") for n in range(3)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
    (row,) = result.device
    assert (row.count, row.timed, row.bytes) == (2100, 2100, 8400)
    tracks = result._section.tracks
    assert {each.name for each in tracks if not each.is_queue} == {each.name for each in threads}
    assert sum(each.is_queue for each in tracks) == 3


def test_a_slice_lies_between_its_call_and_the_wait_for_it(bench):
    with membrane.profile() as result:
        queue, times = cl.CommandQueue(bench.ctx), []
        for _ in range(50):
            start = time.perf_counter_ns()
            bench.toil(queue, 10).wait()
            times.append((start, time.perf_counter_ns()))
    section = result._section
    runs = [each for each in section.slices if section.tracks[each[1]].is_queue]
    for (before, after), (_, _, start, length) in zip(times, runs, strict=True):
        slack = 100_000  # the offset between the clocks is known only to within a call
        assert before - slack <= section.began + start <= after - length + slack


def test_what_cannot_be_timed_is_said(bench):
    with membrane.profile() as result:
        bench.toil(bench.rig.queue, 1)
    assert result.untimed == {profiler.NOT_PROFILED: 1} and result.device[0].count == 1
    assert "the device could not be timed" in repr(result) and "PROFILING_ENABLE" in repr(result)
    with membrane.profile() as result:
        queue, gate = cl.CommandQueue(bench.ctx), cl.UserEvent(bench.ctx)
        bench.toil(queue, 1).wait()
        bench.toil(queue, 1, wait_for=[gate])  # the block's end must not wait for this
    gate.set_status(0)
    queue.finish()
    assert result.untimed == {profiler.UNFINISHED: 1} and "busy for at least" in repr(result)


def test_a_driver_without_a_timer_gives_no_false_times(rig):
    with membrane.profile() as result:
        rig.stamp(cl.CommandQueue(rig.ctx), (1,), None, rig.buffer())
    assert result.untimed == ({} if rig.offers("timestamps") else {profiler.NO_TIMES: 1})


def test_work_of_c_code_is_not_called_idle_time(bench):
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        bench.toil(queue, 1).wait()
        C(queue)
        time.sleep(0.3)
    assert result.advice == () and "What C code enqueues there is not seen" in repr(result)


def test_the_profilers_own_time_is_left_out(bench, monkeypatch):
    plain = profiler.times_of
    monkeypatch.setattr(profiler, "times_of", lambda *args: (time.sleep(0.05), plain(*args))[1])
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # xdist has a thread
    start = time.perf_counter()
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        for _ in range(6):
            bench.rig.first(bench.data, queue)
    assert result.seconds <= time.perf_counter() - start - 0.3 and result.advice == ()


def test_totals_stay_exact_within_the_bounds(bench, monkeypatch):
    monkeypatch.setattr(slices, "MOST", 400)
    monkeypatch.setattr(tally, "_MOST_ROWS", 4)
    monkeypatch.setattr(tally, "_MOST_TRACKS", 2)
    with membrane.profile() as result:
        queues = [cl.CommandQueue(bench.ctx) for _ in range(4)]
        bench.toil(queues[0], 20_000).wait()
        for step in range(2400):
            launch = "bench.bump(queues[step % 4], (1,), None, bench.data)"
            exec(compile(launch, f"generated{step % 8}.py", "exec"))
    section = result._section
    assert sum(row.timed for row in section.rows) == 2401 and len(section.rows) == 5
    assert section.is_thinned and len(section.slices) <= 400 and len(section.tracks) == 4
    assert {each[0] for each in section.slices} == set(range(5))


def test_blocks_nest_and_a_block_has_only_its_own(bench):
    with membrane.profile() as outer:
        queue = cl.CommandQueue(bench.ctx)
        bench.toil(queue, 1)
        with membrane.profile() as inner:
            bench.bump(queue, (1,), None, bench.data)
        assert len(outer.device) == 2
    assert [row.name for row in inner.device] == ["bump"] and not inner.untimed
    assert not backlog.backlogs


def test_a_failure_of_the_profiler_is_said_and_harms_nothing(bench, monkeypatch):
    monkeypatch.setattr(profiler, "device_name", int)
    with membrane.profile() as result:
        assert bench.rig.first(bench.rig.buffer(7), cl.CommandQueue(bench.ctx)) == 7
    assert "The profiler has failed in part: TypeError" in repr(result)


def test_it_shows_as_html_in_which_text_stays_text(bench):
    with membrane.profile() as result:
        exec(
            compile(
                "bench.bump(cl.CommandQueue(bench.ctx), (1,), None, bench.data)", "<b>.py", "exec"
            )
        )
    html = result._repr_html_()
    assert "<table" in html and "&lt;b&gt;.py:1" in html and "<script" not in html


def test_an_upload_with_gaps_counts_and_a_refused_one_does_not(bench):
    host, buffer = np.zeros(MIB, np.uint8), cl.Buffer(bench.ctx, RW, MIB)
    box = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (100, 50)}
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        cl.enqueue_copy(queue, buffer, host, buffer_pitches=(200,), **box)
        with pytest.raises(TypeError):
            cl.enqueue_copy(queue, buffer, host, dst_offset="x")
    assert [(row.kind, row.count, row.bytes) for row in result.device] == [("upload", 1, 5000)]
