"""The data from which the page's script draws a profile's timeline."""

from __future__ import annotations

from ..findings import phrases
from ..profiler.section import ProfileSection
from ..profiler.slices import in_lanes
from ..registry.formatting import printable
from .profile_tables import host_title, places

Data = dict[str, object]

_MOST_LANES = 100


def _rows(section: ProfileSection, most: int) -> dict[int, Data]:
    """Describe the rows that have slices. With little room, only the costliest get their source."""
    names, found = places(row.site for row in section.rows), dict[int, Data]()
    used = {each[0]: section.rows[each[0]] for each in section.slices}
    ranked = sorted(used.items(), key=lambda each: -each[1].device_seconds - each[1].host_seconds)
    for rank, (index, row) in enumerate(ranked):
        source = phrases.site_lines(row.site) if rank < 3 * most else []
        found[index] = {
            "kind": row.kind,
            "title": printable(row.title),
            "hostTitle": printable(host_title(row)),
            "place": names[row.site],
            "source": [*map(printable, source)],
        }
    return found


def timeline_data(section: ProfileSection, most: int) -> Data:
    has_processes = len({track.process for track in section.tracks}) > 1
    lanes: list[Data] = []
    for (at, _), slices in in_lanes(section.slices).items():
        track = section.tracks[at]
        name = f"{track.name} of {track.process}" if has_processes else track.name
        drawn = [(row, start, length) for row, _, start, length in slices]
        lanes.append({"name": printable(name), "isQueue": track.is_queue, "slices": drawn})
    lanes.sort(key=lambda lane: not lane["isQueue"])
    return {
        "length": section.length,
        "devices": [{"name": printable(e.name), "spans": e.spans} for e in section.devices],
        "rows": _rows(section, most),
        "lanes": lanes[:_MOST_LANES],
        "hiddenLanes": len(lanes[_MOST_LANES:]),
    }
