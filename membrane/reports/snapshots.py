"""Snapshots of what is alive, and the differences between them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

from attrs import evolve, field, frozen

from ..boundary.api import KindSpec, kinds_of
from ..findings.finding import Group, Site, largest_first
from ..findings.summary import RunSummary
from ..leakcheck.census import Entry, Printer, Stats, entries_of, groups_of, stats
from ..registry import records
from . import formats
from .formats import Report


@frozen(repr=False)
class Snapshot:
    """The objects that were alive at one moment, oldest first."""

    time: float
    stats: Stats  # of the whole process, whatever the filter
    objects: tuple[Entry, ...]
    _summary: RunSummary | None = field(default=None, kw_only=True)

    @property
    def count(self) -> int:
        return len(self.objects)

    @property
    def bytes(self) -> int:
        return sum(entry.device_bytes + entry.host_bytes for entry in self.objects)

    def filter(
        self,
        *,
        kind: KindSpec | None = None,
        label: str | None = None,
        file: str | os.PathLike[str] | None = None,
    ) -> Snapshot:
        """Keep the objects that match all that is given. `label` and `file` may be patterns."""
        objects: Iterable[Entry] = self.objects
        if kind is not None:
            names = {each.name for each in kinds_of(kind)}
            objects = [entry for entry in objects if entry.kind in names]
        if label is not None:
            objects = [e for e in objects if e.label is not None and _matches(e.label, label)]
        if file is not None:
            sites = {id(entry.site): entry.site for entry in objects}
            wanted = {key for key, site in sites.items() if _mentions(site, os.fspath(file))}
            objects = [entry for entry in objects if id(entry.site) in wanted]
        return evolve(self, objects=tuple(objects), summary=None)

    def by_site(self) -> tuple[Group, ...]:
        """Group the objects by creation site and kind, largest first."""
        return groups_of(self.objects)

    def __sub__(self, earlier: Snapshot) -> SnapshotDiff:
        if not isinstance(earlier, Snapshot):
            return NotImplemented
        changes: dict[tuple[str, Site], Group] = {(g.kind, g.site): g for g in self.by_site()}
        for old in earlier.by_site():
            new = changes.get((old.kind, old.site), evolve(old, count=0, bytes=0))
            change = evolve(new, count=new.count - old.count, bytes=new.bytes - old.bytes)
            changes[old.kind, old.site] = change
        groups = largest_first(g for g in changes.values() if g.count or g.bytes)
        return SnapshotDiff(groups, earlier.stats, self.stats)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the snapshot as JSON. The file is replaced whole or not at all."""
        formats.save(Report(self.time, self.stats, self.objects, self._summary), path, "json")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Snapshot:
        """Read a saved snapshot. A file that is not one raises ValueError."""
        from . import snapshot_file

        return cls._of(snapshot_file.load(path))

    @classmethod
    def _of(cls, report: Report) -> Snapshot:
        return cls(report.time, report.stats, report.objects, summary=report.summary)

    def __repr__(self) -> str:
        return f"<Snapshot of {self.count} objects>"

    def __str__(self) -> str:
        from . import terminal, text

        return terminal.plain(text.snapshot(self.by_site(), self.stats))

    def _repr_html_(self) -> str:
        from . import page

        return page.table(self.by_site())

    def _repr_pretty_(self, printer: Printer, is_cycle: bool) -> None:
        printer.text(str(self))


@frozen(repr=False)
class SnapshotDiff:
    """What changed between two snapshots, by site and kind, largest first."""

    groups: tuple[Group, ...]
    _before: Stats
    _after: Stats

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups)

    @property
    def bytes(self) -> int:
        return sum(group.bytes for group in self.groups)

    def __repr__(self) -> str:
        return f"<SnapshotDiff of {self.count:+} objects>"

    def __str__(self) -> str:
        from . import terminal, text

        return terminal.plain(text.difference(self.groups, self._before, self._after))

    def _repr_html_(self) -> str:
        from . import page

        return page.table(self.groups, sign="+")

    def _repr_pretty_(self, printer: Printer, is_cycle: bool) -> None:
        printer.text(str(self))


class _PrintedStr(str):
    """A str that IPython shows as it prints."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Printer, is_cycle: bool) -> None:
        printer.text(self)


def _matches(text: str, pattern: str) -> bool:
    return text == pattern or fnmatchcase(text, pattern)


def _mentions(site: Site, file: str) -> bool:
    """Both separators of a path are alike, since a snapshot may come from another system."""
    file, paths = file.replace("\\", "/"), (frame.file.replace("\\", "/") for frame in site)
    return any(
        path.endswith("/" + file) or _matches(path, file) or _matches(path.rpartition("/")[2], file)
        for path in paths
    )


def snapshot() -> Snapshot:
    """Return what is alive now, as a value that keeps none of it alive."""
    return Snapshot._of(formats.report_now())


def report() -> str:
    """Return the live objects as a table, oldest first. Many are grouped by site instead."""
    from . import terminal, text

    live = records.wrappers()
    if len(live) > 200:
        return _PrintedStr(snapshot())
    entries = entries_of(wrapper._mb_record for wrapper in live)
    return _PrintedStr(terminal.plain(text.objects(list(map(repr, live)), entries, stats())))
