"""A program cannot tell that it is profiled."""

import weakref

import numpy as np
import pyopencl as cl
import pytest
from injection import interrupted, sweep
from support import OUT_OF_ORDER, C, eventually

import membrane
from membrane.registry import backlog

TIMED = int(cl.command_queue_properties.PROFILING_ENABLE)
KEY = int(cl.queue_properties.PROPERTIES) if hasattr(cl, "queue_properties") else 0


def outcome(action):
    try:
        return action()
    except (cl.Error, TypeError, AttributeError, RuntimeError) as error:
        return type(error), str(error).partition("\n")[0]


def seen_of(rig, *args, **kwargs):
    queue = cl.CommandQueue(rig.ctx, *args, **kwargs)
    event = rig.stamp(queue, (1,), None, rig.buffer())
    event.wait()
    asked = [
        lambda: queue.properties,
        lambda: queue.get_info(cl.command_queue_info.PROPERTIES),
        lambda: queue.get_info(cl.command_queue_info.PROPERTIES_ARRAY),
        lambda: membrane.unwrap(queue).properties,
        lambda: event.command_queue.properties,
        lambda: event.profile.end > 0,
        lambda: event.get_profiling_info(cl.profiling_info.START) > 0,
    ]
    return [*map(outcome, asked)]


@pytest.mark.filterwarnings("ignore:queue properties")
@pytest.mark.parametrize(
    "properties",
    [(), 0, TIMED, int(OUT_OF_ORDER), np.int64(0), [], [KEY, 0], [KEY, TIMED], None, "x", 1 << 20],
    ids=repr,
)
def test_a_queue_and_its_events_answer_as_before(rig, need, properties):
    if isinstance(properties, list):
        need("OpenCL 2")
    ways = [((None, properties), {}), ((), {"properties": properties})]
    for args, kwargs in [((), {})] if isinstance(properties, tuple) else ways:
        plain = outcome(lambda: seen_of(rig, *args, **kwargs))  # noqa: B023
        with membrane.profile() as result:
            assert outcome(lambda: seen_of(rig, *args, **kwargs)) == plain  # noqa: B023
        assert not result.untimed or not rig.offers("timestamps")


def test_no_event_and_no_array_is_kept_alive(rig):
    with membrane.profile():
        queue, host, buffer = cl.CommandQueue(rig.ctx), np.zeros(1 << 14), rig.buffer(0, 1 << 15)
        events = [cl.enqueue_copy(queue, buffer, host, is_blocking=False) for _ in range(4)]
        events.append(rig.stamp(queue, (1,), None, buffer))
        references = [*map(weakref.ref, (host, buffer, *events))]
        del host, buffer, events
        assert not any(each() is not None for each in references)
        queue.finish()
        assert not backlog.backlogs


def test_the_driver_gets_an_event_back_after_the_wait(rig):
    def count():
        queue = cl.CommandQueue(rig.ctx)
        event = cl.enqueue_copy(queue, np.empty(4), rig.buffer())
        queue.finish()
        return event

    with membrane.profile():
        event = count()
        assert eventually(lambda: C(event).count() == 1)


def test_dropping_a_copys_event_still_waits(bench):
    with membrane.profile():
        queue, host = cl.CommandQueue(bench.ctx), np.zeros(1, np.float32)
        bench.toil(queue, 5000)
        cl.enqueue_copy(queue, host, bench.data, is_blocking=False)
        assert host[0] > 900


@pytest.mark.exhaustive
def test_an_exception_at_any_line_arrives_and_a_command_runs_at_most_once(bench, no_gc):
    with membrane.profile() as result:
        queue, counter = cl.CommandQueue(bench.ctx), bench.rig.buffer(0)

        def work():
            bench.bump(queue, (1,), None, counter)
            cl.enqueue_copy(queue, np.empty(1), counter, is_blocking=False)
            cl.enqueue_copy(queue, np.empty(1), counter)
            queue.finish()

        def scenario(run):
            before = bench.rig.first(counter, queue)
            is_cut = interrupted(run, work)
            assert bench.rig.first(counter, queue) - before in ((0, 1) if is_cut else (1,))
            assert not (
                backlog.current_waits() or backlog.unfinished() or backlog._lock._is_owned()
            )

        sweep(scenario, "line")
    assert result.device and not result._section.failures
