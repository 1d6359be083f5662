"""The objects that were made, and the older ones that went, between two moments."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ...registry import records
from ...registry.journal import clock
from ...registry.records import Record


def is_live(record: Record) -> bool:
    return bool(record.owners) and record() is not None


def is_made(record: Record) -> bool:
    """Tell whether the program made or adopted it, and not for one of pyopencl's caches."""
    return not record.cached and (record.aliased or not record.found)


class Span:
    def __init__(self) -> None:
        self._older = list(filter(is_live, records.live_records()))  # the journal may lag
        self.ticks = range(next(clock), 1 << 62)
        self._outlasting: set[Record] = set()
        self._suspects: list[Record] = []
        self.exempt: list[range] = []

    def close(self) -> None:
        self.ticks = range(self.ticks.start, next(clock))
        self._outlasting = set(filter(is_live, self._older))

    def overlook_teardown(self) -> None:
        """What has ended since the close was not replaced in the span."""
        self._older = [r for r in self._older if is_live(r) or r not in self._outlasting]

    def narrow(self, suspects: Collection[Record]) -> None:
        """Leave only these to be judged again. They have replaced nothing."""
        self._suspects, self._older = list(suspects), []

    def left(self) -> list[Record]:
        """Return what was made in it and is alive now."""
        known = self._suspects or records.live_records()
        made = (r for r in known if r.serial in self.ticks and is_made(r))
        return [r for r in made if is_live(r) and not _is_among(r, self.exempt)]

    def ended(self, passing: Iterable[range] = ()) -> list[Record]:
        """Return the older objects that have gone, but for those made at `passing` ticks."""
        gone = (record for record in self._older if not is_live(record) and is_made(record))
        return [record for record in gone if not _is_among(record, passing)]


def _is_among(record: Record, ticks: Iterable[range]) -> bool:
    return any(record.serial in each for each in ticks)
