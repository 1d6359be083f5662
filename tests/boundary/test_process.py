"""Forks, and the end of the process."""

import os
import sys

import pytest
from support import COMPLETE, PRELUDE, script

from membrane.boundary import requirements

FORK = """
import warnings
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
def in_child(action):
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        action()
        sys.exit(0)  # through the whole of interpreter shutdown
    assert os.waitpid(pid, 0)[1] == 0
"""
AFTER = "import membrane\nfrom support import *\n" + FORK
USED = AFTER + "rig = Rig()\nctx, queue = rig.ctx, rig.queue\n"

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


@forks
def test_every_use_in_a_forked_child_raises():
    output = script(
        """
        buffer, pool, event = rig.buffer(), rig.pool(), cl.enqueue_marker(queue)
        native, device = membrane.unwrap(rig.buffer()), queue.device
        uses = [
            lambda: rig.first(buffer), lambda: rig.stamp(queue, (1,), None, buffer), queue.finish,
            rig.buffer, cl.get_platforms, lambda: cl.Context(), lambda: pool(64), pool.free_held,
            event.wait, buffer.release, lambda: native.size, lambda: queue.device,
            lambda: device.int_ptr, lambda: rig.program.put, lambda: cl.Buffer.from_int_ptr(1),
        ]
        def child():
            assert not membrane.is_released(buffer) and not membrane.live() and repr(native)
            for use in uses:
                try:
                    use()
                except membrane.ForkedProcessError as error:
                    print("spawn" in str(error))
        in_child(child)
        print(rig.first(buffer))
        """,
        USED,
    )
    assert output == "True\n" * 15 + "1\n"


@forks
def test_a_child_that_leaves_opencl_alone_releases_nothing():
    script(
        """
        import gc
        objects = [MAKERS[name](rig) for name in COUNTED]
        handles = [C(obj).retain() for obj in objects]
        with rig.gate() as gate, membrane.deferred_release() as pending:
            objects[2].release()
            objects.append(cl.enqueue_copy(queue, rig.buffer(), np.zeros(4), is_blocking=False,
                                           wait_for=[gate]))
            counts = [handle.count() for handle in handles]
            def child():
                objects.clear()
                pending.flush()
                gc.collect()
                membrane.stats()
                assert [handle.count() for handle in handles] == counts
                os._exit(0)
            in_child(child)
        queue.finish()
        in_child(objects.clear)
        """,
        USED,
    )


@forks
def test_forking_before_any_use_works():
    assert script("in_child(lambda: print((r := Rig()).first(r.buffer(5))))", AFTER) == "5\n"


@forks
def test_use_from_before_the_import_counts():
    output = script(
        """
        import membrane
        def child():
            try:
                rig.queue.finish()
            except membrane.ForkedProcessError:
                print("refused", flush=True)
            os._exit(0)
        in_child(child)
        """,
        "from support import *\nrig = Rig()\n" + FORK,
    )
    assert output == "refused\n"


def test_exit_with_everything_alive_is_silent():
    script("""
        import pyopencl.array as cla
        membrane.debug()
        objects = [make(rig) for name, make in MAKERS.items() if rig.has_svm or "svm" not in name]
        mapped = cl.enqueue_map_buffer(queue, rig.buffer(), 1, 0, (1,), np.int32)
        array = cla.zeros(queue, 4, np.int32) + 1
        class Late:
            def __del__(self):
                self.buffer.release()
        np.late = late = Late()  # in a module that outlives membrane's
        late.buffer = rig.buffer()
        queue.finish()
    """)


@pytest.mark.parametrize("gated", [True, False])
def test_exit_with_work_in_flight_neither_crashes_nor_hangs(svm_rig, gated):
    script(f"""
        hosted = cl.Buffer(ctx, USE_HOST, hostbuf=np.zeros(16 * MIB, np.int32))
        svm = rig.svm(64 * MIB)
        for memory in (hosted, svm):
            rig.stamp(queue, (16 * MIB,), None, memory).wait()
        gates = [cl.UserEvent(ctx)] * {gated}
        for memory in (hosted, svm) * 5:
            rig.stamp(queue, (16 * MIB,), None, memory, wait_for=gates)
        if gates:
            copy = cl.enqueue_copy(queue, np.zeros(4), rig.buffer(), is_blocking=False)
    """)


@pytest.mark.parametrize("make", ["rig.svm(64 * MIB)", "rig.svm_pool()(64 * MIB)"])
def test_the_exit_waits_for_work_on_svm_even_if_its_queue_is_gone(need, make):
    need("SVM", "threads")
    first = "import atexit\natexit.register(lambda: print(last.command_execution_status))\n"
    source = f"""
        svm, other = {make}, cl.CommandQueue(ctx)
        for _ in range(20):
            last = rig.stamp(other, (16 * MIB,), None, svm)
        del other
    """
    assert script(source, first + PRELUDE) == f"{COMPLETE}\n"


@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_an_endless_kernel_on_svm_does_not_hang_the_exit(need):
    need("SVM", "threads")
    script("""
        source = "kernel void spin(global volatile int *p) { for (;;) p[0]++; }"
        cl.Program(ctx, source).build().spin(queue, (1,), None, rig.svm())
    """)


@pytest.mark.parametrize("listed", ["before", "after"])
@forks
def test_a_parent_that_only_listed_platforms_may_fork(listed):
    steps = ["import membrane\n", "platforms = cl.get_platforms()\n"]
    prelude = "from support import *\n" + "".join(steps[:: 1 if listed == "after" else -1]) + FORK
    child = "in_child(lambda: print(bool(platforms[0].name), (r := Rig()).first(r.buffer(5))))"
    assert script(child, prelude) == "True 5\n"


@forks
def test_a_child_finds_frozen_events():
    output = script(
        """
        import gc
        def child():
            try:
                event.wait()
            except membrane.ForkedProcessError:
                print("refused", flush=True)
            os._exit(0)
        with rig.gate() as gate:
            event = rig.stamp(queue, (1,), None, rig.buffer(), wait_for=[gate])
            gc.freeze()
            assert event in membrane.live()
            in_child(child)
        queue.finish()
        """,
        USED,
    )
    assert output == "refused\n"


def test_running_without_the_gil_is_warned_of(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    with pytest.warns(RuntimeWarning, match="needs the GIL"):
        requirements.check_gil()
