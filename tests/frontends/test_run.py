"""``membrane run`` runs a program as python would."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile

import pytest
from support import ROOT, eventually, python

from membrane import Snapshot

pytestmark = [pytest.mark.sampled(17), pytest.mark.unmeasured]

SCRIPTS = sysconfig.get_path("scripts")
FACTS = """
import sys, __main__
print(sys.argv, sys.orig_argv, __name__, sys.path[0], __file__, vars(__main__) is globals())
"""
LEAK = "from support import *\nrig = Rig()\nkept = [rig.buffer() for _ in range(50)]\n"


def run(*args, **options):
    return python("-m", "membrane", "run", *args, **options)


@pytest.mark.parametrize(
    "words",
    [
        ["sub/p.py"],
        ["sub/p.py", "--json", "-m", "--", "-h"],
        ["-m", "sub.p", "--", "-x"],
        ["sub"],
        ["z.zip"],
    ],
)
def test_argv_main_and_path_are_pythons(tmp_path, words):
    (tmp_path / "sub").mkdir()
    for name in ("p.py", "__main__.py"):
        (tmp_path / "sub" / name).write_text(FACTS)
    with zipfile.ZipFile(tmp_path / "z.zip", "w") as archive:
        archive.writestr("__main__.py", FACTS)
    plain, ours = python(*words, cwd=tmp_path), run(*words, cwd=tmp_path)
    assert plain.stdout and ours.stdout == plain.stdout
    assert ours.stderr.startswith("membrane: nothing was watched")


@pytest.mark.parametrize(
    "ending",
    ["sys.exit()", "sys.exit(7)", "sys.exit('text')", "1 / 0", "def", "signal.raise_signal(2)",
     "sys.stderr = None", "threading.Timer(0.2, print, ['late']).start()",
     "atexit.register(print, 'last')", "sys.stderr.close(); sys.exit('text')",
     "sys.excepthook = lambda *_: sys.exit(9); 1 / 0", "sys.excepthook = lambda *_: [][0]; 1 / 0",
     "import io; sys.stderr = io.TextIOWrapper(sys.stderr.detach()); sys.exit('text')"],
)  # fmt: skip
def test_endings_are_pythons_and_the_report_follows(tmp_path, ending):
    (tmp_path / "p.py").write_text(f"import atexit, signal, sys, threading\n{ending}\n")
    plain, ours = python(tmp_path / "p.py"), run(tmp_path / "p.py")
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    own, _, report = ours.stderr.partition("membrane: ")
    has_raised = "1 / 0" in ending or ending == "def"
    assert report.startswith("the program ended with an e" if has_raised else "nothing was watched")
    assert own == plain.stderr or "close" in ending


@pytest.mark.parametrize(
    "ending, status", [("1 / 0", 1), ("raise KeyboardInterrupt", -signal.SIGINT)]
)
def test_a_failed_programs_variables_are_still_there(tmp_path, ending, status):
    body = LEAK.replace("from support import *\n", "").replace("\n", "; ")
    (tmp_path / "p.py").write_text(f"from support import *\ndef main(): {body}{ending}\nmain()")
    done = run("--fail-on-leak", tmp_path / "p.py")
    assert done.returncode == status and "by kept[0] (a local of main()" in done.stderr


def test_fail_on_leak_and_the_files_that_show_and_diff_read(tmp_path):
    (tmp_path / "leak.py").write_text(LEAK + "os.chdir('/')")
    (tmp_path / "clean.py").write_text("")
    (tmp_path / "colorsys.py").write_text("raise SystemExit('shadowed')")
    assert run("leak.py", cwd=tmp_path).returncode == 0
    assert run("--fail-on-leak", "--json", "a.json", "clean.py", cwd=tmp_path).returncode == 0
    leaky = run("--fail-on-leak", "--json=b.json", "leak.py", cwd=tmp_path)
    assert leaky.returncode == 3 and "\x1b" not in leaky.stderr
    assert python("-m", "membrane", "show", tmp_path / "b.json").stdout == leaky.stderr
    diff = python("-m", "membrane", "diff", tmp_path / "a.json", tmp_path / "b.json").stdout
    assert "+200 KiB  +50 buffers" in diff


@pytest.mark.parametrize(
    "words, cause",
    [
        (["run"], "name a script"),
        (["run", "absent.py"], "absent.py: no such file"),
        (["run", "-m", "absent"], "no module named 'absent'"),
        (["run", "--json", "no/dir.json", "p.py"], "cannot write no/dir.json"),
        (["run", "--html", ".", "p.py"], "is a directory"),
        (["run", "--json", "p.py", "p.py"], "the program itself"),
        (["run", "--json", "x", "--html", "x", "p.py"], "both name x"),
        (["run", "--every", "1", "p.py"], "name at least one"),
        (["run", "--every", "0", "--json", "x", "p.py"], "positive"),
        (["run", "--budget", "1,5G", "p.py"], "ambiguous"),
        (["run", "--budget=2G", "--hard-budget=1G", "p.py"], "above the hard budget"),
        (["run", "--allow", " ", "p.py"], "pattern to allow is empty"),
        (["run", "--frames", "0", "p.py"], "--frames takes a positive number"),
        (["run", "--nonsense", "p.py"], "--nonsense"),
        (["show", "p.py"], "not a membrane snapshot"),
        (["diff", "absent.json", "p.py"], "cannot read absent.json"),
    ],
)
def test_bad_usage_is_refused_in_one_line_before_the_program_starts(tmp_path, words, cause):
    (tmp_path / "p.py").write_text("print('started')")
    done = python("-m", "membrane", *words, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr and os.listdir(tmp_path) == ["p.py"]


def test_a_killed_job_leaves_its_last_state(tmp_path):
    (tmp_path / "p.py").write_text(LEAK + "time.sleep(100)")
    saved = tmp_path / "s.json"

    def buffers():
        return Snapshot.load(saved).filter(kind="buffer").count

    words = [
        "-m",
        "membrane",
        "run",
        "--every",
        "0.1",
        "--json",
        "s.json",
        "--html",
        "s.html",
        "p.py",
    ]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    job = subprocess.Popen(
        [sys.executable, *words], cwd=tmp_path, env=env, stdin=subprocess.DEVNULL
    )
    try:
        assert eventually(lambda: saved.exists() and buffers() == 50, 100)
    finally:
        job.kill()
        job.wait()
    assert buffers() == 50 and (tmp_path / "s.html").read_text("utf-8").endswith("</html>")


def test_history_is_bounded(tmp_path):
    loop = """
import itertools, membrane.leakcheck.memory_profile as profile
profile.monotonic = itertools.count(time.monotonic(), 0.01).__next__
for _ in range(3000): rig.buffer()
"""
    (tmp_path / "p.py").write_text(LEAK + loop)
    run("--json", tmp_path / "s.json", tmp_path / "p.py")
    times = json.loads((tmp_path / "s.json").read_text("utf-8"))["findings"]["times"]
    assert 50 < len(times) <= 410 and times == sorted(times)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_only_on_a_terminal_that_wants_it(no_color):
    pty = pytest.importorskip("pty")
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "membrane", "show", ROOT / "tests/data/snapshot-v1.json"]
    env = {**os.environ, "NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(command, stdout=terminal, env=env, check=True, timeout=100)
    output = os.read(reader, 10_000)
    os.close(reader), os.close(terminal)
    assert b"leak found" in output and (b"\x1b[" in output) == (not no_color)


@pytest.mark.parametrize("flag, start", [("--json", '{"format"'), ("--html", "<!doctype")])
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "log"])
@pytest.mark.parametrize("mode", ["a", "r+"])
def test_an_output_is_added_to_a_redirected_stream(tmp_path, flag, start, name, mode):
    (tmp_path / "p.py").write_text("print('result')")
    (log := tmp_path / "log").write_text("earlier\n")
    with open(log, mode) as stream:
        stream.seek(0, os.SEEK_END)
        command = [sys.executable, "-m", "membrane", "run", flag, name, "p.py"]
        subprocess.run(command, cwd=tmp_path, stdout=stream, check=True, timeout=100)
    assert log.read_text("utf-8").startswith("earlier\nresult\n" + start)


@pytest.mark.parametrize(
    "closing, has_report",
    [("os.close(1); os.close(2)", True), ("os.closerange(1, 1000)", False)],
    ids=["the standard ones", "all"],
)
def test_nothing_lands_in_a_file_that_reuses_a_descriptor(tmp_path, closing, has_report):
    (tmp_path / "p.py").write_text(f"""
from support import *
rig = Rig()
rig.first(rig.buffer())
{closing}
files = [open(f"{{number}}.bin", "wb") for number in range(4)]
rig.first(cl.Buffer(rig.ctx, RW, 4))
""")
    done = run("--check", "--json", "/dev/stdout", "p.py", cwd=tmp_path)
    assert [file.read_bytes() for file in tmp_path.glob("*.bin")] == [b""] * 4
    assert done.returncode == 4
    assert ("HazardWarning" in done.stderr, "1 hazard found" in done.stderr) == (has_report,) * 2
    assert done.stdout.startswith('{"format"') == has_report


def test_a_forked_daemon_does_not_keep_standard_error_open(tmp_path):
    (tmp_path / "p.py").write_text("""
import os, time
if not os.fork():
    os.closerange(0, 3)
    for _ in range(6000):
        if not os.path.exists("stop"):
            time.sleep(0.01)
    os._exit(0)
""")
    try:
        assert run("p.py", cwd=tmp_path, timeout=50).returncode == 0
    finally:
        (tmp_path / "stop").touch()


@pytest.mark.parametrize(
    "first, is_script",
    [
        ("pyopencl", True),
        ("membrane", False),
        ("membrane.testing", True),
        ("membrane.leakcheck.debug", False),
    ],
)
def test_nothing_reads_a_variable_before_the_program_can_set_it(tmp_path, first, is_script):
    command = [shutil.which("membrane", path=SCRIPTS)] if is_script else ["-m", "membrane"]
    source = f"""if True:
        import os, sys
        assert not {{"numpy", "pyopencl", "membrane"}} & sys.modules.keys()
        os.environ["PYOPENCL_NO_CACHE"] = "1"
        import {first}, pyopencl
        assert pyopencl._PYOPENCL_NO_CACHE
    """
    (tmp_path / "p.py").write_text(f"{source}\n{LEAK}")
    flags = "--every=0.01", "--json=r.json", "--html=r.html", "--fail-on-leak"
    done = python(*command, "run", *flags, "p.py", cwd=tmp_path)
    assert done.returncode == 3, done.stderr


HAZARD = "rig.stamp(rig.queue, (1,), None, cl.Buffer(rig.ctx, RW, 2)).wait()\n"
AGAIN = """#!{python}
import os, sys
from support import *
rig = Rig()
if "AGAIN" not in os.environ:
    {hazard}
    os.environ["AGAIN"] = "1"
    os.chdir("elsewhere")
    {call}
print(sys.flags.optimize, sys.argv[1:])
kept = [rig.buffer() for _ in range(50)]
"""
EXECS = [
    "os.execv(sys.executable, [sys.executable, '-O', '-W', 'ignore', __file__, *sys.argv[1:]])",
    "os.execle(sys.executable, sys.executable, '-Oum', 'p', '-x', "
    "{'PYTHONPATH': os.pathsep.join(sys.path), "
    "**{k: v for k, v in os.environ.items() if 'CL' in k or k == 'AGAIN'}})",
    "os.execv(sys.executable, [*sys.orig_argv[:1], __file__, *sys.orig_argv[2:]])",
    "os.execv(__file__, sys.argv)",
]


@pytest.mark.skipif(os.name == "nt", reason="there an exec ends the process, and starts another")
@pytest.mark.parametrize(
    "call, children", [*((call, "--no-children") for call in EXECS), (EXECS[1], "--children")]
)
def test_a_program_that_execs_itself_gets_one_report_of_both_parts(tmp_path, call, children):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "p.py").write_text(AGAIN.format(python=sys.executable, hazard=HAZARD, call=call))
    (tmp_path / "p.py").chmod(0o755)
    env = {"TMPDIR": str(tmp_path / "elsewhere")}
    done = run(
        "--check", "--replay=none", children, "--json=r.json", "p.py", "-x", cwd=tmp_path, env=env
    )
    assert (done.returncode, done.stdout) == (4, f"{int('-O' in call)} ['-x']\n"), done.stderr
    assert re.findall("^membrane: (.*?),", done.stderr, re.M) == ["1 hazard found; 1 leak found"]
    assert (tmp_path / "r.json").exists() and not list(tmp_path.glob("elsewhere/membrane-*"))


@pytest.mark.skipif(os.name == "nt", reason="it needs echo")
def test_the_report_comes_before_an_exec_of_another_program(tmp_path):
    (tmp_path / "p.py").write_text(f"{LEAK}os.execvp('echo', ['echo', 'next'])")
    done = run("p.py", cwd=tmp_path)
    assert done.stdout == "next\n" and done.stderr.startswith("membrane: 1 leak found")


def test_a_warning_survives_a_closed_stderr(tmp_path):
    (tmp_path / "p.py").write_text(f"{LEAK}sys.stderr.close()\n{HAZARD}print('went on')")
    done = run("--check", "p.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (4, "went on\n") and "HazardWarning" in done.stderr


@pytest.mark.parametrize("maker", ["pip", "conda"])
def test_a_launcher_for_windows_is_found(tmp_path, monkeypatch, maker):
    """The stand-in has the layout of a real one, but for the program at its start."""
    (exe := tmp_path / "tool.exe").write_bytes(b"MZ\x90\0#!\n" + f"#!{sys.executable}\n".encode())
    if maker == "pip":
        with zipfile.ZipFile(exe, "a") as archive:
            archive.writestr("__main__.py", "print('ran')")
    else:
        (tmp_path / "tool-script.py").write_text("print('ran')")
    exe.chmod(0o755)
    done = run("tool.exe", env={"PATH": str(tmp_path)})
    assert done.stdout == "ran\n", done.stderr


@pytest.mark.parametrize("platform", ["win32", "linux"])
def test_windows_gets_no_stack_for_each_handled_exception(platform):
    source = f"""import faulthandler, sys, types
from membrane.findings import stacks
stacks.sys = types.SimpleNamespace(platform={platform!r})
stacks.print_stack_on_crash()
print(faulthandler.is_enabled())"""
    assert python("-c", source).stdout == f"{platform != 'win32'}\n"
