"""The file of a saved launch. docs/launch-format.md describes it.

Whatever a released version wrote has to load for ever.
"""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Iterator
from typing import Any

import cattrs
import numpy as np
from attrs import evolve, frozen
from cattrs.gen import make_dict_unstructure_fn, override

from ..findings import stored_values
from ..findings.finding import Finding
from ..registry.formatting import format_size
from ..workers.shared_file import CHUNK, FileRange, SharedFile
from . import pointers
from .capture import Argument, Capture
from .kernel_lines import PlacedRange

FORMAT = "membrane-launch"
VERSION = 2
_DOCUMENT = "launch.json"
_LARGEST_DOCUMENT = 16 << 20  # bytes, like the next two
_LARGEST_MASK = 64 << 20  # that version 1 has written
_LARGEST_COMPRESSED = 16 << 20  # of all segments. More would take many seconds
_MOST_RANGES = 64
_NUMBERS = {f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)}
_NUMBERS.remove("float8")


@frozen
class SavedLaunch:
    """Its fields, and theirs, are the file's keys."""

    launch: Capture
    compare: str | None = None
    # The findings that depend on the rest of the program: those of the checks on the host, and the
    # one for memory that was never written, which depends on what the host went on to read.
    of_host: tuple[Finding, ...] = ()
    of_unwritten: Finding | None = None
    source_map: tuple[PlacedRange, ...] = ()


def save(saved: SavedLaunch, path: str) -> None:
    capture = evolve(saved.launch, may_hold_pointers=pointers.may_be_in(saved.launch))
    method = zipfile.ZIP_DEFLATED if capture.size <= _LARGEST_COMPRESSED else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:

        def add(data: FileRange) -> str:
            name = f"array{len(archive.namelist())}.npy"
            with archive.open(name, "w", force_zip64=True) as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": (data.size,)}
                np.lib.format.write_array_header_1_0(file, header)
                for _, chunk in data.chunks():
                    file.write(chunk)
            return name

        converter = cattrs.Converter()
        converter.register_unstructure_hook(bytes, bytes.hex)
        converter.register_unstructure_hook(FileRange, add)
        hook = make_dict_unstructure_fn(Finding, converter, command=override(omit=True))
        converter.register_unstructure_hook(Finding, hook)
        body = converter.unstructure(evolve(saved, launch=capture))
        archive.writestr(
            _DOCUMENT, json.dumps({"format": FORMAT, "version": VERSION, **body}, indent=1)
        )


class _Unreadable(Exception):
    pass


def load(path: str, shared: SharedFile) -> SavedLaunch:
    """Put its memory into `shared`. Raise OSError if it cannot be opened, and else ValueError."""
    with open(path, "rb") as file:
        try:
            if not file.seekable():
                raise _Unreadable("a saved launch has to be a file, not a pipe")
            if (start := file.read(2)) != b"PK":
                raise _Unreadable("not a saved launch" if start else "the file is empty")
            with zipfile.ZipFile(file) as archive:
                return _read(archive, shared)
        except _Unreadable as error:
            raise ValueError(f"{path}: {error}") from None
        except Exception as error:  # zipfile, zlib and json have many
            raise ValueError(
                f"{path}: the saved launch is truncated or damaged ({error})"
            ) from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise _Unreadable(f"too large for a saved launch (over {format_size(limit)})")


def _chunks(archive: zipfile.ZipFile, name: str, dtype: type) -> Iterator[memoryview]:
    """Yield the bytes of a one-dimensional array, which may be larger than is wise to hold."""
    with archive.open(name) as file:
        np.lib.format.read_magic(file)
        shape, _, found = np.lib.format.read_array_header_1_0(file)
        if found != dtype or shape != (archive.getinfo(name).file_size - file.tell(),):
            raise ValueError("an array has the wrong type or shape")
        while chunk := file.read(CHUNK):
            yield memoryview(chunk)


def _migrate_from_version_1(archive: zipfile.ZipFile, document: Any) -> None:
    """That has a mask of the bytes that were never written, and not their ranges."""
    for segment in document["launch"]["segments"]:
        name, segment["unwritten"] = segment.get("unwritten"), []
        if name is not None:
            _check_size(archive.getinfo(name).file_size, _LARGEST_MASK + CHUNK)
            mask = np.frombuffer(b"".join(_chunks(archive, name, np.bool_)), np.bool_)
            ends = np.flatnonzero(np.diff(mask, prepend=False, append=False))
            # Many ranges come only of whole words of poison, which their hull finds as well.
            ends = ends if len(ends) <= 2 * _MOST_RANGES else ends[[0, -1]]
            segment["unwritten"] = ends.reshape(-1, 2).tolist()


def _read(archive: zipfile.ZipFile, shared: SharedFile) -> SavedLaunch:
    size = sum(each.file_size for each in archive.infolist())
    if not shared.has_room(size, size):
        raise _Unreadable(f"too large for this machine's free memory ({format_size(size)})")
    if _DOCUMENT not in archive.namelist():
        raise _Unreadable(f"not a saved launch (it has no {_DOCUMENT})")
    _check_size(archive.getinfo(_DOCUMENT).file_size, _LARGEST_DOCUMENT)
    document = json.loads(archive.read(_DOCUMENT))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Unreadable("not a saved launch")
    if problem := stored_values.version_problem(document, VERSION, "saved launch"):
        raise _Unreadable(problem)
    if document["version"] == 1:
        _migrate_from_version_1(archive, document)
    unread = set(archive.namelist())

    def array(name: Any, _: object) -> FileRange:
        unread.remove(name)  # a file that named one many times could fill the memory
        return shared.append(_chunks(archive, name, np.uint8))

    converter = stored_values.strict_converter()
    converter.register_structure_hook(bytes, lambda text, _: bytes.fromhex(text))
    converter.register_structure_hook(FileRange, array)
    try:
        saved = converter.structure(document, SavedLaunch)
    except Exception as error:
        raise _Unreadable(f"the saved launch is damaged ({stored_values.damage(error)})") from None
    if problem := _contradiction(saved):
        raise _Unreadable(f"the saved launch is damaged ({problem})")
    return saved


def _contradiction(saved: SavedLaunch) -> str:
    capture = saved.launch
    sizes = capture.global_size, capture.local_size, capture.global_offset
    if not 1 <= len(capture.global_size) <= 3 or not all(capture.global_size):
        return "its grid is not valid"
    if any(len(each) != len(capture.global_size) for each in sizes if each is not None):
        return "its work sizes differ in their dimensions"
    findings = filter(None, [*saved.of_host, saved.of_unwritten])
    if not all(each.is_hazard and each.locations for each in findings):
        return "a finding is not of a launch"
    for at, segment in enumerate(capture.segments):
        ends = [0, *(end for each in segment.unwritten for end in each), segment.size]
        if ends != sorted(ends):
            return f"the unwritten ranges of segment {at} are not valid"
        pixels = math.prod(segment.image.region) if segment.image else 1
        if not (capture.in_segment(at) and pixels and segment.size) or segment.size % pixels:
            return f"segment {at} does not fit its arguments"
    for each in capture.arguments:
        segment_size = sum(segment.size for segment in capture.segments[each.segment :][:1])
        is_outside = each.kind == "memory" and not 0 < each.size <= segment_size - each.offset
        if is_outside or not _has_valid_numbers(each):
            return f"the argument {each.name!r} is not valid"
    return ""


def _has_valid_numbers(argument: Argument) -> bool:
    if argument.number and argument.number not in _NUMBERS:
        return False
    return all(
        name in _NUMBERS and 0 <= offset <= argument.element - np.dtype(name).itemsize
        for offset, name in argument.fields
    )
