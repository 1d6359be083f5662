"""The Trace Event format, which Perfetto and chrome://tracing open.

The slices of one track have to nest. So commands that overlap get further tracks.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

from ..findings import phrases
from ..profiler.rows import ProfileRow
from ..profiler.section import ProfileSection
from ..profiler.slices import in_lanes
from . import verdict, wording
from .formats import Report
from .profile_tables import host_title

Event = dict[str, object]


def _arguments(row: ProfileRow) -> dict[str, object]:
    found: dict[str, object] = {}
    for frame in row.site[:1]:
        found |= {"line": str(frame), "file": frame.file, "source": frame.source}
    if callers := phrases.site_lines(row.site[1:]):
        found["called from"] = "; ".join(callers)
    return found


def _name(what: str, pid: int, tid: int, name: str) -> Event:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _events(section: ProfileSection) -> Iterator[Event]:
    names = dict.fromkeys(track.process for track in section.tracks)
    pids = {name: pid for pid, name in enumerate(names, 1)}
    note = f" ({wording.THINNED})" if section.is_thinned else ""
    yield from (_name("process", pid, 0, name + note) for name, pid in pids.items())
    arguments = [*map(_arguments, section.rows)]
    # Linux gives a process's id to its first thread too, so these ids begin after those.
    for tid, ((at, lane), slices) in enumerate(in_lanes(section.slices).items(), len(pids) + 1):
        track = section.tracks[at]
        pid = pids[track.process]
        yield _name("thread", pid, tid, f"{track.name} ({lane + 1})" if lane else track.name)
        for index, _, start, length in slices:
            row = section.rows[index]
            yield {
                "ph": "X",
                "name": row.title if track.is_queue else host_title(row),
                "cat": row.kind if track.is_queue else "host",
                "pid": pid,
                "tid": tid,
                "ts": start / 1000,
                "dur": length / 1000,
                "args": arguments[index],
            }


def render(report: Report) -> bytes:
    summary = report.summary
    if summary is None or (section := summary.section(ProfileSection)) is None:
        raise ValueError("a trace needs a profile: use a file from `membrane run --profile --json`")
    about = {"program": summary.program, "verdict": verdict.sentence(summary)}
    document = {
        "traceEvents": [*_events(section)],
        "displayTimeUnit": "ns",
        "otherData": about | ({"thinned": wording.THINNED} if section.is_thinned else {}),
    }
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"
