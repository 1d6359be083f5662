"""A capture: one launch as a plain value. Its memory is in a file that each worker can open."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from ..findings.finding import Location, Site
from ..sanitizer.extents import common
from ..sanitizer.poison import poison_mask
from ..sourcemap.matching import lines_of
from ..workers.shared_file import FileRange
from .runners import DeviceName

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]  # one for each byte
Sizes = tuple[int, ...]

ATOMIC_FUNCTION = (
    r"\b(__)?atom(ic)?_(\s*##|(add|sub|inc|dec|min|max|and|or|xor|(cmp)?xchg)\b"
    r"|(load|store|exchange)(_explicit|_n)?\b|(compare_exchange|fetch|flag)_)"
    r"|\batom\.(global|shared)"  # in NVIDIA's assembly language
)


@frozen
class Header:
    name: str  # as it was included
    text: str
    path: str = ""


@frozen
class Source:
    """A program that needs no other file. It includes each header by its `header_file`."""

    text: str
    options: str
    builder: Literal["user", "library", "pyopencl"]  # whose code it is
    headers: tuple[Header, ...] = ()

    def all_text(self) -> str:
        return "\n".join([self.text, self.options, *(header.text for header in self.headers)])

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self.all_text()) is not None

    def substituted(
        self, pattern: re.Pattern[str], new: str | Callable[[re.Match[str]], str]
    ) -> Source:
        headers = (evolve(each, text=pattern.sub(new, each.text)) for each in self.headers)
        return evolve(self, text=pattern.sub(new, self.text), headers=tuple(headers))

    def has_atomics(self) -> bool:
        return self.mentions(ATOMIC_FUNCTION)

    def line(self, header: int | None, number: int) -> str:
        """Return a line of a header, or of the source itself."""
        text = self.text if header is None else self.headers[header].text
        return "".join(lines_of(text)[number - 1 : number]) if number > 0 else ""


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


@frozen
class Segment:
    """The memory of one argument, or of several that overlap, as it was before the launch."""

    data: FileRange
    # Each is a start and a stop. The poison in these ranges is memory that was never written.
    unwritten: tuple[tuple[int, int], ...] = ()
    writer: Location | None = None  # the latest command that may have written the rest
    image: ImageLayout | None = None
    is_svm: bool = False
    # The bytes behind it that the program's own launch can write without corrupting the driver.
    room: int = 0
    room_before: int = 0  # the bytes of its parent that lie before it

    @property
    def size(self) -> int:
        return self.data.size

    def chunks(self) -> Iterator[tuple[int, Bytes]]:
        """Yield each with its offset. The next one overwrites it."""
        return ((offset, np.frombuffer(each, np.uint8)) for offset, each in self.data.chunks())

    def unwritten_in(self, offset: int, chunk: Bytes) -> Mask:
        mask, spans = np.zeros(len(chunk), bool), [range(*each) for each in self.unwritten]
        for part in common(spans, [range(offset, offset + len(chunk))]):
            where = slice(part.start - offset, part.stop - offset)
            mask[where] = poison_mask(chunk[where], part.start)
        return mask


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
    element: int = 0  # the size of the type that it points to, if that is known
    fields: tuple[tuple[int, str], ...] = ()  # of a struct: the offset and type of each number
    has_three: bool = False  # it holds vectors of three numbers, and a fourth that is undefined
    is_const: bool = False
    is_write_only: bool = False  # by its flags
    is_volatile: bool = False  # or atomic, so the kernel may wait for others to write there
    noun: str = ""  # such as "a buffer of 4,000 bytes"
    made: Site = ()

    def __str__(self) -> str:
        return f"{self.name!r}, {self.noun}"

    def numbers(self) -> tuple[tuple[int, str], ...]:
        """Return the offset and the type of each number in one element, if those are known."""
        if self.fields or not self.number:
            return self.fields
        offsets = range(0, self.element, np.dtype(self.number).itemsize)
        return tuple((each, self.number) for each in offsets[: 3 if self.has_three else None])


def one_of(arguments: Sequence[Argument]) -> str:
    """Name an argument for a finding that cannot tell which of several it is."""
    if len(arguments) == 1:
        return str(arguments[0])
    return " or ".join(repr(each.name) for each in arguments)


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
    # Whether some of its bytes look like addresses in the program, or None to look when needed.
    may_hold_pointers: bool | None = None

    def __str__(self) -> str:
        return f"kernel {self.kernel!r}"

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.segments)

    def checksum(self) -> int:
        """Return a number that is equal for two launches with the same sizes and data."""
        arguments = [evolve(each, noun="", made=()) for each in self.arguments]
        sizes = self.global_size, self.local_size, self.global_offset
        found = zlib.crc32(repr((sizes, arguments)).encode())
        for segment in self.segments:
            for _, chunk in segment.data.chunks():
                found = zlib.crc32(chunk, found)
        return found

    def of_kind(self, kind: str) -> Iterator[tuple[int, Argument]]:
        return ((index, each) for index, each in enumerate(self.arguments) if each.kind == kind)

    def in_segment(self, segment: int) -> list[Argument]:
        return [each for _, each in self.of_kind("memory") if each.segment == segment]

    def argument_for(self, segment: int) -> Argument:
        """Return the one by which to name a segment. Of several, it is one that can be written."""
        return min(self.in_segment(segment), key=lambda each: each.is_const)
