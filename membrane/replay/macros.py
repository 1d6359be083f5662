"""Give another driver the macros of the program's own, so that it compiles the same branches.

Oclgrind, for one, defines `cl_khr_fp64` and its own version, whatever the real device has.
"""

from __future__ import annotations

import re
from functools import lru_cache

from attrs import evolve

from .capture import Capture, Source
from .runners import RemoteRunner
from .trial import LONGEST_BUILD

_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if\w*((?:.*\\\r?\n)*.*)", re.MULTILINE)
_EXTENSION = re.compile(r"\b(?:cl_[a-z]+_|__opencl_c_)\w+")
_VERSION = re.compile(r"\b(?:__OPENCL_|CL_VERSION_)\w+")
_OF_PREPROCESSOR = re.compile(r"defined|__(has|is)_\w+|__(LINE|FILE|COUNTER|INCLUDE_LEVEL)__")


def definitions_on(runner: RemoteRunner, source: Source) -> str:
    """Raise NotReplayedError if its compiler cannot be asked, here and in the next functions."""
    text = source.all_text()
    tested = re.findall(r"\b[A-Za-z_]\w*", " ".join(_CONDITION.findall(text)))
    names = {*tested, *_EXTENSION.findall(text), *_VERSION.findall(text)}
    asked = sorted(name for name in names if not _OF_PREPROCESSOR.fullmatch(name))
    return _definitions(runner, tuple(asked), source.options)


def as_compiled_by(runner: RemoteRunner, capture: Capture) -> Capture:
    return _with(capture, definitions_on(runner, capture.source))


def with_extensions_of(runner: RemoteRunner, capture: Capture) -> Capture:
    """Define only the real device's extensions, since the program has chosen its types by those."""
    names = sorted(set(_EXTENSION.findall(capture.source.all_text())))
    return _with(capture, _definitions(runner, tuple(names), capture.source.options))


def _with(capture: Capture, definitions: str) -> Capture:
    source = evolve(capture.source, text=f"{definitions}#line 1\n{capture.source.text}")
    return evolve(capture, source=source) if definitions else capture


@lru_cache(maxsize=256)
def _definitions(runner: RemoteRunner, names: tuple[str, ...], options: str) -> str:
    values: dict[str, str] = runner.call(LONGEST_BUILD, "macros", names, options) if names else {}
    text = ""
    for name in names:
        if name not in values:
            text += f"#undef {name}\n"
        elif re.fullmatch(r"-?\d\w*", values[name]):
            text += f"#undef {name}\n#define {name} {values[name]}\n"
        else:  # it may be how this driver makes a built-in function, which means nothing elsewhere
            text += f"#ifndef {name}\n#define {name} {name}\n#endif\n"
    return text
