"""Make a program's source independent of the files that it includes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..boundary import driver
from ..boundary.callers import PYOPENCL_FOLDER
from ..boundary.objects.programs import BuildInputs
from ..registry.frames import PYOPENCL, USER, ignoring
from .capture import Header, Source, header_file

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)[>"]', re.MULTILINE)
# Compilers differ in whether they honour it, so without it a line's number means one thing.
_LINE = re.compile(r"^[ \t]*#[ \t]*(line[ \t]+)?\d.*", re.MULTILINE)
_BUILDERS: dict[int, Any] = {USER: "user", PYOPENCL: "pyopencl"}


@lru_cache(maxsize=256)
def source_of(inputs: BuildInputs) -> Source | None:
    """Return None if a header has changed since the build. So ask at once, if it has any."""
    with ignoring(OSError):
        if not (inputs.may_have_headers and inputs.has_newer_header()):
            options = os.fsdecode(inputs.options)
            here, *folders = driver.include_path(options)
            headers: dict[str, Header] = {}
            text = _rewritten(inputs.encoded(), [*folders, here], None, headers)
            builder = _BUILDERS.get(inputs.builder, "library")
            return Source(text, driver.own_options(options), builder, tuple(headers.values()))
    return None


def _rewritten(
    data: bytes, folders: Sequence[str], beside: str | None, headers: dict[str, Header]
) -> str:
    """Return a file's text, and add its headers by their paths. It lies in the folder `beside`."""

    def include(match: re.Match[str]) -> str:
        first = [beside] if beside and match[1] == '"' else []
        paths = (os.path.realpath(os.path.join(each, match[2])) for each in (*first, *folders))
        path = next(filter(os.path.isfile, paths), None)
        # A worker has pyopencl's own headers. With the same text, it shares the driver's cache.
        if path is None or path.startswith(os.path.realpath(PYOPENCL_FOLDER) + os.sep):
            return match[0]
        if path not in headers:
            headers[path] = Header(name := os.path.basename(path), "")  # it may include itself
            with open(path, "rb") as file:
                text = _rewritten(file.read(), folders, os.path.dirname(path), headers)
            headers[path] = Header(name, text)
        return f'#include "{header_file([*headers].index(path))}"'

    return _INCLUDE.sub(include, _LINE.sub("", data.decode("utf-8-sig", "replace")))
