"""What the report of ``membrane run`` says about programs that leak, and that do not."""

import textwrap

import pytest
from support import python

START = """\
from support import *
import gc, collections, pyopencl.array as cla
rig = Rig()
ctx, queue = rig.ctx, rig.queue
"""

LEAKY = {
    "results": (
        """
        class Model:
            states = None
        model, x = Model(), cla.zeros(queue, 1024, np.float32)
        model.states = {}
        for step in range(20):
            x = model.states[step] = x + 1
        """,
        ["1 leak found", "20 buffers, 80 KiB", "p.py:11: x = model.states[step] = x + 1",
         "__main__.model.states[0].base_data (through Model.states)"],
    ),
    "one in many": (
        """
        kept = []
        for step in range(500):
            buffer = rig.buffer()
            if step % 50 == 0:
                kept.append(buffer)
        """,
        ["11 buffers", "__main__.kept["],
    ),
    "a linked list": (
        """
        head = None
        for step in range(12):
            head = {"next": head, f"step{step}": rig.buffer()}
        """,
        ["12 buffers"],
    ),
    "an early phase": (
        """
        kept = [rig.buffer() for _ in range(100)]
        for _ in range(300):
            rig.buffer()
        """,
        ["100 buffers"],
    ),
    "events": (
        """
        buffer = rig.buffer()
        log = [cl.enqueue_copy(queue, buffer, np.zeros(512)) for _ in range(20)]
        """,
        ["20 events, 80 KiB: finished, but pinning 80 KiB", "__main__.log[0]", "wait()"],
    ),
    "arrays' events": (
        "arrays = [cla.to_device(queue, np.zeros(512)) for _ in range(20)]",
        ["2 leaks found", "finish() on the Arrays"],
    ),
    "pool": (
        """
        pools = {"scratch": rig.pool()}
        for size in range(1, 20):
            pools["scratch"](size * MIB // 4)
        """,
        ["1 pool", "held unused", "__main__.pools['scratch']", "free_held()"],
    ),
    "contexts": (
        """
        for _ in range(4):
            (cla.zeros(cl.CommandQueue(cl.Context(ctx.devices)), 4, np.float32) + 1).get()
        """,
        ["4 contexts: held only by pyopencl's kernel caches", "clear_first_arg_caches()"],
    ),
    **{
        f"cycles, {name}": (
            f"""
            class Node:
                def __init__(self):
                    self.buffer, self.peers = rig.buffer(), [self]
            {before}
            for _ in range(300):
                Node()
            {after}
            """,
            ["300 buffers", "freed only by the cycle collector", "Node -> peers[0] -> Node"],
        )
        for name, before, after in [
            ("collected as it goes", "gc.set_threshold(100)", "gc.collect()"),
            ("collected once", "gc.disable()", "gc.collect()"),
            ("never collected", "gc.disable()", ""),
        ]
    },
    "many sites": (
        "kept = []\nfor _ in range(10):\n"
        + "".join(f"    kept += [rig.buffer(0, {n})]\n" for n in range(1, 14)),
        ["13 leaks found", "1. 10 buffers, 520 B", "10. 10 buffers", "... and 3 more sites"],
    ),
}  # fmt: skip

CLEAN = {
    "a few globals": "a, b, c = (cla.zeros(queue, 64, np.float32) + 1 for _ in range(3))",
    "cached kernels": """
        for dtype in "bBhHiIlLfd":
            cla.zeros(queue, 4, dtype) + 1
    """,
    "an array's own events": """
        x = cla.zeros(queue, 64, np.float32)
        for _ in range(11):
            x += 1
    """,
    "a working set": """
        weights = [rig.buffer() for _ in range(40)]
        for _ in range(1000):
            rig.stamp(queue, (1,), None, weights[0])
        queue.finish()
    """,
    "a ring": """
        ring = collections.deque(maxlen=50)
        for _ in range(400):
            ring.append(rig.buffer())
    """,
    "a pool at work": """
        pool = rig.pool()
        for _ in range(50):
            [pool(MIB) for _ in range(4)]
    """,
    "one call that makes many named things": """
        def set_up():
            return {name: rig.buffer() for name in "abcdefghijkl"}
        state = set_up()
        source = "".join(f"kernel void {name}() {{}}" for name in state)
        kernels = cl.Program(ctx, source).build().all_kernels()
    """,
    "a context in main": """
        def main():
            (cla.zeros(cl.CommandQueue(cl.Context(ctx.devices)), 4, np.float32) + 1).get()
        main()
    """,
}


@pytest.fixture
def report(tmp_path):
    def run(source):
        (tmp_path / "p.py").write_text(START + textwrap.dedent(source))
        done = python("-m", "membrane", "run", "--fail-on-leak", tmp_path / "p.py")
        return done.returncode, done.stderr

    return run


@pytest.mark.parametrize("name", LEAKY)
def test_a_leak_is_named(report, name):
    source, wanted = LEAKY[name]
    status, text = report(source)
    assert status == 3 and text.startswith("membrane: "), text
    assert [phrase for phrase in wanted if phrase not in text] == [], text


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_program_gets_a_short_calm_report(report, name):
    status, text = report(CLEAN[name])
    assert status == 0 and text.startswith("membrane: no leaks found.\n"), text
    assert len(text.splitlines()) <= 8


def test_the_peak_one_cycle_and_swallowed_faults_are_named_but_are_no_leak(report):
    status, text = report("""
        def spike():
            return [cl.Buffer(ctx, RW, MIB) for _ in range(5)]
        spike()
        cycle = [rig.buffer()]
        cycle.append(cycle)
        del cycle
        (buffer := rig.buffer()).release()
        for _ in range(2):
            try:
                buffer.release()
            except cl.LogicError:
                pass
    """)
    assert status == 0 and text.startswith("membrane: no leaks found; 2 faults raised.")
    for phrase in ("At the peak: 5 MiB", "5 buffers  p.py:7", "left to the cycle", "[2 times]"):
        assert phrase in text
