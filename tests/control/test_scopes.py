import asyncio
import threading
import weakref
from collections.abc import Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from support import C, is_svm, script

import membrane
from membrane import is_released


def test_a_scope_releases_memory_and_nothing_else_even_on_an_exception(make, kind):
    older = make()
    with pytest.raises(KeyError), membrane.scope():
        obj = make()
        raise KeyError
    assert is_released(obj) == (isinstance(obj, cl.MemoryObjectHolder) or is_svm(obj))
    assert not is_released(older)


def test_a_later_use_points_at_the_scope_and_at_keep(rig):
    with membrane.scope():
        array = cla.zeros(rig.queue, 4, np.float32)
    with pytest.raises(membrane.UseAfterReleaseError, match=r"opened at test_scopes.py:\d+.*keep"):
        array.get()


def test_keep_passes_to_the_enclosing_scope_that_takes_the_kind(rig):
    with membrane.scope() as outer:
        with membrane.scope(cl.Event), membrane.scope() as inner:
            things = {"a": [cla.zeros(rig.queue, 4, np.float32)[1:]], "b": (rig.buffer(), 3)}
            things["self"] = things
            assert inner.keep(things) is things
            survivor = outer.keep(rig.buffer())
        assert things["a"][0].get()[0] == 0 and not is_released(things["b"][0])
    assert is_released(things["a"][0]) and is_released(things["b"][0]) and not is_released(survivor)


@pytest.mark.parametrize(
    "holding",
    [lambda array: array[1:], lambda array: [cl.SVM(array), cl.SVM(np.zeros(4))]],
    ids=["a view", "tags"],
)
def test_keep_finds_the_svm_behind_an_array(svm_rig, holding):
    with membrane.scope() as scope:
        kept, lost = (cl.csvm_empty(svm_rig.ctx, 4, np.int32) for _ in range(2))
        scope.keep(holding(kept))
    assert (is_released(kept.base), is_released(lost.base)) == (False, True)


def test_keep_stops_at_a_modules_globals(rig):
    with membrane.scope() as scope:
        own, namespace = rig.buffer(), {"__builtins__": {}, "other": rig.buffer()}
        scope.keep({"own": own, "globals": namespace})
    assert (is_released(own), is_released(namespace["other"])) == (False, True)


def test_misuse_is_named(rig):
    with membrane.scope() as scope:
        with pytest.raises(TypeError, match="not str"):
            scope.keep("buffer")
        with pytest.raises(RuntimeError, match="already open"), scope:
            pass
    with pytest.raises(RuntimeError, match="only inside"):
        scope.keep(rig.buffer())
    with pytest.raises(TypeError, match=r"@membrane\.scope\(\)"):
        membrane.scope(lambda: None)
    with pytest.raises(TypeError, match="generator"):
        membrane.scope()(lambda: (yield))


def test_it_keeps_nothing_alive_and_skips_what_was_released_or_only_found(rig, no_gc):
    part = rig.buffer()[:128]
    with membrane.scope() as scope:
        gone = weakref.ref(rig.buffer())
        assert gone() is None
        for _ in range(2000):
            rig.buffer().release()
        assert len(scope._records) < 600
        parent, retained = part.associated_memobject, membrane.retain(rig.buffer())
    assert not is_released(parent) and not is_released(retained)


def test_arrays_and_cached_kernels_outlive_a_scope_of_everything(rig):
    array = cla.zeros(rig.queue, 4, np.int16)
    table = cl.tools.first_arg_dependent_memoize(lambda ctx: rig.buffer(5))
    with membrane.scope(cl.Event, cl.Buffer, cl.Kernel, cl.Program):
        array += 2
        event, kernel = cl.enqueue_marker(rig.queue), cl.Kernel(rig.program, "put")
        table(rig.ctx)
    array += 2
    assert array.get()[0] == 4 and is_released(event) and is_released(kernel)
    assert rig.first(table(rig.ctx)) == 5
    cl.tools.clear_first_arg_caches()


def test_leaving_does_not_wait_for_a_copy_behind_a_user_event(rig):
    host = np.zeros(1, np.int32)
    with rig.gate() as gate, membrane.scope(cl.Event):
        event = cl.enqueue_copy(rig.queue, host, rig.buffer(7), is_blocking=False, wait_for=[gate])
    rig.queue.finish()
    assert is_released(event) and host[0] == 7


def test_a_decorated_function_keeps_what_it_returns(rig):
    temporaries = []

    @membrane.scope()
    def double(depth):
        temporaries.append(rig.buffer())
        return double(depth - 1) if depth else rig.buffer(2)

    assert rig.first(double(2)) == 2 and all(map(is_released, temporaries))
    assert double.__name__ == "double" and len(temporaries) == 3


def test_scopes_belong_to_their_task(rig):
    made = {}

    async def child():
        made["child"] = rig.buffer()

    @membrane.scope()
    async def task(name, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        made[name] = rig.buffer()
        await asyncio.create_task(child())
        for _ in range(5 * turns):
            await asyncio.sleep(0)
        assert not is_released(made[name])

    async def main():
        await asyncio.gather(task("slow", 2), task("quick", 1))

    asyncio.run(main())
    assert {name: is_released(b) for name, b in made.items()} == {
        "slow": True,
        "quick": True,
        "child": False,
    }


def test_scopes_belong_to_their_thread(rig):
    made = []
    with membrane.scope():
        thread = threading.Thread(target=lambda: made.append(rig.buffer()))
        thread.start()
        thread.join()
    assert not is_released(made[0])


@pytest.mark.parametrize(
    "kind", ["buffer", "host buffer", "user event", "kernel", "queue", "program"]
)
def test_a_deferred_release_revokes_at_once_and_frees_at_the_flush(make):
    first, second = make(), make()
    handles = [C(first).retain(), C(second).retain()]
    with pytest.raises(KeyError), membrane.deferred_release() as pending:
        first.release()
        assert is_released(first) and handles[0].count() == 2 and len(pending) == 1
        pending.flush()
        second.release()
        assert [handle.count() for handle in handles] == [1, 2]
        raise KeyError
    assert handles[1].count() == 1
    for handle in handles:
        handle.release()


def test_deferred_bytes_stay_counted_and_a_scopes_releases_are_deferred_too(rig, growth):
    with membrane.deferred_release():
        with membrane.scope():
            buffer = rig.buffer()
        assert is_released(buffer) and growth() == (4096, 0, 0, 0)
    assert growth() == (0, 0, 0, 0)


@dataclass
class Result:
    value: object


@dataclass(slots=True)
class Slotted:
    value: object


class Hostile(Mapping):
    """A container whose own code must not run."""

    def __init__(self, value):
        self.value = value

    __iter__ = __len__ = __getitem__ = None


def deep(value):
    for _ in range(50_000):
        value = [value]
    return value


def in_an_object_array(value):
    array = np.empty(1, object)
    array[0] = value
    return array


RESULTS = [
    Result, Slotted, Hostile, deep, in_an_object_array,
    lambda value: SimpleNamespace(inner=Result([value])),
    lambda value: {"a": value}.values(),
    lambda value: {"a": value}.items(),
    lambda value: lambda: value,
]  # fmt: skip


@pytest.mark.parametrize("shape", RESULTS)
def test_whatever_a_returned_value_holds_is_kept(rig, shape):
    made = []

    @membrane.scope()
    def compute():
        made.extend([rig.buffer(), rig.buffer()])
        return shape(made[0])

    compute()
    assert list(map(is_released, made)) == [False, True]


@pytest.mark.parametrize("one_shot", [iter, lambda items: (item for item in items), reversed])
def test_a_one_shot_result_is_neither_used_up_nor_released(rig, one_shot):
    result = membrane.scope()(lambda: one_shot([rig.buffer(5)]))()
    assert list(map(rig.first, result)) == [5]


def test_a_scope_around_an_event_loop_does_not_take_its_tasks_objects(rig):
    async def task():
        return rig.buffer()

    with membrane.scope():
        buffer, own = asyncio.run(task()), rig.buffer()
    assert is_released(own) and not is_released(buffer)


def test_a_generators_scope_takes_only_what_the_generator_makes(rig):
    def batches():
        with membrane.scope():
            yield rig.buffer()
            yield rig.buffer()

    generator = batches()
    first, between = next(generator), rig.buffer()
    with membrane.scope():
        second, consumers = next(generator), rig.buffer()
    assert is_released(consumers) and not is_released(second)
    generator.close()
    assert is_released(first) and is_released(second) and not is_released(between)


def test_so_does_an_asynchronous_generators(rig):
    async def batches():
        with membrane.scope():
            yield rig.buffer()

    async def main():
        return [(theirs, rig.buffer()) async for theirs in batches()]

    assert list(map(is_released, asyncio.run(main())[0])) == [True, False]


@pytest.fixture
def scoped():
    made = []
    with membrane.scope():
        yield made
    assert made and all(map(is_released, made))


def test_a_context_manager_or_a_fixture_lends_its_scope_to_the_body(rig, scoped):
    @contextmanager
    def transaction():
        with membrane.scope():
            yield

    with transaction():
        buffer = rig.buffer()
    assert is_released(buffer)
    scoped.append(rig.buffer())


def test_releasing_what_a_library_cached_names_the_library_and_the_remedy(tmp_path):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "filters.py").write_text(
        "import functools\ntable = functools.cache(lambda rig: rig.program and "
        "__import__('pyopencl').Buffer(rig.ctx, 1, 64))\n"
    )
    output = script(f"""
        sys.path.append({str(folder)!r})
        import filters
        with membrane.scope():
            filters.table(rig)
        try:
            rig.first(filters.table(rig))
        except membrane.UseAfterReleaseError as error:
            print(error)
    """)
    assert "filters, which made it, has kept it in a cache" in output
    assert "once before the scope" in output
