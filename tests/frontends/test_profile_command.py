"""``membrane run --profile``, and its files."""

import json
import re

import pytest
from support import ROOT, python

from membrane import Snapshot
from membrane.frontends import cli

pytestmark = pytest.mark.sampled(5)

SAMPLE = ROOT / "tests/data/snapshot-v3.json"
PROGRAM = """\
from support import *
def work(count):
    rig = Rig()
    assert rig.queue.properties == 0
    buffer = rig.buffer()
    for _ in range(count):
        rig.stamp(rig.queue, (1024,), None, buffer)
    return rig.first(buffer)
"""
IN_CHILDREN = """
import multiprocessing
if __name__ == "__main__":
    for method in "fork", "spawn":
        child = multiprocessing.get_context(method).Process(target=work, args=[5], name=method)
        child.start(), child.join()
    (thread := threading.Thread(target=work, args=[7], name="helper")).start()
"""


@pytest.fixture
def run(tmp_path, need):
    need("timestamps")

    def run(source, *flags, env=None):
        (tmp_path / "p.py").write_text(PROGRAM + source)
        return python("-m", "membrane", "run", *flags, "p.py", cwd=tmp_path, env=env)

    return run


def test_threads_and_children_are_in_the_tables_and_the_trace(run, tmp_path):
    done = run(IN_CHILDREN, "--trace=t.json", "--json=r.json")
    assert done.returncode == 0 and "leak" not in done.stderr, done.stderr
    assert re.match(r"membrane: [\d.]+ m?s; the device was busy for <?\d+% of that", done.stderr)
    assert re.search(r"^kernel 'stamp' +p.py:7 +17 ", done.stderr, re.M)
    assert python("-m", "membrane", "show", tmp_path / "r.json").stdout == done.stderr
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    names = [each["args"]["name"] for each in events if each["ph"] == "M"]
    assert {"the main process", "helper"} <= set(names) and "fork (pid" in "".join(names)
    assert sum(name.startswith("queue #") for name in names) == 3
    launches = [each for each in events if each["name"] == "kernel 'stamp'"]
    assert [each["args"]["line"] for each in launches] == ["p.py:7"] * 17
    ends = {}
    for each in (each for each in events if each["ph"] == "X"):
        assert each["ts"] >= ends.get(each["tid"], 0) - 1e-3
        ends[each["tid"]] = each["ts"] + each["dur"]


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--profile --check", "--profile cannot be combined with --check"),
        ("--trace t --nan", "--trace cannot be combined with --nan"),
        ("--profile --fail-on-leak", "cannot be combined with --fail-on-leak"),
        ("--no-profile --trace t", "--no-profile turns off"),
    ],
)
def test_flags_that_do_not_go_together_are_refused_in_one_line(run, flags, cause):
    done = run("", *flags.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr


def test_a_flag_overrules_a_setting(run, tmp_path):
    settings = "[tool.membrane]\nreplay = 'none'\ntrace = 't.json'\n"
    (tmp_path / "pyproject.toml").write_text(settings + "check = true\nfail-on-leak = true")
    text = run("work(1)", "--profile", env={"MEMBRANE_CHECK": "1"}).stderr
    assert "was busy" in text and "hazard" not in text
    (tmp_path / "t.json").unlink()
    (tmp_path / "pyproject.toml").write_text(settings + "profile = true")
    assert "no hazards found" in run("work(1)", "--check").stderr
    assert not (tmp_path / "t.json").exists() and "was busy" in run("work(1)").stderr


def test_a_program_without_commands_and_one_that_fails(run):
    assert run("", "--profile").stderr.startswith("membrane: nothing was profiled")
    done = run("work(2), 1 / 0", "--profile")
    assert done.returncode == 1 and re.search(
        r"ZeroDivisionError(?s:.*)kernel 'stamp'", done.stderr
    )


def test_a_diff_matches_lines_that_have_moved(run, tmp_path):
    run("work(30)", "--profile", "--json=a.json")
    (tmp_path / "q.py").write_text("\n\n" + PROGRAM + "work(3)")
    python("-m", "membrane", "run", "--profile", "--json=b.json", "q.py", cwd=tmp_path)
    text = python("-m", "membrane", "diff", "a.json", "b.json", cwd=tmp_path).stdout
    assert text.startswith("The run took") and re.search(r"'stamp' +q.py:9 +30 to 3 ", text)


@pytest.mark.parametrize(
    "words, cause",
    [
        (["diff", SAMPLE, SAMPLE.with_name("snapshot-v2.json")], "v2.json has no profile"),
        (["show", "--trace=t", SAMPLE.with_name("snapshot-v2.json")], "a trace needs a profile"),
    ],
)
def test_a_file_without_a_profile_is_named(tmp_path, words, cause):
    done = python("-m", "membrane", *words, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr


def test_advice_becomes_a_note_in_sarif(tmp_path):
    assert cli.main(["show", f"--sarif={tmp_path / 'a'}", str(SAMPLE)]) == 0
    (run,) = json.loads((tmp_path / "a").read_text())["runs"]
    assert ("small-transfers", "note") in [(r["ruleId"], r["level"]) for r in run["results"]]


@pytest.mark.parametrize(
    "key, value", [("slices", [[99, 0, 0, 1]]), ("rows", [{}]), ("length", -1)]
)
def test_a_damaged_profile_is_refused(tmp_path, key, value):
    document = json.loads(SAMPLE.read_text())
    document["findings"]["profile"][key] = value
    (tmp_path / "s.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="the snapshot is damaged"):
        Snapshot.load(tmp_path / "s.json")
