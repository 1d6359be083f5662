"""However a program ends, ``membrane run`` gets the last word, and the ending is unchanged."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from corpus import START
from support import ROOT

from membrane import Snapshot

pytestmark = pytest.mark.sampled(8)

SERVICE = """
import signal
def serve():
    answers = []
    for _ in range(50):
        answers.append(rig.buffer())
{}
serve()
"""
READY = "print(flush=True)\n"
NAPS = "while True: time.sleep(0.05)"  # a signal just before a long sleep would not end it


@pytest.fixture
def stop(tmp_path):
    """A function that starts a service, and sends it SIGTERM once it has printed a line."""

    def run(body):
        body = textwrap.indent(textwrap.dedent(body), "    ")
        (tmp_path / "p.py").write_text(START + SERVICE.format(body))
        with subprocess.Popen(
            [sys.executable, "-m", "membrane", "run", "--json=s.json", "--html=s.html", "p.py"],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT / "tests")},
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as job:
            try:
                job.stdout.readline()
                job.terminate()
                out, err = job.communicate(timeout=100)
            finally:
                job.kill()
        return job.returncode, out, err

    return run


WAITS = {
    "asleep": READY + "time.sleep(200)",
    "busy": READY + "while True: answers.append(rig.buffer(0, 4)), work()",
    "in the driver": "threading.Timer(0.3, print, kwargs=dict(flush=True)).start()\n"
    "cl.enqueue_marker(queue, wait_for=[gate := cl.UserEvent(ctx)]).wait()",
    "in asyncio": "async def main():\n"
    "    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, print)\n"
    "    print(flush=True), await asyncio.sleep(200)\n"
    "asyncio.run(main())",
    "after a handler was taken back": "before = signal.signal(signal.SIGTERM, print)\n"
    "assert before is signal.SIG_DFL\n"
    "signal.signal(signal.SIGTERM, before)\n" + READY + "time.sleep(200)",
}


@pytest.mark.parametrize("name", WAITS)
def test_sigterm_gives_the_report_and_the_files_and_kills(stop, need, tmp_path, name):
    if name == "in the driver":
        need("threads")
    body = "try:\n" + textwrap.indent(WAITS[name], "    ") + "\nfinally:\n    print('unwound')"
    status, out, err = stop(body)
    assert (status, out) == (-signal.SIGTERM, "") and err.startswith("membrane: 1 leak found"), err
    assert "(a local of serve()" in err and "answers[" in (tmp_path / "s.html").read_text()
    assert Snapshot.load(tmp_path / "s.json").filter(kind="buffer").count > 50


@pytest.mark.parametrize(
    "body, status",
    [
        ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n" + READY + NAPS, 7),
        ("signal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + READY + "time.sleep(1)", 0),
        (
            """
            async def main():
                asyncio.get_running_loop().add_signal_handler(15, (done := asyncio.Event()).set)
                print(flush=True), await done.wait(), await asyncio.sleep(0.5)
            asyncio.run(main())
            """,
            0,
        ),
        (
            """
            if signal.getsignal(15) == signal.SIG_DFL:  # as libraries ask
                signal.signal(15, lambda *_: sys.exit(7))
            print(flush=True)
            while True: time.sleep(0.05)
            """,
            7,
        ),
    ],
)
@pytest.mark.unmeasured
def test_a_programs_own_handler_wins(stop, body, status):
    ended, _, err = stop(body)
    assert ended == status and err.count("membrane: 1 leak found") == 1, err


def test_a_handler_may_end_by_the_default_action(stop):
    status, out, err = stop("""
        def handle(*_):
            os.write(1, b"tidied\\n")  # print() may still be running
            signal.signal(15, signal.SIG_DFL)
            os.kill(os.getpid(), 15)
        signal.signal(15, handle)
        print(flush=True)
        while True: time.sleep(0.05)
    """)
    assert (status, out) == (-signal.SIGTERM, "tidied\n") and "1 leak found" in err


def test_a_hard_exit_gets_the_report(report):
    status, text = report("kept = [rig.buffer() for _ in range(50)]\nos._exit(5)")
    assert status == 5 and text.startswith("membrane: 1 leak found")


def test_a_crash_prints_the_stack(report):
    status, text = report("""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def crash():
            ctypes.string_at(0)
        crash()
    """)
    assert status == -signal.SIGSEGV and 'p.py", line 11 in crash' in text, text


def test_sigterm_still_ends_a_program_that_hangs_and_has_had_ctrl_c(stop, need):
    need("threads")
    status, _, err = stop("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        threading.Timer(0.8, print, kwargs=dict(flush=True)).start()
        cl.enqueue_marker(queue, wait_for=[gate := cl.UserEvent(ctx)]).wait()
    """)
    assert status == -signal.SIGTERM and "1 leak found" in err


@pytest.mark.parametrize("end, number", [("os.kill(os.getpid(), 15)", 15), ("os.abort()", 6)])
def test_no_stack_goes_to_a_file_with_a_reused_descriptor(report, tmp_path, end, number):
    status, _ = report(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.closerange(3, 1024)
        files = [open(f"{{n}}.data", "wb") for n in range(250)]
        {end}
        time.sleep(20)
    """)
    assert status == -number and {each.stat().st_size for each in tmp_path.glob("*.data")} == {0}
