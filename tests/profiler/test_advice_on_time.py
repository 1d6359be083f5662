"""Each piece of advice, beside a program that looks alike and gets none."""

import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from attrs import evolve
from profiling import here, rows_of
from support import MIB, RW

import membrane
from membrane.findings.finding import Frame
from membrane.profiler import advice, clocks
from membrane.profiler.rows import ProfileRow

COPY = RW | cl.mem_flags.COPY_HOST_PTR


@pytest.fixture(autouse=True)
def any_cost_counts(monkeypatch, request):
    """How long a loop takes depends on the machine. The thresholds have tests of their own."""
    if "bench" in request.fixturenames:
        monkeypatch.setattr(advice, "_LEAST_SECONDS", 1e-9)
        monkeypatch.setattr(advice, "_LEAST_SHARE", 0)


def advice_of(result, rule):
    return next((each for each in result.advice if each.rule == rule), None)


@pytest.fixture
def short_commands(monkeypatch):
    """On a busy machine, a CPU driver counts its own wait for a core as the command's time."""
    stamp, info = clocks._stamp, cl.profiling_info

    def capped(event, which):
        return min(stamp(event, which), stamp(event, info.START) + 500)  # nanoseconds

    monkeypatch.setattr(clocks, "_stamp", capped)


def test_small_transfers_and_launches(bench, short_commands):
    with membrane.profile() as result:
        queue, line = cl.CommandQueue(bench.ctx), here(2)
        for _ in range(200):
            bench.bump(queue, (1,), None, bench.data)
            cl.enqueue_copy(queue, np.empty(100), bench.data)
    launches, transfers = (advice_of(result, f"small-{each}") for each in ("launches", "transfers"))
    assert (launches.site[0].line, transfers.site[0].line) == (line, line + 1)
    assert transfers.problem.startswith("200 downloads of 800 B took")
    assert launches.seconds + transfers.seconds < 1.2 * result.seconds


def test_the_wait_for_a_kernel_is_no_cost_of_the_download_behind_it(bench):
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        for _ in range(100):
            bench.toil(queue, 3000)
            bench.rig.first(bench.data, queue)
    (kernel,), (download,) = rows_of(result, "launch"), rows_of(result, "download")
    assert download.cost <= 0.101 + download.device_seconds and download.cost < kernel.cost / 2
    assert advice_of(result, "small-launches") is None


def to_new_array(bench, queue, table, step, kept):
    bench.peek(queue, (1,), None, cla.to_device(queue, table).data, bench.data)


def used_and_awaited(bench, queue, table, step, kept):
    array = cla.to_device(queue, table)
    bench.peek(queue, (1,), None, array.data, bench.data)
    queue.finish()


def rebound(bench, queue, table, step, kept):
    kept[:] = [cl.Buffer(bench.ctx, COPY, hostbuf=table)]
    bench.peek(queue, (1,), None, kept[0], bench.data)


def to_one_buffer(bench, queue, table, step, kept, **options):
    kept[:] = kept or [cl.Buffer(bench.ctx, RW, table.nbytes)]
    event = cl.enqueue_copy(queue, kept[0], table, **options)
    bench.peek(queue, (1,), None, kept[0], bench.data, wait_for=[event])


def changed_by_kernel(upload):
    def step(bench, queue, table, step, kept):
        upload(bench, queue, table, step, kept)
        bench.bump(queue, (1,), None, kept[0])

    return step


def changed_on_host(bench, queue, table, step, kept):
    table[-1] = step
    to_one_buffer(bench, queue, table, step, kept)


def beside_changing_data(bench, queue, table, step, kept):
    kept[:] = kept or [cl.Buffer(bench.ctx, RW, table.nbytes) for _ in range(2)]
    for buffer, host in zip(kept, (table, np.full(2048, step)), strict=True):
        cl.enqueue_copy(queue, buffer, host)


def tiled(bench, queue, table, step, kept):
    kept[:] = kept or [cl.Buffer(bench.ctx, RW, 20 * table.nbytes)]
    cl.enqueue_copy(queue, kept[0], table, dst_offset=step * table.nbytes)


def unreadable(bench, queue, table, step, kept):
    kept[:] = kept or [cl.Buffer(bench.ctx, RW | cl.mem_flags.HOST_WRITE_ONLY, table.nbytes)]
    cl.enqueue_copy(queue, kept[0], table)


UPLOADS = {
    "one buffer": (to_one_buffer, True),
    "without blocking": (lambda *args: to_one_buffer(*args, is_blocking=False), True),
    "a new array": (used_and_awaited, True),
    "a new buffer": (rebound, True),
    "beside changing data": (beside_changing_data, True),
    "gone before it can be read": (to_new_array, False),
    "a reset": (changed_by_kernel(to_one_buffer), False),
    "a reset by a new buffer": (changed_by_kernel(rebound), False),
    "changed on the host": (changed_on_host, False),
    "all are kept": (
        lambda _, queue, table, __, kept: kept.append(cla.to_device(queue, table)),
        False,
    ),
    "tiled": (tiled, False),
    "unreadable": (unreadable, False),
}


@pytest.mark.parametrize("case", UPLOADS)
def test_a_repeated_upload_has_to_be_proved(bench, case):
    (upload, is_repeated), table, kept = UPLOADS[case], np.arange(MIB // 4, dtype=np.int32), []
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        for step in range(20):
            upload(bench, queue, table, step, kept)
    found = advice_of(result, "repeated-upload")
    assert (found is not None) == is_repeated and not result._section.failures
    assert not found or found.problem.startswith("19 uploads of 1 MiB took")


def test_an_upload_behind_a_user_event_is_not_waited_for(bench):
    table, buffer = np.zeros(MIB, np.uint8), cl.Buffer(bench.ctx, RW, MIB)
    with membrane.profile() as result:
        queue = cl.CommandQueue(bench.ctx)
        with bench.rig.gate() as gate:
            options = {"wait_for": [gate], "is_blocking": False}
            events = [cl.enqueue_copy(queue, buffer, table, **options) for _ in range(9)]
        cl.wait_for_events(events)
    assert advice_of(result, "repeated-upload") is None


@pytest.mark.parametrize(
    "values, repeats", [(["1", "2.5f", "-3", "4e-1f"], 3), (["1", "p[1]", "(1)", "p[1] * 2"], 0)]
)
@pytest.mark.sampled(2)
def test_a_build_is_repeated_if_only_numbers_differ(bench, values, repeats):
    with membrane.profile() as result:
        for value in values:
            cl.Program(bench.ctx, f"kernel void k(global float *p) {{ p[0] = {value}; }}").build()
    assert result.host[0].repeats == repeats
    assert bool(advice_of(result, "repeated-build")) == bool(repeats)


@pytest.mark.filterwarnings("ignore:Kernel '.*' has been retrieved")
def test_a_kernel_that_is_asked_for_again_costs_what_it_does_in_plain_pyopencl(bench):
    with membrane.profile(allow="small-launches") as result:
        line = here(2)
        for _ in range(50):
            assert bench.program.bump is not None and not hasattr(bench.program, "missing")
        assert bench.program.peek is not bench.program.peek
    (found,), (row,) = result.advice, rows_of(result, "new kernel", "bump")
    assert (found.rule, found.site[0].line, row.repeats) == ("repeated-kernel", line, 49)
    assert "in plain pyopencl" in found.problem and found.seconds == row.repeat_seconds > 0


def test_an_idle_device_names_the_call_before_the_gaps(bench):
    with membrane.profile() as result:
        queue, line = cl.CommandQueue(bench.ctx), here(3)
        for _ in range(4):
            bench.toil(queue, 1)
            queue.finish()
            time.sleep(0.1)
    found = advice_of(result, "idle-device")
    assert found.site[0].line == line and 0.39 < found.seconds <= result.seconds


def test_the_host_may_work_while_the_device_does(bench):
    with membrane.profile() as result:
        event = bench.toil(queue := cl.CommandQueue(bench.ctx), 300_000)
        queue.flush()
        while event.command_execution_status:
            time.sleep(0.01)
    assert advice_of(result, "idle-device") is None and result.busy_seconds > 0.25


def download(line, cost, count=1000):
    site = (Frame("p.py", line, ""),)
    return ProfileRow("download", "", site, True, count, 8 * count, timed=count, cost=cost)


def rules(*rows, seconds=10.0, of_processes=0.0):
    return [
        (each.rule, len(each.locations)) for each in advice.advise(rows, seconds, of_processes, 9)
    ]


def test_advice_needs_a_twentieth_of_the_run():
    assert rules(download(1, 0.49)) == [] and rules(download(1, 0.51)) == [("small-transfers", 1)]
    assert rules(download(1, 0.51), of_processes=40) == []
    assert rules(download(1, 0.01), seconds=0.05) == [] == rules(download(1, 5, count=99))
    assert rules(evolve(download(1, 5), bytes=1000 * MIB)) == []


def test_lines_add_up_and_a_first_build_hides_nothing():
    assert rules(download(1, 0.3), download(2, 0.3), download(3, 0.01)) == [("small-transfers", 2)]
    assert rules(download(1, 0.3), ProfileRow("build", "", (), True, 1, host_seconds=5.0))
