"""Which frames a site has."""

import pytest
from support import RW, cl

import membrane

LIBRARY = """
import pyopencl as cl
def allocate(ctx):
    return cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 64)
def plan(ctx):
    return allocate(ctx)
"""
DEEP = """
    sys.path.append("site-packages")
    import solver
    def dive(depth):
        return dive(depth - 1) if depth else solver.plan(ctx)
    kept = [dive(8) for _ in range(40)]
"""


@pytest.mark.parametrize("flags, own, inside", [((), 4, 1), (("--frames=1",), 1, 1),
                                                (("--frames", "7"), 7, 2)])  # fmt: skip
@pytest.mark.sampled(3)
def test_a_librarys_frames_stand_beside_the_users_line(report, tmp_path, flags, own, inside):
    folder = tmp_path / "site-packages" / "solver"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text(LIBRARY)
    _, text = report(DEEP, *flags)
    assert "made at p.py:11 in dive: return dive(" in text, text
    assert "inside solver/__init__.py:4 in allocate: return cl.Buffer(" in text
    assert (text.count("called from") + 1, text.count("inside ")) == (own, inside)


@pytest.mark.parametrize(
    "make",
    [
        lambda ctx: [cl.Buffer(ctx, RW, 4) for _ in "a"],
        lambda ctx: list(cl.Buffer(ctx, RW, 4) for _ in "a"),  # noqa: C400
        lambda ctx: {n: [cl.Buffer(ctx, RW, 4) for _ in "a"] for n in "a"}["a"],
    ],
)
def test_a_comprehension_does_not_repeat_its_line(rig, debug, make):
    kept = make(rig.ctx)
    made, caller, *_ = membrane.snapshot().objects[-1].site
    assert kept and "for _ in" in made.source and caller.source == "kept = make(rig.ctx)"
    assert caller.function == "test_a_comprehension_does_not_repeat_its_line"


def test_recursion_does_repeat_its_line(rig, debug):
    def dive(depth):
        return dive(depth - 1) if depth else rig.buffer()

    kept = dive(5)
    functions = [frame.function for frame in membrane.snapshot().objects[-1].site]
    assert kept and functions == ["buffer", "dive", "dive", "dive"]
