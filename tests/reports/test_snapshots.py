import json
import os
import pickle
import weakref

import pyopencl as cl
import pytest
from support import MIB, ROOT, RW

import membrane
from membrane import Snapshot
from membrane.leakcheck.section import LeakSection
from membrane.reports import snapshot_file
from membrane.sanitizer.section import HazardSection

SAMPLE = ROOT / "tests/data/snapshot-v1.json"


def helper(rig, size):
    return cl.Buffer(rig.ctx, RW, size)


def test_sites_tell_the_callers_of_a_shared_helper_apart(rig, debug):
    earlier = membrane.snapshot()
    kept = [helper(rig, MIB)]  # one
    kept += [helper(rig, 64), helper(rig, 64)]  # two
    change = membrane.snapshot() - earlier
    big, small = change.groups
    assert (change.count, change.bytes, big.count, small.count) == (3, MIB + 128, 1, 2)
    assert big.site[0] == small.site[0] and str(big.site[0]).startswith("test_snapshots.py:")
    assert big.site[1].source.endswith("# one") and small.site[1].source.endswith("# two")
    assert "+1 MiB" in str(change) and "+2 buffers" in change._repr_html_()
    assert (earlier - membrane.snapshot()).bytes == -change.bytes and not (earlier - earlier).groups


def test_an_installed_library_in_between_does_not_hide_the_caller(rig, debug):
    library = {"cl": cl}
    source = "def deep(ctx, n): return deep(ctx, n - 1) if n else cl.Buffer(ctx, 1, 64)"
    exec(compile(source, "/env/site-packages/library.py", "exec"), library)
    buffer = membrane.wrap(library["deep"](rig.ctx, 20), label="deep")
    (entry,) = membrane.snapshot().filter(label="deep").objects
    assert entry.site[0].file == __file__ and entry.device_bytes == buffer.size


def test_filters(rig, debug):
    kept = membrane.wrap([helper(rig, 64), cl.UserEvent(rig.ctx)], label="w[0]")
    snapshot = membrane.snapshot()
    assert snapshot.filter(label="w[0]").count == snapshot.filter(label="w*").count == len(kept)
    assert snapshot.filter(kind=cl.Buffer, file="reports/test_snapshots.py").bytes == 64
    assert snapshot.filter(kind="event", label="w*", file="test_snap*.py").count == 1
    assert snapshot.filter(kind=cl.Buffer, file="reports\\test_snapshots.py").bytes == 64
    assert snapshot.filter(file="snapshots.py").count == 0


def test_a_snapshot_is_a_value_that_keeps_nothing_alive(rig, debug, no_gc, tmp_path):
    buffer = membrane.wrap(helper(rig, 64), label="<b>\N{SNOWMAN}\udc80")
    snapshot, gone = membrane.snapshot(), weakref.ref(buffer)
    del buffer
    assert gone() is None and "<b>" in str(snapshot) and "<b>" not in snapshot._repr_html_()
    snapshot.save(tmp_path / "s.json")
    loaded = Snapshot.load(tmp_path / "s.json")
    assert loaded == snapshot == pickle.loads(pickle.dumps(snapshot)) and hash(loaded) == hash(
        snapshot
    )


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "s.json"
    path.write_text("old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"s\.json"):
        membrane.snapshot().save(path)
    monkeypatch.setattr(snapshot_file, "LARGEST", 10)
    with pytest.raises(ValueError, match="filter it first"):
        membrane.snapshot().save(path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["s.json"]


def test_version_1_opens_whole(tmp_path):
    snapshot = Snapshot.load(SAMPLE)
    (group,) = snapshot.filter(kind="buffer", label="state").by_site()
    assert (group.count, group.bytes, str(group.site[0])) == (12, 12 * 4096, "sample.py:10")
    snapshot.save(tmp_path / "again.json")
    assert has_all_of(content(tmp_path / "again.json"), content(SAMPLE))


def content(path):
    """Return what a file says, with its sites in place of their numbers."""
    sites = json.loads(path.read_text())["sites"]
    document = json.loads(
        path.read_text(), object_hook=lambda d: d | {"site": sites[d["site"]]} if "site" in d else d
    )
    del document["sites"], document["version"]
    return document | {"objects": [[*row[:-1], sites[row[-1]]] for row in document["objects"]]}


def has_all_of(new, old):
    if isinstance(old, dict):
        return all(has_all_of(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(has_all_of, new, old))
    return new == old


def test_version_2_opens_whole(tmp_path):
    sample = SAMPLE.with_name("snapshot-v2.json")
    snapshot = Snapshot.load(sample)
    (group,) = snapshot.filter(label="state").by_site()
    assert (group.site[0].function, group.site[0].library[0].function) == ("save", "allocate")
    leaks, hazards = map(snapshot._summary.section, [LeakSection, HazardSection])
    assert leaks.suppressed and leaks.of_children[0].series[0].counts
    assert hazards.errors[0].locations[1].queue
    snapshot.save(tmp_path / "again.json")
    assert has_all_of(content(tmp_path / "again.json"), content(sample))


def test_version_3_opens_whole(tmp_path):
    sample = SAMPLE.with_name("snapshot-v3.json")
    snapshot = Snapshot.load(sample)
    (profile,) = snapshot._summary.sections
    assert profile.findings[0].seconds and profile.slices and profile.rows[0].site[0].line
    assert {track.process.split()[0] for track in profile.tracks} == {"the", "worker"}
    snapshot.save(tmp_path / "again.json")
    assert has_all_of(content(tmp_path / "again.json"), content(sample))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bom_or_crlf_changes_nothing(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=1, sort_keys=True)
    (tmp_path / "s.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert Snapshot.load(tmp_path / "s.json") == Snapshot.load(SAMPLE)


def changed(**fields):
    return json.dumps({**json.loads(SAMPLE.read_text()), **fields}).encode()


BAD = {
    "empty": lambda: b" \n",
    "truncated": lambda: SAMPLE.read_bytes()[:500],
    "not a membrane snapshot": lambda: b'{"format": "other"}',
    "not valid JSON": lambda: b"\x89PNG\r\n" + bytes(range(256)),
    "it is not valid": lambda: b"[" * 100_000,
    "version 4, newer": lambda: changed(version=4),
    "no valid version": lambda: changed(version="1"),
    r"invalid: '\$\.objects\[0\]": lambda: changed(objects=[[1, "buffer", None, -4, 0, 0]]),
    "invalid: 'sites": lambda: changed(sites=[[{"file": 3}]]),
    r"invalid: '\$\.time": lambda: changed(time=float("nan")),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_gets_one_line_that_names_the_cause(tmp_path, cause):
    (tmp_path / "s.json").write_bytes(BAD[cause]())
    with pytest.raises(ValueError, match=f"s.json: .*{cause}") as caught:
        Snapshot.load(tmp_path / "s.json")
    assert "\n" not in str(caught.value)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with open(tmp_path / "s.json", "wb") as file:
        file.truncate(20 << 30)
    with pytest.raises(ValueError, match="too large"):
        Snapshot.load(tmp_path / "s.json")
