"""Read the diagnostics in a compiler's log. Each driver has its own form of Clang's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from .matching import lines_of

_KIND = r"(?:fatal )?(?P<kind>error|warning|note): "
_AT = r"(?P<file>.*?):(?P<line>\d+):(?P<column>\d+)"
_FORMS = (
    # PoCL's, which gives the place in a macro on the same line.
    re.compile(rf"{_KIND}{_AT}(?: <Spelling=(?P<macro>.*?)>)?: (?P<message>.*)"),
    re.compile(rf"{_AT}: {_KIND}(?P<message>.*)"),
)
# What drivers call the source itself. Intel's count the builds, and old NVIDIA's give no name.
_OF_SOURCE = re.compile(
    r"\d*|<kernel>|program_source|<program source>|<stdin>|input\.cl"
    r"|.*[\\/](CompileSource|temp(file)?[-_][\w-]+\.cl)"
)
_DIRECTIVE = re.compile(r'\s*#\s*(?:line\s+)?(\d+)(?:\s+"([^"]*)")?')
_OPTION = re.compile(r" \[-W[^\]]*\]$")


class LogPosition(NamedTuple):
    file: str  # empty for the source itself
    line: int
    column: int  # in bytes, from 1


class Diagnostic(NamedTuple):
    kind: str
    message: str
    position: LogPosition
    macros: list[LogPosition]  # the definitions that were expanded there
    notes: list[LogPosition]  # the other places that it refers to


def in_characters(column: int, line: str) -> int:
    """Convert a compiler's column, which counts bytes. Both count from 1."""
    return len(line.encode()[: max(column - 1, 0)].decode(errors="replace")) + 1


def diagnostics(log: str, source: str) -> list[Diagnostic]:
    """Return the errors and the warnings, with lines of `source` as if it had no ``#line``."""
    rows, lines, found = lines_of(log), lines_of(source), list[Diagnostic]()
    for row, following in zip(rows, [*rows[1:], ""], strict=True):
        if (match := _FORMS[0].match(row) or _FORMS[1].match(row)) is None:
            continue
        position, message = _position(match, lines, following), _OPTION.sub("", match["message"])
        if match["kind"] != "note":
            found.append(Diagnostic(match["kind"], message, position, [], []))
            if macro := re.fullmatch(_AT, match.groupdict().get("macro") or ""):
                found[-1].macros.append(_position(macro, lines, ""))
        elif found and message.startswith("expanded from"):
            found[-1].macros.append(position)
        elif found:
            found[-1].notes.append(position)
    return found


def _position(match: re.Match[str], lines: list[str], quotation: str) -> LogPosition:
    """Drivers differ in whether they honour ``#line``. Those that do not all quote the line."""
    file = "" if _OF_SOURCE.fullmatch(match["file"]) else match["file"]
    line, column = int(match["line"]), int(match["column"])
    honoured = [at for at, said in enumerate(_as_directed(lines), 1) if said == (file, line)]
    possible = {*honoured, *([] if file or not 0 < line <= len(lines) else [line])}
    quoted = [at for at in possible if _is_quoted(lines[at - 1], quotation)]
    if len(certain := quoted or honoured) == 1:
        return LogPosition("", certain[0], column)
    # Without a directive, the line is beyond the end, where pyopencl appends one.
    is_plain = not (file or any(map(_DIRECTIVE.match, lines)))
    return LogPosition("" if is_plain else match["file"] or "<source>", line, column)


def _is_quoted(line: str, quotation: str) -> bool:
    return line.split() == re.sub(r"^ *\d+ \| ", "", quotation).split() != []


def _as_directed(lines: list[str]) -> Iterator[tuple[str, int] | None]:
    """Yield the file and the number that ``#line`` gives to each line, or None for a directive."""
    file, number = "", 1
    for line in lines:
        if match := _DIRECTIVE.match(line):
            file, number = match[2] or file, int(match[1])
            yield None
        else:
            yield file, number
            number += 1
