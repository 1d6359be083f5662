"""A kernel that never ends, under the command and under pytest."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from support import ROOT, python

pytestmark = pytest.mark.sampled(9)

START = """\
from support import *
from membrane.stalls import watchdog
watchdog.FIRST_NOTICE = 1.5
rig = Rig()
SPIN = "kernel void spin(global uint *p) { for (uint s = 0; s != 7; s = s * 2 + p[0]) p[1] = s; }"
spin = cl.Program(rig.ctx, SPIN).build().spin
def hang():
    spin(rig.queue, (1,), None, rig.buffer(2))
    rig.stamp(rig.queue, (1,), None, rig.buffer())
    rig.queue.finish()
"""
KERNEL, HOST = "kernel 'spin' at p.py:8 in hang", "the host waits at p.py:10 in hang"


@pytest.fixture
def start(tmp_path, need):
    need("long loops", "threads")

    @contextmanager
    def run(body, *command):
        (tmp_path / "p.py").write_text(START + body)
        with subprocess.Popen(
            [sys.executable, "-m", *command, "p.py"],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT / "tests")},
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as job:
            try:
                yield job
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)

    return run


def until(job, words):
    """Return what it prints up to a line with those words. pytest's own limit ends a vain wait."""
    text = ""
    for line in job.stderr:
        text += line
        if words in line:
            return text
    pytest.fail(text)


def notice(job):
    return until(job, "The next notice")


def test_a_notice_and_each_signal_name_the_kernel(start, tmp_path):
    with start("hang()", "membrane", "run", "--json=r.json", "--html=r.html") as job:
        text = notice(job)
        assert "still waiting: kernel 'spin' has been running for" in text
        assert KERNEL in text and "behind it, 1 launch of kernel 'stamp'" in text and HOST in text
        job.send_signal(signal.SIGINT)
        assert KERNEL in until(job, f"`kill {job.pid}` ends the program now")
        job.send_signal(signal.SIGUSR1)
        until(job, "membrane: the program is waiting for kernel 'spin'")
        job.terminate()
        verdict = "the program was stopped while it waited for kernel 'spin'"
        until(job, f"membrane: {verdict}.")
        assert HOST in job.stderr.read() and job.wait() == -signal.SIGTERM
    assert json.loads((tmp_path / "r.json").read_text())["version"] == 2
    assert HOST in python("-m", "membrane", "show", tmp_path / "r.json").stdout
    assert HOST in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "flag, number",
    [
        ("--check", signal.SIGINT),
        ("--check", signal.SIGTERM),
        ("--replay=none", signal.SIGINT),
        ("--profile", signal.SIGTERM),
    ],
)
def test_a_run_that_is_cut_off_gives_no_all_clear(start, flag, number):
    flags = {flag, "--check"} if flag != "--profile" else {flag}
    with start("hang()", "membrane", "run", *flags) as job:
        assert KERNEL in notice(job)
        job.send_signal(number)
        verdict = until(job, "membrane: the program").splitlines()[-1]
        assert (
            "stopped while it waited for kernel 'spin'" in verdict and "no hazards" not in verdict
        )
        until(job, KERNEL)


def test_a_stuck_child_is_in_its_parents_report(start):
    body = "hang() if sys.argv[1:] else subprocess.run([sys.executable, 'p.py', 'child'])"
    with start(body, "membrane", "run") as job:
        assert KERNEL in notice(job)
        notice(job)  # by now it has saved the first
        job.terminate()
        assert "was stopped while it waited for kernel 'spin'" in until(job, "membrane: p.py (pid")


def test_a_kernel_that_the_host_does_not_wait_for_is_in_the_report(start):
    body = "spin(rig.queue, (1,), None, rig.buffer(2)), rig.queue.flush(), time.sleep(2)\n"
    with start(body + "os.kill(os.getpid(), 15), time.sleep(60)", "membrane", "run") as job:
        until(job, "membrane: the program was stopped before the end of kernel 'spin'")


@pytest.mark.parametrize("flags", [(), ("-n1", "--membrane-check", "--membrane-replay=none")])
def test_a_stuck_test_is_named_past_the_capture(start, flags):
    with start("def test_it(): hang()", "pytest", "--membrane", *flags) as job:
        text = notice(job)
        assert "still waiting in p.py::test_it: kernel 'spin'" in text and KERNEL in text


def test_a_handler_of_the_programs_gets_every_ctrl_c_and_causes_no_notice(start):
    body = """
import signal
def handler(*_):
    time.sleep(2)
    print("handled", file=sys.stderr, flush=True)
assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
for _ in range(2):
    gate = cl.UserEvent(rig.ctx)
    threading.Timer(0.05, lambda: (os.kill(os.getpid(), 2), gate.set_status(0))).start()
    cl.enqueue_copy(rig.queue, np.empty(1), rig.buffer(), wait_for=[gate])
    time.sleep(0.1)
"""
    with start(body, "membrane", "run") as job:
        assert job.stderr.read().startswith("handled\nhandled\nmembrane: ") and job.wait() == 0
