"""SARIF from the command, from a saved run and from pytest."""

import json
import re

import attrs
import pytest
import sarif_om
from support import ROOT, python

from membrane.findings.finding import Finding, Frame, Location, Severity
from membrane.reports import sarif

pytestmark = [pytest.mark.sampled(7), pytest.mark.unmeasured]

HELPER = """\
from support import *
rig, kept = Rig(), []
def read_blank():
    blank = cl.Buffer(rig.ctx, RW, 64)
    cl.enqueue_copy(rig.queue, np.empty(4), blank)
def keep():
    kept.append(rig.buffer())
def reorder():
    cl.enqueue_copy(rig.queue, buffer := rig.buffer(), np.ones((2, 3)))
    cl.enqueue_copy(rig.queue, np.empty((2, 3), order="F"), buffer)
"""
PROGRAM = """\
import os, helper
os.chdir("/")
for _ in range(50):
    helper.keep()
helper.read_blank(), helper.reorder()
"""
FILE = "my%20src/%C3%BC/helper.py"
EXPECTED = [
    ("layout", "note", FILE, 10),
    ("leak", "error", FILE, 7),
    ("uninitialized", "error", FILE, 5),
]


CLASSES = {
    "driver": "ToolComponent",
    "rules": "ReportingDescriptor",
    **dict.fromkeys(["shortDescription", "fullDescription", "help"], "MultiformatMessageString"),
    "toolExecutionNotifications": "Notification",
    "relatedLocations": "Location",
}


def build(key, value):
    """Make the library's objects, which raises for a key that is unknown or missing."""
    if type(value) is list:
        return [build(key, each) for each in value]
    if type(value) is not dict or key in ("properties", "originalUriBaseIds"):
        return value
    cls = getattr(sarif_om, CLASSES.get(key) or key[0].upper() + key[1:].removesuffix("s"))
    names = {each.metadata["schema_property_name"]: each.name for each in attrs.fields(cls)}
    return cls(**{names[name]: build(name, each) for name, each in value.items()})


def load(path):
    document = json.loads(path.read_text())
    assert build("SarifLog", document).version == "2.1.0"
    (run,) = document["runs"]
    assert {r["ruleId"] for r in run["results"]} == {
        r["id"] for r in run["tool"]["driver"]["rules"]
    }
    return run


def lines(run):
    places = ((r, r["locations"][0]["physicalLocation"]) for r in run["results"])
    return sorted(
        (r["ruleId"], r["level"], at["artifactLocation"]["uri"], at["region"]["startLine"])
        for r, at in places
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "repo/.git").mkdir(parents=True)
    (folder := tmp_path / "repo/my src/ü").mkdir(parents=True)
    (folder / "pyproject.toml").touch()  # the repository's root counts, and not this one
    (folder / "helper.py").write_text(HELPER)
    (folder / "p.py").write_text(PROGRAM)
    return folder


def test_a_run_and_its_saved_file_give_the_same(tmp_path, folder):
    (tmp_path / "link").symlink_to(folder)
    flags = "--check", "--sarif=a.sarif", "--json=r.json"
    assert python("-m", "membrane", "run", *flags, "link/p.py", cwd=tmp_path).returncode == 4
    run = load(tmp_path / "a.sarif")
    assert lines(run) == EXPECTED and [r["ruleId"] for r in run["results"]][-1] == "layout"
    assert run["results"][0]["relatedLocations"][0]["physicalLocation"]["region"] == {
        "startLine": 4
    }
    assert "held by helper.kept" in run["results"][1]["message"]["text"]
    (tmp_path / "repo").rename(tmp_path / "moved")
    assert python("-m", "membrane", "show", "--sarif=b.sarif", "r.json", cwd=tmp_path).stderr == ""
    assert load(tmp_path / "b.sarif") == run


def test_what_is_excused_is_left_out_and_the_verdict_is_there(folder):
    (folder / "pyproject.toml").write_text('[tool.membrane]\nsarif = "a.sarif"\nallow = ["*.py"]')
    python("-m", "membrane", "run", "p.py", cwd=folder)
    run = load(folder / "a.sarif")
    (notification,) = run["invocations"][0]["toolExecutionNotifications"]
    assert run["results"] == [] and notification["message"]["text"] == "no leaks found; 1 excused."


TESTS = """\
import helper, pytest
helper.keep()
@pytest.mark.parametrize("_", range(3))
def test_blank(_):
    helper.read_blank()
def test_keep():
    helper.keep()
def test_reorder():
    helper.reorder()
"""


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_from_pytest(folder, workers):
    (folder / "test_p.py").write_text(TESTS)
    flags = "--membrane-check", "--membrane-leaks", "--membrane-sarif", "a.sarif"
    done = python("-m", "pytest", *flags, *workers, cwd=folder)
    run = load(folder / "a.sarif")
    assert "4 failed, 1 passed" in done.stdout and lines(run) == EXPECTED
    (blank,) = (each for each in run["results"] if each["ruleId"] == "uninitialized")
    assert blank["occurrenceCount"] == len(blank["properties"]["tests"]) == 3


def test_alone_the_flag_of_pytest_looks_for_leaks(folder):
    (folder / "test_p.py").write_text(TESTS)
    done = python("-m", "pytest", "--membrane-sarif", "a.sarif", cwd=folder)
    assert done.returncode == 0 and lines(load(folder / "a.sarif")) == EXPECTED[1:2]
    done = python("-m", "pytest", "--membrane-sarif", "absent/a.sarif", cwd=folder)
    assert done.returncode == 2 and "cannot write absent/a.sarif" in done.stdout + done.stderr


@pytest.mark.parametrize("version", [1, 2])
def test_from_the_file_of_an_earlier_release(tmp_path, version):
    saved = ROOT / f"tests/data/snapshot-v{version}.json"
    assert python("-m", "membrane", "show", "--sarif=a.sarif", saved, cwd=tmp_path).returncode == 0
    assert "leak" in {each["ruleId"] for each in load(tmp_path / "a.sarif")["results"]}


def test_a_plain_snapshot_gives_no_all_clear(tmp_path):
    python("-c", "import membrane; membrane.snapshot().save('s.json')", cwd=tmp_path)
    done = python("-m", "membrane", "show", "--sarif=a.sarif", "s.json", cwd=tmp_path)
    assert done.returncode == 2 and "a plain snapshot has no findings" in done.stderr
    assert not (tmp_path / "a.sarif").exists()


def result(project, *files, message="m"):
    site = tuple(Frame(file, 3, "") for file in files)
    finding = Finding("race", Severity.ERROR, message, (Location("it", site),), "")
    return sarif.result(finding, project, Frame("a.module", 1, ""))


@pytest.mark.parametrize(
    "project, files, uri",
    [
        (r"C:\repo", [r"c:\Repo\src\a b.py"], "src/a%20b.py"),
        (r"C:\repo", [r"D:\else\a.py"], "file:///D:/else/a.py"),
        ("/repo", ["/repository/a.py"], "file:///repository/a.py"),
        ("/repo", ["/else/a.py", "<string>", "/repo/b.py"], "b.py"),
        ("/repo", ["/repo/.venv/lib/site-packages/a.py", "/repo/b.py"], "b.py"),
        ("/repo", ["/repo/x:y/\udcff#.py"], "x%3Ay/%FF%23.py"),
        ("/repo", ["<string>"], "pyproject.toml"),
    ],
)
def test_paths(project, files, uri):
    places = result(project, *files)["locations"]
    assert [each["physicalLocation"]["artifactLocation"]["uri"] for each in places] == [uri]


@pytest.mark.parametrize("file, first", [("/repo/k.cl", "k.cl"), ("<kernel source>", "a.py")])
def test_a_kernels_own_line_comes_before_that_of_its_launch(file, first):
    read = Location("the read", (Frame(file, 9, ""),), is_in_kernel=True)
    places = Location("kernel 'k'", (Frame("/repo/a.py", 3, ""),)), read
    found = sarif.result(Finding("nan", Severity.ERROR, "", places, ""), "/repo", read.site[0])
    assert found["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == first


def test_a_finding_in_a_doctest_lies_at_its_test_and_its_rule_is_described(folder):
    (folder / "doc.py").write_text('''from support import *
def f():
    """
    >>> rig = Rig()
    >>> _ = cl.enqueue_copy(rig.queue, np.empty(4), cl.Buffer(rig.ctx, RW, 64))
    """''')
    flags = "--doctest-modules", "--membrane-check", "--membrane-sarif=a.sarif"
    python("-m", "pytest", *flags, "doc.py", cwd=folder)
    run = load(folder / "a.sarif")
    assert lines(run) == [("uninitialized", "error", FILE.replace("helper", "doc"), 3)]
    assert "never written" in run["tool"]["driver"]["rules"][0]["shortDescription"]["text"]


def test_source_is_neither_a_placeholder_nor_a_link():
    text = result("/repo", "/repo/a.py", message="f'{0}' and table[i](1)\x1b")["message"]["text"]
    assert "f'{{0}}'" in text and not re.search(r"\]\(|\x1b", text)
