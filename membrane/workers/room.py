"""How much more memory this process and its workers can take."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import psutil

from ..registry.frames import ignoring

_SPARE = 512 << 20  # bytes; for the workers themselves, and for the rest of the machine
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which is empty in version 2: its limit, its use, and the part of that
# use which is only a cache.
_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def has_room(size: int) -> bool:
    """What is to spare follows the size, so that a small machine still has room for a little."""
    free = min([psutil.virtual_memory().available, *_room_in_control_groups()])
    return bool(size + min(size, _SPARE) <= free)


def _room_in_control_groups() -> Iterator[int]:
    """A container or a batch job has a limit of its own, beyond which Linux kills a process."""
    lines = []
    with ignoring(OSError):
        lines = _OWN_GROUPS.read_text().splitlines()
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _NAMES:
            continue
        limit, use, cache = _NAMES[controller]
        for each in (Path(group), *Path(group).parents):
            folder = _GROUPS / controller / each.relative_to("/")
            with ignoring(OSError, ValueError, KeyError):  # without a limit, the file has "max"
                free = int((folder / limit).read_text()) - int((folder / use).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield free + int(stats[cache])
