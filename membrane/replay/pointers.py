"""Addresses in the memory of a capture. In a worker they lead nowhere."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..registry import records
from .capture import Capture

_NEAR = 34  # bits. Two addresses that differ only in these lie in one part of a process


def _words(capture: Capture) -> Iterator[NDArray[np.uint64]]:
    for argument in capture.arguments:
        yield np.frombuffer(argument.value, np.uint64, len(argument.value) // 8)
    for segment in capture.segments:
        if segment.image is None:
            yield from (chunk[: len(chunk) & ~7].view(np.uint64) for _, chunk in segment.chunks())


def lead_into_svm(capture: Capture) -> bool:
    kinds = records.SVM, records.POOLED_SVM
    svm = sorted((each.address, each.size) for kind in kinds for each in kind.members.copy())
    if not svm:
        return False
    starts, sizes = np.array(svm, np.uint64).T
    for words in _words(capture):
        words = words[(words >= starts[0]) & (words < (starts + sizes).max())]
        nearest = np.searchsorted(starts, words, "right") - 1
        if (words - starts[nearest] < sizes[nearest]).any():
            return True
    return False


def may_be_in(capture: Capture) -> bool:
    """A driver for the CPU lets a kernel follow a pointer to any memory of the program."""
    if capture.may_hold_pointers is not None:
        return capture.may_hold_pointers
    heaps = np.empty(1 << 20, np.uint8).ctypes.data, np.empty(2000).ctypes.data
    near = [
        (each >> _NEAR) + step for each in (id(capture), id(None), *heaps) for step in (-1, 0, 1)
    ]
    return any(np.isin(words[words >> 32 != 0] >> _NEAR, near).any() for words in _words(capture))
