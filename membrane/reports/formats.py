"""A report, and the table of the file formats that it can be written in.

Each format gets a flag of ``membrane run`` and of ``membrane show``.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from attrs import frozen

from ..findings.summary import RunSummary
from ..leakcheck.census import Entry, Stats, entries_of, stats
from ..registry import records
from ..registry.frames import ipython_shell
from .files import write_atomically


@frozen
class Report:
    """What was alive at one moment, with the summary of the run if one was watched."""

    time: float
    stats: Stats
    objects: tuple[Entry, ...]
    summary: RunSummary | None = None


def report_now(summary: RunSummary | None = None) -> Report:
    return Report(time.time(), stats(), entries_of(records.live_records()), summary)


def program_name() -> str:
    """Name this process, for a report that it asks for itself."""
    if ipython_shell() is not None:
        return "IPython"
    return os.path.basename(sys.argv[0]) if sys.argv else ""


class Writer(NamedTuple):
    description: str  # for --help
    suffixes: tuple[str, ...]  # of the names that `Leaks.save` writes in this format
    render: Callable[[Report], bytes]


def _render_of(module: str) -> Callable[[Report], bytes]:
    """Return a module's `render`, without importing it yet: its libraries are slow to load."""
    return lambda report: bytes(import_module(module, __package__).render(report))


WRITERS = {
    "json": Writer("a snapshot with the findings", (".json",), _render_of(".snapshot_file")),
    "html": Writer("one self-contained page", (".html", ".htm"), _render_of(".page")),
    "sarif": Writer("the findings as SARIF 2.1.0", (".sarif",), _render_of(".sarif")),
    "trace": Writer("a profile's timeline, for Perfetto", (), _render_of(".trace")),
}


def format_of(path: str | os.PathLike[str]) -> str:
    name = os.fspath(path).lower()
    return next((key for key, writer in WRITERS.items() if name.endswith(writer.suffixes)), "json")


def save(report: Report, path: str | os.PathLike[str], format_name: str) -> None:
    """The file is replaced whole or not at all."""
    try:
        data = WRITERS[format_name].render(report)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    write_atomically(path, data)
