"""``membrane run`` watches child processes too."""

import json
import os
import sys
import textwrap
import venv

import pytest
from support import python

pytestmark = [pytest.mark.sampled(15), pytest.mark.unmeasured]

WORKER = """\
from support import *
import functools, multiprocessing as mp, concurrent.futures as futures
get_rig, kept = functools.cache(Rig), []
def leak(count=30):
    for _ in range(count):
        kept.append(get_rig().buffer())
def tidy(_=None):
    for _ in range(30):
        get_rig().buffer()
def leak_and_wait(ready):
    answers = [get_rig().buffer()]
    for _ in range(39):
        answers.append(get_rig().buffer())
    ready.set()
    time.sleep(100)
def misuse():
    (buffer := get_rig().buffer()).release()
    get_rig().first(buffer)
if __name__ == "__main__":
"""
METHODS = ["spawn", "fork", "forkserver"]


@pytest.fixture
def family(report):
    def run(source, *flags):
        body = textwrap.indent(textwrap.dedent(source), "    ")
        return report("", *flags, start=WORKER + body, end="")

    return run


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "source",
    [
        """
        workers = [context.Process(target=leak) for _ in range(2)]
        [worker.start() for worker in workers], [worker.join() for worker in workers]
        assert [worker.exitcode for worker in workers] == [0, 0]
        """,
        """
        for _ in range(2):
            with context.Pool(1) as pool:  # its end terminates the worker
                pool.map(leak, [1] * 30)
        """,
        """
        for _ in range(2):
            with futures.ProcessPoolExecutor(1, context) as pool:
                pool.submit(leak).result()
        """,
    ],
    ids=["processes", "pools", "futures"],
)
def test_like_leaks_of_workers_are_merged(family, method, source):
    status, text = family(f"context = mp.get_context({method!r})" + textwrap.dedent(source))
    assert status == 3 and text.startswith("membrane: 1 leak found, 240 KiB.\n"), text
    for phrase in ("60 buffers", "in 2 processes: ", "p.py:6 in leak", "held by __main__.kept[0]"):
        assert phrase in text, text
    assert "Killed" not in text and "<string>" not in text


@pytest.mark.parametrize("method", METHODS)
def test_clean_workers_are_clean(family, method):
    status, text = family(f"""
        with mp.get_context({method!r}).Pool(1) as pool:
            pool.map(tidy, range(4))
    """)
    assert status == 0 and text.startswith("membrane: no leaks found.\n1 child process used"), text


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("end, number", [("terminate", 15), ("kill", 9)])
def test_a_worker_that_is_stopped_dies_of_the_signal_and_is_judged(family, method, end, number):
    status, text = family(f"""
        context = mp.get_context({method!r})
        worker = context.Process(target=leak_and_wait, args=[ready := context.Event()])
        worker.start(), ready.wait()
        folder = Path(__import__("json").loads(os.environ["MEMBRANE_PARENT"])["reports"])
        assert eventually(lambda: any("answers[" in f.read_text() for f in folder.glob("*.json")))
        worker.{end}(), worker.join()
        assert worker.exitcode == -{number}
    """)
    assert status == 3 and "(a local of leak_and_wait()" in text, text
    assert ("judged only in part" in text) == (end == "kill")


def test_a_daemon_that_is_still_running_at_the_end_is_judged(family):
    status, text = family("""
        mp.Process(target=leak_and_wait, args=[ready := mp.Event()], daemon=True).start()
        ready.wait()
    """)
    assert status == 3 and "39 buffers" in text and "in part" not in text, text


def test_a_forked_worker_can_be_terminated_at_once(family):
    status, text = family("""
        for _ in range(30):
            worker = mp.get_context("fork").Process(target=time.sleep, args=[100])
            worker.start(), worker.terminate(), worker.join()
            assert worker.exitcode == -15
    """)
    assert status == 0 and text.startswith("membrane: nothing was watched"), text


@pytest.mark.parametrize("method", METHODS)
def test_a_worker_is_protected(family, method):
    status, text = family(f"""
        with mp.get_context({method!r}).Pool(1) as pool:
            try:
                pool.apply(misuse)
            except cl.LogicError as error:
                assert "after its release" in str(error) and "released at p.py:17" in str(error)
    """)
    assert status == 0 and "1 fault raised" in text and "UseAfterReleaseError" in text, text


def test_a_script_and_its_own_child_are_watched_beside_the_parent(family, tmp_path):
    source = """
        depth = int(sys.argv[1]) if sys.argv[1:] else 0
        if depth < 2:
            subprocess.run([sys.executable, "p.py", str(depth + 1)], check=True)
        leak()
    """
    status, text = family(source, "--json=s.json", "--html=s.html", "--frames=2")
    assert status == 3 and "90 buffers" in text and "3 processes: the main process, p.py (" in text
    assert text.count("called from") == 1
    assert python("-m", "membrane", "show", tmp_path / "s.json").stdout == text
    assert "3 processes" in (tmp_path / "s.html").read_text()


def test_a_run_inside_a_run_reports_by_itself(family):
    status, text = family("""
        if sys.argv[1:]:
            leak()
        else:
            subprocess.run([sys.executable, "-m", "membrane", "run", "p.py", "inner"], check=True)
    """)
    assert status == 0 and text.startswith("membrane: 1 leak found"), text
    assert "\nmembrane: nothing was watched" in text


@pytest.mark.parametrize("method", METHODS)
def test_no_children(family, method):
    source = f"""
        assert "MEMBRANE_PARENT" not in os.environ and "startup" not in os.environ["PYTHONPATH"]
        with mp.get_context({method!r}).Pool(1) as pool:
            pool.apply(leak)
    """
    status, text = family(source, "--no-children")
    assert status == 0 and text.startswith("membrane: nothing was watched"), text


FACTS = (
    "import sys; print(sys.path, sorted(sys.modules)); import signal; print(signal.getsignal(15))"
)


def outputs_of_child(tmp_path, interpreter, code=FACTS):
    """Return what a child prints under plain Python, and under `membrane run`."""
    (tmp_path / "p.py").write_text(
        f"import subprocess; subprocess.run([{str(interpreter)!r}, '-c', {code!r}], stderr=1)"
    )
    env = {"PYTHONPATH": str(tmp_path / "own")}
    runs = (python(*words, "p.py", cwd=tmp_path, env=env) for words in ([], ["-mmembrane", "run"]))
    return [done.stdout for done in runs]


@pytest.mark.parametrize("own", ["", "print('mine', __file__)", "1 / 0"])
def test_a_child_without_pyopencl_and_its_sitecustomize_notice_nothing(tmp_path, own):
    (tmp_path / "own").mkdir()
    if own:
        (tmp_path / "own" / "sitecustomize.py").write_text(own)
    plain, ours = outputs_of_child(tmp_path, sys.executable)
    assert "encodings" in plain and ours == plain and ("mine" in plain) == ("mine" in own)


def test_an_interpreter_without_membrane_notices_nothing(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "pyopencl.py").write_text("print('a pyopencl of its own')")
    code = "import pyopencl, sys; print('membrane' in sys.modules, len(sys.meta_path))"
    plain, ours = outputs_of_child(tmp_path, tmp_path / "env/bin/python", code)
    assert "of its own\nFalse" in plain and ours == plain


def test_nothing_is_left_behind(tmp_path):
    (tmp_path / "temporary").mkdir()
    (tmp_path / "p.py").write_text(
        WORKER + "    mp.get_context('spawn').Process(target=leak).start()"
    )
    done = python("-mmembrane", "run", "p.py", cwd=tmp_path, env={"TMPDIR": "temporary"})
    assert "1 leak found" in done.stderr and not os.listdir(tmp_path / "temporary")


@pytest.mark.parametrize("value, status", [(json.dumps({"reports": "/absent"}), 0), ("1", 1)])
def test_the_variable_outside_a_run(value, status):
    done = python("-c", "import membrane", env={"MEMBRANE_PARENT": value})
    assert done.returncode == status and ("unset it" in done.stderr) == bool(status)
