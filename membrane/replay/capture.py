"""A capture: one launch as a plain value, which another process can run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from ..findings.finding import Frame, Location, Site
from .messages import DeviceName

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]  # one for each byte
Sizes = tuple[int, ...]

LARGEST = 64 << 20  # bytes, in all the segments of a capture
_ATOMIC_FUNCTION = re.compile(
    r"\b(__)?atom(ic)?_(\s*##|(add|sub|inc|dec|min|max|and|or|xor|(cmp)?xchg)\b"
    r"|(load|store|exchange)(_explicit|_n)?\b|(compare_exchange|fetch|flag)_)"
    r"|\batom\.(global|shared)"  # in NVIDIA's assembly language
)


@frozen
class Header:
    name: str  # as it was included
    text: str


@frozen
class Source:
    """A program that needs no other file. It includes each header by its `header_file`."""

    text: str
    options: str
    builder: Literal["user", "library", "pyopencl"]  # whose code it is
    headers: tuple[Header, ...] = ()

    def mentions(self, word: str) -> bool:
        texts = self.text, self.options, *(header.text for header in self.headers)
        return any(word in text for text in texts)

    def has_atomics(self) -> bool:
        texts = self.text, self.options, *(header.text for header in self.headers)
        return any(map(_ATOMIC_FUNCTION.search, texts))

    def location(self, role: str, header: int | None, line: int) -> Location:
        """Return a line of a header, or of the source itself."""
        file = Header("kernel source", self.text) if header is None else self.headers[header]
        text = "".join(file.text.split("\n")[max(line - 1, 0) : line]).strip()[:200]
        return Location(role, (Frame(f"<{file.name}>", line, text),), is_in_kernel=True)


def header_file(index: int) -> str:
    return f"membrane-header-{index}.h"


HEADER_NUMBER = r"membrane-header-(\d+)\.h"  # finds that name in a log


@frozen
class ImageLayout:
    """Each field but `region` is one of OpenCL's constants."""

    type: int
    channel_order: int
    channel_type: int
    region: tuple[int, int, int]  # in pixels; the layers of an array are its last dimension


@frozen(eq=False)
class Segment:
    """The memory of one argument, or of several that overlap, as it was before the launch."""

    data: Bytes
    unwritten: Mask | None = None
    writer: Location | None = None  # the latest command that may have written the rest
    image: ImageLayout | None = None
    is_svm: bool = False
    # The bytes behind it that the program's own launch can write without corrupting the driver.
    room: int = 0


@frozen
class Argument:
    name: str
    kind: Literal["memory", "local", "value", "sampler", "null"]
    value: bytes = b""
    sampler: tuple[int, int, int] = (0, 0, 0)  # normalized coordinates, addressing, filter
    size: int = 0  # of local memory, or of its part of a segment
    segment: int = 0
    offset: int = 0
    number: str = ""  # the NumPy type of each number in it, if it has one
    has_three: bool = False  # it holds vectors of three numbers, and a fourth that is undefined
    is_const: bool = False
    is_write_only: bool = False  # by its flags
    is_mistyped: bool = False  # another rule reports that its data has the wrong type
    noun: str = ""  # such as "a buffer of 4,000 bytes"
    made: Site = ()

    def __str__(self) -> str:
        return f"{self.name!r}, {self.noun}"


@frozen(eq=False)
class Capture:
    kernel: str
    source: Source
    device: DeviceName
    global_size: Sizes
    local_size: Sizes | None
    global_offset: Sizes | None
    arguments: tuple[Argument, ...]
    segments: tuple[Segment, ...]
    site: Site
    may_hold_pointers: bool = False  # some of its bytes look like addresses in the program

    def __str__(self) -> str:
        return f"kernel {self.kernel!r}"

    @property
    def size(self) -> int:
        return sum(len(segment.data) for segment in self.segments)

    def of_kind(self, kind: str) -> Iterator[tuple[int, Argument]]:
        return ((index, each) for index, each in enumerate(self.arguments) if each.kind == kind)

    def in_segment(self, segment: int) -> list[Argument]:
        return [each for _, each in self.of_kind("memory") if each.segment == segment]

    def with_data(self, data: Mapping[int, Bytes]) -> Capture:
        """Return it with other bytes in some segments."""
        segments = (
            evolve(each, data=data.get(at, each.data)) for at, each in enumerate(self.segments)
        )
        return evolve(self, segments=tuple(segments))


class Edge(NamedTuple):
    """One end of a segment, or of an argument in local memory. A redzone lies beyond it."""

    is_local: bool
    number: int  # of the segment, or of the argument
    is_end: bool


class Variant(NamedTuple):
    """A capture, with what lies around it in one run."""

    capture: Capture
    redzones: Mapping[Edge, int] = {}  # the byte that fills each; zero for the others
    # The byte that fills local memory. With None that is left as it is, and has no redzones.
    local_fill: int | None = None


class Outcome(NamedTuple):
    """What one run has left."""

    segments: list[Bytes]
    stray_writes: dict[Edge, int]  # how many bytes beyond each edge they reach
    seconds: float = 0.0
    printed: bytes = b""
