"""A program that crashes gets its report all the same, from another process."""

import json
import os
import signal

import pytest
from support import python

from membrane.frontends.crash_watcher import without_own_frames

pytestmark = [pytest.mark.sampled(4), pytest.mark.unmeasured]

START = """\
import resource
from support import *
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
rig = Rig()
code = "kernel void wild(global int *p, long step) { p[get_global_id(0) * step] = 1; }"
wild = cl.Program(rig.ctx, code).build().wild
def launch(step):
    wild(rig.queue, (1024,), None, rig.buffer(), np.int64(step)).wait()
"""
HAZARD = "cl.enqueue_copy(rig.queue, np.empty(4), cl.Buffer(rig.ctx, RW, 64))\n"
CHECK = "--check", "--replay=none"


@pytest.fixture
def run(tmp_path):
    def run(body, *flags):
        (tmp_path / "p.py").write_text(START + body)
        (temporary := tmp_path / "tmp").mkdir()
        command = "-m", "membrane", "run", *flags, "p.py"
        done = python(*command, cwd=tmp_path, env={"TMPDIR": str(temporary)})
        assert [each for each in os.listdir(temporary) if "membrane" in each] == []
        return done.returncode, done.stderr

    return run


def test_the_findings_so_far_and_the_launch_that_was_running(run, tmp_path, need):
    need("stray writes")
    status, text = run(f"{HAZARD}launch(1)\nlaunch(1 << 40)", *CHECK, "--sarif=a.sarif")
    assert status in (-signal.SIGSEGV, -signal.SIGBUS)
    assert "\nmembrane: 2 hazards found; the program crashed.\n" in text
    assert "crash: kernel 'wild' was running when the program crashed\n" in text
    assert "called from p.py:11: launch(1 << 40)" in text and "\nuninitialized: " in text
    assert text.count(f"{os.sep}membrane{os.sep}") <= 1  # the frame that names the launch
    (results,) = (
        each["results"] for each in json.loads((tmp_path / "a.sarif").read_text())["runs"]
    )
    assert [each["ruleId"] for each in results] == ["crash", "uninitialized"]


def test_a_crash_elsewhere_gives_no_all_clear_and_blames_no_kernel(run):
    status, text = run("launch(1)\nctypes.string_at(0)", *CHECK)
    assert status == -signal.SIGSEGV and 'p.py", line 10 in <module>' in text
    assert "membrane: the program crashed; no hazard is certain, but see 1 note." in text
    assert "was the last to be launched" in text and "no leaks" not in text


def test_a_leak_is_reported_after_a_kill(run):
    body = "kept = []\nfor _ in range(300): kept.append(rig.buffer(1, 1 << 18))\ntime.sleep(1)\n"
    status, text = run(f"{body}os.kill(os.getpid(), 9)")
    assert status == -signal.SIGKILL and "held by __main__.kept" in text
    assert "the program crashed or was killed." in text


def test_the_programs_own_faulthandler_loses_no_report(run):
    _, text = run(
        f"import faulthandler\nfaulthandler.enable()\n{HAZARD}ctypes.string_at(0)", *CHECK
    )
    assert "Fatal Python error: " in text and "membrane: 1 hazard found; " in text


def test_the_crash_of_a_forked_child_is_not_the_programs(run):
    status, text = run(f"{HAZARD}if not os.fork():\n    os.abort()\nos.wait()", *CHECK)
    assert status == 4 and "Fatal Python error: Aborted" in text and "crashed" not in text


def test_a_run_that_ends_in_an_error_gets_no_advice_about_leaks(run):
    status, text = run("cl.Program(rig.ctx, 'kernel void k() { oops; }').build()")
    assert status == 1 and text.endswith("^\nmembrane: the program ended with an error.\n")


def test_a_stack_keeps_the_programs_frames():
    stack = """Fatal Python error: Aborted\n
Thread 0x1 (most recent call first):
  File "/m/poll.py", line 1 in poll\n
Current thread 0x2 (most recent call first):
  File "/m/submit.py", line 2 in submit
  File "/p.py", line 3 in <module>
  File "/m/launcher.py", line 4 in run
  File "/bin/membrane", line 5 in <module>\n
Extension modules: numpy (total: 1)"""
    first, _, _, _, _, heading, _, own, *_ = lines = stack.splitlines(keepends=True)
    assert "".join(without_own_frames(lines, "/m/")) == first + heading + own
