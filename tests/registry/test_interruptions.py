"""A signal handler or a finalizer can run between any two instructions of membrane's.

Its exception must arrive, no command may run twice, and the figures must be exact afterwards.
"""

import gc
import sys
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from injection import OURS, collecting, interrupted, sweep
from support import MAKERS, RW, USE_HOST, C, eventually, script

import membrane
from membrane import UseAfterReleaseError
from membrane.leakcheck.debug import ScanScheduler
from membrane.leakcheck.tracker import Tracker
from membrane.leakcheck.verdict import summarize
from membrane.registry import accounting
from membrane.registry.locks import holding, new_lock

pytestmark = pytest.mark.sampled(13)

COUNT = "kernel void add(global int *p, int amount) { p[0] += amount; }"
RAISED = pytest.mark.parametrize("error", [TimeoutError, SystemExit])


@pytest.fixture
def figures(rig, no_gc):
    """A function that gives all the counts and bytes that have changed since the test began."""

    def read():
        rig.queue.finish()
        now = membrane.stats()
        totals = {
            name: getattr(now, name) for name in ("device_bytes", "pending_bytes", "host_bytes")
        }
        kinds = {name: (kind.count, kind.bytes) for name, kind in now.kinds.items()}
        return totals | kinds | {"pool_bytes": now.pool_bytes}

    assert rig.queue.device.platform  # the queue keeps its device from now on
    start = read()
    return lambda: {name: value for name, value in read().items() if value != start[name]}


@pytest.fixture(scope="module")
def program(rig):
    return cl.Program(rig.ctx, COUNT).build()


def typed(kernel):
    kernel.set_scalar_arg_dtypes([None, np.int32])
    return kernel


def in_two_steps(kernel):
    def launch(queue, size, local, *args):
        kernel.set_args(*args)
        return cl.enqueue_nd_range_kernel(queue, kernel, size, local)

    return launch


ROUTES = {"untyped": lambda kernel: kernel, "typed": typed, "two steps": in_two_steps}


@RAISED
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["buffer", "host buffer", "pooled buffer", "svm"])
def test_a_launch_runs_at_most_once(rig, program, make, route, error, figures):
    kernel, memory = cl.Kernel(program, "add"), make()
    launch = ROUTES[route](kernel)
    cl.enqueue_fill(rig.queue, memory, np.int32(0), 4)

    def scenario(run):
        before = rig.first(memory)
        cut = interrupted(run, lambda: launch(rig.queue, (1,), None, memory, np.int32(1)), error)
        assert rig.first(memory) - before in ((0, 1) if cut else (1,))
        assert not kernel._mb_state.lock._is_owned() and not accounting.is_catching_up()

    sweep(scenario)
    kernel = launch = memory = None
    assert eventually(lambda: not figures(), 2), figures()


def mapped(rig, buffer):
    return cl.enqueue_map_buffer(rig.queue, buffer, cl.map_flags.WRITE, 0, (4,), np.int32)[0]


ACTIONS = {
    "upload": lambda rig: cl.enqueue_copy(rig.queue, rig.buffer(), np.zeros(4), is_blocking=False),
    "download": lambda rig: cl.enqueue_copy(rig.queue, np.zeros(4), rig.buffer()).wait(),
    "map and unmap": lambda rig: mapped(rig, rig.buffer()).base.release(),
    "map and drop": lambda rig: (mapped(rig, MAKERS["host buffer"](rig)).size, rig.queue.finish()),
    "pool": lambda rig: [rig.stamp(rig.queue, (1,), None, pool(64)) for pool in [rig.pool()] * 2],
    "look-up": lambda rig: rig.buffer()[:128].associated_memobject.release(),
    "array": lambda rig: (cla.empty(rig.queue, 4, np.int32).fill(1), membrane.stats()),
    **{name: MAKERS[name] for name in ("queue", "image", "user event", "kernel", "host buffer")},
}


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.exhaustive
def test_the_exception_arrives_and_the_figures_stay_exact(rig, action, request):
    if action == "kernel" and cl.VERSION < (2026,):
        pytest.skip("pyopencl 2025.1 aborts on an exception inside its Kernel constructor")
    ACTIONS[action](rig)  # fills pyopencl's caches
    figures = request.getfixturevalue("figures")

    def scenario(run):
        interrupted(run, lambda: ACTIONS[action](rig))
        gc.collect(0)  # the traceback is in a cycle
        assert eventually(lambda: not figures(), 2), figures()

    sweep(scenario)


@RAISED
@pytest.mark.parametrize("kind", ["buffer", "host buffer", "queue", "kernel", "user event"])
def test_a_release_happens_whole_or_not_at_all(make, error, figures):
    def scenario(run):
        obj = make()
        handle = C(obj).retain()
        interrupted(run, obj.release, error)
        if not membrane.is_released(obj):
            assert type(obj).from_int_ptr(handle.address) is obj
            obj.release()
        with pytest.raises(UseAfterReleaseError):
            _ = obj.reference_count
        assert handle.count() == 1 and not figures()
        handle.release()

    sweep(scenario)


@pytest.mark.parametrize("kind", ["buffer", "queue", "user event"])
def test_a_look_up_leaves_no_twin(make, figures):
    obj = make()
    cls, handle = type(obj), C(obj).retain()
    del obj

    def scenario(run):
        interrupted(run, lambda: cls.from_int_ptr(handle.address))
        found = cls.from_int_ptr(handle.address)
        assert found is cls.from_int_ptr(handle.address) and handle.count() == 2

    sweep(scenario)
    handle.release()
    assert not figures()


@pytest.mark.parametrize("step", ["launch", "release"])
def test_memory_is_held_exactly_if_its_command_was_enqueued(rig, step, no_gc):
    def scenario(run):
        host = np.zeros(8, np.int32)
        view = host[:]
        memory, gone = cl.Buffer(rig.ctx, USE_HOST, hostbuf=view), weakref.ref(view)
        del view
        with rig.gate() as gate:

            def launch():
                rig.stamp(rig.queue, (8,), None, memory, wait_for=[gate])

            if step == "release":
                launch()
            interrupted(run, launch if step == "launch" else memory.release)
            if not membrane.is_released(memory):
                memory.release()
            was_held = gone() is not None
        rig.queue.finish()
        assert was_held == (host[0] == 99)

    sweep(scenario)


@pytest.mark.parametrize("how", [collecting, lambda action: action], ids=["finalizer", "handler"])
@pytest.mark.parametrize("inner", ROUTES)
@pytest.mark.parametrize("outer", ["untyped", "typed"])
def test_a_launch_inside_a_launch_of_the_same_kernel(rig, program, outer, inner, how, figures):
    kernel = cl.Kernel(program, "add")
    mine, theirs = ROUTES[outer](kernel), ROUTES[inner](kernel)

    def scenario(run):
        first, second, calls = rig.buffer(0), [rig.buffer(0)], []

        def rival():
            calls.append(theirs(rig.queue, (1,), None, second[0], np.int32(10)))
            second[0] = rig.first(second[0])  # drops the buffer that the kernel was last given

        run(how(rival), lambda: mine(rig.queue, (1,), None, first, np.int32(1)))
        assert rig.first(first) == 1 and (not calls or second == [10])

    sweep(scenario)
    kernel = mine = theirs = None
    assert not figures()


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.exhaustive
def test_any_call_inside_any_other(rig, action, request):
    ACTIONS[action](rig)
    figures = request.getfixturevalue("figures")

    def rival():
        ACTIONS[action](rig)
        cl.Buffer(rig.ctx, RW, 64).release()
        membrane.stats()

    sweep(lambda run: run(collecting(rival), lambda: ACTIONS[action](rig)), stride=3)
    assert eventually(lambda: not figures(), 2), figures()


def python_frames_during(action):
    """Return the functions of membrane's, or of weakref's, that `action` calls."""
    called = []

    def profile(frame, event, arg):
        if event == "call" and frame.f_code.co_filename.startswith((OURS, weakref.__file__)):
            called.append(frame.f_code.co_name)

    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)
    return called


def test_no_python_code_runs_when_a_wrapper_dies(rig, make, debug):
    with membrane.scope():  # a listener
        holder = [make()]
        assert python_frames_during(holder.clear) == []


def test_nor_when_a_map_a_view_a_pool_or_a_gated_copy_does(rig):
    hosted = MAKERS["host buffer"](rig)
    with rig.gate() as gate:
        copy = cl.enqueue_copy(rig.queue, np.zeros(4), hosted, is_blocking=False, wait_for=[gate])
    holder = [copy, mapped(rig, hosted), hosted.get_host_array(4, "i"), rig.pool()(64), hosted]
    del copy, hosted
    assert python_frames_during(holder.clear) == [] and python_frames_during(rig.buffer)


SIGNALS = """
    import gc, signal
    add = cl.Program(ctx, {source!r}).build().add
    total, pool, host = rig.buffer(0), rig.pool(), np.zeros(4)
    fired = arrived = calls = 0
    def expire(*_):
        global fired
        fired += 1
        raise {error}
    signal.signal(signal.SIGALRM, expire)
    add(queue, (1,), None, total, np.int32(0)).wait()
    for trial in range(400):
        before = fired
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.0002 + trial * 3e-6)
            while fired == before:
                calls += 1
                add(queue, (1,), None, total, np.int32(1))
                cl.enqueue_copy(queue, pool(64), host, is_blocking=False)
                cycle = [MAKERS["host buffer"](rig)]
                cycle.append(cycle)
        except {error}:
            arrived += 1
        queue.finish()
    assert fired == arrived == 400 and rig.first(total) <= calls, (fired, arrived)
    cycle = total = pool = None
    gc.collect()
    queue.finish()
    stats = membrane.stats()
    assert stats.device_bytes == stats.host_bytes == stats.pool_bytes == 0, stats
"""


@pytest.mark.parametrize("injected", ["an exception", "a finalizer"])
def test_the_history_survives(rig, debug, no_gc, injected):
    def grow():
        old = None
        for size in (64, 96):
            new = cl.Buffer(rig.ctx, RW, size)
            if old is not None:
                cl.enqueue_copy(rig.queue, new, old, byte_count=64)
            old = new

    def scenario(run):
        tracker = Tracker()
        ScanScheduler(tracker, lambda: None)
        tracker.subscribe()
        try:
            if injected == "an exception":
                interrupted(run, grow)
            else:
                run(collecting(grow), grow)
            grow()
        finally:
            tracker.unsubscribe()
        assert summarize(tracker, "").sections[0].leaks == ()

    sweep(scenario, "line")


@pytest.mark.parametrize("error", ["TimeoutError", "SystemExit", "KeyboardInterrupt"])
def test_real_signals_under_membrane_run(error, tmp_path):
    # coverage is kept out: an exception that arrives as it takes its own lock deadlocks it.
    env = {"COVERAGE_PROCESS_CONFIG": ""}
    script(SIGNALS.format(source=COUNT, error=error), env=env, run_in=tmp_path)


def test_an_interrupted_allocation_leaves_no_reservation_in_a_budget(rig, figures):
    context = cl.Context(rig.ctx.devices)

    def scenario(run):
        interrupted(run, lambda: cl.Buffer(context, RW, 4096))
        gc.collect(0)
        assert cl.Buffer(context, RW, 4096).size == 4096

    with membrane.budget(hard=4096, context=context):
        sweep(scenario)


def test_an_exception_leaves_no_lock_held():
    def scenario(run):
        def action():
            with holding(lock, 1):
                pass

        lock = new_lock()
        interrupted(run, action)
        assert not lock._is_owned()

    sweep(scenario)
