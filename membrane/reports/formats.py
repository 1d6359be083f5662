"""The table of file formats. Each gets a flag of ``membrane run`` and of ``membrane show``."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from .files import write_atomically
from .report import Report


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
