"""Something else happens at every line of membrane's own code, one line at a time."""

import threading
import weakref
from contextlib import suppress

import numpy as np
import pyopencl as cl
import pytest
from injection import collecting, sweep
from support import USE_HOST, C, script

import membrane
from membrane import DoubleReleaseError, UseAfterReleaseError

pytestmark = pytest.mark.sampled(8)


def every_line(scenario):
    sweep(scenario, "line")


def in_thread(action):
    def injection():
        thread = threading.Thread(target=action, daemon=True)
        thread.start()
        thread.join(30)
        assert not thread.is_alive(), "deadlock"

    return injection


def releasing(obj, outcomes):
    def action():
        try:
            obj.release()
            outcomes.append("released")
        except DoubleReleaseError:
            outcomes.append("refused")

    return action


RIVALS = pytest.mark.parametrize("rival", [in_thread, collecting])
KINDS = ["buffer", "host buffer", "queue", "kernel", "event", "copy event", "pooled buffer"]


@RIVALS
@pytest.mark.parametrize("kind", [*KINDS, "program"])
def test_of_two_racing_releases_exactly_one_succeeds(make, rival, growth):
    def scenario(run):
        obj, outcomes = make(), []
        run(rival(releasing(obj, outcomes)), releasing(obj, outcomes))
        assert sorted(outcomes) in (["refused", "released"], ["released"])
        assert membrane.is_released(obj)

    every_line(scenario)
    assert growth() == (0, 0, 0, 0)


@RIVALS
@pytest.mark.parametrize("kind", ["buffer", "queue", "user event", "sampler", "program"])
def test_racing_look_ups_make_no_twins(make, rival, no_gc):
    obj = make()
    cls, handle = type(obj), C(obj).retain()
    del obj

    def scenario(run):
        found = []

        def look_up():
            found.append(cls.from_int_ptr(handle.address))

        run(rival(look_up), look_up)
        assert found[0] is found[-1] is cls.from_int_ptr(handle.address)
        assert sum(each is found[0] for each in membrane.live()) == 1

    every_line(scenario)
    assert handle.count() == 1
    handle.release()


@RIVALS
@pytest.mark.parametrize("injected", ["look-up", "release"])
@pytest.mark.parametrize("kind", ["buffer", "queue", "user event"])
def test_a_release_and_a_look_up_leave_at_most_one_live_wrapper(make, rival, injected, no_gc):
    def scenario(run):
        obj, found = make(), []
        handle = C(obj).retain()

        def look_up():
            found.append(type(obj).from_int_ptr(handle.address))

        if injected == "look-up":
            run(rival(look_up), obj.release)
        else:
            run(rival(obj.release), look_up)
        look_up()
        live = [each for each in found if not membrane.is_released(each)]
        assert live and all(each is live[-1] for each in live)
        handle.release()

    every_line(scenario)


@RIVALS
def test_a_retain_either_holds_or_raises(rig, rival):
    def scenario(run):
        buffer, retained = rig.buffer(), []

        def retain():
            with suppress(UseAfterReleaseError):
                retained.append(membrane.retain(buffer))

        run(rival(retain), buffer.release)
        assert membrane.is_released(buffer) == (not retained)

    every_line(scenario)


@RIVALS
@pytest.mark.parametrize("kind", KINDS)
def test_creating_while_others_come_and_go(rig, make, rival, growth):
    def scenario(run):
        made, victim = [], make()
        run(rival(lambda: (victim.release(), made.append(make()))), lambda: made.append(make()))
        live = {id(each) for each in membrane.live()}
        assert all(id(each) in live for each in made)

    every_line(scenario)
    rig.queue.finish()
    assert growth() == (0, 0, 0, 0)


COMMANDS = {
    "launch": lambda rig, queue, memory, gate: rig.stamp(
        queue, (8,), None, memory, wait_for=[gate]
    ),
    "fill": lambda rig, queue, memory, gate: cl.enqueue_fill(
        queue, memory, np.int32(1), 4, wait_for=[gate]
    ),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("victim", ["memory", "queue"])
def test_a_release_during_a_call_raises_or_is_safe(threads_rig, command, victim, no_gc):
    rig = threads_rig

    def scenario(run):
        queue, host, events = cl.CommandQueue(rig.ctx), np.zeros(8, np.int32), []
        memory, gone = cl.Buffer(rig.ctx, USE_HOST, hostbuf=host), weakref.ref(host)
        del host
        with rig.gate() as gate:

            def enqueue():
                with suppress(UseAfterReleaseError):
                    events.append(COMMANDS[command](rig, queue, memory, gate))

            run(in_thread((memory if victim == "memory" else queue).release), enqueue)
            releasing(memory, [])()
            assert gone() is not None or not events
        for event in events:
            event.wait()

    every_line(scenario)


@pytest.mark.parametrize("kind", ["buffer", "host buffer"])
def test_a_sub_buffer_made_during_its_parents_release_keeps_the_host_array(make, no_gc):
    def scenario(run):
        parent, parts = make(), []
        host = parent.hostbuf is not None and weakref.ref(parent.hostbuf)

        def cut():
            with suppress(UseAfterReleaseError):
                parts.append(parent.get_sub_region(0, 128))

        run(in_thread(parent.release), cut)
        assert not (parts and host and host() is None)
        assert all(part.associated_memobject.size == 4096 for part in parts)

    every_line(scenario)


def test_waiting_for_one_threads_command_proves_nothing_of_anothers(threads_rig, no_gc):
    rig, other = threads_rig, cl.Kernel(threads_rig.program, "stamp")

    def scenario(run):
        host, mine, theirs = np.zeros(8, np.int32), [], []
        memory, gone = cl.Buffer(rig.ctx, USE_HOST, hostbuf=host), weakref.ref(host)
        spare = rig.buffer()
        del host
        with rig.gate() as gate:
            run(
                in_thread(
                    lambda: theirs.append(other(rig.queue, (8,), None, memory, wait_for=[gate]))
                ),
                lambda: mine.append(rig.stamp(rig.queue, (8,), None, spare)),
            )
            rig.queue.flush()
            for _ in range(200):  # it finishes only if it came first
                threading.Event().wait(0 if mine[0].command_execution_status == 0 else 0.0002)
            memory.release()
            assert gone() is not None or not theirs
        rig.queue.finish()

    every_line(scenario)


@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_eight_threads_for_a_hundred_thousand_operations(threads_rig):
    script("""
        import gc, random, threading
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        slots, pool = [rig.buffer() for _ in range(16)], rig.pool()
        made, released = [len(slots)], []

        def work(seed):
            rng, own = random.Random(seed), cl.CommandQueue(ctx)
            mine = rig.buffer()
            for step in range(12_500):
                at, choice = rng.randrange(16), rng.randrange(8)
                buffer = slots[at]
                try:
                    if choice == 0:
                        slots[at] = rig.buffer()
                    elif choice == 1:
                        buffer.release()
                        released.append(repr(buffer))
                    elif choice == 2:
                        assert buffer.context is ctx
                    elif choice == 3:
                        parent = buffer[:128].associated_memobject
                        assert parent is buffer or membrane.is_released(buffer)
                    elif choice == 4:  # one kernel for all threads, as pyopencl.array has
                        rig.put(own, (1,), None, mine, np.int32(step))
                        assert rig.first(mine, own) == step
                    elif choice == 5:
                        block = pool(256)
                        rig.put(own, (1,), None, block, np.int32(step))
                        assert rig.first(block, own) == step
                        rig.stamp(own, (1,), None, block)
                    elif choice == 6:
                        cycle = [rig.buffer()]
                        cycle.append(cycle)
                    else:
                        membrane.live(cl.Buffer) and membrane.stats()
                except (membrane.UseAfterReleaseError, membrane.DoubleReleaseError):
                    pass
            own.finish()

        with ThreadPoolExecutor(8) as executor:
            list(executor.map(work, range(8)))
        assert len(set(released)) == len(released) > 1000
        slots.clear()
        gc.collect()
        pool.free_held()
        stats = membrane.stats()
        assert stats.device_bytes == stats.pool_bytes == stats.pending_bytes == 0, stats
    """)


@pytest.mark.parametrize("mode", ["MEMBRANE_DEBUG", "MEMBRANE_CHECK"])
def test_a_first_site_loads_no_module(mode):
    # What is set up on first use is set up in any thread, or in a finalizer.
    source = """
        import sys, membrane, pyopencl as cl
        loaded = set(sys.modules)
        cl.Buffer(cl.Context(cl.get_platforms()[0].get_devices()), cl.mem_flags.READ_WRITE, 4)
        assert sys.modules.keys() == loaded, sys.modules.keys() - loaded
    """
    script(source, prelude="", env={mode: "1"})


def test_release_from_event_callbacks(threads_rig):
    script("""
        import threading
        done, buffers = threading.Semaphore(0), [MAKERS["host buffer"](rig) for _ in range(100)]
        for buffer in buffers:
            event = rig.stamp(queue, (8,), None, buffer)
            def finish(status, objects=(buffer, event)):
                for obj in objects:
                    obj.release()
                done.release()
            event.set_callback(COMPLETE, finish)
        queue.finish()
        assert all(done.acquire(timeout=60) for _ in buffers)
        assert all(map(membrane.is_released, buffers)) and membrane.stats().host_bytes == 0
        time.sleep(0.2)  # pyopencl aborts if its callback threads are still ending at exit
    """)
