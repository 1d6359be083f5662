import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest
from support import MIB, RW, python, script

import membrane
from membrane import BudgetExceededError
from membrane.control import budgets
from membrane.control.budgets import reclaim
from membrane.registry import listeners
from membrane.registry.formatting import parse_size


@pytest.fixture
def ctx(rig, no_gc):
    """A context of the test's own, so that nothing else counts against its budget."""
    return cl.Context(rig.ctx.devices)


@pytest.fixture
def collections():
    seen = []
    gc.callbacks.append(lambda phase, info: phase == "start" and seen.append(info["generation"]))
    yield seen
    gc.callbacks.pop()


def garbage(*objects):
    cycle = [*objects]
    cycle.append(cycle)
    return cycle


def test_young_cycles_are_collected_first_and_old_ones_last(ctx, collections):
    kept = cl.Buffer(ctx, RW, MIB)
    with membrane.budget("4 MiB", "4 MiB", context=ctx):
        for _ in range(20):
            garbage(cl.Buffer(ctx, RW, MIB))
        assert collections and 2 not in collections
        gc.collect()
        old = garbage(cl.Buffer(ctx, RW, 3 * MIB))
        gc.collect()
        del old, collections[:]
        assert cl.Buffer(ctx, RW, 3 * MIB).size and kept.size == MIB


def test_unused_pool_blocks_are_freed_but_reuse_is_never_refused(ctx, collections):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(cl.CommandQueue(ctx)))
    with membrane.budget(hard="8 MiB", context=ctx):
        for size in range(1, 8):
            pool(size * MIB)
        del collections[:]
        assert pool(7 * MIB).size <= pool.managed_bytes <= 8 * MIB and not collections


def test_it_waits_for_queued_work_that_holds_dropped_buffers(rig, ctx):
    queue, pattern = cl.CommandQueue(ctx), np.int32(1)
    with membrane.budget(hard="16 MiB", context=ctx):
        for _ in range(20):
            cl.enqueue_fill_buffer(queue, cl.Buffer(ctx, RW, 8 * MIB), pattern, 0, MIB)
            assert ctx._mb_context_total.now <= 16 * MIB
    queue.finish()


def test_reclaiming_does_not_deadlock_on_an_unset_user_event(rig, ctx):
    queue, gate, host = cl.CommandQueue(ctx), cl.UserEvent(ctx), np.ones(4)
    with membrane.budget(hard=MIB, context=ctx):
        garbage(
            cl.enqueue_copy(
                queue, cl.Buffer(ctx, RW, MIB), host, is_blocking=False, wait_for=[gate]
            )
        )
        with pytest.raises(BudgetExceededError, match="waiting for queued work"):
            cl.Buffer(ctx, RW, MIB)
        gate.set_status(0)
        assert cl.Buffer(ctx, RW, MIB).size == MIB
    queue.finish()


def test_a_live_set_above_the_soft_limit_backs_off(ctx, collections, monkeypatch):
    monkeypatch.setattr(budgets, "_REST", 1e9)  # so that the machine's speed plays no part
    with membrane.budget(soft=MIB, context=ctx):
        kept = [cl.Buffer(ctx, RW, MIB) for _ in range(50)]
    assert len(kept) == 50 and len(collections) == 2


def test_threads_that_cross_together_collect_once(threads_rig, ctx, monkeypatch):
    calls, barrier = [], threading.Barrier(4)

    def slowly(*args):
        calls.append(threading.Event().wait(0.2))
        return reclaim(*args)

    monkeypatch.setattr(budgets, "reclaim", slowly)
    garbage(cl.Buffer(ctx, RW, 8 * MIB))
    with membrane.budget("8 MiB", context=ctx), ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: (barrier.wait(), cl.Buffer(ctx, RW, MIB)), range(4)))
    assert len(calls) == 1


def test_racing_threads_fill_the_hard_limit_exactly(threads_rig):
    script("""
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-6)
        def fill(_):
            kept = []
            try:
                while True:
                    kept.append(cl.Buffer(ctx, RW, 1024))
            except membrane.BudgetExceededError:
                return kept
        with membrane.budget(hard=MIB), ThreadPoolExecutor(8) as executor:
            for _ in range(3):
                assert sum(map(len, list(executor.map(fill, range(8))))) == 1024
        assert membrane.stats().peak_device_bytes == MIB
    """)


LAYOUT = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
ALLOCATIONS = {
    "buffer": lambda ctx: cl.Buffer(ctx, RW, np.int64(2 * MIB)),
    "copied buffer": lambda ctx: cl.Buffer(ctx, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(2 * MIB)),
    "image": lambda ctx: cl.create_image(ctx, RW, LAYOUT, shape=(512, 256)),
    "allocator": lambda ctx: cl.tools.DeferredAllocator(ctx)(2 * MIB),
    "pool": lambda ctx: cl.tools.MemoryPool(cl.tools.ImmediateAllocator(cl.CommandQueue(ctx)))(
        2 * MIB
    ),
    "pipe": lambda ctx: cl.Pipe(ctx, RW, 1024, 2048),
    "svm": lambda ctx: cl.SVMAllocation(ctx, 2 * MIB, 0, RW),
    "svm pool": lambda ctx: cl.tools.SVMPool(cl.tools.SVMAllocator(ctx))(2 * MIB),
}


@pytest.mark.parametrize("allocation", ALLOCATIONS)
@pytest.mark.sampled(2)
def test_past_the_hard_limit_nothing_is_allocated_and_the_program_goes_on(
    rig, ctx, allocation, debug
):
    if not hasattr(cl, "SVM") and allocation.startswith(("pipe", "svm")):
        pytest.skip("this pyopencl was built for OpenCL 1.2")
    kept = membrane.wrap(cl.Buffer(ctx, RW, 3 * MIB), label="big")
    with membrane.budget(hard="4 MiB", context=ctx):
        with pytest.raises(cl.MemoryError) as caught:
            ALLOCATIONS[allocation](ctx)
        assert ctx._mb_context_total.now == kept.size and cl.Buffer(ctx, RW, MIB).size
        assert cl.Buffer(rig.ctx, RW, 8 * MIB).size  # another context
    error = pickle.loads(pickle.dumps(caught.value))
    assert type(error) is BudgetExceededError and error.what.is_out_of_memory()
    assert error.requested >= 2 * MIB and error.limit == 4 * MIB
    assert "limit of 4 MiB" in str(error) and "3 MiB in 1 x Buffer 'big' from test_b" in str(error)


def test_a_call_stays_in_force_and_a_block_puts_back_what_was_there(ctx):
    membrane.budget(hard=5, context=ctx)
    assert membrane.budget(hard=10, context=ctx).hard == 10
    with membrane.budget(context=ctx):
        assert cl.Buffer(ctx, RW, 64).size
    with pytest.raises(BudgetExceededError, match="limit of 10 B"):
        cl.Buffer(ctx, RW, 64)
    membrane.budget(context=ctx)
    assert cl.Buffer(ctx, RW, 64).size


def test_the_drivers_own_out_of_memory_error_gains_the_summary(svm_rig):
    kept = membrane.wrap(cl.Buffer(svm_rig.ctx, RW, 99 * MIB), label="hog")
    with pytest.raises(cl.RuntimeError, match=r"99 MiB in 1 x Buffer 'hog'") as caught:
        svm_rig.svm(1 << 50)
    assert caught.value.code == cl.status_code.OUT_OF_RESOURCES and kept.size


@pytest.mark.exhaustive
def test_reports_made_meanwhile_do_not_defeat_the_budget(tmp_path):
    (tmp_path / "p.py").write_text(
        "import membrane\nfrom support import *\nrig = Rig()\nmembrane.budget(hard='8MiB')\n"
        "for _ in range(300):\n    cycle = [cl.Buffer(rig.ctx, RW, MIB)]\n"
        "    cycle.append(cycle)\n    time.sleep(0.002)"
    )
    done = python("-m", "membrane", "run", "--every=0.05", "--json=s.json", "p.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("how", ["environment", "flag"])
@pytest.mark.exhaustive
def test_the_soft_limit_from_outside(tmp_path, how):
    (tmp_path / "p.py").write_text(
        "import gc, membrane\nfrom support import *\nrig = Rig()\ngc.disable()\n"
        "for _ in range(50):\n    cycle = [cl.Buffer(rig.ctx, RW, MIB)]\n    cycle.append(cycle)\n"
        "    del cycle\nprint(membrane.stats().peak_device_bytes // MIB)"
    )
    if how == "flag":
        done = python("-m", "membrane", "run", "--budget", "8MiB", tmp_path / "p.py")
    else:
        done = python(tmp_path / "p.py", env={"MEMBRANE_BUDGET": "8m"})
    assert done.stdout == "8\n"


@pytest.mark.parametrize(
    "size, expected",
    [("2GiB", 2 << 30), ("2 gb", 2 * 10**9), ("1.5G", 3 << 29), ("512m", 512 << 20),
     (" 4 KiB ", 4096), ("1_000", 1000), ("2e3", 2000), (".5k", 512), (7, 7),
     (np.int64(7), 7), (2e9, 2 * 10**9)],
)  # fmt: skip
def test_sizes_as_people_type_them(size, expected):
    assert parse_size(size) == expected


@pytest.mark.parametrize(
    "arguments, cause",
    [({"soft": -1}, "negative"), ({"hard": "-2G"}, "hard limit '-2G' is negative"),
     ({"soft": " "}, "empty"), ({"soft": "1,5G"}, "ambiguous"), ({"soft": "1.000"}, "ambiguous"),
     ({"soft": "2 apples"}, "unknown unit"), ({"soft": "GiB"}, "not a number"),
     ({"soft": float("inf")}, "not finite"), ({"soft": True}, "not bool"),
     ({"soft": "2G", "hard": "1G"}, "above the hard"), ({"soft": 1, "context": 0}, "not int")],
)  # fmt: skip
def test_bad_limits_name_the_cause_and_change_nothing(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        membrane.budget(**arguments)
    assert not listeners.of_limits


def test_a_fraction_of_a_byte_is_refused_but_a_computed_share_is_not():
    for size in (0.5, 1.5):
        with pytest.raises(ValueError, match=f"a number means bytes.*'{size} GiB'"):
            membrane.budget(size)
    assert parse_size(0.7 * 12345678) == 8641974


def test_blocks_that_end_out_of_order_leave_no_limit_behind(ctx):
    first = membrane.budget(hard=MIB, context=ctx).__enter__()
    with membrane.budget(hard=3 * MIB, context=ctx):
        first.__exit__()
        with pytest.raises(BudgetExceededError, match="limit of 3 MiB"):
            cl.Buffer(ctx, RW, 4 * MIB)
    assert cl.Buffer(ctx, RW, 4 * MIB).size and not listeners.of_limits


@pytest.mark.parametrize("shape", [(256,), (16, 16)])
def test_an_image_array_counts_all_its_images(ctx, shape):
    descriptor, types = cl.ImageDescriptor(), cl.mem_object_type
    descriptor.image_type = types.IMAGE1D_ARRAY if len(shape) == 1 else types.IMAGE2D_ARRAY
    descriptor.shape = shape
    descriptor.array_size = 512
    with membrane.budget(hard=MIB, context=ctx):
        with pytest.raises(BudgetExceededError, match="request for 2 MiB"):
            cl.Image(ctx, RW, LAYOUT, desc=descriptor)
        assert ctx._mb_context_total.peak == 0


def test_a_contexts_budget_counts_what_it_had_before(rig):
    context = cl.Context(rig.ctx.devices)
    pool = rig.pool(cl.CommandQueue(context))
    kept = [cl.Buffer(context, RW, MIB), pool(MIB)]
    with membrane.budget(hard=3 * MIB, context=context):
        with pytest.raises(BudgetExceededError):
            cl.Buffer(context, RW, MIB + 1)
        del kept[0]
        assert cl.Buffer(context, RW, MIB + 1).size == MIB + 1
