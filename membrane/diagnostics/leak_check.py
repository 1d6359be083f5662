"""The strict check for tests: whatever was created since some moment must be gone."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

from ..boundary.objects.events import never_waiting
from ..registry import records
from ..registry.formatting import format_size
from ..registry.journal import clock
from .heap import Heap, Held
from .snapshots import entries_of, group
from .values import Entry, Suspect, counted


class LeakCheck:
    def __init__(self) -> None:
        self._since = next(clock)
        self.exempt: list[range] = []  # serial numbers

    def _is_new(self, wrapper: Any) -> bool:
        record = wrapper._mb_record
        if record.serial < self._since or record.cached or (record.found and not record.aliased):
            return False
        return not any(record.serial in ticks for ticks in self.exempt)

    def failure(self, excused: Iterable[Any] = ()) -> str:
        """Describe the leaks, if any. What is held only through `excused` is not one."""
        if not any(map(self._is_new, records.wrappers())):
            return ""
        with never_waiting():
            gc.collect()
        live = records.wrappers()
        pairs = zip(live, entries_of(wrapper._mb_record for wrapper in live), strict=True)
        members = [member for member in pairs if self._is_new(member[0])]
        heap = Heap([wrapper for wrapper, _ in members], excused)
        leaked: dict[object, list[tuple[Any, Entry]]] = {}
        for wrapper, entry in members:
            if heap.held(wrapper) not in (Held.CACHE, Held.EXCUSED) and not (
                entry.kind == "event" and heap.is_of_array(wrapper)
            ):
                leaked.setdefault((entry.kind, entry.site), []).append((wrapper, entry))
        suspects = [
            Suspect(
                group(e for _, e in each)[0],
                "still alive",
                heap.holder_of([w for w, _ in each]),
                "",
            )
            for each in leaked.values()
        ]
        return _describe(suspects) if suspects else ""


def _describe(suspects: list[Suspect]) -> str:
    from . import text

    suspects.sort(key=lambda suspect: -suspect.group.bytes)
    count = counted(sum(suspect.group.count for suspect in suspects), "OpenCL object")
    size = format_size(sum(suspect.group.bytes for suspect in suspects))
    return text.plain([text.line(f"{count} leaked, {size}:"), *text.suspects(suspects)])
