"""Each way to turn the checks on, and where their findings go."""

import json
import os
import re
import signal
import textwrap
import warnings

import pytest
from hazards import checking
from support import NO_REPLAY, ROOT, python, script

import membrane

pytestmark = [pytest.mark.sampled(15), pytest.mark.unmeasured]

START = """\
import numpy as np, pyopencl as cl
queue = cl.CommandQueue(ctx := cl.create_some_context(interactive=False))
stamp = cl.Program(ctx, "kernel void stamp(global int *p) { p[get_global_id(0)] = 9; }")
stamp = stamp.build().stamp
def launch(count):
    stamp(queue, (count,), None, buffer := cl.Buffer(ctx, 1, 4000))
    return buffer
"""
OVERFLOW = "for _ in range(3):\n    launch(1024)\nprint('went on')\n"
NOTE = "cl.enqueue_copy(queue, np.empty(1000, np.int32), launch(10))\n"
READ = "cl.enqueue_copy(queue, np.empty(1000, np.int32), launch(1000))\n"
RULES = "race", "host-memory", "access", "overflow", "uninitialized", "argument-type", "layout"


@pytest.fixture(autouse=True)
def settings(tmp_path):
    (tmp_path / "pyproject.toml").write_text(NO_REPLAY)


@pytest.fixture
def run(tmp_path):
    def run(source, *flags, before=("-m", "membrane", "run"), **env):
        (tmp_path / "p.py").write_text(START + textwrap.dedent(source))
        env.setdefault("MEMBRANE_OCLGRIND", "none")  # it would only take time
        return python(*before, *flags, "p.py", cwd=tmp_path, env=env)

    return run


def test_an_error_is_issued_once_counted_and_fails_the_run(run, tmp_path):
    done = run(OVERFLOW, "--check", "--replay=sample", "--json", "r.json")
    warning, _, report = done.stderr.partition("membrane: 1 hazard found; ")
    assert (done.returncode, done.stdout, warning.count("HazardWarning")) == (4, "went on\n", 1)
    text = "overflow: kernel 'stamp' wrote 96 bytes past the end of 'p', a buffer of 4,000 bytes"
    text += "; it writes up to index 1,023, and the length is 1,000"
    assert f"p.py:6: HazardWarning: {text}\n" in warning and f"\n{text} [3 times]\n" in report
    assert (
        "called from p.py:9" in report
        and "allow \"overflow in kernel 'stamp' at p.py:* in launch\"" in report
    )
    (stored,) = json.loads((tmp_path / "r.json").read_text())["findings"]["checked"]["hazards"]
    assert (stored["rule"], stored["is_error"], stored["count"]) == ("overflow", True, 3)
    assert python("-m", "membrane", "show", tmp_path / "r.json").stdout.endswith(report)


@pytest.mark.parametrize(
    "source, flags, status, verdict",
    [
        (READ, [], 0, "no hazards found;"),
        ("", [], 0, "nothing was checked for hazards"),
        (NOTE, [], 0, "no hazard is certain, but see 1 note;"),
        (NOTE + OVERFLOW, [], 4, "1 hazard found, and 1 note;"),
        (OVERFLOW + "raise SystemExit(7)", [], 7, "1 hazard found;"),
        ("import atexit; atexit.register(launch, 1024)", [], 4, "1 hazard found;"),
        ("import warnings; warnings.simplefilter('ignore'); launch(1024)", [], 4, "1 hazard"),
        (OVERFLOW + READ, ["--allow=overflow at p.py:*"], 0, "no hazards found; 1 excused hazard"),
        ("try: stamp(queue, (1,), None, 5)\nexcept cl.LogicError: pass", [], 0, "no hazard is"),
        (
            "stamp(queue, (1,), None, launch(1), wait_for=[g := cl.UserEvent(ctx)])\n"
            "g.set_status(0)\n" + READ,
            [], 0, "no hazards found; 1 command could be checked only in part;",
        ),
    ],
)  # fmt: skip
def test_verdicts(run, source, flags, status, verdict):
    is_all_clear = verdict.startswith("no hazards found")
    done = run(source, "--check", *flags, *["--replay=sample"] * is_all_clear)
    assert done.returncode == status and f"membrane: {verdict}" in done.stderr, done.stderr
    if is_all_clear:
        assert [rule for rule in RULES if re.search(rf"\b{rule}\b", done.stderr)] == []


@pytest.mark.parametrize(
    "setting, variable, flags, status",
    [
        ("", "", [], 0),
        ("", "1", [], 4),
        ("check = true", "0", [], 4),
        ("check = true", "1", ["--no-check"], 0),
    ],
)
def test_settings_the_variable_and_flags(run, tmp_path, setting, variable, flags, status):
    (tmp_path / "pyproject.toml").write_text(NO_REPLAY + setting)
    done = run(f"launch({1001 if status else 1})\nqueue.finish()", *flags, MEMBRANE_CHECK=variable)
    assert done.returncode == status and ("hazard" in done.stderr) == bool(status)


def test_error_filters_stop_at_the_line(run):
    before = "-W", "error::RuntimeWarning", "-m", "membrane", "run"
    done = run(OVERFLOW, "--check", before=before)
    assert (done.returncode, done.stdout) == (1, "") and "line 6, in launch" in done.stderr
    assert "\nmembrane.HazardWarning: overflow: " in done.stderr


def test_a_program_goes_on_after_a_warning_that_raised(lab):
    with membrane.check(), warnings.catch_warnings():
        warnings.simplefilter("error", membrane.HazardWarning)
        warnings.simplefilter("ignore", membrane.HazardNote)
        with pytest.raises(membrane.HazardWarning, match=r"^overflow: "):
            lab.ones(lab.queue, (1001,), None, lab.blank())
        lab.ones(lab.queue, (1,), None, buffer := lab.blank())
        assert lab.get(buffer, dtype="f")[0] == 1


@pytest.mark.parametrize(
    "allow, is_excused",
    [
        ("uninitialized", True),
        ("*a download*", True),
        ("hazards.py:* in get", True),
        ("uninitialized at test_hazards.py", True),
        ("overflow at hazards.py", False),
    ],
)
def test_allow_patterns(lab, allow, is_excused):
    with checking(allow=allow) as found:
        lab.get(lab.blank())
    assert found == ["uninitialized"] * (not is_excused)


CHILDREN = """
    import multiprocessing, subprocess, sys
    if sys.argv[1:]:
        launch(1024)
    elif __name__ == "__main__":
        subprocess.run([sys.executable, __file__, "child"])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.map(eval, ["__import__('__mp_main__').launch(1024).size"] * 2)
"""


def test_children_are_checked_and_merged(run):
    done = run(CHILDREN, "--check")
    assert done.returncode == 4 and "1 hazard found" in done.stderr, done.stderr
    assert "[3 times]" in done.stderr and "in 2 processes" in done.stderr


@pytest.mark.parametrize("variable", ["1", ""])
def test_children_follow_the_variable_and_a_block(run, variable):
    source = f"""
        import contextlib, os, subprocess, sys
        if sys.argv[1:]:
            sys.exit(launch(1024) and 0)
        import membrane
        before = dict(os.environ)
        with {"contextlib.nullcontext()" if variable else "membrane.check()"}:
            subprocess.run([sys.executable, __file__, "child"])
            launch(1001)
        assert os.environ == before
    """
    done = run(source, before=(), MEMBRANE_CHECK=variable)
    assert done.returncode == 0 and done.stderr.count("HazardWarning: overflow") == 2, done.stderr


def test_children_are_checked_until_the_last_of_overlapping_blocks_ends():
    before, first = dict(os.environ), membrane.check()
    with membrane.check():
        during = dict(os.environ)
        first.__exit__(None, None, None)  # as that of another thread or task may
        assert os.environ == during != before
    assert os.environ == before


def test_a_bare_call_lasts_and_the_exit_is_quiet(run):
    source = """
        import gc, membrane
        membrane.check()
        gc.collect()
        class Late:
            def __del__(self, launch=launch, queue=queue):
                launch(1000)
                queue.finish()
        late = Late()
        launch(1024)
    """
    done = run(source, before=())
    assert done.returncode == 0 and "HazardWarning: overflow" in done.stderr
    assert done.stderr.endswith("buffer := cl.Buffer(ctx, 1, 4000))\n"), done.stderr


def test_the_last_words_name_the_kernel_that_crashed(run, threads_rig):
    # It takes a while, since a stack that is printed while the launch returns may be cut short.
    code = """kernel void wild(volatile global int *p) {
        for (*p = 0; *p < 1 << 28;) ++*p;
        p[1L << 44] = 1; }"""
    source = f"""
        wild = cl.Program(ctx, {code!r}).build().wild
        wild(queue, (1,), None, launch(1))
        print("went on")
    """
    done = run(source, "--check")
    assert done.returncode in (-signal.SIGSEGV, -signal.SIGBUS) and not done.stdout
    assert "<launch of kernel 'wild' at p.py:10>" in done.stderr


SUITE = f"""{START}
import pytest

@pytest.fixture
def spoilt():
    launch(1024)

def test_clean():
    launch(1000)
    queue.finish()

def test_note():
    {NOTE}

@pytest.mark.parametrize("again", range(2))
def test_overflow(again):
    launch(1024)

def test_fixture(spoilt):
    pass

def test_wrong_anyway():
    assert launch(1001) is None
"""


@pytest.fixture
def suite(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    pytester.makepyfile(test_it=SUITE)
    pytester.makepyprojecttoml(NO_REPLAY)
    return lambda *args: pytester.runpytest_subprocess(*args, timeout=200)


@pytest.mark.parametrize("flags", [[], ["-n", "2"], ["--membrane-leaks"]])
def test_an_error_fails_the_test_that_caused_it(suite, flags):
    result = suite("--membrane-check", *flags)
    result.assert_outcomes(passed=2, failed=3, errors=1)
    output = result.stdout.str()
    assert "1 hazard found, and 1 note" in output and "4 bytes past the end" in output
    assert "\"overflow in kernel 'stamp' at test_it.py:* in launch\" in 4 tests" in output


def test_the_plugins_setting_and_its_patterns(suite, pytester):
    pytester.makepyprojecttoml(NO_REPLAY + "check = true")
    suite("-k", "overflow").assert_outcomes(failed=2)
    suite("-k", "overflow", "--membrane-allow", "overflow").assert_outcomes(passed=2)
    assert "membrane" not in suite("-k", "clean", "-q", "--no-membrane").stdout.str()


@pytest.mark.parametrize(
    "start, flags, fails",
    [
        (NOTE, ["-Werror::RuntimeWarning"], False),
        ("", ["-Werror::RuntimeWarning", "-Wignore:other:membrane.HazardNote"], False),
        ("pytestmark = pytest.mark.filterwarnings('error')", [], False),
        ("@pytest.fixture(autouse=True)\ndef strict(): warnings.simplefilter('error')", [], False),
        ("", ["-Werror::membrane.HazardNote"], True),
        ("", ["-Werror:uninit:membrane.HazardNote", "-Werror::RuntimeWarning"], True),
    ],
)
def test_only_a_filter_that_names_notes_lets_one_fail_a_test(suite, pytester, start, flags, fails):
    source = f"import warnings, pytest\n{START}{start}\ndef test_note():\n    {NOTE}"
    pytester.makepyfile(test_it=source, conftest="" if fails else START + NOTE)
    result = suite("--membrane-check", *flags)
    result.assert_outcomes(passed=not fails, failed=fails)
    shown = "membrane." if fails else "test_it.py:*: "  # not the conftest's note
    result.stdout.fnmatch_lines([f"*{shown}HazardNote: uninitialized: a download*"])


@pytest.mark.parametrize("flags", [[], ["-n1"]])
def test_what_starts_pytest_is_not_blamed_for_an_installed_test(tmp_path, flags):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "test_it.py").write_text(f"{START}def test_overflow():\n    launch(1024)")
    (tmp_path / "start.py").write_text("import pytest\npytest.main()")
    output = python("start.py", "--membrane-check", *flags, folder, cwd=tmp_path).stdout
    assert "\"overflow in kernel 'stamp' at test_it.py:* in launch\" in 1 test" in output, output
    assert "start.py" not in output and "<string>" not in output


def test_an_error_at_an_import_fails_the_run(suite, pytester):
    pytester.makepyfile(test_it=f"{START}launch(1024)\ndef test_nothing(): launch(1)")
    result = suite("--membrane-check")
    assert result.ret == 1 and "This came outside any test" in result.stdout.str()


HELPERS = """
def fetch(buffer):
    cl.enqueue_copy(queue, np.empty(1000, np.int32), buffer)
def warm_up():
    fetch(cl.Buffer(ctx, 1, 4000))
def compute():
    fetch(cl.Buffer(ctx, 1, 4000))
"""


@pytest.mark.parametrize(
    "source, pattern, verdict",
    [
        ("warm_up(); compute()", "nothing", "2 hazards found;"),
        ("warm_up(); compute()", "*warm_up*", "1 hazard found; 1 excused hazard;"),
        (
            "fetch(launch(9)); compute()",
            "uninitialized note at p.py:* in fetch",
            "1 hazard found; 1",
        ),
        (
            "import membrane\nfor allow in (['uninitialized'], []):\n"
            "    with membrane.check(allow=allow): compute()",
            "nothing",
            "1 hazard found; 1 excused hazard;",
        ),
    ],
)
def test_suppression_and_merging_hide_nothing_else(run, source, pattern, verdict):
    done = run(HELPERS + source, "--check", "--allow", pattern)
    assert done.returncode == 4 and f"membrane: {verdict}" in done.stderr, done.stderr


REFUSED = "stamp(queue, (1,), None, 5)"


@pytest.mark.parametrize(
    "source, status, verdict",
    [
        (REFUSED, 1, "1 hazard found"),
        (f"try: {REFUSED}\nexcept cl.Error as error: raise ValueError from error", 1, "1 hazard"),
        (f"try: {REFUSED}\nexcept cl.Error: pass", 0, "no hazard is certain"),
    ],
)
def test_a_refusal_that_ends_the_program_is_an_error(run, source, status, verdict):
    done = run(source, "--check")
    assert done.returncode == status and f"membrane: {verdict}" in done.stderr, done.stderr


def test_saved_leaks_have_the_hazards(run, tmp_path):
    run(f"import membrane\n{OVERFLOW}membrane.leaks().save('saved.json')", "--check")
    shown = python("-m", "membrane", "show", tmp_path / "saved.json").stdout
    assert shown.startswith("membrane: 1 hazard found;")


def test_a_child_that_is_killed_at_once_has_saved_its_hazard(run, tmp_path):
    end = "import os\nlaunch(1024)\nos.kill(os.getpid(), 9)"
    (tmp_path / "child.py").write_text(START + end)
    done = run("import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])", "--check")
    assert done.returncode == 4 and "in child.py (pid" in done.stderr


WITH_CHILDREN = """
import multiprocessing, subprocess, sys, pytest
def work(count):
    import child
    child.launch(count)
@pytest.mark.parametrize("count", [1000, 1024, 999])
def test_subprocess(count):
    subprocess.run([sys.executable, "-c", f"import child; child.launch({count})"], check=True)
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_pool_1024(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        pool.map(work, [1024])
"""


@pytest.mark.parametrize("flags", [[], ["-n2"]])
def test_a_hazard_in_a_tests_child_fails_that_test(tmp_path, flags):
    (tmp_path / "child.py").write_text(START)
    (tmp_path / "test_it.py").write_text(WITH_CHILDREN)
    output = python("-m", "pytest", "--membrane-check", "-rA", *flags, cwd=tmp_path).stdout
    outcomes = re.findall(r"^(PASSED|FAILED|ERROR) \S+::(\S+)", output, re.M)
    assert len(outcomes) >= 4 and "no hazards found" not in output
    assert all((outcome == "FAILED") == ("1024" in name) for outcome, name in outcomes), output


def test_hazards_are_saved_in_each_format(tmp_path):
    script(f"""
        import pathlib, warnings, pyopencl.array as cla
        membrane.check(replay="none")
        warnings.simplefilter("ignore")
        cla.empty(Rig().queue, 4, np.float32).get()
        found, folder = membrane.hazards(), pathlib.Path({str(tmp_path)!r})
        for name in "r.json", "r.html", "r.sarif":
            found.save(folder / name)
            assert "uninitialized" in (folder / name).read_text("utf-8")
        assert "1 hazard found" in found._repr_html_()
    """)
    assert "1 hazard found" in python("-m", "membrane", "show", tmp_path / "r.json").stdout
