"""What holds each kind of wait up."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pytest
from profiling import here
from support import OUT_OF_ORDER, C, eventually

from membrane.findings.streams import Stream
from membrane.registry import backlog
from membrane.stalls import causes, watchdog


@pytest.fixture
def dog(threads_rig, tmp_path, monkeypatch, debug):
    """A watchdog that runs twenty times as fast. Its `printed` gives its notices."""
    monkeypatch.setattr(watchdog, "FIRST_NOTICE", 0.5)
    monkeypatch.setattr(watchdog, "_PAUSE", 0.01)
    for module in watchdog, causes:
        monkeypatch.setattr(module, "SHORTEST_STALL", 0.05)
    with open(tmp_path / "notices", "w") as file:
        stream = Stream(file.fileno())
        made = watchdog.Watchdog(stream)
        made.printed = (tmp_path / "notices").read_text
        made.start()
        yield made
        made.stop()
        stream.close()
    assert not backlog.backlogs


@contextmanager
def stuck(dog, rig, wait):
    """Yield the one stall, while a thread is in `wait`, which is given a user event."""
    with rig.gate() as gate:
        (thread := threading.Thread(target=wait, args=[gate])).start()
        (stall,) = eventually(lambda: dog.stalls(is_for_report=False))
        yield stall
    thread.join()


def places(stall):
    return [(each.role, each.site[0].line if each.site else 0) for each in stall.locations]


def on_another_queue(queue, event, rig):
    queue.flush()
    cl.enqueue_copy(rig.queue, np.empty(1), rig.buffer(), wait_for=[event])


def poll(queue, event, rig):
    queue.flush()
    while event.command_execution_status > 0:
        time.sleep(0.001)


def of_image(queue, event, rig):
    host = np.empty((4, 4, 4), np.float32)
    cl.enqueue_copy(queue, host, rig.image(), origin=(0, 0), region=(4, 4))


WAITS = {
    "finish": lambda queue, event, rig: queue.finish(),
    "wait": lambda queue, event, rig: event.wait(),
    "wait_for_events": lambda queue, event, rig: cl.wait_for_events([event]),
    "download": lambda queue, event, rig: cl.enqueue_copy(queue, np.empty(1), rig.buffer()),
    "another queue": on_another_queue,
    "dropped event": lambda queue, event, rig: bool(
        cl.enqueue_copy(queue, np.empty(1), rig.buffer(), is_blocking=False)
    ),
    "polling": poll,
    "image": of_image,  # pyopencl holds the GIL in this, and in the next
    "SVM": lambda queue, event, rig: cl.enqueue_copy(queue, np.empty(512), rig.svm()),
}


@pytest.mark.parametrize("way", WAITS)
def test_each_wait_leads_to_the_user_event(dog, rig, need, way):
    if way == "SVM":
        need("SVM")
    queue, line = cl.CommandQueue(rig.ctx), here(3)

    def wait(gate):
        rig.stamp(queue, (1,), None, rig.buffer(), wait_for=[gate])
        events = [rig.put(queue, (1,), None, rig.buffer(), np.int32(n)) for n in range(3)]
        WAITS[way](queue, events[-1], rig)

    with stuck(dog, rig, wait) as stall:
        assert (stall.subject, stall.state) == ("kernel 'stamp'", "user event")
        own, made, behind, *_, host = stall.locations
        assert (own.site[0].line, made.site[0].source) == (line, "event = cl.UserEvent(self.ctx)")
        assert (behind.role, behind.site[0].line) == (
            "behind it, 3 launches of kernel 'put'",
            line + 1,
        )
        assert host.role == "the host waits" and host.site[1].line == line + 2


def test_the_host_itself_may_wait_for_a_user_event(dog, rig):
    with stuck(dog, rig, cl.Event.wait) as stall:
        assert stall.headline.startswith("the host has waited")


def test_on_an_out_of_order_queue_only_the_waits_count(dog, rig, need):
    queue = cl.CommandQueue(need("out-of-order queues").ctx, properties=OUT_OF_ORDER)

    def wait(gate):
        first = rig.put(queue, (1,), None, rig.buffer(), np.int32(0), wait_for=[gate])
        second = rig.stamp(queue, (1,), None, rig.buffer(), wait_for=[gate])
        cl.enqueue_marker(queue, [second]).wait()
        first.wait()

    with stuck(dog, rig, wait) as stall:
        assert stall.subject == "kernel 'stamp'" and places(stall)[2][0] == "behind it, 1 marker"


def test_a_long_backlog_is_listed_in_brief(dog, rig):
    def wait(gate):
        cl.enqueue_barrier(rig.queue, [gate])
        for number in range(600):
            exec(compile("cl.enqueue_marker(rig.queue)", f"line{number % 6}.py", "exec"))
        rig.queue.finish()

    with stuck(dog, rig, wait) as stall:
        roles = [role for role, _ in places(stall)[2:-1]]
        assert roles == ["behind it, 100 markers"] * 3 + ["and 300 more commands"]


def test_work_of_c_code_is_said_to_be_unseen(dog, rig):
    queue = cl.CommandQueue(rig.ctx)
    with stuck(dog, rig, lambda gate: (C(queue).wait_for(gate), queue.finish())) as stall:
        assert stall.subject == "work that C code has enqueued"


def test_notices_come_at_doubling_times_and_once_for_a_line(dog, rig):
    def wait(gate):
        rig.stamp(rig.queue, (1,), None, rig.buffer(), wait_for=[gate]).wait()

    start = time.monotonic()
    with stuck(dog, rig, wait):
        assert eventually(lambda: dog.printed().count("still waiting") == 2)
        assert time.monotonic() - start >= 1
    with stuck(dog, rig, wait):
        time.sleep(0.7)
    assert dog.printed().count("still waiting: kernel 'stamp' has waited") == 2


def test_work_that_nobody_waits_for_is_no_stall(dog, rig):
    with rig.gate() as gate:
        rig.stamp(rig.queue, (1,), None, rig.buffer(), wait_for=[gate])
        time.sleep(0.7)
        assert dog.stalls() == () and dog.printed() == ""


def test_a_queue_that_gets_on_is_no_stall(dog, rig, need):
    need("timely statuses")
    gates = [cl.UserEvent(rig.ctx) for _ in range(40)]
    for gate in gates:
        rig.stamp(rig.queue, (1,), None, rig.buffer(), wait_for=[gate])
    (thread := threading.Thread(target=rig.queue.finish)).start()
    for gate in gates:
        time.sleep(0.02)
        gate.set_status(0)
    thread.join()
    assert dog.printed() == ""


def test_the_events_of_finished_work_are_let_go_unasked(dog, rig):
    rig.stamp(queue := cl.CommandQueue(rig.ctx), (1,), None, rig.buffer())
    queue.flush()
    assert eventually(lambda: not backlog.backlogs)
