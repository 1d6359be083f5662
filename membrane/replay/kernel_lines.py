"""Name a line of a capture's source by the file in which it was written, where that is certain."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import evolve, frozen

from ..boundary.build_inputs import BuildInputs, text_of
from ..findings.finding import Frame, Location
from ..registry.frames import cell_name, ignoring
from ..registry.sites import KERNEL_SOURCE
from ..sourcemap.build_log import in_characters
from ..sourcemap.matching import lines_of, map_of
from .capture import Source

# Given a line and a column of the source, in characters, it returns a frame without its text.
Lookup = Callable[[int, int], Frame | None]

_KERNEL = r"\b(?:__)?kernel\b[^;{]*?\b%s\s*\("
_MACRO = re.compile(r"#[ \t]*define[ \t]+(\w+)((?:.*\\\n)*.*)")


@frozen
class PlacedRange:
    """Where a part of a line was written. It ends with the line, or at the next range."""

    line: int
    column: int
    frame: Frame | None


def in_program(inputs: BuildInputs) -> Lookup:
    def look_up(line: int, column: int) -> Frame | None:
        with ignoring(Exception):  # the finding matters more than its place
            if at := map_of(text_of(inputs.source), inputs.stack).origin(line, column):
                return Frame(at.file, at.line, "", cell=cell_name(at.file))
        return None

    return look_up


def in_ranges(ranges: Sequence[PlacedRange]) -> Lookup:
    def look_up(line: int, column: int) -> Frame | None:
        earlier = [each.frame for each in ranges if each.line == line and each.column <= column]
        return earlier[-1] if earlier else None

    return look_up


class KernelLines:
    def __init__(self, source: Source, look_up: Lookup) -> None:
        self._compiled, self._look_up = source, look_up

    def location(self, role: str, header: int | None, line: int, column: int = 1) -> Location:
        """`header` is an index, or None for the source itself. `column` is in bytes, from 1."""
        text = self._compiled.line(header, line)
        if header is not None:
            name, path = self._compiled.headers[header].name, self._compiled.headers[header].path
            frame = Frame(path if _has_line(path, line, text) else f"<{name}>", line, "")
        else:
            column = in_characters(column, text)
            frame = self._look_up(line, column) or Frame(KERNEL_SOURCE, line, "")
        site = (evolve(frame, source=text.strip()[:200]),)
        return Location(role, site, is_in_kernel=True, source_line=line if header is None else 0)

    def _placed(self, role: str, offset: int) -> Location | None:
        before = lines_of(self._compiled.text[:offset])
        found = self.location(role, None, len(before), len(before[-1].encode()) + 1)
        return None if found.site[0].file == KERNEL_SOURCE else found

    def of_kernel(self, name: str) -> Location | None:
        """Return the line on which a kernel begins, if that is placed."""
        found = [*re.finditer(_KERNEL % re.escape(name), self._compiled.text)]
        return self._placed("it is defined", found[0].end() - 1) if len(found) == 1 else None

    def of_macro(self, role: str, offset: int) -> Location | None:
        """Return where the body of the macro that is defined at `offset` was written."""
        body = re.compile(r"[^)]*\)[ (]*").match(self._compiled.text, offset)
        return self._placed(role, body.end()) if body else None

    def in_macro(self, use: Location, name: str) -> Location:
        """Return where a macro on that line names an argument. A snippet often becomes a macro."""
        if use.site[0].file == KERNEL_SOURCE:
            for macro in _MACRO.finditer(self._compiled.text):
                named = re.search(rf"\b{re.escape(name)}\b", macro[2])
                if named and macro[1] in re.findall(r"\w+", use.site[0].source):
                    return self._placed(use.role, macro.start(2) + named.start()) or use
        return use

    def ranges(self) -> tuple[PlacedRange, ...]:
        """Return what `in_ranges` needs to give the same answers without the program."""
        found: list[PlacedRange] = []
        for number, text in enumerate(lines_of(self._compiled.text), 1):
            last = None
            for start in re.finditer(r"^|(?<=[;{(=])\s*(?=\S)", text):
                if (frame := self._look_up(number, start.end() + 1)) != last:
                    found.append(PlacedRange(number, start.start() + 1, last := frame))
        return tuple(found)


def _has_line(path: str, line: int, text: str) -> bool:
    """A header may have been changed or removed since the build."""
    with ignoring(OSError, ValueError):
        if Path(path).is_file():
            return lines_of(Path(path).read_text("utf-8-sig", "replace"))[line - 1 : line] == [text]
    return False
