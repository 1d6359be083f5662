"""faulthandler writes to a number. No stack may land in a file that has got that number since."""

import os
import signal
import textwrap

import pytest
from support import python

pytestmark = pytest.mark.skipif(os.name == "nt", reason="faulthandler stays off on Windows")

START = """
import contextlib, ctypes, faulthandler, os, pickle, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def crash():
    ctypes.string_at(0)  # the LLVM of a driver may keep an abort from faulthandler

def open_files():
    return [open(f"{number}.data", "wb") for number in range(220)]
"""
RUN = "-m", "membrane", "run"
CLOSINGS = {
    "a range": "os.closerange(200, 256)",
    "one by one": "for number in range(200, 256):\n"
    "    with contextlib.suppress(OSError): os.close(number)",
}


@pytest.fixture
def run(tmp_path):
    def run(*parts, command=RUN):
        (tmp_path / "p.py").write_text("\n".join([START, *map(textwrap.dedent, parts)]))
        return python(*command, "p.py", cwd=tmp_path)

    return run


def sizes(folder):
    return {each.stat().st_size for each in folder.glob("*.data")}


@pytest.mark.parametrize("closing", CLOSINGS)
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGSEGV"])
def test_a_signal_that_comes_before_any_thread_has_noticed(run, tmp_path, closing, name):
    """The copies keep the pipes open, so the threads that read them do not wake."""
    done = run(
        """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from support import *
        rig = Rig()
        rig.first(rig.buffer())
        for number in range(200, 256):
            with contextlib.suppress(OSError): os.dup(number)
        """,
        CLOSINGS[closing],
        "files = open_files()",
        "crash()" if name == "SIGSEGV" else f"signal.raise_signal(signal.{name})",
    )
    assert (done.returncode, sizes(tmp_path)) == (-signal.Signals[name], {0}), done.stderr


@pytest.mark.parametrize(
    "command, first",
    [(RUN, ""), ((), "import membrane\nwith membrane.check(): pass")],
    ids=["membrane run", "after a block"],
)
def test_a_crash_without_a_context_goes_to_standard_error(run, tmp_path, command, first):
    done = run(first, "os.closerange(3, 256)\nfiles = open_files()\ncrash()", command=command)
    assert (done.returncode, sizes(tmp_path)) == (-signal.SIGSEGV, {0})
    assert "Fatal Python error: Segmentation fault" in done.stderr


def test_a_thread_notices_what_compiled_code_has_closed(run, tmp_path):
    done = run("""
        import posix, time
        from support import *
        rig = Rig()
        rig.first(rig.buffer())
        posix.closerange(200, 256)
        while not os.path.exists("/dev/fd/200"):  # the thread's new pipe
            time.sleep(0.01)
        files = open_files()
        crash()
    """)
    assert (done.returncode, sizes(tmp_path)) == (-signal.SIGSEGV, {0})
    assert "Fatal Python error: Segmentation fault" in done.stderr


def test_a_forked_daemon_that_closes_standard_error(run, tmp_path):
    done = run("""
        if not os.fork():
            os.close(2)
            files = open_files()
            crash()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert (done.stdout, sizes(tmp_path)) == (f"{-signal.SIGSEGV}\n", {0})


@pytest.mark.parametrize(
    "choice",
    ['os.dup2(log := os.open("log", os.O_WRONLY | os.O_CREAT), 2), os.close(log)', "pass"],
    ids=["redirected", "inherited"],
)
def test_a_forked_childs_crash_goes_to_its_standard_error(run, tmp_path, choice):
    (log := tmp_path / "log").touch()
    done = run(f"if not os.fork():\n    {choice}\n    crash()\nos.wait()")
    assert "Fatal Python error" in (done.stderr if choice == "pass" else log.read_text())


@pytest.mark.parametrize(
    "then", ["os.closerange(200, 256)", "if os.fork(): os.wait(), os._exit(0)"]
)
def test_a_programs_own_faulthandler_keeps_its_file(run, tmp_path, then):
    run('faulthandler.enable(log := open("log", "w"))', then, "crash()")
    assert "Fatal Python error: Segmentation fault" in (tmp_path / "log").read_text()


@pytest.mark.unmeasured  # coverage.py replaces os._exit, in the plain run too
def test_the_wrapped_functions_of_os_behave_as_before(run):
    source = """
        import inspect
        for function in os.close, os.closerange, os._exit, os.execv, os.execve:
            holder = type("Holder", (), {"function": function})()
            assert holder.function is function is pickle.loads(pickle.dumps(function))
            print(function.__name__, function.__doc__, inspect.signature(function))
        reader, writer = os.pipe()
        print(os.close(fd=writer), os.read(reader, 1), os.closerange(reader, reader + 1))
        for wrong in reader, "3":
            try:
                os.close(wrong)
            except (OSError, TypeError) as error:
                print(repr(error))

        class File:
            def __del__(self, close=os.close, write=os.write, descriptor=os.dup(1)):
                close(descriptor)
                write(1, b"closed at exit")
        os.kept = File()
    """
    plain, watched = run(source, command=()), run(source)
    assert (plain.returncode, watched.returncode, watched.stdout) == (0, 0, plain.stdout)
    assert "closed at exit" in watched.stdout
