import weakref

import pyopencl as cl
import pytest
from support import script

import membrane

pytestmark = pytest.mark.sampled(8)

HOLDERS = {
    "x = [0, {'k': (new(),)}]": "__main__.x[1]['k'][0]",
    "x = collections.deque([0, new()])": "__main__.x[1]",
    "x = {new()}": "__main__.x.<member>",
    "x = {new(): 1}": "__main__.x.keys()",
    "x = Plain(); x.history = [cla.Array(queue, 4, 'i', data=new())]": (
        "__main__.x.history[0].base_data"
    ),
    "x = Slotted(); x.slot = new()": "__main__.x.slot",
    "class x: shared = new()": "__main__.x.shared",
    "x = Plain(); x.b = new(); x = x.method": "__main__.x.__self__.b",
    "x = (lambda held: lambda: held)(new())": "__main__.x.<closure variable held>",
    "def x(default=new()): pass": "__main__.x.__defaults__[0]",
    "x = functools.partial(print, new())": "__main__.x.args[0]",
    "x = functools.lru_cache(None)(lambda n: new()); x('a')": "__main__.x.<lru_cache>['a']",
    "x = functools.lru_cache(lambda n: new()); x('a')": "__main__.x.<lru_cache>",
    "x = generator(); next(x)": "__main__.x.gi_frame.f_locals['held']",
    "x = caught()": "__main__.x.__traceback__.tb_frame.f_locals['held']",
    "x = np.array([None, None]); x[1] = new()": "__main__.x[1]",
    "x = [[[b := new()]], [b]]; del b": "__main__.x[1][0]",
    "x = rig.buffer(); x.friend = new()": "__main__.x.friend",
    "x = Hostile(); object.__setattr__(x, 'b', {Hostile(): new()})": "__main__.x.b[<Hostile>]",
    "x = Plain(); x.b = new(); x.me = x.method; del x": (
        "Plain.b, in the unreachable cycle Plain -> me -> Plain"
    ),
    "x = [new()]; x.append(x); del x": "list[0], in the unreachable cycle list -> [1] -> list",
}

SETUP = """
import collections, functools, gc, weakref
import pyopencl.array as cla
gc.disable()
def new():
    global ref
    ref = weakref.ref(buffer := rig.buffer())
    return buffer
class Plain:
    def method(self): pass
class Slotted:
    __slots__ = ("slot",)
class Hostile:
    def __getattribute__(self, name): sys.exit("user code ran")
    __repr__ = __iter__ = __eq__ = __bool__ = __len__ = lambda *args: sys.exit("user code ran")
    __hash__ = object.__hash__
def generator():
    held = new()
    yield
def caught():
    held = new()
    try:
        raise ValueError
    except ValueError as error:
        return error
"""


def test_chains_are_written_as_the_user_would():
    steps = "".join(f"{code}\nprint(membrane.why_alive(ref()))\nx = None\n" for code in HOLDERS)
    assert script(SETUP + steps).splitlines() == list(HOLDERS.values())


def test_a_class_attribute_is_not_credited_to_the_metaclass():
    code = """
import abc
class Device(abc.ABC):
    cache = []
membrane.debug()
for _ in range(20):
    Device.cache.append(rig.buffer())
print(membrane.leaks()[0].holder)"""
    assert script(code) == "__main__.Device.cache[0]\n"


def test_native_parents_and_pyopencls_caches():
    lines = script("""
        import pyopencl.array as cla, weakref
        other = cl.CommandQueue(cl.Context(ctx.devices))
        cla.zeros(other, 4, np.float32) + 1
        context = weakref.ref(other.context)
        other.finish()
        print(membrane.why_alive(context()))
        del other
        print(membrane.why_alive(context()))
    """).splitlines()
    assert lines[0] == "__main__.other.context" and lines[1].endswith("(pyopencl's kernel caches)")


def test_running_frames_hold_and_the_askers_own_variable_comes_last(rig, no_gc):
    buffer = rig.buffer()
    log, gone = [buffer], weakref.ref(buffer)
    assert membrane.why_alive(buffer).startswith("log[0] (a local of test_running_frames")
    del log
    assert membrane.why_alive(buffer).startswith("buffer (a local of")
    del buffer
    assert gone() is None


def test_what_has_no_holder_says_so(rig):
    buffer = rig.buffer()
    buffer.release()
    answers = membrane.why_alive(buffer), membrane.why_alive(cl.UserEvent(rig.ctx))
    assert "not alive" in answers[0] and answers[1].startswith("nothing that Python can see")
    with pytest.raises(TypeError, match="not str"):
        membrane.why_alive("buffer")


def test_a_walk_does_not_hold_a_tuple_that_another_thread_is_building():
    script("""
        import threading
        from membrane.leakcheck.heap import hold_everything
        building, holding, built = threading.Event(), threading.Event(), []
        def items():
            yield []
            building.set()
            holding.wait()
            yield from range(100)
        thread = threading.Thread(target=lambda: built.append(tuple(items())))
        thread.start()
        building.wait()
        everything = hold_everything()
        holding.set()
        thread.join()
        assert len(built[0]) == 101 and any(obj is built for obj in everything)
    """)


def test_a_loop_variable_is_the_last_resort():
    lines = script("""
        cache = {"k": [rig.buffer()]}
        def tell(buffer):
            print(membrane.why_alive(buffer))
        for b in membrane.live(cl.Buffer):
            print(membrane.why_alive(b))
            tell(b)
        for n, pair in enumerate([(b,)]):
            del b
            print(membrane.why_alive(pair[0]))
        del pair
        print(*[membrane.why_alive(each) for each in membrane.live(cl.Buffer)])
        for b in membrane.live(cl.Buffer):
            other = cache.pop("k")[0]
            print(membrane.why_alive(b))
            del other
            print(membrane.why_alive(b))
    """).splitlines()
    assert lines == [*["__main__.cache['k'][0]"] * 4, "__main__.other", "__main__.b"]


def test_an_entry_or_a_group_stands_for_its_objects(rig, debug):
    kept = {n: membrane.wrap(rig.buffer(), label=f"asked {n}") for n in range(3)}
    snapshot = membrane.snapshot().filter(label="asked *")
    (group,), (last,) = snapshot.by_site(), snapshot.filter(label="* 2").by_site()
    for described, key in (snapshot.objects[1], 1), (group, 0), (last, 2):
        assert membrane.why_alive(described).startswith(f"kept[{key}] (a local of")
    kept.clear()
    assert all("is not alive" in membrane.why_alive(each) for each in (group, snapshot.objects[0]))


def test_a_walk_leaves_out_the_table_of_lengths_that_the_plugin_keeps():
    script("""
        from membrane.leakcheck.heap import Heap
        from membrane.leakcheck.lengths import EarlierLengths
        lengths, lists, kept = EarlierLengths(), [[] for _ in range(50_000)], rig.buffer()
        def walked():
            return len(Heap.of([kept._mb_record])._seen)
        before = walked()
        lengths.update()
        assert walked() < before + 1000
    """)
