"""A test suite for the pytest plugin to judge. Tests with `leak` in their names are to fail."""

LIBRARY = """
import collections, functools
import cachetools, numpy as np, pyopencl as cl, pyopencl.array as cla

class Device:
    instance = None
    def __init__(self):
        self.ctx = cl.create_some_context(interactive=False)
        self.queue = cl.CommandQueue(self.ctx)
    @functools.lru_cache(maxsize=128)
    def program(self, n):
        return Program(self.ctx, n)

class Program:
    def __init__(self, ctx, n):
        source = "".join(f"kernel void k{i}(global int *p) {{ *p = {n}; }}" for i in range(6))
        self.program, self.kernels = cl.Program(ctx, source).build(), {}
    def kernel(self, name):
        if name not in self.kernels:
            self.kernels[name] = getattr(self.program, name)

def device():
    Device.instance = Device.instance or Device()
    return Device.instance

def new(size=64):
    return cl.Buffer(device().ctx, 1, size)

class Model:
    def __init__(self, previous=None):
        self.layers, self.previous, self.itself = [new(), new()], previous, self

class Session:
    @functools.cache
    def plan(self):
        return new()

@functools.cache
def table():
    return new()

@functools.lru_cache(maxsize=2)
def tiles(n):
    return [new() for _ in range(5)]

def make_setter():
    value = None
    def set_it():
        nonlocal value
        value = new()
    return set_it

by_size = functools.cache(lambda size: new(size))

def remember(container, value):
    container.append(value)

def memoized(n, memo={}):
    memo[n] = new()

set_it, registry, plans = make_setter(), [], {}
def reset():
    registry.clear()
"""

TESTS = """
import collections, operator, types
import cachetools, numpy as np, pyopencl as cl, pyopencl.array as cla, pytest
import library
from library import device, new

thrice = pytest.mark.parametrize("n", range(3))
kept, by_key, named, ring, scratch, callbacks = [], {}, {}, [None] * 4, [], []
recent, lru = collections.deque(maxlen=2), cachetools.LRUCache(2)
history, pair, by_name = [], [None, None], collections.defaultdict(list)
state = types.SimpleNamespace()
last = total = None

@thrice
def test_a_bounded_cache(n):
    library.tiles(n), recent.append([new(), new()])
    lru[n] = new()

@pytest.mark.parametrize("n", range(6))
def test_kernels_of_a_cached_program(n):
    device().program(0).kernel(f"k{n}")

@thrice
def test_made_once(n):
    library.table()

@thrice
def test_a_global(n):
    global last
    last = [new() for _ in range(5)]

@thrice
def test_an_attribute(n):
    state.model = library.Model()
    library.set_it()

@thrice
def test_a_spelled_out_key_and_a_slot(n):
    named["last"] = new(64 << n)
    ring[n] = new()

@thrice
def test_events_of_an_older_array(n):
    global total
    total = cla.zeros(device().queue, 4, np.float32) if total is None else total
    total += 1

def test_garbage():
    library.Model()
    with pytest.raises(KeyError) as caught:
        raise KeyError(new())

def test_a_context_of_its_own():
    queue = cl.CommandQueue(cl.Context(device().ctx.devices))
    assert (cla.zeros(queue, 4, np.float32) + 1).get()[0] == 1

@pytest.fixture
def tidy():
    yield
    getattr(globals()["scr" + "atch"], "clear")()

@thrice
def test_freed_by_teardown(tidy, n, monkeypatch):
    monkeypatch.setattr(library, "plans", {})
    library.plans[n] = new()
    scratch.append(new())

@pytest.fixture(scope="module")
def tidy_later():
    yield
    getattr(library, "res" + "et")()

@thrice
def test_freed_by_a_later_teardown(tidy_later, n):
    library.registry.append(new())

@pytest.fixture(scope="session")
def queue():
    yield device().queue
    device().queue.finish()

class TestInstance:
    def test_its_own_attributes(self):
        self.buffers = [new()]

@pytest.mark.allow_cl_leaks
def test_exempt():
    kept.append(new())

@thrice
def test_leak_into_a_list(n, queue, tidy, tmp_path):
    kept.append(new())

@thrice
def test_leak_into_a_dict(n):
    by_key[n] = new()

@thrice
def test_leak_into_a_cache_on_a_method(n):
    library.Session().plan()

@thrice
def test_leak_of_what_has_no_bytes(n):
    kept.append(cl.CommandQueue(device().ctx))

@thrice
def test_leak_that_is_also_in_a_variable(n):
    state.latest = new()
    kept.append({"result": [state.latest]})

@thrice
def test_leak_beside_a_replacement(n):
    state.other = new()
    by_key[n, n] = new()

@thrice
def test_leak_through_a_closure(n):
    buffer = new()
    callbacks.append(lambda: buffer)

@thrice
def test_leak_whatever_the_text_says(n):
    'history[0] = x'
    library.remember(history, new())  # history[0] = x

@thrice
def test_leak_into_a_cached_lambda(n):
    library.by_size(64 + n)

@thrice
def test_leak_into_a_default_argument(n):
    library.memoized(n)

@thrice
def test_leak_into_a_defaultdict(n):
    by_name["loss"].append(new())

@thrice
def test_a_defaultdict_that_is_replaced(n):
    state.groups = collections.defaultdict(list)
    state.groups["loss"].append(new())

@thrice
def test_a_slot_whatever_the_text_says(n):
    operator.setitem(pair, n % 2, new())  # pair.append(x)

@thrice
def test_a_value_whose_length_varies(n):
    for count in (n + 1, 2 * n + 2):
        setattr(state, "results", [new() for _ in range(count)])

def test_leak_of_a_map():
    kept.append(cl.enqueue_map_buffer(device().queue, new(), 1, 0, 4, np.int32)[0])

def test_leak_into_a_chain():
    for _ in range(20):
        state.head = (new(), getattr(state, "head", None))
"""

SHUFFLE = """
import os, random
def pytest_collection_modifyitems(items):
    random.Random(os.environ["SEED"]).shuffle(items)
"""
