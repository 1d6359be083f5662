"""One run of a capture: what is changed for it, and what it leaves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .capture import Bytes, Capture

BLOCK = 64 << 10  # bytes for each digest
MOST_BLOCKS = 64  # of a segment, that are read from a worker at once
NAN = 0xFF  # as a byte that fills a floating-point number; in an integer it makes -1
# These make large numbers of any type. Each range that is filled gets another of them, or a copy
# from one such range to another would not show.
LARGE_IN_MEMORY, _LARGE_IN_REDZONES = range(0x70, 0x77), range(0x77, 0x7F)

Blocks = Mapping[int, NDArray[np.int64]]  # by segment: the numbers of some of its blocks, in order


def sample_of(blocks: Blocks) -> Blocks:
    """Return as many as can be read at once, evenly spread."""
    return {at: each[:: -(-len(each) // MOST_BLOCKS)] for at, each in blocks.items()}


def large_in(segment: int) -> int:
    return LARGE_IN_MEMORY[segment % len(LARGE_IN_MEMORY)]


def large_in_redzone(number: int) -> int:
    return _LARGE_IN_REDZONES[number % len(_LARGE_IN_REDZONES)]


class Edge(NamedTuple):
    """One end of a segment, or of an argument in local memory. A redzone lies beyond it."""

    is_local: bool
    number: int  # of the segment, or of the argument
    is_end: bool


class Nudge(NamedTuple):
    """Random errors in the last bits of floating-point numbers."""

    seed: int
    scale: int  # a factor for all of them


class Edit(NamedTuple):
    """The changes to the bytes of one segment."""

    fill: int | None = None  # the byte for all of it
    unwritten: int | None = None  # the byte for what was never written
    patch: tuple[NDArray[np.int64], Bytes] | None = None  # offsets, in order, and their bytes
    nudge: Nudge | None = None


class Variant(NamedTuple):
    capture: Capture
    edits: Mapping[int, Edit] = {}  # by segment
    redzones: Mapping[Edge, int] = {}  # the byte that fills each; zero for the others
    # The byte that fills the arguments in local memory. With None they have no redzones.
    local_fill: int | None = None
    stale: int = 0  # the byte that an earlier launch leaves in local and private memory
    # By segment: a larger region for an image. The further pixels are its redzone.
    regions: Mapping[int, tuple[int, int, int]] = {}
    gap: int = 0  # the bytes next to a buffer in which its redzones have zeros, and not their fill


class Outcome(NamedTuple):
    """What one run has left. The bytes themselves stay in the worker."""

    # By segment, two digests for each block. The first is of its bytes. To the second, poison and
    # the bytes of an `Edit` look alike, so it is the same if a kernel has only left those alone.
    digests: list[NDArray[np.uint64]]
    changed: set[int]  # the segments that no longer hold what was captured
    stray_writes: dict[Edge, int]  # how many bytes beyond each edge they reach
    seconds: float
    printed: bytes
    has_redzones: bool  # around each buffer


def differing(first: Outcome, second: Outcome, but_for_fills: bool = False) -> Blocks:
    """Return the blocks in which two runs differ. Segments without any are left out."""
    pairs, column = enumerate(zip(first.digests, second.digests, strict=True)), int(but_for_fills)
    found = {at: np.flatnonzero(a[:, column] != b[:, column]) for at, (a, b) in pairs}
    return {at: blocks for at, blocks in found.items() if len(blocks)}
