"""A worker does the program no harm, whatever happens to either."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from corpus.kernels import IN_OUT, Bench, N, i32
from hazards import replaying
from injection import inject_at, interrupted, steps_of
from support import eventually, python, script

import membrane
from membrane.replay import runners, trial
from membrane.replay.runners import DeviceName
from membrane.replay.skips import NotReplayedError, Skip
from membrane.sanitizer import probes, reporting
from membrane.workers import process, shared_file

pytestmark = pytest.mark.sampled(9)

on_posix = pytest.mark.skipif(os.name != "posix", reason="it uses signals or fork")
COPY = IN_OUT + ", int by) { out[I] = a[I + by]; }"
# How often the lines of these run depends on time, so they are not counted.
WAITING = "_poll", "wait", "receive", "_await", "_should_give_up", "_is_readable", "tell"
START = f"""
import os, signal, sys, time, membrane
from support import Rig
from corpus.kernels import *
from membrane.workers import process
t = Bench(Rig(), {COPY!r}, False)
membrane.check()
def launch(): t.run(N, None, t.data(), out := t.zeros(), 0); assert t.get(out)[0] == 1
def folders(): return [worker.folder for worker in process.running]
def pids(): return [int((each / "pid").read_text()) for each in folders()]
"""


def own_pids():
    return [int((each.folder / "pid").read_text()) for each in process.running]


def is_running(pid):
    try:
        os.kill(pid, 0)
        if sys.platform != "linux":
            return True
        # A zombie's pipes stay open until its last thread has ended.
        status = Path(f"/proc/{pid}/status").read_text()
        return "(zombie)" not in status or "Threads:\t1\n" not in status
    except OSError:
        return False


@pytest.fixture
def t(lab):
    return Bench(lab.rig, COPY, False)


def stray_read(t):
    with replaying() as found:
        t.run(N, None, t.data(), t.zeros(), 1)
    return found


@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_a_launch_runs_once_and_prints_once():
    source = """kernel void k(global int *n) { if (I == 0) printf("hello\\\\n"); atomic_inc(n); }"""
    program = f"t = Bench(t.rig, '''{source}''', False)\nt.run(N, 8, n := t.zeros(1))"
    assert sorted(script(program + "\nprint(t.get(n, i32))", START).split()) == ["[256]", "hello"]


@on_posix
def test_a_worker_that_was_killed_is_started_again(t):
    with replaying():
        t.run(N, None, t.data(), t.zeros(), 0)
    for pid in (pids := own_pids()):
        os.kill(pid, signal.SIGKILL)
    assert pids and eventually(lambda: not any(map(is_running, pids)))
    assert stray_read(t) == ["out-of-bounds"]


@on_posix
def test_a_worker_that_hangs_is_stopped_and_the_launch_runs(t, without_oclgrind, monkeypatch):
    runners.stop_all()
    with replaying():
        t.run(N, None, t.data(), t.zeros(), 0)
    (pid,) = own_pids()
    os.kill(pid, signal.SIGSTOP)
    with replaying() as found, monkeypatch.context() as patch:
        patch.setattr(trial, "LONGEST_BUILD", 0.3)
        t.run(N, None, t.data(), out := t.zeros(), 0)
    assert t.get(out)[0] == 1 and found.coverage.not_replayed == {Skip.NO_WORKER.value: 1}
    assert eventually(lambda: not is_running(pid)) and stray_read(t) == ["out-of-bounds"]


def test_a_device_that_cannot_be_opened_is_tried_twice(monkeypatch):
    worker, starts, start = runners.new_on_device(DeviceName("none", "gone")), [], runners.Worker
    monkeypatch.setattr(runners, "Worker", lambda *args: starts.append(1) or start(*args))
    for _ in range(4):
        with pytest.raises(NotReplayedError, match=r"could not open the device.*no such device"):
            worker.device()
    assert len(starts) == 2


@pytest.mark.parametrize("change", ["sys.frozen = True", "sys.executable = '/no/python'"])
def test_a_program_without_an_interpreter_runs_on(change):
    count = "print(*membrane.sanitizer.reporting.of_process.coverage().not_replayed)"
    assert script(f"{change}\nlaunch()\n{count}", START).strip() == Skip.NO_WORKER.value


ENDS = {
    "an exit": "",
    "os._exit": "os._exit(0)",
    "a kill": "os.kill(os.getpid(), signal.SIGKILL)",
    "an exec": "os.execv(sys.executable, [sys.executable, '-c', 'pass'])",
    "a child that lives on": """
if not os.fork():
    os.closerange(0, 3); time.sleep(30); os._exit(0)
os._exit(0)""",
    "a kill during a replay": """
import threading
threading.Timer(2, os.kill, [os.getpid(), signal.SIGKILL]).start()
spin = Bench(t.rig, "kernel void k(volatile global int *p) { while (!*p); }", False)
spin.run(1, None, t.zeros())""",
}


@on_posix
@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_no_worker_outlives_the_program(end):
    program = f"{START}\nlaunch()\nprint(*pids())\nprint(*folders(), flush=True)\n{end}"
    done = python("-c", program, env={"POCL_DEVICES": "basic"})  # that runs a kernel with the GIL
    pids, folders = (line.split() for line in done.stdout.splitlines())
    assert pids and eventually(lambda: not any(is_running(int(pid)) for pid in pids), 10)
    assert eventually(lambda: not any(map(os.path.exists, folders)), 10)


UNNOTICED = {
    "waiting for all children": """
launch()
try: print(os.wait())
except ChildProcessError: print("ok")""",
    "the default for SIGPIPE": """
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
launch()
for pid in pids():
    os.kill(pid, signal.SIGKILL)
time.sleep(0.2)
for worker in process.running:
    worker.send("open", "0")
launch()
print("ok")""",
    "closing every descriptor": """
import tempfile
launch()
os.closerange(3, 1024)
files = [tempfile.TemporaryFile() for _ in range(220)]
launch()
launch()
print("ok" if not any(os.fstat(each.fileno()).st_size for each in files) else "written")""",
    "a temporary folder that is its own": """
import tempfile
with tempfile.TemporaryDirectory() as tempfile.tempdir:
    launch()
    print("ok" if not os.listdir(tempfile.tempdir) else "used")
launch()""",
    "the cleaning of all temporary folders": """
import shutil
from membrane.sanitizer import reporting
launch()
for folder in folders():
    shutil.rmtree(folder)
launch()
print("ok" if reporting.of_process.coverage().replayed == 2 else "not replayed")""",
    "a launch at shutdown": """
class Last:
    def __del__(self): self.launch().wait(); self.write(1, b"ok\\n")
kernel, args = t.program.k, (t.queue, (N,), None, t.data(), t.zeros(), i32(0))
kernel(*args)
last = Last()
last.write, last.launch = os.write, __import__("functools").partial(kernel, *args)""",
    "Ctrl-C": """
os.setsid()
launch()
before = pids()
signal.signal(signal.SIGINT, lambda *_: None)
os.killpg(0, signal.SIGINT)
launch()
print("ok" if pids() == before else "restarted")""",
    "its own platforms and variables": """
before = dict(os.environ), len(cl.get_platforms())
launch()
print("ok" if (dict(os.environ), len(cl.get_platforms())) == before else "changed")""",
}


@on_posix
@pytest.mark.parametrize("program", UNNOTICED.values(), ids=UNNOTICED)
@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_the_program_does_not_notice_its_workers(program):
    assert script(program, START) == "ok\n"


def test_no_file_of_the_programs_is_imported_by_a_worker(tmp_path):
    (tmp_path / "resource.py").write_text("open('ran', 'w')")
    program = "launch()\nprint(membrane.sanitizer.reporting.of_process.coverage().replayed)"
    (tmp_path / "p.py").write_text("import sys; sys.modules['resource'] = sys\n" + START + program)
    assert python("p.py", cwd=tmp_path).stdout == "1\n" and not (tmp_path / "ran").exists()


@on_posix
def test_a_signal_handler_ends_the_wait_for_a_worker(lab, t):
    def ring(*_):
        raise TimeoutError

    spin = Bench(lab.rig, "kernel void k(volatile global int *p) { while (!*p); }", False)
    before, start = signal.signal(signal.SIGALRM, ring), time.monotonic()
    try:
        with replaying(), pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 1.5)
            spin.run(1, None, spin.zeros())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert time.monotonic() - start < trial.LONGEST_RUN and stray_read(t) == ["out-of-bounds"]


def test_a_long_replay_says_what_it_waits_for(lab, need, monkeypatch, without_oclgrind):
    need("speed")
    said = []
    monkeypatch.setattr(runners, "complain", said.append)
    monkeypatch.setattr(runners, "_QUIET", 0)
    monkeypatch.setattr(runners, "_BETWEEN_MESSAGES", 0)
    monkeypatch.setattr(runners, "_POLL", 0.001)
    monkeypatch.setattr(trial, "LONGEST_RUN", 0.0)  # what is left is a multiple of its own time
    monkeypatch.setattr(trial, "_LONGEST_REPEAT", 0.0)
    body = "float s = 0; for (int j = 0; j < 1 << 25; j++) s = s / 2 + a[I + 1]; *out = s;"
    t = Bench(lab.rig, f"{IN_OUT}) {{ {body} }}", False)
    with replaying() as found:
        t.run(1, None, t.zeros(1), t.zeros(1))
    assert found == ["out-of-bounds"] and found.coverage.replayed == 1
    assert any("of kernel 'k' has taken" in each and "runs of the kernel" in each for each in said)


def test_a_failure_of_replay_is_a_gap_and_the_launch_runs(t, monkeypatch):
    monkeypatch.setattr("membrane.replay.judge.order", None)
    with membrane.check():
        period = reporting.periods[-1]
        t.run(N, None, t.data(), out := t.zeros(), 0)
    assert t.get(out)[0] == 1 and period.coverage().not_replayed == {Skip.FAILED.value: 1}
    assert not shared_file._open


@pytest.mark.sampled(6)
@pytest.mark.parametrize("part", range(1, 24))
def test_an_exception_at_any_line_comes_out_and_spoils_no_later_replay(t, without_oclgrind, part):
    kernel = t.program.k  # pyopencl 2025.1 aborts on an exception in the constructor

    def enqueue():
        return kernel(t.queue, (N,), None, a, out, i32(0))

    def launch():  # with fewer of the test's frames, the search for its site would count pytest's
        enqueue().wait()

    def interrupt(inject, action):
        inject_at("line", step, inject, action, WAITING)

    with replaying(replay="all") as found:
        a, out = t.data(), t.zeros()
        for _ in range(5):  # the first launches from a place are checked more closely
            lines = steps_of(launch, "line", WAITING)
        step = lines * part // 24
        assert interrupted(interrupt, launch)
        # Probes that the exception has left running would keep the next launch from being replayed.
        t.queue.finish()
        assert eventually(lambda: not probes.is_overdue())
        t.run(N, None, a, out, 1)
    assert found == ["out-of-bounds"] and not shared_file._open
