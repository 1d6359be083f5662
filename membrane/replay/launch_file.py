"""The file of a saved launch. docs/launch-format.md describes it.

Whatever a released version wrote has to load for ever.
"""

from __future__ import annotations

import json
import math
import os
import zipfile
from typing import Any

import cattrs
import numpy as np
from attrs import frozen

from ..findings import stored_values
from ..findings.finding import Finding
from ..registry.formatting import format_size
from .capture import LARGEST, Bytes, Capture, Mask

FORMAT = "membrane-launch"
VERSION = 1
_DOCUMENT = "launch.json"
_LARGEST_DOCUMENT = 16 << 20  # bytes
_LARGEST_FILE = 2 * LARGEST + 2 * _LARGEST_DOCUMENT  # unpacked: the segments, their masks, the rest
_ARRAYS = {"data": np.uint8, "unwritten": np.bool_}
_NUMBERS = {"", *(f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64))}


@frozen
class SavedLaunch:
    """Its fields, and theirs, are the file's keys."""

    launch: Capture
    compare: str | None = None
    # The findings that depend on the rest of the program: those of the checks on the host, and the
    # one for memory that was never written, which depends on what the host went on to read.
    of_host: tuple[Finding, ...] = ()
    of_unwritten: Finding | None = None


def _is_array(cls: object) -> bool:
    return cls in (Bytes, Mask)


def save(saved: SavedLaunch, path: str) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def add(array: Any) -> str:
            name = f"array{len(archive.namelist())}.npy"
            with archive.open(name, "w") as file:
                np.save(file, array, allow_pickle=False)
            return name

        converter = cattrs.Converter()
        converter.register_unstructure_hook(bytes, bytes.hex)
        converter.register_unstructure_hook_func(_is_array, add)
        document = {"format": FORMAT, "version": VERSION, **converter.unstructure(saved)}
        archive.writestr(_DOCUMENT, json.dumps(document, indent=1))


class _Unreadable(Exception):
    pass


def load(path: str) -> SavedLaunch:
    """Raise OSError if it cannot be opened, and ValueError if it is no good."""
    with open(path, "rb") as file:
        try:
            if not file.seekable():
                raise _Unreadable("a saved launch has to be a file, not a pipe")
            _check_size(os.fstat(file.fileno()).st_size)
            if (start := file.read(2)) != b"PK":
                raise _Unreadable("not a saved launch" if start else "the file is empty")
            with zipfile.ZipFile(file) as archive:
                return _read(archive)
        except _Unreadable as error:
            raise ValueError(f"{path}: {error}") from None
        except Exception as error:  # zipfile, zlib and json have many
            raise ValueError(
                f"{path}: the saved launch is truncated or damaged ({error})"
            ) from None


def _check_size(size: int, limit: int = _LARGEST_FILE) -> None:
    if size > limit:
        raise _Unreadable(f"too large for a saved launch (over {format_size(limit)})")


def _read(archive: zipfile.ZipFile) -> SavedLaunch:
    _check_size(sum(each.file_size for each in archive.infolist()))
    if _DOCUMENT not in archive.namelist():
        raise _Unreadable(f"not a saved launch (it has no {_DOCUMENT})")
    _check_size(archive.getinfo(_DOCUMENT).file_size, _LARGEST_DOCUMENT)
    document = json.loads(archive.read(_DOCUMENT))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Unreadable("not a saved launch")
    if problem := stored_values.version_problem(document, VERSION, "saved launch"):
        raise _Unreadable(problem)
    unread = set(archive.namelist())

    def array(name: Any, _: object) -> Any:
        unread.remove(name)  # a file that named one many times could fill the memory
        with archive.open(name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    converter = stored_values.strict_converter()
    converter.register_structure_hook(bytes, lambda text, _: bytes.fromhex(text))
    converter.register_structure_hook_func(_is_array, array)
    try:
        saved = converter.structure(document, SavedLaunch)
    except Exception as error:
        raise _Unreadable(f"the saved launch is damaged ({stored_values.damage(error)})") from None
    _check_size(saved.launch.size, LARGEST)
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
        for name, dtype in _ARRAYS.items():
            array = getattr(segment, name)
            if array is not None and (array.dtype, array.shape) != (dtype, (segment.data.size,)):
                return f"an array of segment {at} has the wrong type or shape"
        pixels = math.prod(segment.image.region) if segment.image else 1
        if (
            not (capture.in_segment(at) and pixels and segment.data.size)
            or segment.data.size % pixels
        ):
            return f"segment {at} does not fit its arguments"
    for each in capture.arguments:
        segment_size = sum(len(segment.data) for segment in capture.segments[each.segment :][:1])
        is_outside = each.kind == "memory" and not 0 < each.size <= segment_size - each.offset
        if is_outside or each.number not in _NUMBERS - {"float8"}:
            return f"the argument {each.name!r} is not valid"
    return ""
