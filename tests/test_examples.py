import re

import pytest
from support import MIB, ROOT, python

pytestmark = [pytest.mark.sampled(13), pytest.mark.unmeasured]


def output(name, *args):
    done = python(ROOT / "examples" / name, *args)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def facts(name, *args):
    return dict(line.rsplit(": ", 1) for line in output(name, *args).splitlines() if ": " in line)


def test_demo():
    text = output("demo.py")
    assert (
        text.count(": True") == 3 and "Caught UseAfterReleaseError: enqueue_copy: <Buffer" in text
    )
    assert re.search(r"'weights' at 0x\w+ 4 KiB> +demo.py:", text)


def test_transactions():
    assert list(facts("transactions.py", 1500).values()) == [
        "[1499, 1500, 1501, 1502]",
        "[(0, 0, 4096)]",
    ]


def test_ping_pong():
    text = output("ping_pong.py")
    assert text.startswith("equal to NumPy's: True\nmost buffers live at once: 2\n")
    assert re.search(
        r"created at .*following = cl\.Buffer(?s:.*)released at .*# the wrong one", text
    )


def test_frames():
    right, wrappers, maps, allocations = map(int, facts("frames.py").values())
    assert (right, wrappers, maps) == (10_000, 0, 0) and allocations < 200


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.exhaustive
def test_temporaries(threads_rig, threads):
    correct, intact, temporary, peak = facts("temporaries.py", threads).values()
    assert correct == intact == "True" and int(peak) <= 256 * MIB + threads * int(temporary)


def test_expressions():
    text = output("expressions.py")
    assert text.startswith("references before: 1\nequal to NumPy's: True\nreferences after: 1\n")
    assert "offset 32 of" in text and "offset 64 of" in text


def test_the_leak_in_the_readme_is_real_output():
    text = (ROOT / "README.md").read_text("utf-8")
    shown = re.search(r"\$ membrane run examples/leaky_solver.py\n(.*?)\.\.\.\n", text, re.S)[1]
    assert python("-m", "membrane", "run", ROOT / "examples/leaky_solver.py").stderr.startswith(
        shown
    )


def test_the_clean_report_in_the_manual_is_too(tmp_path, need, with_oclgrind):
    need("redzones")
    text, source = (ROOT / "docs/README.md").read_text("utf-8"), ROOT / "examples/stray_read.py"
    (tmp_path / "app.py").write_text(source.read_text().replace("(1000,)", "(999,)"))
    done = python("-m", "membrane", "run", "--check", "app.py", cwd=tmp_path)
    shown = re.search(r"--check app.py\n(.*?)```", text, re.S)[1]
    assert done.stderr == shown


@pytest.mark.parametrize("page", ["README.md", "docs/replay.md"])
def test_the_stray_read_is_found_as_the_manual_says(tmp_path, with_oclgrind, page):
    text, source = (ROOT / page).read_text("utf-8"), ROOT / "examples/stray_read.py"
    shown = re.search(r"--check examples/stray_read.py\n\.\.\.\n(.*?)```", text, re.S)[1]
    done = python("-m", "membrane", "run", "--check", source)
    assert done.returncode == 4 and shown in done.stderr
    (tmp_path / "fixed.py").write_text(source.read_text().replace("(1000,)", "(999,)"))
    done = python("-m", "membrane", "run", "--check", tmp_path / "fixed.py")
    assert done.returncode == 0 and "no hazards found;" in done.stderr


def test_the_missing_wait_is_found_as_the_manual_says(tmp_path):
    page, source = (ROOT / "docs/checks.md").read_text(), ROOT / "examples/missing_wait.py"
    shown = re.search(r"--check examples/missing_wait.py\n.*?(membrane: .*?)```", page, re.S)[1]
    done = python("-m", "membrane", "run", "--check", source)
    lines = (line for line in done.stderr.splitlines(True) if "Oclgrind was not found" not in line)
    assert done.returncode == 4 and shown in "".join(lines) and "grew" not in done.stderr
    fixed = source.read_text()
    for old, new in zip(
        *(re.findall(rf"^\{sign}(\w.*)", page, re.M) for sign in "-+"), strict=True
    ):
        fixed = fixed.replace(old, new)
    (tmp_path / "fixed.py").write_text(fixed)
    done = python("-m", "membrane", "run", "--check", tmp_path / "fixed.py")
    assert (done.returncode, done.stdout) == (0, "9.0\n") and "no hazards found;" in done.stderr


def test_the_slow_solver_gets_the_advice_that_the_manual_shows(need):
    need("speed", "timestamps")
    text = python("-m", "membrane", "run", "--profile", ROOT / "examples/slow_solver.py").stderr
    page = (ROOT / "docs/profile.md").read_text("utf-8")
    shown = re.findall(r"^(?:small|repeated)-.* took|^   the call at .*", page, re.M)
    assert len(shown) == 4 and [each for each in shown if each not in text] == []
