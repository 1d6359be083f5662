"""Save a launch that breaks no rule, and step through one of its work-items."""

import os

import numpy as np
import pyopencl as cl
import pytest
from hazards import checking
from support import python

import membrane

pytestmark = pytest.mark.sampled(5)

SOURCE = """
kernel void shade(global int *out, int gain) {
    int x = get_global_id(0), y = get_global_id(1);
#ifdef __OPENCL_VERSION__
    int value = gain * (100 * x + y);
#endif
    out[(y & 3) * 32 + (x & 31)] = out[200] + value;
}"""


def launch(rig, gain, grid=(32, 4), offset=None):
    kernel = cl.Kernel(cl.Program(rig.ctx, SOURCE).build(), "shade")
    kernel(rig.queue, grid, None, rig.buffer(), np.int32(gain), global_offset=offset).wait()


@pytest.fixture
def saved(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with checking(save_launch="shade:2") as found:
        os.chdir("/")
        launch(rig, 1)
        launch(rig, 2, (1024, 1024), (8, 0))  # the debugger must not run the rest of that
        launch(rig, 3)
    assert found == [] and os.listdir(tmp_path) == ["shade-1.npz"]
    return tmp_path / "shade-1.npz"


def debug(saved, item, commands="", **variables):
    return python("-m", "membrane", "replay", saved, "--debug", item, input=commands, env=variables)


@pytest.mark.parametrize("end", ["quit\nnext\n", ""])
def test_it_opens_at_that_work_item_of_that_launch(saved, with_oclgrind, end):
    done = debug(saved, "17,3", f"next\nnext\nnext\nbreak 7\ndelete\nprint x y value\n{end}")
    assert done.returncode == 0 and done.stdout.endswith("x = 17\ny = 3\nvalue = 3406\n")
    assert "\n5\t    int value" in done.stdout and "line 2 is test_debugger.py:" in done.stdout


@pytest.mark.unmeasured
@pytest.mark.parametrize(
    "item, variables, words",
    [
        ("3,17,1", {}, "no work-item 3,17,1: its ids run from 8,0 to 1031,1023"),
        ("7,0", {}, "no work-item 7,0"),
        ("out[17]", {}, "--debug takes a work-item's global id"),
        ("(17, 3, 0)", {"MEMBRANE_OCLGRIND": "none"}, "--debug needs Oclgrind"),
    ],
)
def test_what_cannot_be_debugged_gets_one_line(saved, item, variables, words):
    done = debug(saved, item, **variables)
    assert done.returncode == 2 and words in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("wanted", ["", "shade:0", "shade:x", "a b", ["shade", 3]])
def test_a_bad_choice_is_refused(wanted):
    with pytest.raises(ValueError, match="a kernel's name and a number from 1"):
        membrane.check(save_launch=wanted or " ")


TESTS = """from support import *
rig = Rig()
def test_first():
    rig.stamp(rig.queue, (1,), None, rig.buffer())
test_second = test_first
if __name__ == "__main__":
    test_first(), test_second()
"""


@pytest.mark.unmeasured
@pytest.mark.parametrize("command, flag", [("membrane run", "--"), ("pytest", "--membrane-")])
def test_launches_are_counted_over_a_run_and_a_missing_one_is_named(tmp_path, command, flag):
    (tmp_path / "test_p.py").write_text(TESTS)
    flags = [f"{flag}save-launch={each}" for each in ("stamp:2", "stamp:3", "stomp")]
    done = python("-m", *command.split(), f"{flag}replay=none", *flags, "test_p.py", cwd=tmp_path)
    assert done.returncode == 0 and [each.name for each in tmp_path.glob("*.npz")] == [
        "stamp-1.npz"
    ]
    assert "cannot save launch 3 of kernel 'stamp': it had only 2" in done.stderr
    assert "cannot save kernel 'stomp': this process has launched only stamp" in done.stderr


def test_a_saved_launch_keeps_its_lines(need, with_oclgrind, tmp_path):
    need("redzones")
    (tmp_path / "p.py").write_text("""from support import *
rig, source = Rig(), ("kernel void k(global int *x) { int i = get_global_id(0);"
    "if (i) x[0] = x[i + 1023]; }")
cl.Program(rig.ctx, source).build().k(rig.queue, (2,), None, rig.buffer())""")
    python("-m", "membrane", "run", "--save-launch=k", "p.py", cwd=tmp_path)
    (tmp_path / "p.py").unlink()
    assert "the read at p.py:3: " in python("-m", "membrane", "replay", tmp_path / "k-1.npz").stdout
