"""The JSON form of a snapshot. docs/snapshot-format.md describes it.

Whatever a released version wrote has to load for ever.
"""

from __future__ import annotations

import json
import math
import os
from typing import Any

import cattrs
from attrs import asdict, frozen

from ..diagnostics.values import ByKind, Child, Entry, Findings, Frame, KindStats, Site, Stats
from ..registry.formatting import format_size
from .files import write_atomically

FORMAT = "membrane-snapshot"
VERSION = 2  # it only adds keys to version 1, and those have defaults
LARGEST = 128 << 20  # bytes; over three million objects


@frozen
class Stored:
    time: float
    stats: Stats
    objects: tuple[Entry, ...]
    findings: Findings | None


def save(
    path: str | os.PathLike[str],
    time: float,
    stats: Stats,
    objects: tuple[Entry, ...],
    findings: Findings | None,
) -> None:
    numbers: dict[str, tuple[int, Site]] = {}  # by repr, since equality leaves fields out
    by_identity: dict[int, int] = {}

    def number(site: Site) -> int:
        if id(site) not in by_identity:
            by_identity[id(site)] = numbers.setdefault(repr(site), (len(numbers), site))[0]
        return by_identity[id(site)]

    converter = cattrs.Converter()
    converter.register_unstructure_hook_func(lambda cls: cls == Site, number)
    converter.register_unstructure_hook(ByKind, lambda kinds: converter.unstructure(dict(kinds)))
    converter.register_unstructure_hook(
        Entry, lambda e: [e.serial, e.kind, e.label, e.device_bytes, e.host_bytes, number(e.site)]
    )
    body = converter.unstructure(Stored(time, stats, objects, findings))
    sites = [[asdict(frame) for frame in site] for _, site in numbers.values()]
    document = {"format": FORMAT, "version": VERSION, "sites": sites, **body}
    data = json.dumps(document, separators=(",", ":")).encode() + b"\n"
    if len(data) > LARGEST:
        raise ValueError(f"{path}: the snapshot is over {format_size(LARGEST)}; filter it first")
    write_atomically(path, data)


def load(path: str | os.PathLike[str]) -> Stored:
    try:
        return _structure(_read(path))
    except _Refused as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


class _Refused(Exception):
    pass


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    too_large = _Refused(f"too large for a snapshot (over {format_size(LARGEST)})")
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > LARGEST:
            raise too_large
        data = file.read(LARGEST + 1)  # a pipe has no size
    if len(data) > LARGEST:
        raise too_large
    if not data.strip():
        raise _Refused("the file is empty")
    try:
        document = json.loads(data)  # from bytes, it knows a BOM and UTF-16
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in data[:4096].replace(b"\0", b""):
            raise _Refused(f"the snapshot is truncated or damaged ({error})") from None
        raise _Refused("not a membrane snapshot (it is not valid JSON)") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Refused("not a membrane snapshot")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise _Refused("the snapshot is damaged (it has no valid version)")
    if version > VERSION:
        raise _Refused(f"the snapshot is version {version}, newer than {VERSION}: upgrade membrane")
    return document


def _integer(value: Any, _: object = None) -> int:
    if type(value) is not int or not 0 <= value < 1 << 64:
        raise ValueError
    return value


def _real(value: Any, _: object = None) -> float:
    if type(value) not in (int, float) or not math.isfinite(value) or value < 0:
        raise ValueError
    return float(value)


def _text(value: Any, _: object = None) -> str:
    if type(value) is not str:
        raise ValueError
    return value


def _truth(value: Any, _: object = None) -> bool:
    if type(value) is not bool:
        raise ValueError
    return value


def _structure(document: dict[str, Any]) -> Stored:
    sites: list[Site] = []

    def entry(row: Any, _: object) -> Entry:
        serial, kind, label, device, host, site = row
        label = None if label is None else _text(label)
        size = _integer(device), _integer(host)
        return Entry(_integer(serial), _text(kind), label, *size, sites[_integer(site)])

    converter = cattrs.Converter()
    for cls, hook in ((int, _integer), (float, _real), (str, _text), (bool, _truth)):
        converter.register_structure_hook(cls, hook)
    of_frames = converter.copy()  # there a tuple of frames is no index
    converter.register_structure_hook(Entry, entry)
    converter.register_structure_hook_func(lambda cls: cls == Site, lambda n, _: sites[_integer(n)])
    converter.register_structure_hook(
        ByKind, lambda kinds, _: ByKind(converter.structure(kinds, dict[str, KindStats]).items())
    )
    root = "sites"
    try:
        sites.extend(map(tuple, of_frames.structure(document["sites"], list[list[Frame]])))
        root = "$"
        stored = converter.structure(document, Stored)
    except Exception as error:
        where = cattrs.transform_error(error, root)[0].rpartition(" @ ")[2]
        raise _Refused(f"the snapshot is damaged (missing or invalid: {where[:80]!r})") from None
    findings = stored.findings
    processes: list[Findings | Child] = [findings, *findings.children] if findings else []
    for process in processes:
        for series in process.series:
            if {len(series.bytes), len(series.counts or series.bytes)} != {len(process.times)}:
                raise _Refused("the snapshot is damaged (a series does not match its times)")
    return stored
