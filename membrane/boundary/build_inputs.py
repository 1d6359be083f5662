"""What a program was built from: its source, its options, and the code that gave them."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from . import driver
from .callers import BuildStack
from .driver import RENAMED

_INCLUDE = re.compile(rb'include(?!\s*[<"]pyopencl-)')


def text_of(source: str | bytes) -> str:
    return source if isinstance(source, str) else source.decode(errors="replace")


def as_written(text: str, source: str) -> str:
    """Return a driver's text with the names that the source has, and not PoCL's."""
    return re.sub(
        rf"\b{RENAMED}(\w+)", lambda name: name[0] if name[0] in source else name[1], text
    )


class BuildInputs(NamedTuple):
    source: str | bytes
    options: bytes
    began: float  # in seconds since the epoch, as the times of files are
    builder: int  # the role of the code that the source is from, as in `registry.frames`
    stack: BuildStack

    @property
    def may_have_headers(self) -> bool:
        """Tell whether it may depend on a file that is not pyopencl's."""
        return any(map(_INCLUDE.search, (self.encoded(), self.options)))

    def has_newer_header(self) -> bool:
        """Tell whether a header that pyopencl finds for it has been written since the build."""
        folders = driver.include_path(os.fsdecode(self.options))
        headers = driver.dependencies(self.encoded(), folders)
        return any(modified >= self.began for _, modified, _ in headers)

    def with_appended(self, text: str) -> str | bytes:
        return self.source + text if isinstance(self.source, str) else self.source + text.encode()

    def encoded(self) -> bytes:
        return self.source.encode() if isinstance(self.source, str) else self.source
