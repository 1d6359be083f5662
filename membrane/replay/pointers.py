"""Addresses in the memory of a capture. In a worker they lead nowhere."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..registry import records
from .capture import Capture

_NEAR = 34  # bits. Two addresses that differ only in these lie in one part of a process
_AROUND = 64  # such parts on each side, whose hits show that a hit is mere chance


def _words(capture: Capture) -> Iterator[tuple[NDArray[np.uint64], bool]]:
    """Yield them in pieces, each with whether its parameter is one for 64-bit integers."""
    for argument in capture.arguments:
        yield np.frombuffer(argument.value, np.uint64, len(argument.value) // 8), True
    for at, segment in enumerate(capture.segments):
        is_wide = any(each.number.endswith("int64") for each in capture.in_segment(at))
        if segment.image is None:
            for _, chunk in segment.chunks():
                yield chunk[: len(chunk) & ~7].view(np.uint64), is_wide


def lead_into_svm(capture: Capture) -> bool:
    kinds = records.SVM, records.POOLED_SVM
    svm = sorted((each.address, each.size) for kind in kinds for each in kind.members.copy())
    if not svm:
        return False
    starts, sizes = np.array(svm, np.uint64).T
    for words, _ in _words(capture):
        words = words[(words >= starts[0]) & (words < (starts + sizes).max())]
        nearest = np.searchsorted(starts, words, "right") - 1
        if (words - starts[nearest] < sizes[nearest]).any():
            return True
    return False


def may_be_in(capture: Capture) -> bool:
    """Tell whether some data looks like an address in the program, which a CPU's kernel can use."""
    if capture.may_hold_pointers is not None:
        return capture.may_hold_pointers
    heaps = np.empty(1 << 20, np.uint8).ctypes.data, np.empty(2000).ctypes.data
    parts = np.array([id(capture), id(None), *heaps], np.int64) >> _NEAR
    for words, is_wide in _words(capture):
        found = (words[words >> 32 != 0] >> _NEAR).astype(np.int64)
        distances = np.min([np.abs(found - part) for part in parts], axis=0)
        near, around = np.count_nonzero(distances <= 1), np.count_nonzero(distances <= _AROUND)
        # Two indices side by side can make an address. But then others make those all around it.
        if near and (is_wide or 4 * near > around):
            return True
    return False
