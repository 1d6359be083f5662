"""One thread's block ends while another thread's begins."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyopencl as cl
import pytest
from support import MIB, RW

import membrane
from membrane.registry.listeners import Listener


def scope_releases(rig, inside):
    with membrane.scope():
        inside()
        buffer = rig.buffer()
    return membrane.is_released(buffer)


def is_refused(rig):
    try:
        cl.Buffer(rig.ctx, RW, 2 * MIB)
    except membrane.BudgetExceededError:
        return True
    return False


def budget_refuses(rig, inside):
    with membrane.budget(hard=MIB):
        inside()
        return is_refused(rig)


@pytest.mark.parametrize("works", [scope_releases, budget_refuses])
def test_a_block_that_begins_as_the_last_one_ends(threads_rig, monkeypatch, works):
    has_begun, may_go_on, rivals = threading.Event(), threading.Event(), []

    def inside():
        has_begun.set()
        may_go_on.wait(60)

    def unsubscribe(listener, plain=Listener.unsubscribe):
        monkeypatch.undo()
        rivals.append(executor.submit(works, threads_rig, inside))
        is_early = has_begun.wait(0.2)
        plain(listener)
        may_go_on.set()
        is_early and rivals[0].result()

    with ThreadPoolExecutor() as executor:
        assert works(threads_rig, lambda: monkeypatch.setattr(Listener, "unsubscribe", unsubscribe))
    assert rivals[0].result()


def test_a_budget_that_is_entered_just_after_another_has_ended(rig):
    with membrane.budget(soft="1 TiB"):
        later = membrane.budget(hard=MIB)  # as by a thread that has yet to run its `with`
    with later:
        assert is_refused(rig)


def test_blocks_that_begin_together_put_the_earlier_budget_back(rig):
    with membrane.budget():
        membrane.budget(hard=MIB)
        first, second = membrane.budget(soft="1 TiB"), membrane.budget(soft="2 TiB")
        with first, second:
            assert not is_refused(rig)
        assert is_refused(rig)
