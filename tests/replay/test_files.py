"""Saved launches: what is written, what `membrane replay` makes of it, and what it refuses."""

import io
import json
import zipfile
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from corpus.kernels import CASES, IN_OUT, Bench, N
from hazards import replaying
from support import ROOT, python

import membrane
from membrane.frontends import replay_command
from membrane.replay import launch_file
from membrane.sanitizer import reporting
from membrane.workers.shared_file import SharedFile

pytestmark = pytest.mark.sampled(7)

SAMPLE = ROOT / "tests/data/launch-v1.npz"
SAMPLE_2 = ROOT / "tests/data/launch-v2.npz"
# One for each kind of argument, and for each way in which a finding is made.
SAVED = """histogram_not_zeroed packed_records local_memory_in_elements shape_as_the_grid
upload_of_one_channel read_past_svm_from_its_middle one_image_for_input_and_output stencil_in_place
write_into_the_next_sub_buffer none_for_an_output sum_without_a_start input_that_is_write_only
""".split()


@contextmanager
def loaded(path):
    with closing(SharedFile()) as shared:
        yield launch_file.load(path, shared)


def load(path):
    with loaded(path) as saved:
        return saved


def words(findings):
    return [(each.rule, each.severity, each.message, each.locations) for each in findings]


def repeated(path, compare=None):
    with loaded(path) as saved:
        return replay_command.replay(saved, None, compare).findings


@pytest.mark.sampled(5)
@pytest.mark.parametrize(
    "name, size",
    [
        *((name, N) for name in SAVED),
        ("stencil_in_place", 17 << 20),
        ("grid_rounded_down", 5 << 20),
    ],
)
def test_a_saved_launch_has_the_same_findings(lab, need, tmp_path, name, size):
    case = CASES[name]
    need(*(each for each in case.needs if "Oclgrind" not in each), *["speed"] * (size > N))
    with replaying(save_launches=tmp_path):
        try:
            case.host(Bench(lab.rig, case.source, True, size))
        except membrane.HazardError:
            assert case.is_refused
        found = reporting.periods[-1].findings.standing()
    (file,) = tmp_path.iterdir()
    assert len(found) == 1 and words(repeated(file)) == words(found)


@pytest.mark.exhaustive
def test_a_loop_saves_only_its_first_launch_with_a_finding(lab, tmp_path):
    t = Bench(lab.rig, "kernel void k(global float *p, float by) { p[I] /= by; }", False)
    for _ in range(2):  # the second run leaves the first one's file
        with replaying(save_launches=tmp_path / "new", nan=True) as found:
            for by in (1.0, 2.0, 0.0, 0.0, 0.0):
                t.run(N, None, t.data(), by)
    assert sorted(each.name for each in (tmp_path / "new").iterdir()) == ["k-1.npz", "k-2.npz"]
    (again,) = repeated(tmp_path / "new/k-2.npz")
    assert found == ["nan"] and again.message in found.text


def test_no_file_is_written_for_a_launch_that_is_right_or_allowed(lab, tmp_path):
    t = Bench(lab.rig, IN_OUT + ", int by) { out[I] = a[I + by]; }", False)
    with replaying(save_launches=tmp_path, allow="out-of-bounds"):
        t.run(N, None, t.data(), t.zeros(), 0)
        t.run(N, None, t.data(), t.zeros(), 1)
    assert not [*tmp_path.iterdir()]


def test_a_folder_that_has_gone_costs_only_the_file(lab, tmp_path):
    t = Bench(lab.rig, IN_OUT + ") { out[I] = a[I + 1]; }", False)
    with replaying(save_launches=(folder := tmp_path / "launches")) as found:
        folder.rmdir(), folder.touch()
        t.run(N, None, t.data(), t.zeros())
    assert found == ["out-of-bounds"] and folder.read_bytes() == b""


def test_a_launch_that_cannot_be_saved_says_why(tmp_path):
    (tmp_path / "p.py").write_text(
        "from support import *\nr = Rig()\nr.stamp(r.queue, (1025,), None, r.buffer()).wait()"
    )
    flags = "--save-launches=saved", "--replay-limit=1k"
    done = python("-m", "membrane", "run", *flags, "p.py", cwd=tmp_path)
    assert "cannot save kernel 'stamp', because the arguments came to more than" in done.stderr


def test_the_mask_of_version_1_becomes_ranges(tmp_path):
    mask = np.repeat([False, True, False, True], 16)
    data = rewritten(lambda _, c: c["segments"][0].update(unwritten="m.npy"), m_npy=as_npy(mask))
    (tmp_path / "l.npz").write_bytes(data)
    assert load(tmp_path / "l.npz").launch.segments[0].unwritten == ((16, 32), (48, 64))


def test_a_file_that_unpacks_to_more_than_the_free_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10 << 20))
    (tmp_path / "l.npz").write_bytes(rewritten(array0_npy=bytes(20 << 20)))
    with pytest.raises(ValueError, match=r"too large for this machine's free memory \(20"):
        load(tmp_path / "l.npz")


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE_2], ids=["1", "2"])
def test_the_sample_of_each_version_is_replayed_by_the_command(with_oclgrind, sample):
    done = python("-m", "membrane", "replay", sample, "--device", "0")
    assert (done.returncode, done.stderr) == (4, "") and "2 hazards found" in done.stdout
    assert "kernel 'sample' reads past the end of 'a'" in done.stdout and "app.py:15" in done.stdout
    assert "<shift.h>:1: float next(" in done.stdout and "sees 2.8" in done.stdout


@pytest.mark.parametrize("version, sample", [(1, SAMPLE), (2, SAMPLE_2)])
def test_numpy_opens_the_file_without_pickle(version, sample):
    with np.load(sample, allow_pickle=False) as archive:
        document = json.loads(archive["launch.json"])
        first = archive[document["launch"]["segments"][0]["data"]]
    assert document["version"] == version and (first.view(np.float32) == 1).all()


def rewritten(edit=None, **members):
    """Return the sample with its document edited, or with other members."""
    with zipfile.ZipFile(SAMPLE) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(files["launch.json"])
    if edit:
        edit(document, document["launch"])
    files |= {"launch.json": json.dumps(document)}
    files |= {name.replace("_", "."): data for name, data in members.items()}
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            if data is not None:
                archive.writestr(name, data)
    return out.getvalue()


def as_npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def setting(**values):
    return lambda: rewritten(lambda _, launch: launch.update(values))


def argument(**values):
    return lambda: rewritten(lambda _, launch: launch["arguments"][0].update(values))


BAD = {
    "empty": (lambda: b"", "the file is empty"),
    "text": (lambda: b"{}", "not a saved launch"),
    "truncated": (lambda: SAMPLE.read_bytes()[:-30], "truncated or damaged"),
    "another archive": (lambda: rewritten(launch_json=None), "it has no launch.json"),
    "another document": (lambda: rewritten(launch_json="[]"), "not a saved launch"),
    "no JSON": (lambda: rewritten(launch_json="{"), "truncated or damaged"),
    "newer": (lambda: rewritten(lambda d, _: d.update(version=3)), "upgrade membrane"),
    "no version": (lambda: rewritten(lambda d, _: d.pop("version")), "no valid version"),
    "a long document": (lambda: rewritten(launch_json=" " * (17 << 20)), "too large"),
    "a missing array": (lambda: rewritten(array0_npy=None), r"segments\[0\].data"),
    "a pickle": (lambda: rewritten(array0_npy=as_npy(np.array([{}]))), r"segments\[0\].data"),
    "floats": (lambda: rewritten(array0_npy=as_npy(np.ones(16))), r"segments\[0\].data"),
    "no bytes": (lambda: rewritten(array0_npy=as_npy(np.ones(0, "u1"))), "segment 0 does not fit"),
    "a negative size": (setting(global_size=[-1]), "global_size"),
    "no grid": (setting(global_size=[]), "its grid is not valid"),
    "two grids": (setting(local_size=[1, 1]), "differ in their dimensions"),
    "an offset": (argument(offset=64), "the argument 'a' is not valid"),
    "a size": (argument(size=68), "the argument 'a' is not valid"),
    "a number": (argument(number="O"), "the argument 'a' is not valid"),
    "a finding": (
        lambda: rewritten(lambda d, _: d["of_host"][0].update(locations=[])),
        "not of a launch",
    ),
}


@pytest.mark.parametrize("make, message", BAD.values(), ids=BAD)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, make, message):
    (file := tmp_path / "bad.npz").write_bytes(make())
    with pytest.raises(ValueError, match=f"bad.npz: .*{message}"):
        load(file)


def oversized(file):
    with open(file, "wb") as stream:
        stream.truncate(1 << 30)


FAILURES = {
    "damaged": (lambda file: file.write_bytes(BAD["truncated"][0]()), [], "damaged"),
    "oversized": (oversized, [], "not a saved launch"),
    "missing": (lambda file: None, [], "No such file"),
    "no device": (lambda file: file.write_bytes(rewritten()), ["--device", "9:9"], "0:0 is "),
    "no kernel": (lambda file: file.write_bytes(setting(kernel="x")()), [], "INVALID_KERNEL_NAME"),
    "no build": (
        lambda file: file.write_bytes(rewritten(lambda _, c: c["source"].update(text="int x ="))),
        [],
        "cannot replay kernel 'sample'",
    ),
}


@pytest.mark.parametrize("write, flags, message", FAILURES.values(), ids=FAILURES)
@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_the_command_fails_with_one_line(tmp_path, write, flags, message):
    write(tmp_path / "l.npz")
    done = python("-m", "membrane", "replay", "l.npz", *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert message in done.stderr
