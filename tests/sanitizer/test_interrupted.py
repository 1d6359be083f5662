"""A signal handler or a finalizer can run at any line of the checks too."""

import ctypes
import threading
from functools import partial

import numpy as np
import pyopencl as cl
import pytest
from hazards import checking, i32
from injection import collecting, interrupted, sweep
from support import COMPLETE

from membrane.sanitizer import switch

pytestmark = pytest.mark.exhaustive


def handing_over(lab, source, target, other):
    upload = cl.enqueue_copy(lab.queue, source, np.ones(1000, i32), is_blocking=False)
    lab.copy(other, (1000,), None, target, source, wait_for=[upload]).wait()


def behind_a_gate(lab, source, target, other, gate):
    event = lab.put(other, (1000,), None, source, i32(1), wait_for=[gate])
    lab.copy(lab.queue, (1000,), None, target, source, wait_for=[event])


def mapping(lab, source, target, other):
    view, _ = cl.enqueue_map_buffer(other, lab.blank(), cl.map_flags.WRITE, 0, 1000, i32)
    del view
    cl.enqueue_fill_buffer(lab.queue, target, i32(1), 0, 4000)


@pytest.mark.parametrize("kind", ["an exception", "a finalizer"])
@pytest.mark.parametrize("action", [handing_over, behind_a_gate, mapping])
@pytest.mark.unmeasured
def test_no_false_finding_follows(lab, threads_rig, action, kind):
    def scenario(run):
        source, target, gate = lab.zeros(), lab.zeros(), cl.UserEvent(lab.ctx)
        args = lab, source, target, other, *[gate] * (action is behind_a_gate)
        if kind == "an exception":
            is_cut = interrupted(run, lambda: action(*args))
        else:
            is_cut = run(collecting(meanwhile), lambda: action(*args))
        gate.set_status(COMPLETE)
        other.finish(), lab.queue.finish(), third.finish()
        lab.put(other, (1000,), None, source, i32(2)).wait()
        assert lab.get(target).sum() in ((0, 1000) if is_cut else (1000,))

    def meanwhile():
        lab.put(third, (1000,), None, lab.blank(), i32(3))

    other, third = lab.other(), lab.other()
    with checking(replay="none") as found:
        sweep(scenario, "line", stride=5)
        lab.put(other, (1000,), None, last := lab.blank(), i32(1))
        lab.get(last)
    assert found == ["race"] and "lab.get(last)" in found.text


def test_a_timeout_from_another_thread_is_not_taken_for_a_failure_of_the_checks(lab, monkeypatch):
    raise_here = ctypes.pythonapi.PyThreadState_SetAsyncExc
    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(TimeoutError)
    with checking(), monkeypatch.context() as patch, pytest.raises(TimeoutError):
        memory = lab.zeros()
        patch.setattr(switch, "renew_crash_stream", partial(raise_here, *arguments))
        lab.put(lab.queue, (1,), None, memory, i32(1))
