"""Make a program's source independent of the files that it includes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from ..boundary import driver
from ..boundary.build_inputs import BuildInputs
from ..boundary.callers import PYOPENCL_FOLDER
from ..registry.frames import PYOPENCL, USER, ignoring
from . import runners
from .capture import Header, Source, header_file
from .runners import DeviceName

# The name of a header is in quotes or in angle brackets, or else a macro stands for it.
_NAMED = r'(?:"[^"\n]+"|<[^>\n]+>)'
_INCLUDE = re.compile(rf"^[ \t]*#[ \t]*include[ \t]*({_NAMED}|(?<=\s)\w+)", re.MULTILINE)
# A #line directive. These are removed, since only some compilers honour them in their logs. A line
# inside a comment may look like one, so the pattern stops before any */ that could end the comment.
_LINE = re.compile(
    r'^[ \t]*#[ \t]*(line[ \t]+)?\d+([ \t]+"[^"*\n]*")?[ \t\d]*(?=\r?$|//|/\*)', re.MULTILINE
)
_BUILDERS: dict[int, Any] = {USER: "user", PYOPENCL: "pyopencl"}

# Given whether a name is in quotes, and whether it is in a header, it tells if a compiler looks in
# the current folder before those of -I.
SearchOrder = Callable[[bool, bool], bool]


class _UnknownHeaderError(Exception):
    pass


class _Files:
    """The source of a build, with every file that it may have included, as it was then."""

    def __init__(self, inputs: BuildInputs) -> None:
        self._inputs, self._options = inputs, os.fsdecode(inputs.options)
        self._here, *self._folders = map(os.path.realpath, driver.include_path(self._options))
        self._files: dict[str, tuple[str, str] | None] = {}  # by path: its real path and its text
        self._text = _decoded(inputs.encoded())
        # Read the files for either order of search now. By the first launch they may have changed.
        self.source(lambda *_: True)
        self.source(lambda *_: False)

    def source(self, is_here_first: SearchOrder) -> Source:
        headers: dict[str, Header] = {}  # by path

        def include(beside: str | None, match: re.Match[str]) -> str:
            found = self._find(self._named_by(match[1]), beside, is_here_first)
            # A worker has pyopencl's own headers. With the same text, it shares the driver's cache.
            if found is None or found[0].startswith(os.path.realpath(PYOPENCL_FOLDER) + os.sep):
                return match[0]
            path, text = found
            if path not in headers:
                headers[path] = Header(name := os.path.basename(path), "")  # it may include itself
                text = _INCLUDE.sub(partial(include, os.path.dirname(path)), text)
                headers[path] = Header(name, text, path)
            return f'#include "{header_file([*headers].index(path))}"'

        text = _INCLUDE.sub(partial(include, None), self._text)
        builder = _BUILDERS.get(self._inputs.builder, "library")
        return Source(text, driver.own_options(self._options), builder, tuple(headers.values()))

    def _named_by(self, word: str) -> str:
        """Return a header's name with its quotes or brackets, or nothing for an undefined macro."""
        if word[0] in '"<':
            return word
        texts = "\n".join([self._text, *(each[1] for each in self._files.values() if each)])
        values = re.findall(rf"#[ \t]*define[ \t]+{word}\b[ \t]*(\S*)", texts)
        values += re.findall(rf"-D\s*{word}=(\S*)", self._options.replace("\\", ""))
        if len(set(values)) > 1 or not all(re.fullmatch(_NAMED, each) for each in values):
            raise _UnknownHeaderError
        return "".join(values[:1])

    def _find(
        self, named: str, beside: str | None, is_here_first: SearchOrder
    ) -> tuple[str, str] | None:
        """`beside` is the folder of the header that includes it."""
        name, is_quoted = named[1:-1], named.startswith('"')
        if beside and is_quoted and (found := self._read(beside, name)):
            return found
        here = self._read(self._here, name)
        other = next(filter(None, (self._read(folder, name) for folder in self._folders)), None)
        if here and other and here != other:
            return here if is_here_first(is_quoted, beside is not None) else other
        return here or other

    def _read(self, folder: str, name: str) -> tuple[str, str] | None:
        if (path := os.path.join(folder, name)) not in self._files:
            self._files[path] = None
            if os.path.isfile(path):
                self._files[path] = os.path.realpath(path), _decoded(Path(path).read_bytes())
        return self._files[path]


def _decoded(data: bytes) -> str:
    return _LINE.sub("", data.decode("utf-8-sig", "replace"))


@lru_cache(maxsize=256)
def read_files(inputs: BuildInputs) -> _Files | None:
    """Return None if a header has changed since the build. So ask at once, if it has any."""
    with ignoring(OSError, _UnknownHeaderError):
        if not (inputs.may_have_headers and inputs.has_newer_header()):
            return _Files(inputs)
    return None


@lru_cache(maxsize=256)
def source_of(inputs: BuildInputs, device: DeviceName) -> Source | None:
    """Return None if it is unknown. Raise NotReplayedError if the compiler cannot be asked."""
    with ignoring(_UnknownHeaderError):
        if (files := read_files(inputs)) is not None:
            return files.source(partial(_is_here_first, device))
    return None


@cache
def _is_here_first(device: DeviceName, is_quoted: bool, is_in_header: bool) -> bool:
    """Ask the driver for its order of search, in a worker that no other thread is using."""
    runner = runners.new_on_device(device)
    try:
        return bool(runner.call(runners.LONGEST_START, "is_here_first", is_quoted, is_in_header))
    finally:
        runner.stop()
