"""Keep track of the ranges that are mapped."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from ..boundary.crossing import as_size
from ..boundary.objects.svm import SVMPointer
from ..registry.listeners import Command
from ..registry.records import Record
from ..registry.state import StateKey
from . import contents
from .shadow import Content, MappedRange, ObservedAccess, Shadow


class Maps:
    def __init__(self) -> None:
        self.shadows = StateKey[Shadow]()  # on the record of each map
        # By thread: the map of a buffer or an image whose wrapper is about to be made.
        self._newest: dict[int, tuple[Shadow, MappedRange]] = {}

    def note_map(self, command: Command, access: ObservedAccess) -> None:
        arguments: Mapping[str, Any] = command.arguments
        is_read = as_size(arguments["flags"]) & cl.map_flags.READ
        dtype = np.dtype(arguments["dtype"]) if "dtype" in arguments and not is_read else None
        mapped = MappedRange(command, access.extent, access.writes, dtype)
        if not isinstance(access.operand, SVMPointer):
            self._newest[threading.get_ident()] = access.shadow, mapped
        elif not access.is_fine_grained:
            access.shadow.maps[command] = mapped

    def adopt(self, record: Record) -> None:
        """From now on this thread's newest map lasts as long as this record's wrapper."""
        if (newest := self._newest.pop(threading.get_ident(), None)) is not None:
            self.shadows.set(record, newest[0]).maps[record] = newest[1]


def match_unmap(access: ObservedAccess) -> None:
    """Make an unmap access the bytes that its map did, if that is known."""
    is_svm = isinstance(access.operand, SVMPointer)
    for key, mapped in reversed(access.shadow.maps.copy().items()):
        is_of_svm = isinstance(key, Command) and mapped.extent.start == access.extent.start
        if key is access.record or (is_svm and is_of_svm):
            access.writes, access.is_exact, access.map_key = mapped.writes, True, key
            access.cover(mapped.extent)
            return
    access.is_exact, access.writes = False, access.writes or is_svm


def note_unmap(access: ObservedAccess) -> None:
    mapped = access.shadow.maps.pop(access.map_key, None)
    if mapped is not None and mapped.dtype is not None and access.extent.is_solid:
        contents.put(access.shadow, access.span, Content(mapped.dtype, mapped.command.site, True))
